"""Reads a quiet lane without its neighbours, by the index."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from contextlib import suppress
from operator import attrgetter, itemgetter

from kremap.log.block import Block
from kremap.log.entry import Checkpoint, Counters
from kremap.log.events import Placed
from kremap.log.index import STRETCH_BYTES, Index, Indexed, decode_index
from kremap.log.ledger import Ledger
from kremap.mapping import PhysicalOffset, VirtualOffset, VirtualPartition
from kremap.storage.history import History
from kremap.storage.scan import Scanner
from kremap.telemetry import metrics
from kremap.upstream.tasks import now
from kremap.wire.batch import read_header, read_records, split_batches
from kremap.wire.errors import ErrorCode, KafkaError

MOST_LANES = 16  # a consumer of more shares blocks among them

_REMEMBERED = 16
_COST_OF_A_READ = 64 * 1024  # in bytes that take as long
_LOAD_SECONDS = 0.1


class QuietReads:
    """Of one history."""

    def __init__(self, history: History, scanner: Scanner) -> None:
        self.history = history
        self._scanner = scanner
        self._values = OrderedDict[int, bytes]()  # of index entries, by their offsets
        self._in_blocks: dict[VirtualPartition, range] = {}  # offsets that the index is of no use for

    def may_help(self, lane: VirtualPartition, offset: int, lanes: int) -> bool:
        is_indexed = lanes <= MOST_LANES and bool(self.history.ledger.contents)
        return is_indexed and offset not in self._in_blocks.get(lane, ())

    async def load(
        self, lane: VirtualPartition, offset: int, *, committed: bool, lanes: int, max_bytes: int
    ) -> Block | None:
        """The lane's next batches, in a block that is not cached. None if shared blocks are better."""
        if not self.may_help(lane, offset, lanes):
            return None
        try:
            before, index = await self._search(lane, offset)
        except KafkaError as error:
            if error.code != ErrorCode.offset_out_of_range:  # else retention was quicker
                raise
            return None
        rows, end = (index.rows(lane), index.end.counters[lane]) if index else ([], self._end_of(lane))
        first = bisect_right(rows, offset, key=itemgetter(1)) - 1
        is_quiet = index and lanes * len(rows) * max(index.batch_bytes, _COST_OF_A_READ) < STRETCH_BYTES
        if first >= 0 and is_quiet and rows[first][0] >= self.history.log_start:
            async with self.history.turn_to_read():
                block = await self._read(lane, rows[first:], committed, max_bytes)
            if block.holds(lane, offset):
                return block
        self._in_blocks[lane] = range(offset, rows[0][1] if rows and first < 0 else end)
        if before:
            self.history.remember(before.end)
        return None

    async def floors_by_size(self, limits: dict[VirtualPartition, float]) -> Counters:
        """For each lane, an offset from which on it holds at least so many bytes."""
        floors: Counters = {}
        left, spent = dict(limits), set[VirtualPartition]()
        for listed in reversed(self._contents()):
            if index := await self._index(listed):
                floors |= {lane: index.end.counters.get(lane, VirtualOffset(0)) for lane in spent}
                left = {
                    lane: room - index.sizes.get(lane, 0) for lane, room in left.items() if lane not in spent
                }
                spent = {lane for lane, room in left.items() if room <= 0}
            if not left:
                break
        return floors

    def _end_of(self, lane: VirtualPartition) -> int:
        return self.history.ledger.counters.get(lane, 0)

    def _contents(self) -> list[Indexed]:
        contents = self.history.ledger.contents
        return contents[bisect_left(contents, self.history.log_start, key=attrgetter("position")) :]

    async def _search(self, lane: VirtualPartition, offset: int) -> tuple[Index | None, Index | None]:
        """The last index before a lane's offset, and the first after it."""
        contents, before, after = self._contents(), None, None
        low, high = 0, len(contents)
        while low < high:
            middle = (low + high) // 2
            if (index := await self._index(contents[middle])) is None:
                break
            if index.end.counters.get(lane, 0) <= offset:
                low, before = middle + 1, index
            else:
                high, after = middle, index
        return before, after

    async def _index(self, listed: Indexed) -> Index | None:
        if listed.at not in self._values:
            batches, _ = await self._scanner.read(listed.at, 1)
            metrics.fetched_bytes.value += sum(map(len, batches))
            self._values[listed.at] = _value_at(batches[0], listed.at) if batches else b""
        self._values.move_to_end(listed.at)
        while len(self._values) > _REMEMBERED:
            self._values.popitem(last=False)
        return decode_index(self._values[listed.at])

    async def _read(
        self, lane: VirtualPartition, rows: list[tuple[int, int]], committed: bool, max_bytes: int
    ) -> Block:
        history, until = self.history, now() + _LOAD_SECONDS
        block = Block(Checkpoint(PhysicalOffset(rows[0][0]), {lane: VirtualOffset(rows[0][1])}))
        history.aborts.unsettled.add(block)
        ledger = Ledger.at(history.ledger.scope, block.start)
        ledger.is_replay = True
        for position, offset in rows:
            if position < ledger.position:  # it came with the one before
                continue
            if (
                ledger.counters[lane] != offset
                or block.payload >= max_bytes
                or (block.payload and now() > until)
            ):
                break
            with history.aborts.reading() as reading:
                stretch, _ = await reading.read(position, 1, committed=committed)
                batch = split_batches(stretch.records)[0]
                ledger.position = PhysicalOffset(position)
                for event in ledger.apply(batch.toreadonly()):
                    if isinstance(event, Placed) and event.lane == lane:
                        block.add(event)
                aborts = reading.aborts([], ledger.position)
                block.mark(each._replace(first=max(each.first, position)) for each in aborts)
            metrics.cache_misses.value += 1
            metrics.fetched_bytes.value += len(batch)
        return block


def _value_at(batch: memoryview, offset: int) -> bytes:
    with suppress(ValueError, IndexError):
        header = read_header(batch)
        return bytes(read_records(batch, header)[offset - header.base_offset][3] or b"")
    return b""
