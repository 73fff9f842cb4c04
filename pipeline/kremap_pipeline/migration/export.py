"""`kremap export --to-topic`: a remapped topic's committed records, as a real topic."""

from dataclasses import dataclass
from datetime import timedelta

from kremap.backend import Backend
from kremap.log.headroom import MAX_MESSAGE_BYTES
from kremap.mapping import VirtualPartition
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.wire.api import Api
from kremap.wire.batch import read_header
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.migration import groups, settings
from kremap_pipeline.migration.groups import Positions
from kremap_pipeline.migration.producer import Producer, transactional_id
from kremap_pipeline.migration.replication import require_replicated
from kremap_pipeline.migration.settings import Inheritance
from kremap_pipeline.migration.transfer import JobContext, Transfer
from kremap_pipeline.migration.unpacking import Cursor, Unpacking
from kremap_pipeline.offset_ranges import OffsetRange, ranges_of
from kremap_pipeline.topics import Directory, Topic

# A broker counts from 0, so an earliest offset is kept by writing that many empty records and deleting them.
MAX_PADDING = 10_000_000


@dataclass(frozen=True)
class Export:
    origin: Topic
    target: Topic
    inheritance: Inheritance


@dataclass(frozen=True)
class Exported:
    topic: str
    to_topic: str
    records: int
    groups: int
    renumbered: list[int]  # the partitions in which some records have other offsets than before


async def prepare_export(directory: Directory, name: str, target_name: str) -> Export:
    """All that needs no Spark."""
    origin = await directory.serving(name)
    if not origin.is_remapped:
        raise JobFailed(f"{name} is a real topic already")
    found = await settings.read_settings(directory.cluster, origin.stored_name)
    limit = {MAX_MESSAGE_BYTES: str(settings.promised_bytes(directory, origin, found))}
    inheritance, partitions = settings.inherit(found, 1, limit), origin.remapper.virtual_partitions
    if any(each.stored_name == target_name for each in await directory.holders(name)):
        raise JobFailed(f"{target_name} holds {name} or its source; name another topic")
    target = await directory.stored(target_name) or await settings.create_like(
        directory, origin, target_name, partitions, None, inheritance.while_copying
    )
    if target.is_remapped:
        raise JobFailed(f"{target_name} holds other data: it is remapped; name another topic")
    if len(target.places) != partitions:
        raise JobFailed(f"{target_name} has {len(target.places)} partitions, and {name} has {partitions}")
    return Export(origin, target, inheritance)


async def run_export(
    backend: Backend, directory: Directory, export: Export, job: JobContext, *, with_groups: bool
) -> Exported:
    cluster, origin, target = backend.cluster, export.origin, export.target
    await directory.refresh()
    positions = await groups.read_positions(backend, origin) if with_groups else {}
    ranges = await ranges_of(directory, origin)
    producer = await Producer.claim(cluster, transactional_id(origin.id, target.id))
    await _require_own(cluster, target, producer.id)
    await settings.apply_settings(cluster, target.stored_name, export.inheritance.while_copying)
    max_bytes = (await settings.read_settings(cluster, target.stored_name)).max_bytes
    destinations = [Unpacking(target, max_bytes, producer.id, _cursors(each, positions)) for each in ranges]
    transfer = Transfer(job, backend.store, destinations)
    await transfer.run(ranges)
    reached = (each for each in transfer.destinations if isinstance(each, Unpacking))
    cursors = {int(lane): cursor for each in reached for lane, cursor in each.cursors.items()}
    await _delete_padding(cluster, target, cursors)
    await settings.apply_settings(cluster, target.stored_name, export.inheritance.afterwards)
    if with_groups:
        await groups.write_positions(backend, target, _translated(positions, cursors))
    records = sum(cursor.written - cursor.first for cursor in cursors.values())
    renumbered = sorted(lane for lane, cursor in cursors.items() if cursor.written != cursor.read)
    return Exported(origin.name, target.stored_name, records, len(positions), renumbered)


async def _require_own(cluster: Cluster, target: Topic, producer_id: int) -> None:
    """A target may hold only what an earlier run of this export wrote. The tasks compare that."""
    await require_replicated(cluster, target, cluster.config.request_timeout_ms / 1000)
    for place, end in (await requests.offsets(cluster, target.places, requests.LATEST)).items():
        if not end:
            continue
        fetched = await requests.read(cluster, place, end, 1)
        if fetched.log_start < end:
            fetched = await requests.read(cluster, place, end - 1, 1)
            if read_header(fetched.records[0]).producer_id != producer_id:
                raise JobFailed(f"{place.topic} holds other data; name another topic")


def _cursors(offset_range: OffsetRange, positions: Positions) -> dict[VirtualPartition, Cursor]:
    return {
        lane: Cursor(
            read=span.start,
            written=0,
            first=span.start if span.start <= MAX_PADDING else 0,
            positions=tuple(sorted({each[lane].offset for each in positions.values() if lane in each})),
        )
        for lane, span in offset_range.spans.items()
    }


def _translated(positions: Positions, cursors: dict[int, Cursor]) -> Positions:
    """Each becomes the offset of the first record that the group has yet to read."""

    def translate(cursor: Cursor, offset: int) -> int:
        passed = dict(zip(cursor.positions, cursor.translated, strict=False))
        return offset if offset < 0 else passed.get(offset, cursor.written)

    return {
        group: {
            lane: each._replace(offset=translate(cursors[lane], each.offset))
            for lane, each in commits.items()
        }
        for group, commits in positions.items()
    }


async def _delete_padding(cluster: Cluster, target: Topic, cursors: dict[int, Cursor]) -> None:
    padded = [target.place(lane) for lane, cursor in cursors.items() if cursor.first]

    async def attempt() -> None:
        for leader, led in requests.grouped(
            (cluster.leader(each).broker_id, each) for each in padded
        ).items():
            rows = [
                {"partition_index": each.partition, "offset": cursors[each.partition].first} for each in led
            ]
            asked = {
                "topics": [{"name": target.stored_name, "partitions": rows}],
                "timeout": timedelta(seconds=30),
            }
            connection = await cluster.connection(leader, "control")
            for row in (
                (await connection.call(Api.DELETE_RECORDS, asked, wait_ms=30_000)).topics[0].partitions
            ):
                requests.check(row.error_code, f"deleting the padding of {target.stored_name}")

    await requests.retrying(cluster, padded, attempt)
