"""Reads of lanes: clients' batches, out of the blocks of a history."""

from collections import defaultdict
from collections.abc import Collection

from kremap.log.appender import PackedAppender
from kremap.log.block import Block
from kremap.log.events import Placed
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.storage.cursors import AnyCursor, Cursor, FetchResult, Traffic
from kremap.storage.history import History
from kremap.wire.batch import filler_at
from kremap.wire.errors import ErrorCode
from kremap.wire.fetch import Fetched
from kremap.wire.primitives import Buffer

_ZERO = VirtualOffset(0)


def read_lanes(
    history: History,
    appender: PackedAppender,
    cursors: list[AnyCursor],
    into: FetchResult,
    loaded: Block | None,
    served: defaultdict[VirtualPartition, Traffic],
) -> list[AnyCursor]:
    """Returns the cursors whose next batch is not in memory."""
    ledger, committed, has_room, missing = history.ledger, into.committed, not into.is_full(), []
    unstable = ledger.unstable
    # Only a response's first batch can be a large one, so a log with those waits until it is first.
    may_load = not (history.large_batch and (into.size or (into.is_replay and loaded is None)))
    for cursor in cursors:
        lane, offset = cursor.lane, cursor.wanted.offset
        earliest, end = appender.earliest(lane), ledger.counters.get(lane, _ZERO)
        stable = max(unstable[lane], earliest) if lane in unstable else end
        limit = stable if committed else end
        records: list[Buffer] | None = None
        if not end and ledger.is_closed(lane):
            into.fail(cursor, ErrorCode.unknown_topic_or_partition)
            continue
        if not earliest <= offset <= end:
            first, skipped_to = ledger.skipped.get(lane, (0, 0))
            if not first <= offset < skipped_to == earliest:
                into.fail(cursor, ErrorCode.offset_out_of_range)
                continue
            records, into.is_replay = [filler_at(earliest - 1)], True
        elif offset >= limit:
            into.caught_up.append(cursor)
        elif has_room:
            taken: list[Placed] = []
            if records := _collect(history, cursor, limit, into, loaded, taken):
                into.served.append((cursor, served[lane], taken))
            elif records is not None:
                if not into.is_full() or into.max_bytes - into.size >= cursor.wanted.max_bytes:
                    into.crowded_out = into.crowded_out or cursor  # else it will simply have its turn
            elif may_load:
                missing.append(cursor)
            else:
                into.passed_over = into.passed_over or cursor
        into.answers[cursor] = Fetched(
            cursor.wanted.partition, 0, end, stable, earliest, records or (), () if committed else None
        )
    return missing


def _collect(
    history: History, cursor: Cursor, limit: int, into: FetchResult, loaded: Block | None, taken: list[Placed]
) -> list[Buffer] | None:
    """The lane's next batches, as far as they fit and are in memory. None if the first is not."""
    lane, position, committed = cursor.lane, cursor.wanted.offset, into.committed
    lane_bytes, size_before = cursor.wanted.max_bytes, into.size
    room = min(lane_bytes, into.max_bytes - into.size)
    records: list[Buffer] = []
    follows_aborted = has_more = False
    last_position = -1
    while position < limit and not has_more:
        block = history.cached(lane, position, committed)
        if block is None and loaded and loaded.holds(lane, position):
            block = loaded
        if block is None or history.may_be_deleted(block, lane, position):
            into.is_replay = True
            if position == cursor.wanted.offset:
                return None
            break
        into.cache_hits += block is not loaded
        for placed in block.batches_from(lane, position):
            if placed.offset >= limit:  # what lay before that has been cleaned away
                records.append(filler_at(limit - 1))
                position = limit
                break
            is_aborted = committed and placed.aborted
            data = filler_at(placed.end - 1) if is_aborted else placed.data
            if is_aborted and follows_aborted:  # one filler stands for the whole run
                records[-1] = data
            elif placed.position == last_position and data == records[-1]:
                pass  # an adopted batch that two blocks share
            elif len(data) <= room or not into.size:  # a response's first batch always goes
                records.append(data)
                room -= len(data)
                into.size += len(data)
            else:
                has_more = True
                break
            if is_aborted:
                into.available += len(placed.data)
            else:
                taken.append(placed)
            position, last_position, follows_aborted = placed.end, placed.position, is_aborted
            if position >= limit:
                break
    into.available += max(into.size - size_before, min(lane_bytes, into.max_bytes) if has_more else 0)
    cursor.expected = position
    return records


def is_beyond_end(history: History, cursors: Collection[Cursor]) -> bool:
    counters = history.ledger.counters
    for cursor in cursors:  # noqa: SIM110  # as a loop, it compiles to far less
        if cursor.wanted.offset > counters.get(cursor.lane, 0):
            return True
    return False


def furthest_behind(history: History, cursors: Collection[Cursor]) -> Cursor:
    """The others will likely need its next block too."""
    ends = history.ledger.counters
    return min(cursors, key=lambda each: each.expected / max(ends.get(each.lane, 0), 1))
