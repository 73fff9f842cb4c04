"""Reads of lanes: clients' batches, out of the blocks of a history."""

from collections import defaultdict
from collections.abc import Collection
from math import inf

from kremap.log.appender import PackedAppender
from kremap.log.block import Block
from kremap.log.portion import Portion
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
            portion = _collect(history, cursor, limit, into, loaded)
            if portion is not None and (records := portion.parts):
                into.served.append((cursor, served[lane], portion))
            elif portion is not None:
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
    history: History, cursor: Cursor, limit: int, into: FetchResult, loaded: Block | None
) -> Portion | None:
    """The lane's next batches, as far as they fit and are in memory. None if the first is not."""
    lane, first, lane_bytes = cursor.lane, cursor.wanted.offset, cursor.wanted.max_bytes
    room = min(lane_bytes, into.max_bytes - into.size)
    portion = Portion(lane, first, limit, room, into.committed, not into.size)
    while (offset := portion.offset) < limit and not portion.is_full:
        block = history.cached(lane, offset, into.committed)
        if block is None and loaded is not None and loaded.holds(lane, offset):
            block = loaded
        if block is None or history.may_be_deleted(block, lane, offset):
            into.is_replay = True
            if offset == first:
                return None
            break
        into.cache_hits += block is not loaded
        portion.gather(block)
    into.size += portion.size
    into.available += portion.hidden
    into.available += max(portion.size, min(lane_bytes, into.max_bytes) if portion.is_full else 0)
    cursor.expected = portion.offset
    return portion


def is_beyond_end(history: History, cursors: Collection[Cursor]) -> bool:
    counters = history.ledger.counters
    for cursor in cursors:  # noqa: SIM110  # as a loop, it compiles to far less
        if cursor.wanted.offset > counters.get(cursor.lane, 0):
            return True
    return False


def furthest_behind(history: History, cursors: Collection[Cursor]) -> Cursor:
    """The others will likely need its next block too."""
    ends, found, least = history.ledger.counters, next(iter(cursors)), inf
    for cursor in cursors:  # as a loop, it compiles to far less
        if (share := cursor.expected / (ends.get(cursor.lane) or 1)) < least:
            found, least = cursor, share
    return found
