"""OffsetCommit and TxnOffsetCommit.

A group holds one offset per physical partition, so lanes' offsets go to `_kremap_offsets`. First comes the
*fence*: a commit of offset -1 to the real group, on the client's connection, by which the broker checks ACLs,
membership and generation. It also keeps the real group alive under the broker's own rules.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import count
from time import time

from kremap.control.leases import Lease
from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.groups.offsets import FENCE_SECONDS
from kremap.groups.transactional_commit import Transaction, commit_in_transaction
from kremap.handlers.declare import Call, translates
from kremap.handlers.moved_topics import by_current_ids
from kremap.handlers.rows import Shape, overrules, physical_index, stored_key
from kremap.log.commits import Commit, Slot
from kremap.produce.pauses import is_paused
from kremap.telemetry import metrics
from kremap.upstream.coordinators import FENCE_OFFSET
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import CLUSTER_FAULTS, now
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, ErrorCode, KafkaError, is_retriable
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey

_TRANSACTION_SECONDS = 5  # here a second fence follows the write
_FIRST_WITH_IMPLICIT_ADD = 5
_SHAPE = Shape()
_PAUSED = Refusal(ErrorCode.coordinator_load_in_progress)
# A broker lists the partitions with these errors first, since it doesn't take them to the coordinator.
_LISTED_FIRST = (
    ErrorCode.unknown_topic_or_partition,
    ErrorCode.unknown_topic_id,
    ErrorCode.topic_authorization_failed,
)


@dataclass(slots=True, eq=False)
class _Row:
    """A partition of the request."""

    position: int
    key: TopicKey
    route: Route
    asked: Message
    error: int = 0

    @property
    def metadata(self) -> str:
        return str(self.asked.committed_metadata or "")

    @property
    def length(self) -> int:
        """Of its metadata, as Java counts."""
        return len(self.metadata.encode("utf-16-le"))


_Topics = list[tuple[TopicKey, list[_Row]]]


class _Commit:
    """One request's partitions, and the error that each has met so far."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.lanes: list[_Row] = []  # those that have met none
        self.fenced_at = 0.0
        self._time_ms = int(time() * 1000)
        self._routes: dict[TopicKey, Route] = {}
        self._topics: _Topics = []  # as the response will list them
        self._response: Message = {}

    @property
    def commits(self) -> dict[Slot, Commit]:
        return {
            (row.route.id, row.asked.partition_index): Commit(
                row.asked.committed_offset, row.metadata, self._time_ms
            )
            for row in self.lanes
            if isinstance(row.route, Remapped)
        }

    async def begin(self, transactional_id: str | None = None) -> Lease:
        """The first fence, with which the partitions that pass through are committed."""
        backend, topics = self.call.client.backend, self.call.message.topics
        routes = await self.call.client.routes(map(_SHAPE.key_of, topics))
        lease = Lease(backend.store, routes)
        for key, route in routes.items():
            must_wait = await is_paused(backend.cluster, route, transactional_id)
            self._routes[key] = replace(_PAUSED, stored_name=route.stored_name) if must_wait else route
        positions, asked = count(), []
        for topic in topics:
            key = _SHAPE.key_of(topic)
            asked.append(
                (key, [_Row(next(positions), key, self._routes[key], row) for row in topic.partitions])
            )
        self.fenced_at = now()
        self._topics = await self._fence(asked)
        return lease

    async def fence_again(self) -> None:
        if self.lanes:
            await self._fence(list(grouped((row.key, row) for row in self.lanes).items()))

    async def _fence(self, topics: _Topics) -> _Topics:
        rows = [row for _, its in topics for row in its]
        answered, in_doubt = await self._ask(topics)
        while in_doubt:
            _, in_doubt = await self._ask(list(grouped((row.key, row) for row in in_doubt).items()))
        self.lanes = sorted(
            (row for row in rows if isinstance(row.route, Remapped) and not row.error),
            key=lambda row: row.position,
        )
        return answered

    async def _ask(self, topics: _Topics) -> tuple[_Topics, list[_Row]]:
        """Returns the rows by the broker's topics, and those that may have failed for a neighbour's metadata.

        A physical partition carries its lanes' longest metadata, for the broker to hold to its limit.
        """
        forwarded, keys = [], {}
        waiting: dict[tuple[TopicKey, int], deque[list[_Row]]] = defaultdict(deque)
        for key, rows in topics:
            route = self._routes[key]
            stored, sent = stored_key(route, key), []
            keys[stored] = key
            for index, sharing in _sharing(route, rows):
                waiting[stored, index].append(sharing)
                metadata = max(sharing, key=lambda row: row.length).metadata
                fence = {
                    "partition_index": index,
                    "committed_offset": FENCE_OFFSET,
                    "committed_metadata": metadata,
                }
                sent.append(sharing[0].asked if isinstance(route, PassThrough) else fence)
            forwarded.append(_SHAPE.topic(stored, sent))
        self._response = await self.call.forward(topics=forwarded)
        answered: _Topics = []
        in_doubt = []
        for topic in self._response.topics:
            stored, listed = _SHAPE.key_of(topic), []
            for answer in topic.partitions:
                sharing = waiting[stored, answer.partition_index].popleft()
                listed += sharing
                for row in sharing:
                    row.error = answer.error_code
                    if isinstance(row.route, Refusal) and overrules(row.route, row.error):
                        row.error = row.route.error
                if answer.error_code == ErrorCode.offset_metadata_too_large:
                    longest = max(row.length for row in sharing)
                    in_doubt += [row for row in sharing if row.length < longest]
            listed.sort(key=lambda row: (row.error not in _LISTED_FIRST, row.position))
            by_key = grouped((row.key, row) for row in listed)
            answered += by_key.items() or [(keys[stored], [])]
        if any(waiting.values()):
            raise BadFrame("the broker left a partition of a commit unanswered")
        return answered, in_doubt

    def fail(self, fault: Exception) -> None:
        is_final = isinstance(fault, KafkaError) and not is_retriable(fault.code)
        error = (
            fault.code
            if isinstance(fault, KafkaError) and is_final
            else ErrorCode.coordinator_load_in_progress
        )
        self.call.client.report(
            self.call.request, error, f"the offsets were not stored: {fault}", self.lanes[0].route
        )
        for row in self.lanes:
            row.error = error
        self.lanes = []

    async def response(self, lease: Lease) -> Message:
        missed: Collection[TopicKey] = ()
        if lease.has_ended:
            async with self.call.client.in_time():
                missed = await lease.missed()
        metrics.offsets_translated.value += len(self.lanes)
        topics = [
            _SHAPE.topic(
                key,
                (
                    {
                        "partition_index": row.asked.partition_index,
                        "error_code": _PAUSED.error if key in missed else row.error,
                    }
                    for row in rows
                ),
            )
            for key, rows in self._topics
        ]
        return revise(self._response, topics=topics)


