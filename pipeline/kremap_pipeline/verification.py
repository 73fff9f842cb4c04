"""Compares a topic with its copy, record for record.

A task takes the lanes of one physical partition, and reads them on both sides into ordered digests. Only
where two digests differ does it read a lane again, on both sides at once, to find the first offset.
"""

import hashlib
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from uuid import UUID

import msgpack

from kremap.mapping import VirtualPartition
from kremap.upstream.cluster import Cluster
from kremap_pipeline.bundles import Executors
from kremap_pipeline.errors import Expired, JobFailed, NothingToDo
from kremap_pipeline.findings import Difference, Finding, Pair, Side
from kremap_pipeline.last_values import compare_last_values
from kremap_pipeline.offset_ranges import OffsetRange, ends_by_lane, ranges_of
from kremap_pipeline.records import Record, records_of
from kremap_pipeline.topics import Directory, Topic

_ATTEMPTS = 3
_FIELDS = ("offset", "timestamp", "key", "value", "headers")


@dataclass(frozen=True)
class Comparison:
    source: Topic
    copy: Topic
    pairs: list[Pair]


async def find_topics(directory: Directory, name: str, against: str | None) -> tuple[Topic, Topic]:
    source = await directory.serving(name)
    if against:
        copy = await directory.stored(against) or await directory.serving(against)
    else:
        source, copy = _last_migration(name, source, await directory.holders(name))
    if copy.id == source.id:
        raise JobFailed(f"{against} is the very topic that holds {name}")
    counts = source.registration.virtual_partitions, copy.registration.virtual_partitions
    if counts[0] > counts[1] or (counts[0] < counts[1] and not _has_taken_over(source, copy)):
        raise JobFailed(
            f"{source.stored_name} has {counts[0]} partitions, and {copy.stored_name} has {counts[1]}"
        )
    return source, copy


async def pair_up(directory: Directory, source: Topic, copy: Topic) -> Comparison:
    """The copy is measured first, so that a migration that is running can't put it ahead."""
    copies, sources = await ranges_of(directory, copy), await ranges_of(directory, source)
    lanes = range(source.registration.virtual_partitions)
    groups = [[lane for lane in each.spans if lane in lanes] for each in min(sources, copies, key=len)]
    moved_on = _has_taken_over(source, copy)
    ends = None
    if source.is_keyed and not copy.is_remapped:
        ends = (directory.state.cutovers.get(source.id) if moved_on else None) or ends_by_lane(copies)
    pairs = [
        Pair(_holding(sources, group), _holding(copies, group), moved_on, ends) for group in groups if group
    ]
    return Comparison(source, copy, pairs)


async def compare_all(
    executors: Executors, comparisons: Sequence[Comparison], progress: Callable[[int, int], None]
) -> list[list[Finding] | JobFailed]:
    """In one Spark job. For each comparison, its partitions in order, or what stopped it."""
    pairs = [pair for each in comparisons for pair in each.pairs]
    results, found = iter(await executors.run(compare, pairs, progress)), list[list[Finding] | JobFailed]()
    for comparison in comparisons:
        its = list(islice(results, len(comparison.pairs)))
        failure = next((each for each in its if isinstance(each, JobFailed)), None)
        found.append(failure or sorted(each for some in its if isinstance(some, list) for each in some))
    return found


async def compare(cluster: Cluster, pair: Pair) -> list[Finding]:
    for _ in range(_ATTEMPTS - 1):
        with suppress(Expired):  # retention moved meanwhile, so the two ranges no longer match
            return await _compare(cluster, pair)
    return await _compare(cluster, pair)


def _last_migration(name: str, serving: Topic, holders: list[Topic]) -> tuple[Topic, Topic]:
    """Its source and its target. A copy that was rolled back has none: its source has gone its own way."""
    by_id: dict[UUID | None, Topic] = {each.id: each for each in holders}
    for copy in reversed(holders):
        held = copy.registration
        if (heir := by_id.get(held.heir_id)) and held.returning and serving.id in (copy.id, heir.id):
            return copy, heir
        if (source := by_id.get(held.source_id)) and held.phase != "retired":
            if held.returning:
                raise JobFailed(f"{name} is being rolled back, so its source and its copy need not match")
            return source, copy
    raise NothingToDo(f"{name} has no copy to compare: `kremap migrate` makes one, and --against names one")


def _has_taken_over(source: Topic, copy: Topic) -> bool:
    if copy.name != source.name:
        return False
    return copy.registration.phase == "live" if copy.is_remapped else source.registration.phase == "retired"


