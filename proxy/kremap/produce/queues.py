"""The batches that one connection has waiting, from their validation to their outcome."""

import asyncio
from collections.abc import Iterable, Sequence

from kremap.access.gate import Fault
from kremap.control.routes import Remapped
from kremap.log.entry import ENTRY_OVERHEAD
from kremap.log.judge import Plan, Verdict, Write, plan_writes
from kremap.log.stalls import Stalls
from kremap.mapping import VirtualPartition
from kremap.storage.packed import Partition
from kremap.wire.batch import TRANSACTIONAL, NewRecord, Stamp
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.primitives import Buffer
from kremap.wire.produce import FIRST_WITH_IMPLICIT_TRANSACTIONS, Outcome
from kremap.wire.validation import validate

TIMED_OUT = Fault(ErrorCode.request_timed_out, "the log didn't show the batch in time")


class Submission:
    """The batches of one Produce request that are for remapped topics."""

    def __init__(self, deadline: float, version: int, transactional_id: str | None) -> None:
        self.deadline = deadline
        self.version = version
        # The request's version selects the transaction protocol.
        self.transaction = None if transactional_id is None else (transactional_id, version)
        self.writes: list[tuple[Partition, Write]] = []
        self.unsettled: dict[Write, Outcome] = {}
        self.throttle_ms = 0
        self.done: asyncio.Future[None] = asyncio.Future()

    def admit(self, topic: Remapped, rows: Iterable[tuple[int, Sequence[Buffer]]]) -> list[Outcome]:
        """Validates a topic's batches. The outcomes of the valid ones are filled in as they are settled."""
        name, limits, homes, outcomes = topic.name, topic.limits(self.version), topic.homes, []
        # Of two batches for one partition, a broker takes the last.
        for index, records in dict(rows).items():
            outcome, partition = Outcome(index), homes.get(index) or topic.partition_of(index)
            outcomes.append(outcome)
            if partition is None:
                outcome.error = ErrorCode.unknown_topic_or_partition
                continue
            try:
                batch, header = validate(records[0] if records else b"", limits)
            except KafkaError as error:
                outcome.error, outcome.message = error.code, error.message
                continue
            write = Write(name, VirtualPartition(index), batch, header)
            if self.version >= FIRST_WITH_IMPLICIT_TRANSACTIONS and header.attributes & TRANSACTIONAL:
                write.starts_at_zero = True
            self.writes.append((partition, write))
            self.unsettled[write] = outcome
        return outcomes


class Queue:
    """What waits for one physical partition."""

    def __init__(self, partition: Partition, stalls: Stalls) -> None:
        self.partition = partition
        self.writes: dict[Write, Submission] = {}  # oldest first
        self._stalls = stalls
        self.needs_barrier = False
        self.lost_with: Stamp | None = None  # the stamp of the last physical batch, if its swap was lost
        self.waypoint: NewRecord | None = None  # that was due at the last plan
        self.room = 0  # that it left in the physical batch

    def head(self) -> Write:
        return next(iter(self.writes))

    def expire(self, moment: float) -> None:
        if expired := [write for write, owner in self.writes.items() if owner.deadline <= moment]:
            self.fail(expired, TIMED_OUT)

    def plan(self) -> Plan:
        partition, history = self.partition, self.partition.loaded
        self.waypoint, self.room = None, partition.topic.physical_max_bytes
        if partition.waypoint_is_due() and not self.head().alone:
            self.waypoint = partition.waypoint(self.head().header.max_timestamp)
            self.room -= ENTRY_OVERHEAD + len(self.waypoint.value or b"")
        plan = plan_writes(history.ledger, self.writes, self._stalls, self.room)
        self.needs_barrier = plan.needs_barrier
        return plan

    def fail(self, writes: list[Write], fault: Fault) -> None:
        for write in writes:
            outcome = self.settle(write, Verdict(fault.error, message=fault.message))
            outcome.log_start, outcome.leader = -1, fault.leader

    def settle(self, write: Write, verdict: Verdict) -> Outcome:
        submission = self.writes.pop(write)
        if verdict.error or self._stalls.lanes:
            self._stalls.note(write.topic, write.lane, write.header, verdict.error)
        outcome = submission.unsettled.pop(write)
        outcome.error, outcome.message = verdict.error, verdict.message
        outcome.base_offset, outcome.append_time = verdict.offset, verdict.timestamp
        if self.partition.history is not None:
            outcome.log_start = self.partition.earliest(write.lane)
        if not submission.unsettled and not submission.done.done():
            submission.done.set_result(None)
        return outcome


def enqueue(queues: dict[Partition, Queue], submission: Submission, stalls: Stalls) -> None:
    for partition, write in submission.writes:
        if (queue := queues.get(partition)) is None:
            queue = queues[partition] = Queue(partition, stalls)
        queue.writes[write] = submission


def drop_empty(queues: dict[Partition, Queue]) -> list[Queue]:
    """Returns the others."""
    for partition in [queue.partition for queue in queues.values() if not queue.writes]:
        del queues[partition]
    return list(queues.values())
