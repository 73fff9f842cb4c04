"""Each lane's first offset whose record reaches a time."""

from collections.abc import Mapping
from contextlib import aclosing

from kremap.mapping import VirtualPartition
from kremap.upstream.cluster import Cluster
from kremap.upstream.requests import grouped
from kremap_pipeline.extents import list_offsets
from kremap_pipeline.offset_ranges import OffsetRange
from kremap_pipeline.records import records_of


async def offsets_at(cluster: Cluster, whole: OffsetRange, times: Mapping[int, int]) -> dict[int, int]:
    """A lane that has no such record is left out."""
    found: dict[int, int] = {}
    for time, lanes in grouped((time, lane) for lane, time in times.items()).items():
        found |= await _offsets_at(cluster, whole.only(lanes), time)
    return found


async def _offsets_at(cluster: Cluster, offset_range: OffsetRange, time: int) -> dict[int, int]:
    """For the lanes of a remapped topic, the broker's answer is only where to start looking."""
    log, end = offset_range.extent.log(cluster, offset_range.topic), offset_range.extent.end
    position = (await list_offsets(cluster, {log.place: time}, committed=False))[log.place]
    if not 0 <= position < end.position:
        return {}
    if not offset_range.topic.is_remapped:
        return {log.place.partition: position}
    start = await log.counters_at(max(position, offset_range.extent.start.position), end)
    spans = offset_range.since(start.counters).spans
    rest = OffsetRange(
        offset_range.topic, offset_range.extent._replace(start=start), spans, False, skips_expired=True
    )
    found: dict[int, int] = {}
    while rest.size:  # a new read leaps to the next batch of the lanes that are left
        reached = await _look(cluster, rest, time, found)
        rest = rest.since(reached).only(rest.spans.keys() - found.keys())
    return found


async def _look(
    cluster: Cluster, offset_range: OffsetRange, time: int, found: dict[int, int]
) -> dict[VirtualPartition, int]:
    """Reads until it finds some of the offsets. Returns how far it looked in each lane."""
    reached: dict[VirtualPartition, int] = {}
    async with aclosing(offset_range.read(cluster)) as chunks:
        async for chunk in chunks:
            known = len(found)
            for placed in chunk:
                reached[placed.lane] = placed.end
                if placed.timestamp >= time and placed.lane not in found:
                    records = records_of(offset_range.topic.name, placed)
                    if late := [offset for offset, its_time, *_ in records if its_time >= time]:
                        found[placed.lane] = late[0]
            if len(found) > known:
                return reached
    return {lane: span.stop for lane, span in offset_range.spans.items()}
