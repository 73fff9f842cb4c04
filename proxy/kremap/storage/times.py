"""Finds records by their time, for many lanes in one pass over the blocks.

The broker knows only where any lane first reaches a time. One record that is far ahead puts that place early
for all lanes, so the pass may be long.
"""

from collections.abc import Collection
from operator import attrgetter

from kremap.log.block import Block
from kremap.log.entry import Checkpoint
from kremap.mapping import PhysicalOffset, VirtualPartition
from kremap.pacing import Pace, inflater
from kremap.storage.lanes import Fault, TimeSearch
from kremap.storage.quiet import QuietReads
from kremap.wire.batch import CODEC_BITS, CONTROL, HEADER_BYTES, MAX_INFLATED_BYTES, read_header, timestamp_of
from kremap.wire.compression import InflatesTooFar, inflate
from kremap.wire.errors import ErrorCode
from kremap.wire.walk import first_record

# A larger batch is opened off the loop.
_QUICK_BYTES = 256 * 1024
_QUICK_BLOCKS = 2048
_NEAR_BLOCKS = 2  # finding the counters at a place reads about as much


async def find_times(quiet: QuietReads, searches: Collection[TimeSearch]) -> None:
    history = quiet.history
    searches = [each for each in searches if not await _search_alone(quiet, each, len(searches))]
    waiting = sorted((each for each in searches if each.offsets), key=attrgetter("position"), reverse=True)
    unanswered = {each.lane: each for each in waiting}
    until, pace = history.ledger.position, Pace()
    at: Checkpoint | None = None
    while unanswered and (at is None or at.position < until):
        while waiting[-1].lane not in unanswered:
            waiting.pop()
        nearest = min(max(waiting[-1].position, history.origin.position), until)
        if at is None or nearest > at.position + _NEAR_BLOCKS * history.records_per_block():
            async with history.turn_to_read():
                at = await history.place_to_read(PhysicalOffset(nearest))
            for lane in [lane for lane, each in unanswered.items() if _is_past(each, at)]:
                del unanswered[lane]
        else:
            at = await _search_block(await history.block_at(at), unanswered, pace)
        if pace.is_due:
            await pace.rest()


async def _search_alone(quiet: QuietReads, search: TimeSearch, lanes: int) -> bool:
    """Goes through a quiet lane's own batches, as far as the index has them. Whether that has settled it."""
    history, lane = quiet.history, search.lane
    if not (search.offsets and quiet.may_help(lane, search.offsets.start, lanes)):
        return False
    async with history.turn_to_read():
        nearest = min(max(search.position, history.origin.position), history.ledger.position)
        offset = max(
            (await history.counters_at(PhysicalOffset(nearest))).counters.get(lane, 0), search.offsets.start
        )
    while offset < search.offsets.stop:
        if (block := await quiet.load(lane, offset, committed=False, lanes=lanes, max_bytes=1)) is None:
            return False
        await _search_block(block, {lane: search}, Pace())
        if search.found or search.fault:
            return True
        offset = block.end_of(lane)
        search.position = block.row_at(lane, offset - 1).position
    return True


def _is_past(search: TimeSearch, at: Checkpoint) -> bool:
    return at.counters.get(search.lane, 0) >= search.offsets.stop


async def _search_block(
    block: Block, unanswered: dict[VirtualPartition, TimeSearch], pace: Pace
) -> Checkpoint:
    """Returns how far it has looked. The tail's block may grow meanwhile."""
    end = block.end_checkpoint()
    for search in [unanswered[lane] for lane in block.lanes if lane in unanswered]:
        for placed in block.batches_from(search.lane, search.offsets.start):
            if placed.offset >= search.offsets.stop:
                break
            if placed.timestamp >= search.timestamp:
                await _open(memoryview(placed.data), search)
                if pace.is_due:
                    await pace.rest()
                if search.found or search.fault:
                    break
        if search.found or search.fault or _is_past(search, end):
            del unanswered[search.lane]
    return end


async def _open(batch: memoryview, search: TimeSearch) -> None:
    try:
        try:
            search.found = _find(batch, search, _QUICK_BYTES, _QUICK_BLOCKS)
        except InflatesTooFar:
            search.found = await inflater.run(
                _find, batch, search, max(MAX_INFLATED_BYTES, len(batch)), 2**31
            )
    except ValueError as error:
        search.fault = Fault(ErrorCode.corrupt_message, str(error))


def _find(batch: memoryview, search: TimeSearch, max_bytes: int, max_blocks: int) -> tuple[int, int] | None:
    header = read_header(batch)
    if header.attributes & CONTROL or not header.record_count:
        return None
    if len(batch) > max_bytes:
        raise InflatesTooFar(max_bytes)

    def matches(offset_delta: int, timestamp_delta: int) -> bool:
        is_late_enough = timestamp_of(header, timestamp_delta) >= search.timestamp
        return is_late_enough and header.base_offset + offset_delta in search.offsets

    records = inflate(header.attributes & CODEC_BITS, batch[HEADER_BYTES:], max_bytes, max_blocks)
    deltas = first_record(records, header.record_count, matches)
    return deltas and (header.base_offset + deltas[0], timestamp_of(header, deltas[1]))
