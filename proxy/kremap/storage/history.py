"""Where a physical partition's records are: in cached blocks, or on the broker behind a search.

The tailer's batches fill one block after another. An older offset is found by a binary search over
waypoints, and read as a block that all lanes then share. Cached blocks never overlap.
"""

import asyncio
from bisect import bisect_right
from collections import deque
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from operator import attrgetter

from kremap.log.block import BYTES_PER_COUNTER, Block
from kremap.log.entry import Checkpoint
from kremap.log.events import Aborted, Halt
from kremap.log.fold import fold
from kremap.log.ledger import Ledger
from kremap.mapping import PhysicalOffset, VirtualPartition
from kremap.pacing import Pace
from kremap.storage.aborts import Aborts, Reading
from kremap.storage.cache import Cache
from kremap.storage.room import LARGE_BYTES, LARGE_COPIES
from kremap.storage.scan import Scanner
from kremap.telemetry import metrics
from kremap.upstream.quotas import Throttled, charged_to
from kremap.upstream.tasks import now, spawn
from kremap.wire.errors import ErrorCode, KafkaError

_REMEMBERED_COUNTERS = 640
_WARY_READS = 16  # after a large batch, so many blocks are expected to hold another
_TURN_SECONDS = 25  # most clients give a request up after 30
_FIRST_STEP_BACK = 8  # in blocks. Each further one is so many times as long.
_START = attrgetter("start.position")


