"""The end of a packed physical partition, as a writer needs it: what to send next, and what has landed.

It is told of each batch that the ledger folds, and does no I/O, so the simulation runs it as it is.
"""

from collections.abc import Collection
from dataclasses import dataclass

from kremap.log import entry
from kremap.log.block import Block
from kremap.log.entry import ENTRY_OVERHEAD, Counters
from kremap.log.events import Folded, Passed, Row
from kremap.log.indexer import Indexer
from kremap.log.judge import Plan, Verdict, Write, deleted, plan_writes
from kremap.log.ledger import Ledger
from kremap.log.registration import Registration
from kremap.log.stalls import Stalls
from kremap.log.wrap import wrap
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.wire.batch import ANONYMOUS, HEADER_BYTES, LOG_APPEND_TIME, NewRecord, Stamp
from kremap.wire.primitives import Buffer

WAYPOINT_SPACING = 256 * 1024

_SPACING_PER_COUNTER = 500  # so that waypoints stay below 2% of a log with many lanes

_ZERO = VirtualOffset(0)


def waypoint_spacing(ledger: Ledger) -> int:
    return max(WAYPOINT_SPACING, _SPACING_PER_COUNTER * len(ledger.counters))


def waypoint_of(registration: Registration, ledger: Ledger, timestamp: int) -> NewRecord:
    scope = ledger.scope
    waypoint = entry.Waypoint(registration, scope.partition, ledger.checkpoint(), floors=ledger.floors)
    return entry.waypoint_entry(waypoint, scope.first_lane, timestamp)


@dataclass
class PhysicalBatch:
    stamp: Stamp
    writes: list[Write]  # those that it holds, in order
    lead: NewRecord | None = None  # a waypoint or an index, which comes before them
    runs: bytes | None = None  # in a compacted pool, the whole of a batch with writes

    def encode(self) -> list[Buffer]:
        return wrap(self.stamp, self.lead, self.writes) if self.runs is None else [self.runs]


class PackedAppender:
    def __init__(self, registration: Registration) -> None:
        self.registration = registration  # the latest, which waypoints carry for a repair
        self.ledger: Ledger | None = None  # None while the partition is not followed
        self.indexer: Indexer | None = None  # of that ledger, where the format level allows an index
        self.log_start = 0
        self.at_log_start: Counters = {}
        self._awaited: dict[int, Write] = {}  # those in flight, by their entries' unique numbers
        self._row = Row()
        self._last_waypoint = -1  # the position that it told of
        self._bytes_since_waypoint = 0

    @property
    def position(self) -> int:
        return -1 if self.ledger is None else self.ledger.position

    @property
    def has_batches_in_flight(self) -> bool:
        return bool(self._awaited)

    def observe(self, folded: Folded, block: Block, first: int) -> None:
        """The ledger has taken a step, which has placed a block's batches from the number `first` on."""
        row, indexer = self._row, self.indexer
        for index in range(first, block.count):
            block.read_row(index, row)
            write = self._awaited.get(row.unique) if self._awaited else None
            if write is not None and write.lane == row.lane:
                write.landed_at, write.offset, write.landed_time = row.position, row.offset, row.timestamp
            if indexer is not None:
                indexer.note(row)
        if indexer is not None:
            indexer.observe(folded)
        self._bytes_since_waypoint += folded.size
        for event in folded.events:
            if isinstance(event, Passed):
                self._last_waypoint, self._bytes_since_waypoint = event.checkpoint.position, folded.last_size

    def earliest(self, lane: VirtualPartition) -> VirtualOffset:
        start, ledger = self.at_log_start.get(lane, _ZERO), self.ledger
        return max(start, ledger.floors.get(lane, _ZERO)) if ledger is not None and ledger.floors else start

    def plan(
        self, writes: Collection[Write], stalls: Stalls, max_bytes: int
    ) -> tuple[Plan, PhysicalBatch | None]:
        """Judges the oldest writes. A waypoint that is due and doesn't fit beside them goes first, alone."""
        assert self.ledger is not None
        head, waypoint, room = next(iter(writes)), None, max_bytes
        if self.needs_waypoint(waypoint_spacing(self.ledger)) and not head.alone:
            waypoint = self._waypoint(head)
            room -= ENTRY_OVERHEAD + len(waypoint.value or b"")
        plan = self.judge(writes, stalls, room)
        if not plan.merged:
            return plan, None
        if self.indexer is not None and self.indexer.is_due() and not head.alone:
            index = self.indexer.entry(head.timestamp)
            if len(index.value or b"") + entry.LONE_ENTRY_OVERHEAD <= max_bytes:  # alone, for one small read
                return plan, PhysicalBatch(ANONYMOUS, [], index)
        if waypoint is not None and plan.size > room >= HEADER_BYTES:
            return plan, PhysicalBatch(plan.stamp, [], waypoint)
        if waypoint is None or plan.size > room:
            return plan, PhysicalBatch(plan.stamp, plan.merged)
        waypoint.timestamp = plan.merged[0].timestamp
        return plan, PhysicalBatch(plan.stamp, plan.merged, waypoint)

    def needs_waypoint(self, spacing: int) -> bool:
        return self._bytes_since_waypoint >= spacing or self._last_waypoint < self.log_start

    def judge(self, writes: Collection[Write], stalls: Stalls, room: int) -> Plan:
        assert self.ledger is not None
        plan = plan_writes(self.ledger, writes, stalls, room)
        for write, verdict in plan.settled:
            verdict.log_start = self.earliest(write.lane)
        return plan

    def empty_batch(self, stamp: Stamp, head: Write) -> PhysicalBatch:
        """A batch that holds no data, and so is safe under any stamp."""
        return PhysicalBatch(stamp, [], self._waypoint(head))

    def expect(self, batch: PhysicalBatch) -> None:
        """From now until `forget`, notes where the batch's entries land."""
        for write in batch.writes:
            self._awaited[write.unique], write.landed_at = write, -1

    def forget(self, batch: PhysicalBatch) -> None:
        for write in batch.writes:
            self._awaited.pop(write.unique, None)

    def read_back(self, batch: PhysicalBatch, base_offset: int, is_stamped: bool) -> list[Verdict] | None:
        """A verdict per write, if this very batch lies at the offset that the broker gave it.

        The ledger must have passed that offset. The broker also answers with the offset of another batch, if
        that had the same sequence numbers.
        """
        if not batch.writes:
            return [] if self._has_moved_on(batch.stamp) else None
        verdicts, position = [], base_offset + (batch.lead is not None)
        for write in batch.writes:
            if write.landed_at < 0 and self.ledger is not None and self.ledger.is_closed(write.lane):
                verdicts.append(deleted())
            elif not 0 <= write.landed_at == position:
                return None
            else:
                timestamp = (
                    write.landed_time if is_stamped or write.header.attributes & LOG_APPEND_TIME else -1
                )
                verdicts.append(Verdict(0, write.offset, timestamp, self.earliest(write.lane)))
            position += 1 if write.shift is None else 1 + write.header.record_count
        return verdicts

    def _has_moved_on(self, stamp: Stamp) -> bool:
        producer = None if self.ledger is None else self.ledger.producers.get(stamp.producer_id)
        return producer is not None and (producer.epoch, producer.next_sequence) != stamp[1:3]

    def has_forgotten(self, producer_id: int) -> bool:
        return self.ledger is not None and producer_id not in self.ledger.producers

    def _waypoint(self, head: Write) -> NewRecord:
        assert self.ledger is not None
        return waypoint_of(self.registration, self.ledger, head.timestamp)
