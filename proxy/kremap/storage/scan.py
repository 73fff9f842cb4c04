"""Reads of a physical partition away from its tail, which find out what the counters were."""

import asyncio
from collections.abc import AsyncIterator, Callable
from operator import attrgetter
from typing import NamedTuple

from kremap.log.entry import Checkpoint, Counters
from kremap.log.events import Event, Halt, Passed, Placed, Reset
from kremap.log.ledger import Ledger
from kremap.log.saved import Snapshots
from kremap.log.scope import Scope
from kremap.mapping import PhysicalOffset, VirtualOffset, VirtualPartition
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.wire.batch import measure_batches, read_header, split_batches
from kremap.wire.errors import ErrorCode, KafkaError

_SCAN_BYTES = 256 * 1024
_NEAR_BYTES = 512 * 1024  # a search ends when reading on is as cheap
_POSITION = attrgetter("position")


class Stretch(NamedTuple):
    """Whole physical batches, as a broker has sent them."""

    records: memoryview
    largest: int  # the size of a batch
    aborted: list[tuple[int, int]]


class Scanner:
    def __init__(self, cluster: Cluster, place: TopicPartition, scope: Scope) -> None:
        self.cluster = cluster
        self.place = place
        self.scope = scope
        self.bytes_per_record = float(_SCAN_BYTES)  # as last seen: it turns distances in offsets into bytes

    async def read(
        self, position: int, max_bytes: int, *, committed: bool = False
    ) -> tuple[list[memoryview], list[tuple[int, int]]]:
        """Batches from `position` on, and the aborted transactions among them."""
        stretch = await self.read_stretch(position, max_bytes, committed=committed)
        return split_batches(stretch.records), stretch.aborted

    async def read_stretch(self, position: int, max_bytes: int, *, committed: bool = False) -> Stretch:
        fetched = await requests.read(self.cluster, self.place, position, max_bytes, committed=committed)
        records = fetched.view()
        size, largest, last = measure_batches(records)
        if size:
            offsets = read_header(records[last:size]).next_offset - read_header(records).base_offset
            self.bytes_per_record = size / offsets
        return Stretch(records[:size], largest, list(fetched.aborted or ()))

    async def events(self, ledger: Ledger, until: int) -> AsyncIterator[Event]:
        """Feeds a ledger up to a position."""
        while ledger.position < until:
            batches, _ = await self.read(ledger.position, _SCAN_BYTES)
            for batch in batches:
                for event in ledger.apply(batch, until) if ledger.position < until else ():
                    yield event
            if not batches:
                raise KafkaError(
                    ErrorCode.offset_not_available, "the leader's log doesn't reach that far yet"
                )

    async def restore(self, saved: Snapshots) -> tuple[Ledger, PhysicalOffset]:
        """A ledger that can follow the log, from the first snapshot that fits it; and the log start."""
        log_start = await requests.offset(self.cluster, self.place, requests.EARLIEST)
        end = await requests.offset(self.cluster, self.place, requests.LATEST)
        counted, ledgers, truncated_at = saved.counted(self.scope), saved.ledgers(self.scope), None
        counted_to = counted.position if counted else 0
        if counted and counted_to >= log_start and not await self._fits(counted, end):
            raise _truncated(counted_to)
        while ledger := await asyncio.to_thread(next, ledgers, None):
            counted_to = max(counted_to, ledger.position)
            if ledger.position >= log_start:
                if await self._fits(ledger, end):
                    return ledger, log_start
                truncated_at = ledger.position
        if truncated_at is not None:
            raise _truncated(truncated_at)
        if self.scope.is_keyed:  # its records tell their own offsets
            ledger = next(saved.ledgers(self.scope), None) or Ledger(self.scope, PhysicalOffset(0))
            if ledger.position < log_start:
                ledger.position = ledger.whole_since = log_start
                ledger.note_gap(log_start)
            return ledger, log_start
        first = max(log_start, PhysicalOffset(self.scope.adopted_at))
        known = counted if counted and counted.position >= first else None
        if recounted := await self._recount(first, end, known):
            return recounted, log_start
        raise Halt(
            "uncounted", f"offsets {counted_to} to {log_start - 1} were deleted before they were counted"
        )

    async def _recount(self, first: PhysicalOffset, end: int, known: Ledger | None) -> Ledger | None:
        """A ledger at the start of the log, which then learns its producers and transactions from there."""
        if known is None:
            start = await self.count_back(first, end)
        else:
            start = await self.count_back(
                first, known.position, known=known.checkpoint(), reset_at=known.reset_at
            )
        if start is None:
            return None
        ledger = Ledger.at(self.scope, start)
        if known and known.reset_at < first:
            ledger.reset_at, ledger.skipped = known.reset_at, known.skipped
        elif start.position > self.scope.adopted_at:
            ledger.skipped = await self._skipped_at(start.position, end)
        return ledger

    async def _skipped_at(
        self, position: PhysicalOffset, end: int
    ) -> dict[VirtualPartition, tuple[int, int]]:
        """The counters before a reset already lie past what it skips, so readers must be told as early."""
        ahead = Ledger(self.scope, position)
        async for event in self.events(ahead, end):
            if isinstance(event, Placed | Reset):
                break
        return ahead.skipped

    async def _fits(self, ledger: Ledger, end: int) -> bool:
        """Whether the log is the one that the ledger counted. Raises `Halt` if the next batch is bad."""
        if ledger.position > end:
            return False
        fetched = await requests.read(
            self.cluster, self.place, ledger.position, 1, last_epoch=ledger.leader_epoch, purpose="load"
        )
        for batch in split_batches(b"".join(fetched.records))[:1]:
            Ledger(self.scope, ledger.position).apply(batch)
        return fetched.diverging is None

    async def waypoint_after(self, position: int, until: int, reset_at: int) -> Checkpoint | None:
        """The first waypoint between two positions. The place that it tells of is a little earlier."""
        async for event in self.events(
            Ledger(self.scope, PhysicalOffset(position), reset_at=reset_at), until
        ):
            if isinstance(event, Passed | Reset):
                return event.checkpoint
        return None

    async def search(
        self, low: Checkpoint, until: int, reset_at: int, is_early: Callable[[Counters], bool]
    ) -> Checkpoint:
        """A point close before the one at which `is_early` turns false, and not before `low`."""
        left, right = int(low.position), until
        while right - left > (1 if left < self.scope.adopted_at else self.near_records):
            middle = (left + right) // 2
            found = self.scope.known_checkpoint(PhysicalOffset(middle))
            found = found or await self.waypoint_after(middle, right, reset_at)
            if found and is_early(found.counters):
                low, left = max(found, low, key=_POSITION), max(middle, found.position)
            else:
                right = middle
        return low

    async def leap(self, low: int, until: int, reset_at: int) -> Checkpoint | None:
        """One of the last waypoints before a position, unless `low` is about as close."""
        span = 0
        while until - (span := max(2 * span, self.near_records)) > low:
            if found := await self.waypoint_after(until - span, until, reset_at):
                return found if found.position > low else None
        return None

    @property
    def near_records(self) -> int:
        return 1 + int(_NEAR_BYTES / self.bytes_per_record)

    async def count_back(
        self, position: PhysicalOffset, until: int, *, known: Checkpoint | None = None, reset_at: int = -1
    ) -> Checkpoint | None:
        """The counters at a position: those at the next waypoint, less what lies between.

        `known` stands in if no waypoint comes before `until`. Without it, there may be no answer.
        In a compacted pool, a counter may be anywhere between its lane's last record and its next.
        """
        if adopted := self.scope.known_checkpoint(position):
            return adopted
        used: list[tuple[int, VirtualPartition, VirtualOffset, int]] = []
        async for event in self.events(Ledger(self.scope, position, reset_at=reset_at), until):
            if isinstance(event, Placed):
                used.append((event.position, event.lane, event.offset, event.end - event.offset))
            elif isinstance(event, Passed | Reset) and event.checkpoint.position >= position:
                known = event.checkpoint
                break
        if known is None:
            return None
        counters: Counters = dict(known.counters)
        for at, lane, first, width in reversed(used):
            if at < known.position:
                counters[lane] = (
                    first if self.scope.is_keyed else VirtualOffset(counters.get(lane, 0) - width)
                )
        return Checkpoint(position, counters)


def _truncated(position: int) -> Halt:
    return Halt("truncated", f"the log lost counted records before offset {position}")
