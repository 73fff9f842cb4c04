"""The ledger: the fold that gives each record of a physical partition its virtual offset.

A virtual offset is the number of offsets that the lane has used earlier in the log. The ledger counts
whatever landed, does no I/O and reads no clock, so every replica gets the same result. It has a defined
result for anything malformed, and where it can't be sure of one, it halts and changes nothing.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kremap.log import entry
from kremap.log.entry import Checkpoint, Counters, Key, Kind, UnknownFormat
from kremap.log.producers import Producer, sequence_after
from kremap.log.registration import Registration
from kremap.mapping import PhysicalOffset, PhysicalPartition, VirtualOffset, VirtualPartition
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


class Halt(Exception):
    """The ledger can't go on. `reason` is one word, for metrics; the message is for people."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Scope:
    """Which physical partition a ledger counts. Nothing here changes when V grows."""

    registration: Registration
    partition: PhysicalPartition

    @cached_property
    def lanes(self) -> range:
        """The lanes that there are or may come to be."""
        if self.registration.strategy == "modulo":
            return range(self.partition, 2**31, self.registration.physical_partitions)
        return self.registration.remapper().lanes(self.partition)

    @cached_property
    def first_lane(self) -> VirtualPartition:
        return VirtualPartition(self.lanes[0])

    @cached_property
    def adopted_at(self) -> int:
        """Below this physical offset, the log is the first lane's as it stands."""
        return self.registration.adopted_at[self.partition] if self.registration.adopted_at else 0

    def known_checkpoint(self, position: PhysicalOffset) -> Checkpoint | None:
        """The counters at a place before any entry."""
        if position > self.adopted_at:
            return None
        return Checkpoint(position, {self.first_lane: VirtualOffset(position)} if position else {})


@dataclass
class Placed:
    """A batch at its virtual offsets, ready to serve."""

    lane: VirtualPartition
    offset: VirtualOffset
    end: VirtualOffset  # the offset after its last
    timestamp: int  # its largest
    data: bytes | memoryview
    position: int  # the physical offset that holds it
    transaction: int = NO_PRODUCER  # the producer's id, if it was written in a transaction
    unique: int | None = None  # its entry's
    aborted: bool = False  # set by whoever holds it when the marker comes
    served: bool = False


class Passed(NamedTuple):
    """A waypoint went by."""

    checkpoint: Checkpoint


class Reset(NamedTuple):
    """The counters were set. Offsets before this count backwards from it."""

    checkpoint: Checkpoint


class Aborted(NamedTuple):
    producer_id: int
    first: int  # physical offsets
    marker: int


