"""The driver's half of a read: which offsets there are, and which task reads which of them."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace

from kremap.config.rules import is_internal
from kremap.upstream.cluster import Cluster
from kremap.upstream.requests import EARLIEST, LATEST
from kremap_pipeline.errors import Expired, JobFailed, NoSuchTopic
from kremap_pipeline.extents import gather_few, measure
from kremap_pipeline.logs import Extent
from kremap_pipeline.offset_ranges import OffsetRange, in_tasks
from kremap_pipeline.source.options import Bound, Options, Slot
from kremap_pipeline.source.times import offsets_at
from kremap_pipeline.topics import Directory, Topic

Offsets = dict[Slot, int]


def ends_of(ranges: Iterable[OffsetRange]) -> Offsets:
    return {slot: span.stop for slot, span in _spans(ranges).items()}


class Planner:
    def __init__(self, cluster: Cluster, options: Options) -> None:
        self.view: list[OffsetRange] = []  # all that the chosen partitions held at the last look
        self._cluster = cluster
        self._options = options
        self._directory = Directory(cluster)
        self._extents: dict[Topic, list[Extent]] = {}

    async def look(self, *, allow_missing: bool = False) -> None:
        committed, earlier = self._options.committed, self._extents
        self._extents = {
            topic: await measure(self._directory, topic, committed=committed, earlier=earlier.get(topic, ()))
            for topic in await self._topics(allow_missing)
        }
        self.view = [
            each for topic, extents in self._extents.items() for each in self._chosen(topic, extents)
        ]

    async def resolve(self, bound: Bound, *, or_latest: bool) -> Offsets:
        """A bound's offsets. EARLIEST stays as it is: retention may move it before a task starts."""
        ends = ends_of(self.view)
        numbers = bound.numbers if isinstance(bound.numbers, dict) else dict.fromkeys(ends, bound.numbers)
        if odd := sorted(numbers.keys() ^ ends.keys()):
            fault = "lacks" if odd[0] in ends else "has"
            raise JobFailed(f"{bound.option} must name just the partitions read, and {fault} {_name(odd[0])}")
        if bound.kind == "offset":
            return {slot: ends[slot] if number == LATEST else number for slot, number in numbers.items()}
        found = await self._offsets_at(numbers)
        if not or_latest and (late := sorted(ends.keys() - found.keys())):
            raise JobFailed(
                f"{_name(late[0])} has no record at the time {numbers[late[0]]} or later; to start at its "
                "end, set startingOffsetsByTimestampStrategy to latest"
            )
        return ends | found

    def pin(self, starts: Offsets) -> Offsets:
        """With the earliest offsets as they are now."""
        spans = _spans(self.view)
        return {slot: spans[slot].start if offset == EARLIEST else offset for slot, offset in starts.items()}

    def between(self, starts: Offsets, ends: Offsets) -> list[OffsetRange]:
        """One per physical partition in view. A partition that `starts` lacks is new, and starts at 0."""
        spans = _spans(self.view)
        for slot in sorted(starts.keys() - spans.keys()):
            self._report_loss(f"{_name(slot)} is gone")
        for slot in sorted(ends.keys() & spans.keys()):
            self._check_range(slot, starts.get(slot, 0), ends[slot], spans[slot])
        return [self._narrowed(whole, starts, ends) for whole in self.view]

    async def limit(self, ranges: list[OffsetRange], offsets: int) -> list[tuple[OffsetRange, OffsetRange]]:
        """Splits each so that the first parts share so many offsets by their sizes, and get at least one."""
        total = max(sum(offset_range.size for offset_range in ranges), 1)
        return await gather_few(self._split(each, max(offsets * each.size // total, 1)) for each in ranges)

    async def tasks(self, ranges: list[OffsetRange]) -> list[list[OffsetRange]]:
        ranges = [offset_range for offset_range in ranges if offset_range.size]
        total, min_tasks = sum(offset_range.size for offset_range in ranges), self._options.min_tasks or 1
        most = max(total // min_tasks, 1) if min_tasks > len(ranges) else total
        most = min(most, self._options.offsets_per_task or most)
        divided = await gather_few(self._divide(each, math.ceil(each.size / most)) for each in ranges)
        return in_tasks([part for parts in divided for part in parts], min(most, total // min_tasks))

    async def _topics(self, allow_missing: bool) -> list[Topic]:
        names, topics = list(self._options.topics), []
        if pattern := self._options.pattern:
            names = [name for name in await self._directory.names() if pattern.fullmatch(name)]
            names = [name for name in names if not is_internal(name)]
        for name in names:
            try:
                topics.append(await self._directory.serving(name))
            except NoSuchTopic:
                if not (allow_missing or pattern):
                    raise
        return topics

    def _chosen(self, topic: Topic, extents: list[Extent]) -> list[OffsetRange]:
        wholes = [OffsetRange.whole(topic, extent, committed=self._options.committed) for extent in extents]
        if (assigned := self._options.topics.get(topic.name)) is None:
            return wholes
        if max(assigned, default=0) >= topic.registration.virtual_partitions:
            raise JobFailed(f"there is no {_name((topic.name, max(assigned)))}")
        return [offset_range for whole in wholes if (offset_range := whole.only(assigned)).spans]

    async def _offsets_at(self, times: Offsets) -> Offsets:
        async def find(whole: OffsetRange) -> Offsets:
            name = whole.topic.name
            found = await offsets_at(self._cluster, whole, {lane: times[name, lane] for lane in whole.spans})
            return {(name, lane): offset for lane, offset in found.items()}

        return {
            slot: offset for found in await gather_few(map(find, self.view)) for slot, offset in found.items()
        }

    def _check_range(self, slot: Slot, start: int, end: int, held: range) -> None:
        if start > end:
            self._report_loss(f"{_name(slot)} would be read from offset {start} back to {end}")
        elif start != EARLIEST and start < min(held.start, end):
            self._report_loss(f"offsets {start} to {min(held.start, end) - 1} of {_name(slot)} were deleted")
        elif end > max(start, held.stop):
            self._report_loss(f"{_name(slot)} ends at offset {held.stop}, before {end}")

    def _report_loss(self, what: str) -> None:
        if self._options.fails_on_loss:
            raise JobFailed(f"{what}; to carry on regardless, set failOnDataLoss to false")
        warnings.warn(f"kremap: {what}", stacklevel=1)

    def _narrowed(self, whole: OffsetRange, starts: Offsets, ends: Offsets) -> OffsetRange:
        first = {lane: starts.get((whole.topic.name, lane), 0) for lane in whole.spans}
        last = {lane: ends.get((whole.topic.name, lane), 0) for lane in whole.spans}
        return replace(
            whole.before(last).since(first),
            floating=frozenset(lane for lane, offset in first.items() if offset == EARLIEST),
            skips_expired=not self._options.fails_on_loss,
        )

    async def _split(self, offset_range: OffsetRange, size: int) -> tuple[OffsetRange, OffsetRange]:
        try:
            head, tail = await offset_range.split(self._cluster, size)
        except Expired:  # what retention took stays in the first part, for its task to find missing
            _, tail = await (await offset_range.surviving(self._cluster)).split(self._cluster, size)
            head = offset_range.before({lane: span.start for lane, span in tail.spans.items()})
        return head, replace(tail, floating=frozenset())

    async def _divide(self, offset_range: OffsetRange, count: int) -> list[OffsetRange]:
        parts = []
        for left in range(count, 1, -1):
            part, offset_range = await self._split(offset_range, math.ceil(offset_range.size / left))
            parts.append(part)
        return [*parts, offset_range]


def _spans(ranges: Iterable[OffsetRange]) -> dict[Slot, range]:
    return {(each.topic.name, lane): span for each in ranges for lane, span in each.spans.items()}


def _name(slot: Slot) -> str:
    return f"partition {slot[1]} of {slot[0]}"