def _sharing(route: Route, rows: list[_Row]) -> Iterable[tuple[int, list[_Row]]]:
    """Each partition to send to the broker, with the rows that it stands for."""
    if isinstance(route, PassThrough):
        return [(row.asked.partition_index, [row]) for row in rows]
    return grouped((physical_index(route, row.asked.partition_index), row) for row in rows).items()


@translates(Api.OFFSET_COMMIT, "The real group is fenced, and lanes' offsets go to `_kremap_offsets`.")
async def offset_commit(call: Call) -> Message:
    return await by_current_ids(
        call.client, call.message, lambda asked: _commit(call._replace(message=asked))
    )


async def _commit(call: Call) -> Message:
    commit = _Commit(call)
    lease = await commit.begin()
    if commit.lanes:
        try:
            async with call.client.in_time():
                offsets = call.client.backend.offsets
                await offsets.write(
                    call.message.group_id, commit.commits, not_after=commit.fenced_at + FENCE_SECONDS
                )
        except CLUSTER_FAULTS as fault:
            commit.fail(fault)
    return await commit.response(lease)


@translates(Api.TXN_OFFSET_COMMIT, "As OffsetCommit, inside the client's transaction.")
async def txn_offset_commit(call: Call) -> Message:
    commit, asked = _Commit(call), call.message
    lease = await commit.begin(asked.transactional_id)
    if commit.lanes:
        journal = call.client.backend.offsets.journal_of(asked.group_id)
        adds_implicitly = call.version >= _FIRST_WITH_IMPLICIT_ADD
        transaction = Transaction(
            asked.transactional_id, asked.producer_id, asked.producer_epoch, adds_implicitly
        )
        try:
            async with call.client.in_time():
                not_after = commit.fenced_at + _TRANSACTION_SECONDS
                await commit_in_transaction(journal, transaction, asked.group_id, commit.commits, not_after)
        except CLUSTER_FAULTS as fault:
            commit.fail(fault)
        await commit.fence_again()  # if the member has lost its partitions meanwhile, it must abort
    return await commit.response(lease)