class History:
    def __init__(self, ledger: Ledger, scanner: Scanner, cache: Cache) -> None:
        self.ledger = ledger
        self.origin = Checkpoint(PhysicalOffset(0), {})  # at the log start, as last worked out
        self.log_start = 0  # as last heard, which may be past the origin
        self._scanner = scanner
        self._cache = cache
        self._blocks: list[Block] = []
        self._tail_size = 0  # as the cache knows it
        self.aborts = Aborts(scanner, ledger)
        lanes = len(ledger.scope.registration.remapper().lanes(0))
        self._marks: deque[Checkpoint] = deque(maxlen=max(4, _REMEMBERED_COUNTERS // lanes))
        self._reading = asyncio.Lock()
        self._reading_ahead = False
        self.is_closed = False
        self.large_batch = 0  # the size of one that was seen lately, or 0
        self._wary_reads = 0

    def close(self) -> None:
        self.is_closed = True
        for block in list(self._blocks):
            self._cache.remove(block)

    def open_tail(self) -> Block:
        """The block for the ledger's next batch. `seal_tail` must follow before anything else runs."""
        tail = self._blocks[-1] if self._blocks else None
        is_open = tail is not None and tail.is_tail and tail.end == self.ledger.position
        least = 4 * BYTES_PER_COUNTER * len(self.ledger.counters)  # each block begins with a copy of them
        if tail is None or not is_open or tail.size >= max(self._cache.block_bytes, least):
            tail = Block(self.ledger.checkpoint(), is_tail=True, read_at=now())
            self._cache.add(tail, self._blocks, len(self._blocks))
        self._tail_size = tail.size
        return tail

    def seal_tail(self, tail: Block) -> None:
        tail.end = self.ledger.position
        if tail.size - self._tail_size > LARGE_BYTES:
            self._note_batch(tail.size - self._tail_size)
        self._cache.grew(tail, tail.size - self._tail_size)

    def drop_older_than(self, seconds: float) -> None:
        for block in [each for each in self._blocks if now() - each.read_at > seconds]:
            self._cache.remove(block)

    def remember(self, checkpoint: Checkpoint) -> None:
        """It may spare a search."""
        self._marks.append(checkpoint)

    def mark(self, abort: Aborted) -> None:
        self.aborts.note(abort)
        for block in reversed(self._blocks):
            if block.end <= abort.first:
                break
            block.mark([abort])

    def cached(self, lane: VirtualPartition, offset: int, committed: bool) -> Block | None:
        index = self._blocks_before(lane, offset)
        block = self._blocks[index - 1] if index else None
        if block is None or not block.holds(lane, offset):
            return None
        if committed and block.provisional:
            self._cache.remove(block)
            return None
        self._cache.touch(block)
        return block

    async def load(
        self, lane: VirtualPartition, offset: int, *, committed: bool, block_bytes: int = 0
    ) -> Block:
        """The block that holds an offset, which must lie between the lane's earliest and its end."""
        while True:
            has_turn = bool(self.large_batch)
            async with self.turn_to_read(), self._reading:
                block = await self._find_block(
                    lane, offset, committed, block_bytes or self._cache.block_bytes
                )
            if has_turn or not self.large_batch:
                return block
            del block  # a large batch has come unannounced, and only the cache may keep it until its turn

    async def _find_block(self, lane: VirtualPartition, offset: int, committed: bool, size: int) -> Block:
        searched = False
        start = None
        while not (block := self.cached(lane, offset, committed)):
            if offset < self.origin.counters.get(lane, 0) or self.is_closed:
                raise KafkaError(ErrorCode.offset_out_of_range)
            # A consumer that reads on most likely finds its next batch in the next block.
            is_first_try, start = start is None, self._latest_before(lane, offset, start)
            is_next = (
                is_first_try and start.counters.get(lane, 0) == offset and start.position >= self.log_start
            )
            if not (searched or is_next):
                start = self._latest_before(lane, offset, await self._search(start, lane, offset))
                searched = True
            if start.position < self.log_start:
                raise KafkaError(ErrorCode.offset_out_of_range)
            block = await self._read_block(start, size, committed)
            if block.holds(lane, offset):
                break
            start = block.end_checkpoint()
        if self.may_be_deleted(block, lane, offset):
            raise KafkaError(ErrorCode.offset_out_of_range)
        return block

    def may_be_deleted(self, block: Block, lane: VirtualPartition, offset: int) -> bool:
        """For an offset in a block, which is not below the lane's earliest as last worked out."""
        if self.origin.position >= self.log_start or block.start.position >= self.log_start:
            return False
        return block.row_at(lane, offset).position < self.log_start

    async def block_at(self, start: Checkpoint) -> Block:
        """The block that holds a place before the ledger's position. It may not know what was aborted."""
        async with self.turn_to_read(), self._reading:
            if start.position < self.origin.position or self.is_closed:
                raise KafkaError(ErrorCode.offset_out_of_range)
            index = bisect_right(self._blocks, start.position, key=_START)
            if index and self._blocks[index - 1].end > start.position:
                return self._blocks[index - 1]
            return await self._read_block(start, self._cache.block_bytes, False)

    def turn_to_read(self) -> AbstractAsyncContextManager[None]:
        """A broker sends a batch whole, so where large ones are likely, reads take turns with large frames.

        Writers may need `_reading` while they have their turn, so nobody waits for a turn while holding it.
        """
        if not self.large_batch:
            return nullcontext()
        return self._cache.large_buffers.turn(LARGE_COPIES * self.large_batch, _TURN_SECONDS)

    def read_ahead(
        self, lane: VirtualPartition, offset: int, block_bytes: int, client_id: str | None
    ) -> None:
        """Starts to load an offset that a consumer is about to ask for."""
        is_busy = self._reading_ahead or self._reading.locked()
        if not (is_busy or self.large_batch or self.cached(lane, offset, False)):
            self._reading_ahead = True
            with charged_to(client_id):
                spawn(self._read_ahead(lane, offset, block_bytes))

    async def _read_ahead(self, lane: VirtualPartition, offset: int, block_bytes: int) -> None:
        try:
            with suppress(Halt, Throttled):  # whoever needs the block will be told
                await self.load(lane, offset, committed=True, block_bytes=block_bytes)
        finally:
            self._reading_ahead = False

    async def counters_at(self, position: PhysicalOffset) -> Checkpoint:
        """For any position from the log start to the ledger's."""
        known = min(
            (checkpoint for checkpoint in self._checkpoints() if checkpoint.position >= position),
            key=lambda checkpoint: checkpoint.position,
            default=self.ledger.checkpoint(),
        )
        found = await self._scanner.count_back(
            position, known.position, known=known, reset_at=self.ledger.reset_at
        )
        assert found is not None
        if found.position != known.position:
            self._marks.append(found)
        return found

    async def place_to_read(self, position: PhysicalOffset) -> Checkpoint:
        """What `block_at` needs."""
        return await self.counters_at(position)

    async def move_origin(self, log_start: PhysicalOffset) -> None:
        self.origin = await self.counters_at(log_start)
        for block in [block for block in self._blocks if block.end <= log_start]:
            self._cache.remove(block)

    def _blocks_before(self, lane: VirtualPartition, offset: int) -> int:
        """How many cached blocks start at or before a lane's offset."""
        blocks = self._blocks
        low, high = 0, len(blocks)
        while low < high:  # by hand, as `bisect` would call back into Python for each key
            middle = (low + high) // 2
            block = blocks[middle]
            if block.start.counters.get(lane, 0) <= offset:
                low = middle + 1
            else:
                high = middle
        return low

    def _checkpoints(self) -> list[Checkpoint]:
        return [self.origin, *self._marks, *(block.start for block in self._blocks)]

    def _latest_before(self, lane: VirtualPartition, offset: int, known: Checkpoint | None) -> Checkpoint:
        """The latest place known to lie before a lane's offset, which no cached block holds."""
        scope = self.ledger.scope
        candidates = [self.origin, known or self.origin]
        candidates += (mark for mark in self._marks if mark.counters.get(lane, 0) <= offset)
        if lane == scope.first_lane or scope.adopted_at:
            before = min(offset, scope.adopted_at) if lane == scope.first_lane else scope.adopted_at
            candidates.append(scope.known_checkpoint(PhysicalOffset(before)) or self.origin)
        if index := self._blocks_before(lane, offset):
            block = self._blocks[index - 1]
            if (end := block.end_checkpoint()).counters.get(lane, 0) <= offset:
                candidates.append(end)
        return max(candidates, key=lambda checkpoint: checkpoint.position)

    async def _search(self, low: Checkpoint, lane: VirtualPartition, offset: int) -> Checkpoint:
        """A checkpoint before a lane's offset, and close to it."""
        beyond = (mark.position for mark in self._checkpoints() if mark.counters.get(lane, 0) > offset)
        left: int = max(low.position, self.log_start)
        right: int = min(beyond, default=self.ledger.position)
        # A quiet lane's next batch is likelier near than far, so its steps start small and double.
        is_quiet = low.counters.get(lane, 0) == offset and low.position >= self.log_start
        step = self.records_per_block() * 2 if is_quiet else right
        # Any other search starts from the end, so that a consumer that lags a little reads no cold storage.
        back = right if is_quiet else self.records_per_block() * _FIRST_STEP_BACK
        while right - left > 2 * self.records_per_block():
            middle, back = max(min(left + step, (left + right) // 2), right - back), back * _FIRST_STEP_BACK
            found = await self._scanner.waypoint_after(middle, right, self.ledger.reset_at)
            if found and found.counters.get(lane, 0) <= offset:
                low = max(low, found, key=lambda checkpoint: checkpoint.position)
                left, step = max(middle, found.position), step * 2
            else:
                right = min(middle, found.position) if found else middle
            if found:
                self._marks.append(found)
        return low

    def records_per_block(self) -> int:
        return 1 + int(self._cache.block_bytes / self._scanner.bytes_per_record)

    async def _read_block(self, start: Checkpoint, size: int, committed: bool) -> Block:
        metrics.cache_misses.value += 1
        with self.aborts.reading() as reading:
            return await self._read_marked(reading, start, size, committed)

    async def _read_marked(self, reading: Reading, start: Checkpoint, size: int, committed: bool) -> Block:
        read_at = now()
        stretch, is_provisional = await reading.read(start.position, size, committed=committed)
        block = Block(start, provisional=is_provisional, read_at=read_at)
        self._note_batch(stretch.largest)
        # Copies, or one lane would keep all lanes alive. A large batch comes alone.
        is_shared = size <= self._cache.block_bytes and stretch.largest <= LARGE_BYTES
        index = bisect_right(self._blocks, start.position, key=_START)
        limit = self._blocks[index].start.position if index < len(self._blocks) else self.ledger.position
        ledger = Ledger.at(self.ledger.scope, start, reset_at=self.ledger.reset_at)
        markers = await _fill(
            block, ledger, stretch.records.toreadonly() if is_shared else stretch.records, limit
        )
        if block.end == start.position:
            raise KafkaError(ErrorCode.offset_not_available, "the leader's log doesn't reach that far yet")
        block.mark(reading.aborts(markers, block.end))
        if reading.is_unsettled:
            self.aborts.unsettled.add(block)
        if not is_shared:  # it keeps the whole response alive
            block.size += max(len(memoryview(stretch.records.obj)) - block.payload, 0)
        metrics.fetched_bytes.value += block.payload
        self._marks.append(block.end_checkpoint())
        if not self.is_closed:
            self._cache.add(block, self._blocks, bisect_right(self._blocks, start.position, key=_START))
            self._cache.grew(block, 0)
        return block

    def _note_batch(self, size: int) -> None:
        if size > LARGE_BYTES:
            self.large_batch, self._wary_reads = max(self.large_batch, size), _WARY_READS
        elif self._wary_reads:
            self._wary_reads -= 1
        else:
            self.large_batch = 0


async def _fill(block: Block, ledger: Ledger, records: memoryview, limit: int) -> list[Aborted]:
    """Adds what comes before a position, and returns the abort markers among it."""
    markers, at, pace, ledger.is_replay = [], 0, Pace(), True
    while ledger.position < limit and at < len(records):
        folded = fold(ledger, records, at, block, limit)
        markers += [event for event in folded.events if isinstance(event, Aborted)]
        at += folded.size
        if pace.is_due:
            await pace.rest()
    block.end = ledger.position
    return markers
