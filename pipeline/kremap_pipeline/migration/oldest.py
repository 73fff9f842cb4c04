"""A topic that clients go back to, or out to, must not begin later than the one that they leave."""

from collections.abc import Sequence
from math import inf

from kremap.log.keyed_configs import RETENTION_MS
from kremap.log.tenant_configs import limit_of
from kremap.upstream.tasks import wall_ms
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.migration.settings import settings_of
from kremap_pipeline.offset_ranges import OffsetRange, ranges_of
from kremap_pipeline.source.times import offsets_at
from kremap_pipeline.topics import Directory, Topic


async def require_oldest(directory: Directory, ranges: Sequence[OffsetRange], target: Topic) -> None:
    """Raises if the target lacks a record that is still within the origin's `retention.ms`."""
    origin = ranges[0].topic
    starts = {
        lane: span.start for each in await ranges_of(directory, target) for lane, span in each.spans.items()
    }
    for lacking in (part for each in ranges if (part := each.before(starts)).size):
        kept_ms = limit_of((await settings_of(directory, origin)).effective, RETENTION_MS)
        since = 0 if kept_ms == inf else max(int(wall_ms() - kept_ms), 0)
        times = {int(lane): since for lane, span in lacking.spans.items() if span}
        for lane, offset in (await offsets_at(directory.cluster, lacking, times)).items():
            raise JobFailed(
                f"{target.stored_name} no longer has offset {offset} of partition {lane}, which clients "
                f"still get from {origin.stored_name}; wait until it expires there, or pass --skip-expired"
            )