Event = Placed | Passed | Reset | Aborted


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
    # Where each open transaction began, oldest first.
    transactions: dict[int, Checkpoint] = field(default_factory=dict)
    floors: Counters = field(default_factory=dict)
    reset_at: int = -1  # waypoints from this physical offset or before are void
    malformed: int = 0  # entries that took no offset
    # It only places old batches again. It ignores producers and waypoints, and copies no writable batch.
    is_replay: bool = False
    # By lane, the first offset and the end of what the last reset skipped because it was deleted uncounted.
    skipped: dict[VirtualPartition, tuple[int, int]] = field(default_factory=dict)
    whole_since: int = field(default=0, compare=False)  # it has every producer that wrote from here on

    @classmethod
    def at(cls, scope: Scope, checkpoint: Checkpoint, *, reset_at: int = -1) -> "Ledger":
        position = checkpoint.position
        return cls(scope, position, dict(checkpoint.counters), reset_at=reset_at, whole_since=position)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.position, dict(self.counters))

    @property
    def stable_counters(self) -> Counters:
        """The counters before the oldest open transaction."""
        return next(iter(self.transactions.values())).counters if self.transactions else self.counters

    def apply(self, batch: memoryview, until: int = INT64_MAX) -> list[Event]:
        """Folds in the next physical batch: its records from `position` on, and before `until`."""
        header = self._check(batch)
        until = min(until, header.next_offset)
        if until <= self.position:
            return []
        events: list[Event] = []
        if header.base_offset < self.scope.adopted_at:
            self._apply_adopted(batch, header, until, events)
        elif header.attributes & CONTROL:
            self._apply_marker(batch, header, events)
        else:
            self._apply_records(batch, header, until, events)
        self.position = PhysicalOffset(until)
        self.leader_epoch = header.leader_epoch
        return events

    def forget(self, producer_id: int) -> None:
        """For one that has no open transaction."""
        self.whole_since = max(self.whole_since, self.producers.pop(producer_id).last_position + 1)

    def _check(self, batch: memoryview) -> Header:
        if len(batch) < HEADER_BYTES or batch[batches.MAGIC_AT] != MAGIC:
            raise Halt("unknown_format", f"the batch at offset {self.position} is not of magic 2")
        header = batches.read_header(batch)
        if not batches.has_valid_crc(batch, header):
            raise Halt("corrupt", f"the batch at offset {header.base_offset} fails its CRC")
        is_dense = header.base_offset <= self.position and header.record_count == header.last_offset_delta + 1
        if not is_dense and header.base_offset >= self.scope.adopted_at:
            raise Halt("gap", f"records are missing between offsets {self.position} and {header.next_offset}")
        return header

    def _apply_adopted(self, batch: memoryview, header: Header, until: int, events: list[Event]) -> None:
        lane = self.scope.first_lane
        if header.attributes & CONTROL:
            self._apply_marker(batch, header, events)
            transaction = NO_PRODUCER
        else:
            transaction = self._open_transaction(header)
            if producer := self._advance_producer(header):
                producer.remember(lane, header, header.base_offset)
        data = batches.at_offset(batch, header.base_offset)
        offset, end = self.counters.get(lane, _ZERO), VirtualOffset(until)
        events.append(Placed(lane, offset, end, header.max_timestamp, data, header.base_offset, transaction))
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
            events.append(Aborted(header.producer_id, first, header.base_offset))

    def _apply_records(self, batch: memoryview, header: Header, until: int, events: list[Event]) -> None:
        try:
            records = batches.read_records(batch, header, _ANY_SIZE)
            records = records[self.position - header.base_offset : until - header.base_offset]
            keys = [_key_of(record) for record in records]
        except UnknownFormat as error:
            raise Halt("unknown_format", f"at offset {self.position}, {error}; upgrade kremap") from None
        except ValueError as error:
            raise Halt("corrupt", f"the batch at offset {self.position} can't be read: {error}") from None

        transaction = self._open_transaction(header)
        producer = self._advance_producer(header)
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
                self._apply_waypoint(key, record[3], position, events)

    def _apply_foreign(self, batch: Buffer, position: int, transaction: int, events: list[Event]) -> None:
        lane, header = self.scope.first_lane, batches.read_header(batch)
        start = self.counters.get(lane, _ZERO)
        if start + header.record_count > INT64_MAX:
            self.malformed += 1
        else:
            data = batches.at_offset(batch, start)
            events.append(self._place(lane, start, data, header, position, transaction))

    def _open_transaction(self, header: Header) -> int:
        if not header.attributes & TRANSACTIONAL:
            return NO_PRODUCER
        if header.producer_id not in self.transactions:
            self.transactions[header.producer_id] = self.checkpoint()
        return header.producer_id

    def _advance_producer(self, header: Header) -> Producer | None:
        if header.producer_id < 0 or self.is_replay:
            return None
        producer = self.producers.get(header.producer_id)
        if producer is None:
            producer = self.producers[header.producer_id] = Producer(header.producer_epoch, 0)
        producer.epoch = header.producer_epoch
        producer.next_sequence = sequence_after(header.base_sequence, header.record_count)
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
        start = offset = self.counters.get(lane, _ZERO)
        width = key.skip + (inner.last_offset_delta + 1 if inner else 0)
        if lane not in self.scope.lanes or (value and not inner) or start + width > INT64_MAX:
            self.malformed += 1
            return
        transaction = outer.producer_id if outer.attributes & TRANSACTIONAL else NO_PRODUCER
        if key.skip:
            offset = self.counters[lane] = VirtualOffset(start + key.skip)
            events.append(Placed(lane, start, offset, NO_TIMESTAMP, batches.filler_at(offset - 1), position))
        if key.floor:
            self.floors[lane] = VirtualOffset(min(key.floor, start + width))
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

    def _apply_waypoint(self, key: Key, value: memoryview | None, position: int, events: list[Event]) -> None:
        waypoint = entry.decode_waypoint(value)
        if waypoint is None or not waypoint.is_for(self.scope.registration.topic_id, self.scope.partition):
            self.malformed += 1
        elif key.kind == Kind.RESET:
            self.counters, self.reset_at = dict(waypoint.checkpoint.counters), position
            skipped_from = waypoint.skipped_from or {}
            self.skipped = {lane: (first, self.counters.get(lane, 0)) for lane, first in skipped_from.items()}
            events.append(Reset(Checkpoint(PhysicalOffset(position), waypoint.checkpoint.counters)))
        elif self.reset_at < waypoint.checkpoint.position <= position:
            events.append(Passed(waypoint.checkpoint))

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
        return Placed(lane, offset, end, header.max_timestamp, data, position, transaction, unique)


def _key_of(record: RawRecord) -> Key | None:
    """None if it is malformed."""
    key = b"" if record[2] is None else record[2].tobytes()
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
