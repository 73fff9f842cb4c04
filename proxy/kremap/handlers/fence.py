"""The *fence*: a commit of offset -1 to the real group, on the client's connection.

By it the broker checks ACLs, membership and generation, and keeps the real group alive under its own rules.
The partitions that pass through are committed in the same request. All pooled topics share one row, of the
fence topic; their own ACLs are checked beforehand.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from kremap.access.rights import NO_SUCH_PARTITION
from kremap.config.rules import FENCE_TOPIC
from kremap.control.routes import PassThrough, Pooled, Refusal, Remapped, Route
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

    @cached_property
    def has_metadata(self) -> bool:
        return any(self.asked.metadata)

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

    async def with_epoch(self, epoch: int, errors: Collection[int]) -> None:
        """Again, for the rows with one of these errors. Plain ones keep the client's epoch, and go first."""
        failed = [
            (topic, rows)
            for topic in self.topics
            if (rows := [row for row, error in topic.errors.items() if error in errors])
        ]
        if plain := [each for each in failed if not isinstance(each[0].route, Remapped)]:
            await self._fence(plain)
        if not any(topic.errors.get(row) in errors for topic, rows in plain for row in rows):
            self._asked = self._asked.with_generation(epoch)
            await self._fence([each for each in failed if isinstance(each[0].route, Remapped)])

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
        waiting: dict[TopicKey, dict[int, deque[_Rows]]] = {}
        for key, entry, behind in _entries(rows):
            keys[entry.key], queues = key, waiting.setdefault(entry.key, defaultdict(deque))
            for index, together in zip(entry.partitions, behind, strict=True):
                queues[index].append(together)
            forwarded.append(entry)
        listed, in_doubt, everything = [], [], []
        for stored, answers in await self._send(forwarded):
            answered = []
            for index, error in answers:
                if not (queue := waiting.get(stored, {}).get(index)):
                    raise BadFrame("the broker answered for a partition that the commit didn't name")
                answered += (sent := queue.popleft())
                in_doubt += _note(sent, error)
            listed += _as_listed(answered) or [(keys.get(stored, stored), [])]
            everything += answered
        if any(queue for queues in waiting.values() for queue in queues.values()):
            raise BadFrame("the broker left a partition of a commit unanswered")
        if any(isinstance(topic.route, Pooled) and its for topic, its in rows):
            listed = _as_if_apart(rows, everything, [each for each in listed if not each[1]])
        return listed, in_doubt

    async def _send(self, topics: list[TopicOffsets]) -> list[tuple[TopicKey, list[tuple[int, int]]]]:
        api, version = self._request.api, self._request.version
        body = offsets.encode_commit_request(api, version, self._asked._replace(topics=topics))
        answer = await self._client.upstream.send(api, version, body, wait_ms=None)
        answered, self._throttle_ms = offsets.decode_commit_response(api, version, answer)
        return answered


def _entries(rows: _Rows) -> Iterator[tuple[TopicKey, TopicOffsets, list[_Rows]]]:
    """The client's key for each topic to send, that topic, and what each of its rows stands for."""
    pooled: dict[TopicKey, dict[int, _Rows]] = {}
    for topic, its in rows:
        route, key, partitions = topic.route, topic.asked.key, topic.asked.partitions
        if isinstance(route, PassThrough):
            yield key, topic.asked, [[(topic, [row])] for row in its]
        elif isinstance(route, Pooled):
            sharing = pooled.setdefault(FENCE_TOPIC if isinstance(key, str) else route.pool.fence_id, {})
            places = [(0 if route.log_of(partitions[row]) else NO_SUCH_PARTITION, row) for row in its]
            for index, together in grouped(places).items():
                sharing.setdefault(index, []).append((topic, together))
        else:
            places = [(physical_index(route, partitions[row]), row) for row in its]
            sharing = {index: [(topic, together)] for index, together in grouped(places).items()}
            yield key, _fences(stored_key(route, key), sharing), list(sharing.values())
    for stored, sharing in (each for each in pooled.items() if each[1]):
        yield stored, _fences(stored, sharing), list(sharing.values())


def _fences(stored: TopicKey, sharing: dict[int, _Rows]) -> TopicOffsets:
    """A partition carries its lanes' longest metadata, for the broker to hold to its limit."""
    count = len(sharing)
    longest: list[str | None] = [_longest(rows) for rows in sharing.values()]
    return TopicOffsets(stored, list(sharing), [FENCE_OFFSET] * count, [-1] * count, longest)


def _longest(rows: _Rows) -> str:
    texts = (
        text
        for topic, its in rows
        if topic.has_metadata
        for row in its
        if (text := topic.asked.metadata[row])
    )
    return max(texts, key=_length, default="")


def _length(metadata: str | None) -> int:
    """As Java counts, times two."""
    return len((metadata or "").encode("utf-16-le"))


def _note(shared: _Rows, error: int) -> _Rows:
    """Takes the broker's answer for rows that shared a partition. Returns those still in doubt."""
    for topic, rows in shared:
        route = topic.route
        if its := route.error if isinstance(route, Refusal) and overrules(route, error) else error:
            topic.errors.update(dict.fromkeys(rows, its))
        elif topic.errors:
            for row in rows:
                topic.errors.pop(row, None)
    if error != ErrorCode.offset_metadata_too_large:
        return []
    longest = _length(_longest(shared))
    shorter = (
        (topic, [row for row in rows if _length(topic.asked.metadata[row]) < longest])
        for topic, rows in shared
    )
    return [each for each in shorter if each[1]]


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


def _as_if_apart(
    asked: _Rows, answered: _Rows, empty: list[tuple[TopicKey, _Rows]]
) -> list[tuple[TopicKey, _Rows]]:
    """Where pooled topics shared a row. A broker merges repeats only if it has refused something."""
    if empty or any(error in LISTED_FIRST for topic, _ in asked for error in topic.errors.values()):
        return empty + _as_listed(answered)
    return [(topic.asked.key, [(topic, rows)]) for topic, rows in asked if rows]


def _answers(rows: _Rows) -> Iterable[tuple[int, int]]:
    for topic, its in rows:
        partitions, errors = topic.asked.partitions, topic.errors
        yield from [(partitions[row], errors.get(row, 0)) for row in its]
