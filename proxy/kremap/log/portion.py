"""What one Fetch response has of one lane. This is the plain twin of `portion.pyx`."""

from bisect import bisect_right
from itertools import islice
from operator import attrgetter

from kremap.log.block import Block
from kremap.log.events import Placed
from kremap.mapping import VirtualPartition
from kremap.wire.batch import filler_at
from kremap.wire.primitives import Buffer

_OFFSET_BYTES = 8


class Portion:
    """The lane's batches from `offset` on and before `limit`, as far as they fit into `room` bytes."""

    def __init__(
        self, lane: VirtualPartition, offset: int, limit: int, room: int, committed: bool, is_first: bool
    ) -> None:
        """A response's first batch always goes, whatever its size."""
        self.offset = offset  # that is next
        self.parts: list[Buffer] = []
        self.is_full = False  # the next batch doesn't fit
        self.size = 0  # with the fillers that stand for aborted batches
        self.records = self.payload = 0  # without those
        self.hidden = 0  # the bytes that they stand for
        self.unserved = 0  # the bytes that no client has had yet
        self._lane, self._limit, self._room = lane, limit, room
        self._committed, self._is_first = committed, is_first
        self._follows_aborted = False
        self._last: object = None
        self._taken: list[Placed] = []

    def gather(self, block: Block) -> None:
        """From a block that has the lane's next batch."""
        batches = block.lanes[self._lane]
        for placed in islice(batches, bisect_right(batches, self.offset, key=attrgetter("end")), None):
            if placed.offset >= self._limit:  # what lay before that has been cleaned away
                self.parts.append(filler_at(self._limit - 1))
                self.offset = self._limit
                return
            is_aborted = self._committed and placed.aborted
            identity = placed.position, bytes(placed.data[:_OFFSET_BYTES])
            data = filler_at(placed.end - 1) if is_aborted else placed.data
            if is_aborted and self._follows_aborted:  # one filler stands for the whole run
                self.parts[-1] = data
            elif identity == self._last and not (is_aborted or self._follows_aborted):
                data = b""  # an adopted batch that two blocks share
            elif self.size + len(data) <= self._room or (self._is_first and not self.size):
                self.parts.append(data)
                self.size += len(data)
            else:
                self.is_full = True
                return
            if is_aborted:
                self.hidden += len(placed.data)
            else:
                self.records += placed.end - placed.offset - placed.unused
                self.payload += len(data)
                self.unserved += 0 if placed.served else len(data)
            self._taken.append(placed)
            self.offset, self._last, self._follows_aborted = placed.end, identity, is_aborted
            if self.offset >= self._limit:
                return

    def note_served(self) -> None:
        for placed in self._taken:
            placed.served = True
