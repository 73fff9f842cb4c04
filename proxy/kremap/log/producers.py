"""What the ledger remembers of an idempotent producer in one physical partition."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from struct import Struct

from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.wire.batch import Header
from kremap.wire.primitives import integer_at

# Kafka remembers this many batches of a producer, so clients keep no more than that in flight.
REMEMBERED_BATCHES = 5

_LANDED = Struct(">hiiqq")
_LANDED_BYTES = _LANDED.size
_OFFSET_AT = 10
_KEPT_BYTES = (REMEMBERED_BATCHES - 1) * _LANDED_BYTES


def sequence_after(sequence: int, count: int) -> int:
    return (sequence + count) & 0x7FFF_FFFF


@dataclass
class Landed:
    """A client's batch that is in the log."""

    epoch: int
    first_sequence: int
    next_sequence: int
    offset: VirtualOffset
    timestamp: int


@dataclass
class Producer:
    # The broker's view: the epoch of the last physical batch or marker, and the sequence that it expects.
    epoch: int
    next_sequence: int
    # The clients' view: each lane's last batches, oldest first and all of one epoch. They are packed,
    # because there can be a million of them.
    lanes: dict[VirtualPartition, bytes] = field(default_factory=dict)
    # The physical offset of its last batch, by which it is pruned.
    last_position: int = 0
    # In a compacted pool: the slot of each lane's last receipt.
    slots: dict[VirtualPartition, int] | None = None

    def remember(self, lane: VirtualPartition, batch: Header, offset: int) -> None:
        next_sequence = sequence_after(batch.base_sequence, batch.last_offset_delta + 1)
        landed = _LANDED.pack(
            batch.producer_epoch, batch.base_sequence, next_sequence, offset, batch.max_timestamp
        )
        earlier = self.lanes.get(lane)
        if earlier and integer_at(earlier, 0, 2) == batch.producer_epoch:
            landed = earlier[max(len(earlier) - _KEPT_BYTES, 0) :] + landed
        self.lanes[lane] = landed

    def note_slot(self, lane: VirtualPartition, slot: int) -> None:
        self.slots = self.slots or {}
        self.slots[lane] = slot

    def batches_from(self, firsts: Mapping[VirtualPartition, int]) -> dict[VirtualPartition, bytes]:
        """Of some lanes, the batches that lie at an offset or after it."""
        found = {}
        for lane in self.lanes.keys() & firsts.keys():
            packed, first = self.lanes[lane], firsts[lane]
            at = len(packed)
            while at > 0 and integer_at(packed, at - _LANDED_BYTES + _OFFSET_AT, 8) >= first:
                at -= _LANDED_BYTES
            if at < len(packed):
                found[lane] = packed[at:]
        return found

    def remember_all(self, later: Mapping[VirtualPartition, bytes]) -> None:
        """Takes what `batches_from` gave."""
        for lane, packed in later.items():
            earlier = self.lanes.get(lane, b"")
            is_same_epoch = earlier[:2] == packed[:2]
            self.lanes[lane] = (earlier + packed)[-_KEPT_BYTES - _LANDED_BYTES :] if is_same_epoch else packed

    def continues(self, lane: VirtualPartition, batch: Header) -> bool:
        """Whether a batch comes right after the lane's last, in the same epoch."""
        packed = self.lanes.get(lane)
        if not packed:
            return False
        at = len(packed) - _LANDED_BYTES
        return integer_at(packed, at, 2) == batch.producer_epoch and (
            integer_at(packed, at + 6, 4) == batch.base_sequence
        )

    def last(self, lane: VirtualPartition) -> Landed | None:
        packed = self.lanes.get(lane)
        return Landed(*_LANDED.unpack_from(packed, len(packed) - _LANDED_BYTES)) if packed else None

    def find(self, lane: VirtualPartition, batch: Header) -> Landed | None:
        """The remembered batch that this one repeats."""
        next_sequence = sequence_after(batch.base_sequence, batch.record_count)
        for landed in _LANDED.iter_unpack(self.lanes.get(lane, b"")):
            if landed[:3] == (batch.producer_epoch, batch.base_sequence, next_sequence):
                return Landed(*landed)
        return None
