"""The ledger: the fold that gives each record of a physical partition its virtual offset.

A virtual offset is the number of offsets that the lane has used earlier in the log. In a compacted pool each
record tells its own instead. The ledger counts whatever landed, does no I/O and reads no clock, so every
replica gets the same result. It has a defined result for anything malformed, and where it can't be sure of
one, it halts and changes nothing.
"""

from dataclasses import dataclass, field

from kremap.log import entry
from kremap.log.bounds import Bounded, Runs, add_to, decode_bounds, is_among
from kremap.log.entry import Checkpoint, Counters, Key, Kind, UnknownFormat
from kremap.log.events import Aborted, Event, Halt, Passed, Placed, Reset
from kremap.log.index import Indexed, stretch_of
from kremap.log.producers import Producer, sequence_after
from kremap.log.run_items import Mark, Other, Receipt
from kremap.log.runs import split_runs
from kremap.log.scope import Scope
from kremap.log.sweeps import swept_to
from kremap.mapping import PhysicalOffset, VirtualOffset, VirtualPartition
from kremap.wire import batch as batches
from kremap.wire.batch import (
    CODEC_BITS,
    CONTROL,
    HEADER_BYTES,
    LENGTH_END,
    LOG_APPEND_TIME,
    MAGIC,
    NO_PRODUCER,
    NO_TIMESTAMP,
    TRANSACTIONAL,
    Header,
    NewRecord,
    Stamp,
)
from kremap.wire.primitives import INT64_MAX, Buffer
from kremap.wire.walk import RawRecord

# A topic's `compression.type` makes the broker compress physical batches. It has accepted what they hold.
_ANY_SIZE = 2**31
_ZERO = VirtualOffset(0)
_DATA = int(Kind.DATA)
_NO_ENTRY = Key(0, VirtualPartition(0), 0)


