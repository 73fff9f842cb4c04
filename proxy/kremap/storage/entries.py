"""Entries that the proxy writes as itself. None has a producer id, and each may safely land twice."""

from collections.abc import Mapping

from kremap.log.registration import Origin
from kremap.log.run_batch import RunBatch
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.upstream.tasks import wall_ms
from kremap.wire.batch import ANONYMOUS, NewRecord, build_gzipped_batch
from kremap.wire.primitives import Buffer


async def write_entries(cluster: Cluster, place: TopicPartition, *entries: NewRecord) -> int:
    """Returns the offset of the first."""
    return await _write(cluster, place, build_gzipped_batch(entries))


async def raise_ends(cluster: Cluster, place: TopicPartition, origins: Mapping[int, Origin]) -> None:
    """Marks compacted lanes at the end of their log. Every fold then agrees on their ends, and none falls."""
    batch = RunBatch(wall_ms(), 0, is_absolute=False)
    for lane, origin in origins.items():
        batch.add_mark(lane, origin.shift + 1)
    if batch.count:
        await _write(cluster, place, batch.encode(ANONYMOUS))


async def _write(cluster: Cluster, place: TopicPartition, batch: Buffer) -> int:
    return await requests.retrying(cluster, [place], lambda: requests.write(cluster, place, [batch]))
