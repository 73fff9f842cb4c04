"""A physical partition's batches at their virtual offsets, read straight from its broker.

The proxy's own ledger does the counting, so a record gets the offset that clients see. A point in a log is
a `Checkpoint`: a physical offset, and each lane's virtual offset there.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from kremap.log.entry import Checkpoint, Counters
from kremap.log.events import Aborted, Halt, Placed
from kremap.log.ledger import Ledger
from kremap.log.scope import Scope
from kremap.mapping import PhysicalOffset, PhysicalPartition, VirtualOffset, VirtualPartition
from kremap.storage.scan import Scanner
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Unreachable
from kremap.upstream.tasks import now
from kremap.wire import batch as batches
from kremap.wire.errors import ErrorCode, KafkaError
from kremap_pipeline.errors import Expired, JobFailed
from kremap_pipeline.topics import Topic

CHUNK_BYTES = 2**20

_RETRY_SECONDS = 0.1
_ZERO = VirtualOffset(0)
_ATTRIBUTES_LOW_BYTE = 22

_Fetched = tuple[list[memoryview], list[tuple[int, int]]]


class Chunk(NamedTuple):
    """What one fetch held.

    Each batch is whole, with its virtual base offset. Only its records from `offset` to `end` belong to the
    range that was asked for. Markers, skips and aborted batches are left out: their offsets are unused.
    """

    batches: list[Placed]
    end: Checkpoint


class Log:
    """Raises `Expired` if retention is quicker than a read, and `JobFailed` where the ledger halts."""

    def __init__(self, cluster: Cluster, topic: Topic, partition: int, *, reset_at: int = -1) -> None:
        self.topic = topic
        self.place = topic.place(partition)
        self.scope = Scope(topic.registration, PhysicalPartition(partition))
        self.scanner = Scanner(cluster, self.place, self.scope)
        self.reset_at = reset_at
        self.chunk_bytes = CHUNK_BYTES

    async def read(
        self, start: Checkpoint, until: int, *, committed: bool, keeps_aborted: bool = False
    ) -> AsyncGenerator[Chunk, None]:
        """Up to a physical offset: if `committed`, at most the last stable one. It fetches ahead."""
        ledger = Ledger.at(self.scope, start, reset_at=self.reset_at)
        ahead: asyncio.Task[_Fetched] | None = None
        try:
            while ledger.position < until:
                with self.explaining():
                    fetched, aborted = await self._collect(ahead, ledger.position, committed)
                    following, ahead = batches.read_header(fetched[-1]).next_offset, None
                    if following < until:
                        ahead = asyncio.create_task(self._fetch(following, committed))
                        await asyncio.sleep(0)  # sends it
                    folded = _fold(ledger, fetched, aborted, until)
                    placed = [each for each in folded if keeps_aborted or not each.aborted]
                ledger.producers.clear()  # no offset depends on them, and they would pile up
                yield Chunk(placed, ledger.checkpoint())
        finally:
            if ahead and not ahead.cancel():
                ahead.exception()

    async def search(self, low: Checkpoint, until: int, is_early: Callable[[Counters], bool]) -> Checkpoint:
        with self.explaining():
            return await self.scanner.search(low, until, self.reset_at, is_early)

    async def seek(
        self, low: Checkpoint, until: int, offsets: Counters, *, is_far: bool = False
    ) -> Checkpoint:
        """A point from which a read meets each of these lanes' offsets. `low` must be such a point.

        If it `is_far`, many other lanes' records may lie between that and the first of these.
        """
        if self.scope.is_keyed:
            position = min(self.topic.position_of(*each) for each in offsets.items())
            return low._replace(position=PhysicalOffset(min(max(position, low.position), until)))
        if all(low.counters.get(lane, 0) >= offset for lane, offset in offsets.items()) and not is_far:
            return low
        return await self.search(
            low, until, lambda counters: all(counters.get(lane, 0) <= offsets[lane] for lane in offsets)
        )

    async def leap(self, low: Checkpoint, until: int) -> Checkpoint:
        """One of the last waypoints before a position, or `low` if that is about as close."""
        if self.scope.is_keyed:  # the cleaner may have left none, and a migration writes none
            return low
        with self.explaining():
            return await self.scanner.leap(low.position, until, self.reset_at) or low

    async def skip_ahead(self, ledger: Ledger, until: int) -> Ledger:
        """For a pool, whose waypoints have the floors too. It knows no producer from before."""
        self.reset_at = ledger.reset_at
        near = await self.leap(ledger.checkpoint(), until)
        if near.position == ledger.position:
            return ledger
        return replace(Ledger.at(self.scope, near, reset_at=self.reset_at), skipped=ledger.skipped)

    async def counters_at(self, position: int, known: Checkpoint) -> Checkpoint:
        """Counts back from the next waypoint, or from a later point that is `known`."""
        with self.explaining():
            found = await self.scanner.count_back(
                PhysicalOffset(position), known.position, known=known, reset_at=self.reset_at
            )
        assert found is not None
        return found

    @contextmanager
    def explaining(self) -> Iterator[None]:
        where = f"partition {self.place.partition} of {self.place.topic}"
        try:
            yield
        except Halt as halt:
            hint = "; see `kremap repair`" if self.topic.is_remapped else ""
            raise JobFailed(f"can't read {where}: {halt}{hint}") from None
        except KafkaError as error:
            if error.code != ErrorCode.offset_out_of_range:
                raise
            raise Expired(f"records in {where} were deleted before they were read") from None

    async def _collect(self, ahead: Awaitable[_Fetched] | None, position: int, committed: bool) -> _Fetched:
        """A fetch that went ahead times out if the reader is slow to come back for it."""
        with suppress(Unreachable):
            if ahead:
                return await ahead
        return await self._fetch(position, committed)

    async def _fetch(self, position: int, committed: bool) -> _Fetched:
        """At least one batch. A new leader may take a moment to serve all that the old one did."""
        deadline = now() + self.scanner.cluster.config.request_timeout_ms / 1000
        while not (fetched := await self.scanner.read(position, self.chunk_bytes, committed=committed))[0]:
            if now() > deadline:
                raise Halt("truncated", f"its leader serves nothing at offset {position}")
            await asyncio.sleep(_RETRY_SECONDS)
        return fetched


class Extent(NamedTuple):
    """Where a physical partition began and ended at one moment. It is small, and can be sent to a task."""

    partition: int
    start: Checkpoint
    end: Checkpoint
    floors: Counters
    reset_at: int
    skipped: dict[VirtualPartition, tuple[int, int]]  # as the ledger has it

    def earliest(self, lane: int) -> VirtualOffset:
        key = VirtualPartition(lane)
        return max(self.start.counters.get(key, _ZERO), self.floors.get(key, _ZERO))

    def latest(self, lane: int) -> VirtualOffset:
        return max(self.end.counters.get(VirtualPartition(lane), _ZERO), self.earliest(lane))

    def log(self, cluster: Cluster, topic: Topic) -> Log:
        return Log(cluster, topic, self.partition, reset_at=self.reset_at)


def _fold(
    ledger: Ledger, fetched: Sequence[memoryview], aborted: list[tuple[int, int]], until: int
) -> Iterator[Placed]:
    """The broker says where aborted transactions begin. Each ends at its producer's next abort marker."""
    coming = deque(sorted(aborted, key=lambda transaction: transaction[1]))
    aborting: set[int] = set()
    for batch in fetched:
        if ledger.position >= until:
            return
        while coming and coming[0][1] < batches.read_header(batch).next_offset:
            aborting.add(coming.popleft()[0])
        for event in ledger.apply(batch, until):
            if type(event) is Placed:
                if not event.data[_ATTRIBUTES_LOW_BYTE] & batches.CONTROL:
                    event.aborted = event.transaction in aborting
                    yield event
            elif type(event) is Aborted:
                aborting.discard(event.producer_id)
