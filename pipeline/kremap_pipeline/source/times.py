"""Each lane's first offset whose record reaches a time."""

from collections.abc import Mapping
from contextlib import aclosing

from kremap.mapping import VirtualPartition
from kremap.upstream.cluster import Cluster
from kremap.upstream.requests import grouped
from kremap_pipeline.extents import list_offsets
from kremap_pipeline.records import records_of
from kremap_pipeline.stretches import Stretch


async def offsets_at(cluster: Cluster, whole: Stretch, times: Mapping[int, int]) -> dict[int, int]:
    """A lane that has no such record is left out."""
    found: dict[int, int] = {}
    for time, lanes in grouped((time, lane) for lane, time in times.items()).items():
        found |= await _offsets_at(cluster, whole.only(lanes), time)
    return found


async def _offsets_at(cluster: Cluster, stretch: Stretch, time: int) -> dict[int, int]:
    """For the lanes of a remapped topic, the broker's answer is only where to start looking."""
    log, end = stretch.extent.log(cluster, stretch.topic), stretch.extent.end
    position = (await list_offsets(cluster, {log.place: time}, committed=False))[log.place]
    if not 0 <= position < end.position:
        return {}
    if not stretch.topic.is_remapped:
        return {log.place.partition: position}
    start = await log.counters_at(max(position, stretch.extent.start.position), end)
    ranges = stretch.since(start.counters).ranges
    rest = Stretch(stretch.topic, stretch.extent._replace(start=start), ranges, False, skips_expired=True)
    found: dict[int, int] = {}
    while rest.size:  # a new read leaps to the next batch of the lanes that are left
        reached = await _look(cluster, rest, time, found)
        rest = rest.since(reached).only(rest.ranges.keys() - found.keys())
    return found


async def _look(
    cluster: Cluster, stretch: Stretch, time: int, found: dict[int, int]
) -> dict[VirtualPartition, int]:
    """Reads until it finds some of the offsets. Returns how far it looked in each lane."""
    reached: dict[VirtualPartition, int] = {}
    async with aclosing(stretch.read(cluster)) as chunks:
        async for chunk in chunks:
            known = len(found)
            for placed in chunk:
                reached[placed.lane] = placed.end
                if placed.timestamp >= time and placed.lane not in found:
                    records = records_of(stretch.topic.name, placed)
                    if late := [offset for offset, its_time, *_ in records if its_time >= time]:
                        found[placed.lane] = late[0]
            if len(found) > known:
                return reached
    return {lane: span.stop for lane, span in stretch.ranges.items()}
