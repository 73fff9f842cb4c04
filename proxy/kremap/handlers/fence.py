"""The *fence*: a commit of offset -1 to the real group, on the client's connection.

By it the broker checks ACLs, membership and generation, and keeps the real group alive under its own rules.
The partitions that pass through are committed in the same request.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.handlers.client import Client
from kremap.handlers.rows import overrules, physical_index, stored_key
from kremap.upstream.coordinators import FENCE_OFFSET
from kremap.upstream.requests import grouped
from kremap.wire import offsets
from kremap.wire.errors import BadFrame, ErrorCode
from kremap.wire.frames import Request
from kremap.wire.offsets import CommitRequest, CommitResponse, TopicOffsets
from kremap.wire.primitives import TopicKey

# A broker lists the partitions with these errors first, since it doesn't take them to the coordinator.
LISTED_FIRST = (
    ErrorCode.unknown_topic_or_partition,
    ErrorCode.unknown_topic_id,
    ErrorCode.topic_authorization_failed,
)


@dataclass(eq=False)
class Topic:
    """One entry of the request. Its rows are known by their index."""

    asked: TopicOffsets
    route: Route
    order: int
    errors: dict[int, int]  # by row

    def length(self, row: int) -> int:
        """Of a row's metadata, as Java counts."""
        return len((self.asked.metadata[row] or "").encode("utf-16-le"))

    @property
    def lanes(self) -> list[int]:
        """The rows that are to be stored."""
        rows = range(len(self.asked.partitions)) if isinstance(self.route, Remapped) else ()
        return [row for row in rows if row not in self.errors] if self.errors else list(rows)


_Rows = list[tuple[Topic, list[int]]]


class Fence:
    def __init__(
        self, client: Client, request: Request, asked: CommitRequest, routes: Mapping[TopicKey, Route]
    ) -> None:
        self.topics = [Topic(each, routes[each.key], order, {}) for order, each in enumerate(asked.topics)]
        self._client = client
        self._request = request
        self._asked = asked
        self._listed: list[tuple[TopicKey, _Rows]] = []  # as the response will have them
        self._throttle_ms = 0

    async def first(self) -> None:
        self._listed = await self._fence(
            [(each, list(range(len(each.asked.partitions)))) for each in self.topics]
        )

    async def again(self) -> None:
        if lanes := [(topic, rows) for topic in self.topics if (rows := topic.lanes)]:
            await self._fence(lanes)

    def response(self) -> CommitResponse:
        return CommitResponse([(key, list(_answers(rows))) for key, rows in self._listed], self._throttle_ms)

    async def _fence(self, rows: _Rows) -> list[tuple[TopicKey, _Rows]]:
        listed, in_doubt = await self._ask(rows)
        while in_doubt:
            _, in_doubt = await self._ask(in_doubt)
        return listed

    async def _ask(self, rows: _Rows) -> tuple[list[tuple[TopicKey, _Rows]], _Rows]:
        """Returns the rows by the broker's topics, and those that a neighbour's metadata may have failed."""
        forwarded, keys = [], {}
        waiting: dict[TopicKey, dict[int, deque[tuple[Topic, list[int]]]]] = {}
        for topic, its in rows:
            stored, sharing = stored_key(topic.route, topic.asked.key), _sharing(topic, its)
            keys[stored], queues = topic.asked.key, waiting.setdefault(stored, defaultdict(deque))
            for index, together in sharing:
                queues[index].append((topic, together))
            is_own = isinstance(topic.route, PassThrough)
            forwarded.append(topic.asked if is_own else _fences(stored, topic, sharing))
        listed, in_doubt = [], []
        for stored, answers in await self._send(forwarded):
            answered = []
            for index, error in answers:
                if not (queue := waiting.get(stored, {}).get(index)):
                    raise BadFrame("the broker answered for a partition that the commit didn't name")
                answered.append(sent := queue.popleft())
                in_doubt += _note(*sent, error)
            listed += _as_listed(answered) or [(keys.get(stored, stored), [])]
        if any(queue for queues in waiting.values() for queue in queues.values()):
            raise BadFrame("the broker left a partition of a commit unanswered")
        return listed, in_doubt

    async def _send(self, topics: list[TopicOffsets]) -> list[tuple[TopicKey, list[tuple[int, int]]]]:
        api, version = self._request.api, self._request.version
        body = offsets.encode_commit_request(api, version, self._asked._replace(topics=topics))
        answer = await self._client.upstream.send(api, version, body, wait_ms=None)
        answered, self._throttle_ms = offsets.decode_commit_response(api, version, answer)
        return answered


def _sharing(topic: Topic, rows: list[int]) -> list[tuple[int, list[int]]]:
    """Each partition to send to the broker, with the rows that it stands for."""
    route, partitions = topic.route, topic.asked.partitions
    if isinstance(route, PassThrough):
        return [(partitions[row], [row]) for row in rows]
    return list(grouped([(physical_index(route, partitions[row]), row) for row in rows]).items())


def _fences(stored: TopicKey, topic: Topic, sharing: list[tuple[int, list[int]]]) -> TopicOffsets:
    """A physical partition carries its lanes' longest metadata, for the broker to hold to its limit."""
    count, metadata = len(sharing), topic.asked.metadata
    longest: list[str | None] = (
        [metadata[max(rows, key=topic.length)] or "" for _, rows in sharing]
        if any(metadata)
        else [""] * count
    )
    return TopicOffsets(
        stored, [index for index, _ in sharing], [FENCE_OFFSET] * count, [-1] * count, longest
    )


def _note(topic: Topic, rows: list[int], error: int) -> _Rows:
    """Takes the broker's answer for rows that shared a partition. Returns those still in doubt."""
    if isinstance(topic.route, Refusal) and overrules(topic.route, error):
        error = topic.route.error
    if error:
        topic.errors.update(dict.fromkeys(rows, error))
    elif topic.errors:
        for row in rows:
            topic.errors.pop(row, None)
    if error != ErrorCode.offset_metadata_too_large:
        return []
    longest = max(map(topic.length, rows))
    shorter = [row for row in rows if topic.length(row) < longest]
    return [(topic, shorter)] if shorter else []


def _as_listed(answered: _Rows) -> list[tuple[TopicKey, _Rows]]:
    """The rows behind one topic of the broker's response, in the order that it would give them."""
    runs = grouped(
        ((topic.errors.get(rows[0]) not in LISTED_FIRST, topic.order), (topic, rows))
        for topic, rows in answered
    )
    in_order = (
        (run[0][0], sorted(chain.from_iterable(rows for _, rows in run))) for _, run in sorted(runs.items())
    )
    return list(grouped((topic.asked.key, (topic, rows)) for topic, rows in in_order).items())


def _answers(rows: _Rows) -> Iterable[tuple[int, int]]:
    for topic, its in rows:
        partitions, errors = topic.asked.partitions, topic.errors
        yield from [(partitions[row], errors.get(row, 0)) for row in its]
