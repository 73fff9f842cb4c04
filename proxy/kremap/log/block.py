"""Blocks: stretches of a physical partition, sorted into lanes. They are what the cache holds.

This is the plain twin of `block.pyx`, which keeps the same in flat arrays.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter

from kremap.log.entry import Checkpoint
from kremap.log.events import Aborted, Event, Placed, Row
from kremap.mapping import PhysicalOffset, VirtualOffset, VirtualPartition

# Roughly what Python needs beside the payload.
_BYTES_PER_BATCH = 330
_BYTES_PER_LANE = 150
BYTES_PER_COUNTER = 50

_END, _POSITION = attrgetter("end"), attrgetter("position")


class Block:
    """Batches are added in the log's order."""

    def __init__(
        self, start: Checkpoint, *, provisional: bool = False, is_tail: bool = False, read_at: float = 0
    ) -> None:
        self.start = start
        self.read_at = read_at
        self.end: PhysicalOffset = start.position
        self.lanes: dict[VirtualPartition, list[Placed]] = {}  # outside the core, only its keys are of use
        self.count = self.payload = 0
        self.size = 4 * _BYTES_PER_LANE + BYTES_PER_COUNTER * len(start.counters)
        # It was read while a transaction in it may have been open, and may have missed the marker.
        self.provisional = provisional
        self.is_tail = is_tail  # the tailer filled it, and may go on
        self._batches: list[Placed] = []

    def add(self, placed: Placed) -> None:
        self.size += len(placed.data) + _BYTES_PER_BATCH + _BYTES_PER_LANE * (placed.lane not in self.lanes)
        self.count, self.payload = self.count + 1, self.payload + len(placed.data)
        self.lanes.setdefault(placed.lane, []).append(placed)
        self._batches.append(placed)

    def take(self, events: list[Event]) -> list[Event]:
        """Adds the batches among them, and returns the others."""
        for event in events:
            if isinstance(event, Placed):
                self.add(event)
        return [event for event in events if not isinstance(event, Placed)]

    def mark(self, aborts: Iterable[Aborted]) -> None:
        for producer_id, first, marker in aborts:
            start, stop = (bisect_left(self._batches, each, key=_POSITION) for each in (first, marker))
            for placed in self._batches[start:stop]:
                placed.aborted |= placed.transaction == producer_id >= 0

    def holds(self, lane: VirtualPartition, offset: int) -> bool:
        batches = self.lanes.get(lane)
        return batches is not None and batches[0].offset <= offset < batches[-1].end

    def end_of(self, lane: VirtualPartition) -> VirtualOffset:
        """The offset after the lane's last batch here, or 0."""
        return self.lanes[lane][-1].end if lane in self.lanes else VirtualOffset(0)

    def row_at(self, lane: VirtualPartition, offset: int) -> Row:
        """Of the lane's first batch that ends after an offset. There must be one."""
        return _describe(self.lanes[lane][bisect_right(self.lanes[lane], offset, key=_END)], Row())

    def read_row(self, index: int, row: Row) -> None:
        """Of the batch that was added as the one of this number."""
        _describe(self._batches[index], row)

    def batches_from(self, lane: VirtualPartition, offset: int) -> list[Placed]:
        """The lane's batches that end after an offset. Changing one changes nothing here."""
        batches = self.lanes[lane]
        return [replace(each) for each in batches[bisect_right(batches, offset, key=_END) :]]

    def end_checkpoint(self) -> Checkpoint:
        return Checkpoint(self.end, self.start.counters | {lane: self.end_of(lane) for lane in self.lanes})


def _describe(placed: Placed, row: Row) -> Row:
    row.lane, row.offset, row.timestamp = placed.lane, placed.offset, placed.timestamp
    row.position, row.unique = placed.position, placed.unique or 0
    row.size, row.records = len(placed.data), placed.end - placed.offset - placed.unused
    return row
