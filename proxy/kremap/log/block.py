"""Blocks: stretches of a physical partition, sorted into lanes. They are what the cache holds."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import attrgetter

from kremap.log.entry import Checkpoint
from kremap.log.events import Aborted, Placed
from kremap.mapping import PhysicalOffset, VirtualPartition
from kremap.wire.batch import NO_PRODUCER

# Roughly what Python needs beside the payload.
_BYTES_PER_BATCH = 330
_BYTES_PER_LANE = 150
BYTES_PER_COUNTER = 50

_END, _POSITION = attrgetter("end"), attrgetter("position")


class Block:
    def __init__(
        self, start: Checkpoint, *, provisional: bool = False, is_tail: bool = False, read_at: float = 0
    ) -> None:
        self.start = start
        self.read_at = read_at
        self.end: PhysicalOffset = start.position
        self.lanes: dict[VirtualPartition, list[Placed]] = {}
        self.payload = 0
        self.size = 4 * _BYTES_PER_LANE + BYTES_PER_COUNTER * len(start.counters)
        # It was read while a transaction in it may have been open, and may have missed the marker.
        self.provisional = provisional
        self.is_tail = is_tail  # the tailer filled it, and may go on
        self._transactional: dict[int, list[Placed]] = {}  # by producer, in the log's order

    def add(self, placed: Placed) -> None:
        batches = self.lanes.get(placed.lane)
        if batches is None:
            batches = self.lanes[placed.lane] = []
            self.size += _BYTES_PER_LANE
        batches.append(placed)
        self.size += len(placed.data) + _BYTES_PER_BATCH
        self.payload += len(placed.data)
        if placed.transaction != NO_PRODUCER:
            self._transactional.setdefault(placed.transaction, []).append(placed)

    def mark(self, aborts: Iterable[Aborted]) -> None:
        for producer_id, first, marker in aborts:
            if batches := self._transactional.get(producer_id):
                start = bisect_left(batches, first, key=_POSITION)
                for placed in batches[start : bisect_left(batches, marker, start, key=_POSITION)]:
                    placed.aborted = True

    def holds(self, lane: VirtualPartition, offset: int) -> bool:
        batches = self.lanes.get(lane)
        return batches is not None and batches[0].offset <= offset < batches[-1].end

    def batches_from(self, lane: VirtualPartition, offset: int) -> list[Placed]:
        """The lane's batch that holds the offset, and those after it."""
        batches = self.lanes[lane]
        return batches if offset < batches[0].end else batches[bisect_right(batches, offset, key=_END) :]

    def end_checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.end, self.start.counters | {lane: run[-1].end for lane, run in self.lanes.items()}
        )
