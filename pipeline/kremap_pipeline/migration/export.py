"""`kremap export --to-topic`: a remapped topic's committed records, as a real topic."""

from dataclasses import dataclass

from kremap.backend import Backend
from kremap.log.headroom import MAX_MESSAGE_BYTES
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.wire.batch import read_header
from kremap_pipeline.errors import JobFailed, Note
from kremap_pipeline.migration import groups, lifecycle, settings
from kremap_pipeline.migration.abilities import require_copying
from kremap_pipeline.migration.allowance import find_allowance
from kremap_pipeline.migration.groups import Positions
from kremap_pipeline.migration.producer import Producer, transactional_id
from kremap_pipeline.migration.renumbering import first_cursors, last_cursors, translated
from kremap_pipeline.migration.replication import require_replicated
from kremap_pipeline.migration.settings import Inheritance
from kremap_pipeline.migration.transfer import Copying, Transfer
from kremap_pipeline.migration.unpacking import Unpacking
from kremap_pipeline.offset_ranges import ranges_of
from kremap_pipeline.topics import Directory, Topic

# A broker counts from 0, so an earliest offset is kept by writing that many empty records and deleting them.
MAX_PADDING = 10_000_000


@dataclass(frozen=True)
class Export:
    origin: Topic
    target: Topic
    inheritance: Inheritance
    most_padding: int


@dataclass(frozen=True)
class Exported:
    topic: str
    to_topic: str
    records: int
    groups: int
    renumbered: list[int]  # the partitions in which some records have other offsets than before


async def prepare_export(directory: Directory, name: str, target_name: str, note: Note) -> Export:
    """All that needs no Spark."""
    cluster, origin = directory.cluster, await directory.serving(name)
    if not origin.is_remapped:
        raise JobFailed(f"{name} is a real topic already")
    await require_copying(cluster)
    found = await settings.settings_of(directory, origin)
    limit = {MAX_MESSAGE_BYTES: str(settings.promised_bytes(directory, origin, found))}
    inheritance, partitions = settings.inherit(found, 1, limit), origin.remapper.virtual_partitions
    target = await directory.stored(target_name) or await lifecycle.create_like(
        directory, origin, target_name, partitions, inheritance.while_copying, note
    )
    _require_free(directory, origin, target)
    allowance = await find_allowance(cluster, target_name, inheritance, note)
    is_trimmed = not origin.is_keyed and any(
        span.start for each in await ranges_of(directory, origin) for span in each.spans.values()
    )
    if origin.is_keyed:
        note(f"{name} is compacted, so the records of {target_name} get new offsets, counted from 0")
    can_pad = is_trimmed and await lifecycle.can_trim(cluster, target)
    if is_trimmed and not can_pad:
        note(f"this cluster can't delete records, so each partition of {target_name} counts from 0")
    return Export(origin, target, allowance.narrow(inheritance), MAX_PADDING if can_pad else 0)


def _require_free(directory: Directory, origin: Topic, target: Topic) -> None:
    name, partitions = target.stored_name, origin.remapper.virtual_partitions
    if target.id == origin.id or any(
        target.id in (each.source_id, each.heir_id) for each in directory.state.registrations.values()
    ):
        raise JobFailed(f"{name} holds {origin.name} or its source; name another topic")
    if target.is_remapped:
        raise JobFailed(f"{name} holds other data: it is remapped; name another topic")
    if len(target.places) != partitions:
        raise JobFailed(f"{name} has {len(target.places)} partitions, and {origin.name} has {partitions}")


async def run_export(
    backend: Backend, directory: Directory, export: Export, transfer: Transfer, *, with_groups: bool
) -> Exported:
    cluster, origin, target = backend.cluster, export.origin, export.target
    await directory.refresh()
    found = await groups.read_positions(backend, [origin, target] if with_groups else [])
    positions = found.get(origin.id, {})
    ranges = await ranges_of(directory, origin)
    producer = await Producer.claim(cluster, transactional_id(origin.id, target.id))
    await _require_own(cluster, target, producer.id)
    await settings.apply_settings(cluster, target.stored_name, export.inheritance.while_copying)
    max_bytes = (await settings.read_settings(cluster, target.stored_name)).max_bytes
    destinations = [
        Unpacking(target, max_bytes, producer.id, first_cursors(each, positions, export.most_padding))
        for each in ranges
    ]
    copying = Copying([*destinations])
    for failure in (await transfer.run({copying: ranges})).values():
        raise failure
    cursors = last_cursors(copying.destinations)
    await lifecycle.trim(cluster, target, {lane: each.first for lane, each in cursors.items() if each.first})
    await settings.apply_settings(cluster, target.stored_name, export.inheritance.afterwards)
    if with_groups:
        await groups.write_positions(
            backend, target, _advanced(translated(positions, cursors), found[target.id]), {}
        )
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


def _advanced(positions: Positions, held: Positions) -> Positions:
    """An export may be repeated after groups have moved to its target, and must not take them back."""
    return {
        group: ahead
        for group, commits in positions.items()
        if (
            ahead := {
                lane: each
                for lane, each in commits.items()
                if each.offset >= held.get(group, {}).get(lane, each).offset
            }
        )
    }