@dataclass
class Ledger:
    """All that follows from a physical partition's records before `position`.

    Two ledgers at one position have the same counters, wherever they started. They may differ in which idle
    producers they have forgotten, but a producer that is there is whole.
    """

    scope: Scope
    position: PhysicalOffset  # of the next record
    counters: Counters = field(default_factory=dict)
    leader_epoch: int = -1  # of the last batch
    producers: dict[int, Producer] = field(default_factory=dict)
    # Where each open transaction began, oldest first. Its counters are for the first release alone.
    transactions: dict[int, Checkpoint] = field(default_factory=dict)
    floors: Counters = field(default_factory=dict)
    reset_at: int = -1  # waypoints from this physical offset or before are void
    malformed: int = 0  # entries that took no offset
    # It only places old batches again. It ignores producers and waypoints, and copies no writable batch.
    is_replay: bool = False
    # By lane, the first offset and the end of what the last reset or mark skipped.
    skipped: dict[VirtualPartition, tuple[int, int]] = field(default_factory=dict)
    whole_since: int = field(default=0, compare=False)  # it has every producer that wrote from here on
    touched: dict[int, Counters] = field(default_factory=dict)  # each open transaction's first offsets
    unstable: Counters = field(
        default_factory=dict
    )  # the lowest of those in each lane: its last stable offset
    aborts: list[Aborted] = field(default_factory=list)  # since the oldest open transaction began
    closed: Runs = field(default_factory=list)  # by the lanes' places in `scope.lanes`
    contents: list[Indexed] = field(default_factory=list)
    # The rest is a compacted pool's.
    gap_at: int = 0  # before this position, the cleaner took records that were never counted
    litter_at: int = -1  # closed lanes may have keys up to here
    is_exact: bool = field(default=False, compare=False)  # so a gap halts it, as in any other layout

    @classmethod
    def at(cls, scope: Scope, checkpoint: Checkpoint, *, reset_at: int = -1) -> "Ledger":
        position = checkpoint.position
        return cls(scope, position, dict(checkpoint.counters), reset_at=reset_at, whole_since=position)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.position, dict(self.counters))

    @property
    def stable_position(self) -> int:
        """Where the oldest open transaction began. A broker says what was aborted only before that."""
        return next(iter(self.transactions.values())).position if self.transactions else self.position

    def is_closed(self, lane: VirtualPartition) -> bool:
        return bool(self.closed) and lane not in self.counters and is_among(self.closed, self._slot(lane))

    def find_unstable(self) -> None:
        """After a transaction has ended. `unstable` is a new dict, so the old one tells what has changed."""
        self.unstable = {}
        for firsts in self.touched.values():
            for lane, first in firsts.items():
                self.unstable[lane] = min(first, self.unstable.get(lane, first))

    def apply(self, batch: memoryview, until: int = INT64_MAX) -> list[Event]:
        """Folds in the next physical batch: its records from `position` on, and before `until`."""
        header = self._check(batch)
        until = min(until, header.next_offset)
        if until <= self.position:
            return []
        events: list[Event] = []
        if header.base_offset < self.scope.adopted_at:
            self._apply_adopted(batch, header, until, events)
        elif header.base_offset >= until:  # the cleaner has left nothing before it
            self.position = PhysicalOffset(until)
            return events
        elif header.attributes & CONTROL:
            self._apply_marker(batch, header, events)
        elif self.scope.is_keyed:
            self._apply_runs(batch, header, until, events)
        else:
            self._apply_records(batch, header, until, events)
        self.position = PhysicalOffset(until)
        self.leader_epoch = header.leader_epoch
        return events

    def note_gap(self, position: int) -> None:
        """The cleaner passes no open transaction, so all have ended. It may have taken their markers."""
        self.gap_at = position
        if self.transactions:
            self.transactions, self.touched, self.unstable, self.aborts = {}, {}, {}, []

    def forget(self, producer_id: int) -> None:
        """For one that has no open transaction."""
        self.whole_since = max(self.whole_since, self.producers.pop(producer_id).last_position + 1)

    def _slot(self, lane: int) -> int:
        return lane // self.scope.lanes.step

    def _check(self, batch: memoryview) -> Header:
        if len(batch) < HEADER_BYTES or batch[batches.MAGIC_AT] != MAGIC:
            raise Halt("unknown_format", f"the batch at offset {self.position} is not of magic 2")
        header = batches.read_header(batch)
        if not batches.has_valid_crc(batch, header):
            raise Halt("corrupt", f"the batch at offset {header.base_offset} fails its CRC")
        is_dense = header.base_offset <= self.position and header.record_count == header.last_offset_delta + 1
        if (
            not is_dense
            and header.base_offset >= self.scope.adopted_at
            and header.next_offset > self.position
        ):
            if self.is_exact or not self.scope.is_keyed:
                raise Halt(
                    "gap", f"records are missing between offsets {self.position} and {header.next_offset}"
                )
            self.note_gap(header.next_offset)
        return header

    def _apply_adopted(self, batch: memoryview, header: Header, until: int, events: list[Event]) -> None:
        lane = self.scope.first_lane
        if header.attributes & CONTROL:
            self._apply_marker(batch, header, events)
            transaction = NO_PRODUCER
        else:
            transaction = self.open_transaction(header)
            if producer := self.advance_producer(header):
                producer.remember(lane, header, header.base_offset)
        data = batches.at_offset(batch, header.base_offset)
        offset, end = self.counters.get(lane, _ZERO), VirtualOffset(until)
        events.append(Placed(lane, offset, end, header.max_timestamp, data, header.base_offset, transaction))
        if transaction != NO_PRODUCER:
            self.touch(transaction, lane, offset)
        self.counters[lane] = end

    def _apply_marker(self, batch: memoryview, header: Header, events: list[Event]) -> None:
        try:
            commits = batches.marker_commits(batch, header)
        except ValueError as error:
            raise Halt(
                "corrupt", f"the marker at offset {header.base_offset} can't be read: {error}"
            ) from None
        if commits is None:
            return
        producer = self.producers.setdefault(header.producer_id, Producer(header.producer_epoch, 0))
        if header.producer_epoch > producer.epoch:
            producer.epoch, producer.next_sequence = header.producer_epoch, 0
        producer.last_position = header.base_offset
        began = self.transactions.pop(header.producer_id, None)
        if not commits:
            first = began.position if began else header.base_offset
            events.append(aborted := Aborted(header.producer_id, first, header.base_offset))
            self.aborts += [aborted] if began else []
        if self.touched.pop(header.producer_id, None):
            self.find_unstable()
        stable = self.stable_position if self.transactions else INT64_MAX
        if self.aborts and self.aborts[0].marker < stable:
            self.aborts = [each for each in self.aborts if each.marker > stable]

    def _apply_records(self, batch: memoryview, header: Header, until: int, events: list[Event]) -> None:
        try:
            records = batches.read_records(batch, header, _ANY_SIZE)
            records = records[self.position - header.base_offset : until - header.base_offset]
            keys = [_key_of(record[2]) for record in records]
        except (UnknownFormat, ValueError) as error:
            raise self._unreadable(error) from None
        transaction = self.open_transaction(header)
        producer = self.advance_producer(header)
        if len([key for key in keys if key is _NO_ENTRY]) == header.record_count:  # written past the proxy
            self._apply_foreign(batch, self.position, transaction, events)
            return
        for index, key in enumerate(keys):
            record, position = records[index], self.position + index
            if key is _NO_ENTRY:
                self._apply_foreign(_as_batch(header, record), position, transaction, events)
            elif key is None:
                self.malformed += 1
            elif key.kind == _DATA:
                self._apply_data(key, record[3], header, position, producer, events)
            elif key.kind == Kind.RESET or not self.is_replay:
                self.apply_other(key, record[3], position, events)

    def _apply_runs(self, batch: memoryview, header: Header, until: int, events: list[Event]) -> None:
        try:
            items = split_runs(batch, header, self.position, until)
            keys = {each.position: _key_of(each.key) for each in items if isinstance(each, Other)}
        except (UnknownFormat, ValueError) as error:
            raise self._unreadable(error) from None
        transaction = self.open_transaction(header) if header.record_count else NO_PRODUCER
        producer, view = self.advance_producer(header), self.scope.view
        for item in items:
            if isinstance(item, Other):
                key = keys[item.position]
                if key is not None and key is not _NO_ENTRY and not self.is_replay:
                    self.apply_other(key, item.value, item.position, events)
            elif item.lane not in self.scope.lanes or (view is not None and item.lane not in view):
                continue
            elif self.is_closed(item.lane):
                self.litter_at = item.position
            elif isinstance(item, Receipt):
                self._take_receipt(item, header, producer)
            else:
                lane = view[item.lane] if view else item.lane
                before = self.counters.get(lane, _ZERO)
                self.counters[lane] = max(before, item.end)
                if isinstance(item, Mark):
                    self._take_mark(lane, before, events)
                    continue
                item.lane = lane
                events.append(item)
                if transaction != NO_PRODUCER:
                    self.touch(transaction, lane, before)

    def _take_mark(self, lane: VirtualPartition, before: int, events: list[Event]) -> None:
        """A reader within the offsets that it passes over has missed nothing, once retention reaches them."""
        if self.counters[lane] > before:
            first, skipped_to = self.skipped.get(lane, (before, before))
            self.skipped[lane] = first if skipped_to == before else before, self.counters[lane]
            events.append(Bounded({lane: _ZERO}))  # which wakes its readers

    def _take_receipt(self, receipt: Receipt, outer: Header, producer: Producer | None) -> None:
        if producer and receipt.batch.producer_id == outer.producer_id:
            producer.remember(receipt.lane, receipt.batch, receipt.offset)
            producer.note_slot(receipt.lane, receipt.slot)
        elif producer:
            self.remember_copied(receipt.lane, receipt.batch, receipt.offset, receipt.position)

    def _unreadable(self, error: Exception) -> Halt:
        if isinstance(error, UnknownFormat):
            return Halt("unknown_format", f"at offset {self.position}, {error}; upgrade kremap")
        return Halt("corrupt", f"the batch at offset {self.position} can't be read: {error}")

    def _apply_foreign(self, batch: Buffer, position: int, transaction: int, events: list[Event]) -> None:
        lane, header = self.scope.first_lane, batches.read_header(batch)
        start = self.counters.get(lane, _ZERO)
        if self.scope.is_pool or start + header.record_count > INT64_MAX:
            self.malformed += 1
        else:
            data = batches.at_offset(batch, start)
            events.append(self._place(lane, start, data, header, position, transaction))

    def open_transaction(self, header: Header) -> int:
        if not header.attributes & TRANSACTIONAL:
            return NO_PRODUCER
        if header.producer_id not in self.transactions:
            began = Checkpoint(self.position, {}) if self.scope.is_pool else self.checkpoint()
            self.transactions[header.producer_id], self.touched[header.producer_id] = began, {}
        return header.producer_id

    def touch(self, producer_id: int, lane: VirtualPartition, offset: VirtualOffset) -> None:
        self.touched[producer_id].setdefault(lane, offset)
        self.unstable.setdefault(lane, offset)

    def advance_producer(self, header: Header) -> Producer | None:
        if header.producer_id < 0 or self.is_replay:
            return None
        producer = self.producers.get(header.producer_id)
        if producer is None:
            producer = self.producers[header.producer_id] = Producer(header.producer_epoch, 0)
        producer.epoch = header.producer_epoch
        producer.next_sequence = sequence_after(header.base_sequence, header.last_offset_delta + 1)
        producer.last_position = header.base_offset
        return producer

    def _apply_data(
        self,
        key: Key,
        value: memoryview | None,
        outer: Header,
        position: int,
        producer: Producer | None,
        events: list[Event],
    ) -> None:
        lane, inner = key.partition, _inner_header(value) if value else None
        is_here, view = lane in self.scope.lanes, self.scope.view
        if is_here and ((view is not None and lane not in view) or self.is_closed(lane)):
            return
        lane = view[lane] if view and is_here else lane
        start = offset = self.counters.get(lane, _ZERO)
        width = key.skip + (inner.last_offset_delta + 1 if inner else 0)
        if not is_here or (value and not inner) or start + width > INT64_MAX:
            self.malformed += 1
            return
        transaction = outer.producer_id if outer.attributes & TRANSACTIONAL else NO_PRODUCER
        if key.skip:
            offset = self.counters[lane] = VirtualOffset(start + key.skip)
            events.append(Placed(lane, start, offset, NO_TIMESTAMP, batches.filler_at(offset - 1), position))
        if key.floor:
            lowest = self.floors.get(lane, _ZERO) if self.scope.is_pool else _ZERO
            self.floors[lane] = max(VirtualOffset(min(key.floor, start + width)), lowest)
        if not value or not inner:
            return
        if outer.attributes & LOG_APPEND_TIME:
            value = batches.with_max_timestamp(value, outer.max_timestamp, LOG_APPEND_TIME)
            inner.max_timestamp = outer.max_timestamp
        # An inflated batch would keep a buffer alive that is far larger than itself.
        may_borrow = self.is_replay and not value.readonly and not outer.attributes & CODEC_BITS
        data = batches.move_to_offset(value, offset) if may_borrow else batches.at_offset(value, offset)
        events.append(self._place(lane, offset, data, inner, position, transaction, key.unique))
        if producer and inner.producer_id == outer.producer_id:
            producer.remember(lane, inner, offset)
        elif producer and self.scope.is_pool:
            self.remember_copied(lane, inner, offset, position)

    def remember_copied(self, lane: VirtualPartition, batch: Header, offset: int, position: int) -> None:
        """A batch that a migration has written. Its producer may send it again after the switch."""
        if batch.base_sequence >= 0 and batch.producer_id >= 0:
            # The broker has not met this producer in this log, so any epoch of it is a new one.
            self.producers.setdefault(batch.producer_id, Producer(-1, 0)).remember(lane, batch, offset)
            self.producers[batch.producer_id].last_position = position
        elif producer := self.producers.get(batch.producer_id):  # of a transaction, and none spans a switch
            producer.lanes.pop(lane, None)

    def apply_other(self, key: Key, value: memoryview | None, position: int, events: list[Event]) -> None:
        if key.kind == Kind.INDEX:
            stretch, listed_to = stretch_of(self.scope, value, position), self.reset_at + 1
            if stretch and stretch.start >= (self.contents[-1].position if self.contents else listed_to):
                self.contents.append(stretch)
        elif key.kind == Kind.BOUNDS and (bounded := decode_bounds(value)):
            events.append(self._bound(bounded, position))
        elif key.kind == Kind.SWEPT and self.litter_at < swept_to(value):
            self.litter_at = -1
        elif key.kind == Kind.WAYPOINT or key.kind == Kind.RESET:
            self._apply_waypoint(key, value, position, events)

    def _bound(self, bounded: Bounded, position: int) -> Bounded:
        """A floor only rises, so those of replicas that race may land in any order."""
        floors, scope = self.scope.seen(bounded.floors), self.scope
        for lane in floors if scope.is_keyed else ():  # all that was counted of it may have been cleaned away
            if not self.is_closed(lane):
                self.counters[lane] = max(self.counters.get(lane, _ZERO), floors[lane])
        for lane in floors.keys() & self.counters.keys():
            self.floors[lane] = max(self.floors.get(lane, _ZERO), min(floors[lane], self.counters[lane]))
        closed = [lane for lane in bounded.closed if lane in scope.lanes and scope.view is None]
        for lane in closed:
            add_to(self.closed, self._slot(lane))
            self.floors.pop(lane, None)
            self.skipped.pop(lane, None)
        if used := {lane for lane in closed if self.counters.pop(lane, None) is not None}:
            self.litter_at = position if scope.is_keyed else -1
            for producer in self.producers.values():
                for lane in used.intersection(producer.lanes):
                    del producer.lanes[lane]
        return Bounded(floors, closed)

    def _apply_waypoint(self, key: Key, value: memoryview | None, position: int, events: list[Event]) -> None:
        waypoint = entry.decode_waypoint(value)
        if waypoint is None or not waypoint.is_for(self.scope.registration.log_id, self.scope.partition):
            self.malformed += 1
            return
        counters = self.scope.seen(waypoint.checkpoint.counters)
        if key.kind == Kind.RESET:
            self.counters, self.reset_at, self.contents = dict(counters), position, []
            skipped_from = self.scope.seen(waypoint.skipped_from or {})
            self.skipped = {lane: (first, self.counters.get(lane, 0)) for lane, first in skipped_from.items()}
            events.append(Reset(Checkpoint(PhysicalOffset(position), counters)))
        elif self.reset_at < waypoint.checkpoint.position <= position:
            if waypoint.floors:
                self._bound(Bounded(waypoint.floors), position)
            events.append(Passed(Checkpoint(waypoint.checkpoint.position, counters)))

    def _place(
        self,
        lane: VirtualPartition,
        offset: VirtualOffset,
        data: bytes | memoryview,
        header: Header,
        position: int,
        transaction: int,
        unique: int | None = None,
    ) -> Placed:
        end = self.counters[lane] = VirtualOffset(offset + (header.last_offset_delta + 1))
        if transaction != NO_PRODUCER:
            self.touch(transaction, lane, offset)
        return Placed(lane, offset, end, header.max_timestamp, data, position, transaction, unique)


def _key_of(encoded: memoryview | None) -> Key | None:
    """None if it is malformed."""
    key = b"" if encoded is None else encoded.tobytes()
    return entry.decode_key(key) if entry.is_entry(key) else _NO_ENTRY


def _inner_header(value: memoryview) -> Header | None:
    if len(value) < HEADER_BYTES:
        return None
    header = batches.read_header(value)
    is_whole = header.magic == MAGIC and header.length == len(value) - LENGTH_END
    is_data = header.last_offset_delta >= 0 and not header.attributes & CONTROL
    return header if is_whole and is_data else None


def _as_batch(header: Header, record: RawRecord) -> bytes:
    """A record that is no entry, in a batch of its own."""
    _, delta, key, value, headers = record
    stamp = Stamp(attributes=header.attributes & LOG_APPEND_TIME)
    return b"".join(
        batches.build_batch([NewRecord(batches.timestamp_of(header, delta), key, value, headers)], stamp)
    )
