"""Where the records of a compacted pool's partition are. A lane's offset tells its place, by its origin.

Below a lane's base lie the records that a migration copied, at the offsets that they had. Those are found by
a search, and from then on by where the lane's readers have got to.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from operator import attrgetter

from kremap.log.block import Block
from kremap.log.entry import Checkpoint
from kremap.log.events import Placed
from kremap.log.ledger import Ledger
from kremap.log.registration import Origin
from kremap.mapping import PhysicalOffset, VirtualOffset, VirtualPartition
from kremap.storage.cache import Cache
from kremap.storage.history import History
from kremap.storage.scan import Scanner
from kremap.wire.batch import NO_TIMESTAMP, filler_at
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.primitives import INT64_MAX

_UNKNOWN = Origin(0, INT64_MAX, INT64_MAX)
_TRAILS = 32  # for each lane
_START = attrgetter("start.position")


class KeyedHistory(History):
    """A block that it has read again knows no counters. One that the tailer filled does."""

    def __init__(
        self, ledger: Ledger, scanner: Scanner, cache: Cache, origin_of: Callable[[int], Origin | None]
    ) -> None:
        super().__init__(ledger, scanner, cache)
        self._origin_of = origin_of
        # Some offsets of a lane, and a place shortly before them.
        self._trails: dict[int, deque[tuple[range, int]]] = defaultdict(partial(deque, maxlen=_TRAILS))

    def cached(self, lane: VirtualPartition, offset: int, committed: bool) -> Block | None:
        """The block with the lane's next batch, or one with a filler for what is known to hold none."""
        position = self._position_of(lane, offset)
        return None if position is None else self._walk(lane, offset, position, committed, None)[0]

    def may_be_deleted(self, block: Block, lane: VirtualPartition, offset: int) -> bool:
        return False  # floors alone say that

    async def place_to_read(self, position: PhysicalOffset) -> Checkpoint:
        return Checkpoint(position, {})

    async def move_origin(self, log_start: PhysicalOffset) -> None:
        self.origin = Checkpoint(log_start, {})

    async def counters_at(self, position: PhysicalOffset) -> Checkpoint:
        """Where each lane ended. A higher floor would put a reader that missed nothing out of range."""
        scanner, ledger, first = self._scanner, self.ledger, PhysicalOffset(self.log_start)
        if position >= ledger.position:
            return ledger.checkpoint()
        start = await scanner.leap(first, position, ledger.reset_at)
        start = start or await scanner.count_back(first, ledger.position, known=ledger.checkpoint())
        assert start is not None
        async for _ in scanner.events(counted := Ledger.at(ledger.scope, start), position):
            pass
        return counted.checkpoint()

    async def _find_block(self, lane: VirtualPartition, offset: int, committed: bool, size: int) -> Block:
        if (position := self._position_of(lane, offset)) is None:
            position = await self._bisect(lane, offset)
        fresh = None
        while not self.is_closed:
            block, position = self._walk(lane, offset, position, committed, fresh)
            if block is not None:
                return block if block.holds(lane, offset) else self._from(block, lane, offset)
            fresh = await self._read_block(Checkpoint(PhysicalOffset(position), {}), size, committed)
        raise KafkaError(ErrorCode.not_leader_or_follower)

    def _position_of(self, lane: VirtualPartition, offset: int) -> int | None:
        """From where a read meets all of the lane from an offset on. None if that takes a search."""
        origin = self._origin_of(lane) or _UNKNOWN
        if offset >= origin.base:
            known = [origin.position_of(offset)]
        else:
            known = [position for offsets, position in self._trails[lane] if offset in offsets]
            known += [origin.first] if offset == 0 else []
        if index := self._blocks_before(lane, offset):
            block = self._blocks[index - 1]
            before = block.start.counters.get(lane, 0)
            # Unless the lane had just got to the offset, the block may lie far before that.
            if (
                block.is_tail
                and before <= offset
                and (known or before == offset or block.holds(lane, offset))
            ):
                known.append(block.start.position)
        latest = max(known, default=None)
        return None if latest is None else max(latest, self.log_start)

    def _walk(
        self, lane: VirtualPartition, offset: int, position: int, committed: bool, fresh: Block | None
    ) -> tuple[Block | None, int]:
        """Through the blocks at hand. Also returns where it stopped."""
        ledger, origin = self.ledger, self._origin_of(lane) or _UNKNOWN
        limit = ledger.counters.get(lane, 0)
        limit = ledger.unstable.get(lane, limit) if committed else limit
        position = max(position, self.log_start)
        while position < ledger.position and (block := self._block_with(position, committed, fresh)):
            if (end := block.end_of(lane)) > offset:
                if offset < origin.base:
                    self._leave_trail(lane, range(offset, end), position)
                    self._leave_trail(lane, range(end, end + 1), block.end)
                if block.row_at(lane, offset).offset < limit:
                    return block, position
                position = ledger.position
            else:
                position = block.end
        reached = limit if position >= ledger.position else 0
        if origin.position <= position < ledger.position:
            reached = min(max(position + origin.shift, origin.base), limit)
        if reached > offset or position >= ledger.position:
            return _filler(lane, offset, max(reached, offset + 1)), position
        if offset < origin.base:
            self._leave_trail(lane, range(offset, offset + 1), position)
        return None, position

    def _leave_trail(self, lane: VirtualPartition, offsets: range, position: int) -> None:
        if (offsets, position) not in self._trails[lane]:
            self._trails[lane].append((offsets, position))

    def _block_with(self, position: int, committed: bool, fresh: Block | None) -> Block | None:
        if fresh is not None and fresh.start.position <= position < fresh.end:
            return fresh
        index = bisect_right(self._blocks, position, key=_START)
        block = self._blocks[index - 1] if index else None
        if block is None or block.end <= position:
            return None
        if committed and block.provisional:
            self._cache.remove(block)
            return None
        self._cache.touch(block)
        return block

    def _from(self, block: Block, lane: VirtualPartition, offset: int) -> Block:
        """The lane's batches behind a filler, so that they are of use even if the cache drops their block."""
        batches = block.batches_from(lane, offset)
        own = _filler(lane, offset, batches[0].offset)
        for placed in batches:
            own.add(placed)
        self.aborts.unsettled.add(own)
        return own

    async def _bisect(self, lane: VirtualPartition, offset: int) -> int:
        origin, scanner = self._origin_of(lane) or _UNKNOWN, self._scanner
        low, high = max(origin.first, self.log_start), min(origin.position, self.ledger.position)
        while high - low > scanner.near_records:
            middle, found = (low + high) // 2, None
            async for event in scanner.events(Ledger(self.ledger.scope, PhysicalOffset(middle)), high):
                if isinstance(event, Placed) and event.lane == lane:
                    found = event
                    break
            if found is not None and found.offset <= offset:
                low = max(found.position, middle)
            else:
                high = middle
        return low


def _filler(lane: VirtualPartition, offset: int, end: int) -> Block:
    block = Block(Checkpoint(PhysicalOffset(0), {}))
    filler = Placed(lane, VirtualOffset(offset), VirtualOffset(end), NO_TIMESTAMP, filler_at(end - 1), 0)
    filler.unused = end - offset
    block.add(filler)
    return block
