"""Reads old batches together with which of them were aborted.

A broker tells that only below its last stable offset. A lane has a last stable offset of its own, which may
lie beyond, and there the ledger knows: it keeps all aborts since the oldest open transaction began.
"""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from kremap.log.block import Block
from kremap.log.events import UNHEARD, Aborted
from kremap.log.ledger import Ledger
from kremap.storage.scan import Scanner, Stretch
from kremap.wire.errors import ErrorCode, KafkaError


class Reading:
    """One read, from its request until its batches are marked."""

    def __init__(self, scanner: Scanner, ledger: Ledger) -> None:
        self.heard = list(ledger.aborts)  # and those that come meanwhile
        self.is_unsettled = False  # a transaction in it may still be open
        unheard = (each.marker for each in ledger.aborts if each.producer_id == UNHEARD)
        self._heard_from = max([ledger.stable_position, *unheard])
        self._scanner = scanner
        self._listed: list[tuple[int, int]] = []

    async def read(self, position: int, size: int, *, committed: bool) -> tuple[Stretch, bool]:
        """The batches, and whether it stays unknown which were aborted, as never if `committed`."""
        stretch = await self._scanner.read_stretch(position, size, committed=True)
        self._listed = stretch.aborted
        is_provisional = not stretch.records and position < self._heard_from  # a new leader lags the ledger
        if not stretch.records and not (committed and is_provisional):
            self.is_unsettled = True
            stretch = await self._scanner.read_stretch(position, size)
        if not stretch.records:
            raise KafkaError(ErrorCode.offset_not_available, "the leader's log doesn't reach that far yet")
        return stretch, is_provisional

    def aborts(self, markers: list[Aborted], end: int) -> list[Aborted]:
        """The broker says where aborted transactions begin. Each ends at its producer's next abort marker."""
        if self.is_unsettled:
            return self.heard
        ends: dict[int, list[int]] = {producer_id: [] for producer_id, _ in self._listed}
        for seen in markers:
            ends.get(seen.producer_id, []).append(seen.marker)
        for its in ends.values():
            its.append(end)
        return [
            Aborted(producer_id, first, ends[producer_id][bisect_right(ends[producer_id], first)])
            for producer_id, first in self._listed
            if first < end
        ]


class Aborts:
    """Passes each new abort on to the reads that are under way, and to the blocks that those have left."""

    def __init__(self, scanner: Scanner, ledger: Ledger) -> None:
        self.unsettled = WeakSet[Block]()  # a fetch may hold one that the cache has dropped
        self._scanner = scanner
        self._ledger = ledger
        self._readings: set[Reading] = set()

    @contextmanager
    def reading(self) -> Iterator[Reading]:
        self._readings.add(reading := Reading(self._scanner, self._ledger))
        try:
            yield reading
        finally:
            self._readings.remove(reading)

    def note(self, abort: Aborted) -> None:
        for reading in self._readings:
            reading.heard.append(abort)
        for block in self.unsettled:
            block.mark([abort])
