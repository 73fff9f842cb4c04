"""OffsetCommit and TxnOffsetCommit.

A group holds one offset per physical partition, so lanes' offsets go to `_kremap_offsets`. First comes the
*fence*: a commit of offset -1 to the real group, on the client's connection, by which the broker checks ACLs,
membership and generation. It also keeps the real group alive under the broker's own rules.
"""

from time import time
from typing import NamedTuple

from kremap.access.rights import NO_SUCH_PARTITION
from kremap.control.leases import Lease
from kremap.control.routes import PassThrough, Refusal, Remapped
from kremap.groups.offsets import FENCE_SECONDS
from kremap.groups.transactional_commit import Transaction, commit_in_transaction
from kremap.handlers.declare import Call, translates
from kremap.handlers.moved_topics import by_current_ids
from kremap.handlers.rows import Shape, physical_index
from kremap.log.commits import Commit, Slot
from kremap.mapping import VirtualPartition
from kremap.produce.pauses import is_paused
from kremap.telemetry import metrics
from kremap.upstream.coordinators import FENCE_OFFSET
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import CLUSTER_FAULTS, now
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError, is_retriable
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey

_TRANSACTION_SECONDS = 5  # here a second fence follows the write
_FIRST_WITH_IMPLICIT_ADD = 5
_SHAPE = Shape()
_BEFORE_TOPIC_ERRORS = (ErrorCode.group_authorization_failed, ErrorCode.transactional_id_authorization_failed)
_PAUSED = Refusal(ErrorCode.coordinator_load_in_progress)


class _Lane(NamedTuple):
    key: TopicKey
    topic: Remapped
    lane: VirtualPartition
    commit: Commit

    @property
    def physical(self) -> tuple[TopicKey, int]:
        return self.topic.stored_key(self.key), physical_index(self.topic, self.lane)


class _Commit:
    """One request's partitions, and the error that each has met so far."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.lanes: list[_Lane] = []  # those that have met none
        self.fenced_at = 0.0
        self._errors: dict[tuple[TopicKey, int], int] = {}
        self._passing: list[Message] = []
        self._denied: set[TopicKey] = set()  # the broker is still asked, as it may deny the group too
        self._response: Message = {}

    @property
    def commits(self) -> dict[Slot, Commit]:
        return {(each.topic.id, each.lane): each.commit for each in self.lanes}

    async def sort(self, transactional_id: str | None = None) -> Lease:
        backend = self.call.client.backend
        routes = await self.call.client.routes(map(_SHAPE.key_of, self.call.message.topics))
        lease = Lease(backend.store, routes)
        routes = {
            key: _PAUSED if await is_paused(backend.cluster, route, transactional_id) else route
            for key, route in routes.items()
        }
        time_ms = int(time() * 1000)
        for topic in self.call.message.topics:
            key = _SHAPE.key_of(topic)
            if isinstance(route := routes[key], PassThrough):
                self._passing.append(topic)
                continue
            if isinstance(route, Refusal) and route.error == ErrorCode.topic_authorization_failed:
                self._denied.add(key)
                self._passing.append(_SHAPE.topic(key, [{"partition_index": NO_SUCH_PARTITION}]))
            for index, row in _SHAPE.rows_of(topic).items():
                self._errors[key, index] = route.error if isinstance(route, Refusal) else 0
                if isinstance(route, Remapped):
                    commit = Commit(row.committed_offset, row.committed_metadata or "", time_ms)
                    self.lanes.append(_Lane(key, route, VirtualPartition(index), commit))
        return lease

    async def fence(self) -> None:
        """A physical partition carries its lanes' longest metadata, for the broker to hold to its limit."""
        unfenced, self.lanes, self.fenced_at = self.lanes, [], now()
        while unfenced or self._passing:
            by_length = sorted(unfenced, key=lambda each: len(each.commit.metadata))
            longest = {each.physical: each.commit.metadata for each in by_length}
            fences = grouped(
                (
                    key,
                    {
                        "partition_index": index,
                        "committed_offset": FENCE_OFFSET,
                        "committed_metadata": metadata,
                    },
                )
                for (key, index), metadata in longest.items()
            )
            topics = [*self._passing, *(_SHAPE.topic(key, rows) for key, rows in fences.items())]
            self._response, self._passing, unfenced = await self.call.forward(topics=topics), [], []
            errors = {
                (_SHAPE.key_of(topic), row.partition_index): row.error_code
                for topic in self._response.topics
                for row in topic.partitions
            }
            self._errors |= {where: error for where, error in errors.items() if where not in longest}
            for each in by_length:
                error = errors[each.physical]
                if (
                    error == ErrorCode.offset_metadata_too_large
                    and each.commit.metadata != longest[each.physical]
                ):
                    unfenced.append(each)
                elif error:
                    self._errors[each.key, each.lane] = error
                else:
                    self.lanes.append(each)

    def fail(self, fault: Exception) -> None:
        is_final = isinstance(fault, KafkaError) and not is_retriable(fault.code)
        error = (
            fault.code
            if isinstance(fault, KafkaError) and is_final
            else ErrorCode.coordinator_load_in_progress
        )
        self.call.client.report(
            self.call.request, error, f"the offsets were not stored: {fault}", self.lanes[0].topic
        )
        self._errors |= {(each.key, each.lane): error for each in self.lanes}
        self.lanes = []

    async def response(self, lease: Lease) -> Message:
        for key in self._denied:
            if (error := self._errors.pop((key, NO_SUCH_PARTITION), 0)) in _BEFORE_TOPIC_ERRORS:
                self._errors |= {where: error for where in self._errors if where[0] == key}
        if lease.has_ended:
            async with self.call.client.in_time():
                missed = await lease.missed()
            self._errors |= {where: _PAUSED.error for where in self._errors if where[0] in missed}
        metrics.offsets_translated.value += len(self.lanes)
        rows = grouped(
            (key, {"partition_index": index, "error_code": error})
            for (key, index), error in self._errors.items()
        )
        return revise(self._response, topics=[_SHAPE.topic(*item) for item in rows.items()])


@translates(Api.OFFSET_COMMIT, "The real group is fenced, and lanes' offsets go to `_kremap_offsets`.")
async def offset_commit(call: Call) -> Message:
    return await by_current_ids(
        call.client, call.message, lambda asked: _commit(call._replace(message=asked))
    )


async def _commit(call: Call) -> Message:
    commit = _Commit(call)
    lease = await commit.sort()
    await commit.fence()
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
    lease = await commit.sort(asked.transactional_id)
    await commit.fence()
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
        await commit.fence()  # if the member has lost its partitions meanwhile, it must abort
    return await commit.response(lease)
