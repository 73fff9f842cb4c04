"""Which physical partition a ledger counts."""

from dataclasses import dataclass
from functools import cached_property

from kremap.log.directory import lanes_of
from kremap.log.entry import Checkpoint, Counters
from kremap.log.registration import Registration
from kremap.mapping import PhysicalOffset, PhysicalPartition, VirtualOffset, VirtualPartition


@dataclass(frozen=True)
class Scope:
    """Nothing here changes when V grows.

    The registration may also be a pooled topic's. Its ledger then sees the pool as that topic does: only its
    own lanes, numbered as its partitions. Such a ledger is for reading, and is never saved.
    """

    registration: Registration
    partition: PhysicalPartition

    @cached_property
    def lanes(self) -> range:
        """The lanes that there are or may come to be, as entries name them."""
        if self.registration.strategy == "modulo":
            return range(self.partition, 2**31, self.registration.physical_partitions)
        lanes = self.registration.remapper().lanes(self.partition)
        return range(lanes[0], lanes[-1] + 1)

    @cached_property
    def first_lane(self) -> VirtualPartition:
        return VirtualPartition(self.lanes[0])

    @cached_property
    def is_pool(self) -> bool:
        return self.registration.layout != "packed"

    @cached_property
    def is_keyed(self) -> bool:
        return self.registration.is_keyed

    @cached_property
    def view(self) -> dict[VirtualPartition, VirtualPartition] | None:
        """A pooled topic's partition for each of its lanes here."""
        if not self.registration.extents:
            return None
        numbered = enumerate(lanes_of(self.registration))
        return {
            VirtualPartition(lane): VirtualPartition(index) for index, lane in numbered if lane in self.lanes
        }

    def seen(self, by_lane: Counters) -> Counters:
        view = self.view
        return by_lane if view is None else {view[lane]: by_lane[lane] for lane in view if lane in by_lane}

    @cached_property
    def adopted_at(self) -> int:
        """Below this physical offset, the log is the first lane's as it stands."""
        return self.registration.adopted_at[self.partition] if self.registration.adopted_at else 0

    def known_checkpoint(self, position: PhysicalOffset) -> Checkpoint | None:
        """The counters at a place before any entry."""
        if position > self.adopted_at:
            return None
        return Checkpoint(position, {self.first_lane: VirtualOffset(position)} if position else {})
