"""An offset range is read in one go: a span of virtual offsets in each lane of one physical partition."""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Self

from kremap.log.entry import Checkpoint, Counters
from kremap.log.events import Placed
from kremap.log.ledger import Ledger
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap_pipeline.errors import Expired
from kremap_pipeline.extents import measure
from kremap_pipeline.logs import CHUNK_BYTES, Extent, Log
from kremap_pipeline.topics import Directory, Topic

_SMALL_TASK_OFFSETS = 100_000
_FEW_TASKS = 8
_SEARCH_BYTES = 4 * 2**20  # about what a search reads


@dataclass(frozen=True)
class OffsetRange:
    topic: Topic
    extent: Extent  # its start may be any point that no span begins before
    spans: dict[VirtualPartition, range]
    committed: bool
    floating: frozenset[int] = frozenset()  # lanes that begin wherever retention has got to by the read
    skips_expired: bool = False
    keeps_aborted: bool = False  # such batches are then marked, and not left out
    chunk_bytes: int = CHUNK_BYTES

    @classmethod
    def whole(cls, topic: Topic, extent: Extent, *, committed: bool) -> Self:
        lanes = map(VirtualPartition, topic.remapper.lanes(extent.partition))
        spans = {lane: range(extent.earliest(lane), extent.latest(lane)) for lane in lanes}
        return cls(topic, extent, spans, committed)

    @property
    def size(self) -> int:
        """In offsets."""
        return sum(map(len, self.spans.values()))

    def only(self, lanes: Iterable[int]) -> Self:
        wanted = set(lanes)
        return replace(self, spans={lane: span for lane, span in self.spans.items() if lane in wanted})

    def since(self, offsets: Mapping[VirtualPartition, int]) -> Self:
        """Without what lies before these offsets."""
        return replace(
            self,
            spans={
                lane: range(_within(span, offsets.get(lane, 0)), span.stop)
                for lane, span in self.spans.items()
            },
        )

    def before(self, offsets: Mapping[VirtualPartition, int]) -> Self:
        """Without what lies at these offsets and after."""
        return replace(
            self,
            spans={
                lane: range(span.start, _within(span, offsets.get(lane, 0)))
                for lane, span in self.spans.items()
            },
        )

    def starting_near(self, point: Checkpoint) -> Self:
        """Spares the read a search, if the point is of use."""
        is_later = self.extent.start.position < point.position <= self.extent.end.position
        if is_later and all(point.counters.get(lane, 0) <= start for lane, start in self._starts.items()):
            return replace(self, extent=self.extent._replace(start=point))
        return self

    async def surviving(self, cluster: Cluster) -> Self:
        """Without what retention has deleted since the extent was measured."""
        log, end = self.extent.log(cluster, self.topic), self.extent.end
        while (
            start := await requests.offset(cluster, log.place, requests.EARLIEST)
        ) > self.extent.start.position:
            with suppress(Expired):
                first = await log.counters_at(min(start, end.position), end)
                return replace(self.since(first.counters), extent=self.extent._replace(start=first))
        return self

    async def split(self, cluster: Cluster, size: int) -> tuple[Self, Self]:
        """The first `size` offsets in the order of the log, so that each half reads only its own bytes."""
        if size >= self.size or len(self._starts) == 1:
            cut = {lane: VirtualOffset(start + size) for lane, start in self._starts.items()}
            return self.before(cut), self.since(cut)
        if self.topic.is_keyed:  # its lanes' offsets rise with the log's, so each gives its share
            spans, whole = self.spans.items(), self.size
            cut = {
                lane: VirtualOffset(span.stop - len(span) * (whole - size) // whole) for lane, span in spans
            }
            return self.before(cut), self.since(cut)
        log = self.extent.log(cluster, self.topic)
        near = await log.search(
            self.extent.start, self.extent.end.position, lambda at: self.before(at).size <= size
        )
        cut = await self._count_on(log, near, size - self.before(near.counters).size)
        return self.before(cut), self.since(cut).starting_near(near)

    async def read(self, cluster: Cluster) -> AsyncGenerator[list[Placed], None]:
        """Batches in the order of the log, with `offset` and `end` narrowed to the spans."""
        rest, is_far = self, self.topic.is_pooled
        while rest.size:
            log, end, barren = rest.extent.log(cluster, self.topic), self.extent.end.position, 0
            log.chunk_bytes = self.chunk_bytes
            try:
                start = await log.seek(rest.extent.start, end, rest._starts, is_far=is_far)
                chunks = log.read(start, end, committed=self.committed, keeps_aborted=self.keeps_aborted)
                async with aclosing(chunks):
                    async for chunk in chunks:
                        if wanted := rest._narrow(chunk.batches):
                            yield wanted
                        rest, barren = rest._after(chunk.end), 0 if wanted else barren + self.chunk_bytes
                        if is_far := barren > _SEARCH_BYTES:
                            break
                        if not rest.size:
                            return
                    else:
                        return
            except Expired:
                rest = await rest._outlive_retention(cluster)

    @property
    def _starts(self) -> Counters:
        return {lane: VirtualOffset(span.start) for lane, span in self.spans.items() if span}

    def _after(self, point: Checkpoint) -> Self:
        return replace(
            self.since(point.counters), extent=self.extent._replace(start=point), floating=frozenset()
        )

    def _narrow(self, batches: list[Placed]) -> list[Placed]:
        wanted = []
        for placed in batches:
            span = self.spans.get(placed.lane)
            if span and placed.offset < span.stop and placed.end > span.start:
                if placed.offset < span.start:
                    placed.offset = VirtualOffset(span.start)
                if placed.end > span.stop:
                    placed.end = VirtualOffset(span.stop)
                wanted.append(placed)
        return wanted

    async def _outlive_retention(self, cluster: Cluster) -> Self:
        rest = await self.surviving(cluster)
        if rest is self:
            raise Expired(f"partition {self.extent.partition} of {self.topic.stored_name} was truncated")
        for lane, span in self.spans.items():
            if rest.spans[lane].start > span.start and not (self.skips_expired or lane in self.floating):
                raise Expired(
                    f"offsets {span.start} to {rest.spans[lane].start - 1} of partition {lane} of "
                    f"{self.topic.name} were deleted before they were read"
                )
        return rest

    async def _count_on(self, log: Log, start: Checkpoint, size: int) -> Counters:
        """Where each lane stands once `size` more of the spans' offsets have gone by."""
        cut, ledger = dict(start.counters), Ledger.at(log.scope, start, reset_at=log.reset_at)
        with log.explaining():
            async for event in log.scanner.events(ledger, self.extent.end.position):
                if isinstance(event, Placed) and (span := self.spans.get(event.lane)):
                    first = _within(span, event.offset)
                    taken = min(_within(span, event.end) - first, size)
                    cut[event.lane], size = VirtualOffset(first + taken), size - taken
                    if not size:
                        break
        return cut


async def ranges_of(directory: Directory, topic: Topic) -> list[OffsetRange]:
    """All of a topic's committed records, by physical partition."""
    extents = await measure(directory, topic, committed=True)
    return [OffsetRange.whole(topic, extent, committed=True) for extent in extents]


async def lane_ends(directory: Directory, topic: Topic) -> list[int]:
    """Each partition's end as a proxy would give it, open transactions included."""
    extents = await measure(directory, topic, committed=False)
    return ends_by_lane(OffsetRange.whole(topic, extent, committed=False) for extent in extents)


def ends_by_lane(ranges: Iterable[OffsetRange]) -> list[int]:
    ends = {lane: span.stop for offset_range in ranges for lane, span in offset_range.spans.items()}
    return [ends[lane] for lane in sorted(ends)]


def in_tasks(ranges: Sequence[OffsetRange], most: int = _SMALL_TASK_OFFSETS) -> list[list[OffsetRange]]:
    """Small ranges share a task, up to `most` offsets: a task of Python takes Spark long to start."""
    most = min(most, _SMALL_TASK_OFFSETS, sum(offset_range.size for offset_range in ranges) // _FEW_TASKS)
    tasks: list[list[OffsetRange]] = []
    room = -1
    for offset_range in ranges:
        if offset_range.size > room:
            tasks.append([])
            room = most
        tasks[-1].append(offset_range)
        room -= offset_range.size
    return tasks


def _within(span: range, offset: int) -> int:
    return min(max(offset, span.start), span.stop)