def _holding(wholes: list[OffsetRange], lanes: list[VirtualPartition]) -> list[OffsetRange]:
    remapper = wholes[0].topic.remapper
    return [wholes[index].only(lanes) for index in sorted(set(map(remapper.virtual_to_physical, lanes)))]


class _Tally:
    """One lane on one side. The digest doesn't depend on how records are batched or compressed."""

    def __init__(self, end: int) -> None:
        self.first_later: int | None = None
        self._end = end
        self._records = self._later_records = 0
        self._digest = hashlib.sha256()

    def add(self, records: list[Record], packer: msgpack.Packer) -> None:
        if records and records[-1][0] >= self._end:
            later = [record[0] for record in records if record[0] >= self._end]
            self.first_later = self.first_later if self._later_records else later[0]
            self._later_records += len(later)
            records = records[: -len(later)]
        self._records += len(records)
        self._digest.update(b"".join(map(packer.pack, records)))

    @property
    def side(self) -> Side:
        return Side(self._records, self._digest.hexdigest(), self._later_records)


async def _compare(cluster: Cluster, pair: Pair) -> list[Finding]:
    sources = [await offset_range.surviving(cluster) for offset_range in pair.source]
    copies = [await offset_range.surviving(cluster) for offset_range in pair.copy]
    shared = _shared_ranges(sources, copies, moved_on=pair.moved_on)
    if sources[0].topic.is_keyed or copies[0].topic.is_keyed:
        return await compare_last_values(cluster, replace(pair, source=sources, copy=copies), shared)
    starts, ends = ({lane: getattr(span, end) for lane, span in shared.items()} for end in ("start", "stop"))
    sources = [offset_range.since(starts) for offset_range in sources]
    copies = [
        (offset_range.before(ends) if pair.moved_on else offset_range).since(starts)
        for offset_range in copies
    ]
    in_source, in_copy = await _tally(cluster, sources, ends), await _tally(cluster, copies, ends)
    findings = []
    for lane, span in shared.items():
        source, copy = in_source[lane], in_copy[lane]
        difference = _at_the_end(source, copy)
        if source.side.digest != copy.side.digest:
            difference = await _first_difference(
                _records(cluster, sources, lane), _records(cluster, copies, lane)
            )
        findings.append(Finding(lane, span.start, span.stop, source.side, copy.side, difference))
    return findings


def _shared_ranges(
    sources: list[OffsetRange], copies: list[OffsetRange], *, moved_on: bool
) -> dict[VirtualPartition, range]:
    """Either side may have lost more to retention, or to clients. A copy that met neither has no excuse."""
    held = {lane: span for offset_range in sources for lane, span in offset_range.spans.items()}
    shared = {}
    for offset_range in copies:
        for lane, span in offset_range.spans.items():
            start = max(held[lane].start, span.start if moved_on or offset_range.extent.start.position else 0)
            shared[lane] = range(start, max(start, min(held[lane].stop, span.stop)))
    return shared


async def _tally(
    cluster: Cluster, ranges: list[OffsetRange], ends: dict[VirtualPartition, int]
) -> dict[VirtualPartition, _Tally]:
    tallies, packer = {lane: _Tally(end) for lane, end in ends.items()}, msgpack.Packer()
    for offset_range in ranges:
        async for chunk in offset_range.read(cluster):
            for placed in chunk:
                tallies[placed.lane].add(records_of(offset_range.topic.stored_name, placed), packer)
    return tallies


def _at_the_end(source: _Tally, copy: _Tally) -> Difference | None:
    if source.first_later is not None:
        return Difference(source.first_later, "missing")
    return None if copy.first_later is None else Difference(copy.first_later, "extra")


async def _records(
    cluster: Cluster, ranges: Iterable[OffsetRange], lane: int
) -> AsyncGenerator[Record, None]:
    for offset_range in ranges:
        async with aclosing(offset_range.only([lane]).read(cluster)) as chunks:
            async for chunk in chunks:
                for placed in chunk:
                    for record in records_of(offset_range.topic.stored_name, placed):
                        yield record


async def _first_difference(
    source: AsyncGenerator[Record, None], copy: AsyncGenerator[Record, None]
) -> Difference:
    async with aclosing(source), aclosing(copy):
        async for original in source:
            copied = await anext(copy, None)
            if copied is None or copied[0] > original[0]:
                return Difference(original[0], "missing")
            if copied[0] < original[0]:
                return Difference(copied[0], "extra")
            for field, one, other in zip(_FIELDS, original, copied, strict=True):
                if one != other:
                    return Difference(original[0], "changed", field)
        if copied := await anext(copy, None):
            return Difference(copied[0], "extra")
    raise JobFailed("a partition changed while it was compared; run it again")
