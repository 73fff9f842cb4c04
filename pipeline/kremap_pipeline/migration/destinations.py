"""Shares a migration's target out among tasks."""

from collections.abc import Mapping

from kremap.log.events import Halt
from kremap.log.ledger import Ledger
from kremap.log.scope import Scope
from kremap.log.snapshot import encode_snapshot
from kremap.mapping import PhysicalPartition, VirtualOffset, VirtualPartition
from kremap.upstream import requests
from kremap.wire.api import Api
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.extents import measure, of_pool
from kremap_pipeline.migration.abilities import offers
from kremap_pipeline.migration.groups import Positions
from kremap_pipeline.migration.keying import Keying
from kremap_pipeline.migration.packing import Packing
from kremap_pipeline.migration.producer import Producer, transactional_id
from kremap_pipeline.migration.renumbering import first_cursors
from kremap_pipeline.migration.settings import read_settings
from kremap_pipeline.migration.task import Destination
from kremap_pipeline.migration.unpacking import Cursor, Unpacking
from kremap_pipeline.offset_ranges import ranges_of
from kremap_pipeline.topics import Directory, Topic


async def destinations_of(
    directory: Directory, origin: Topic, target: Topic, *, goes_back: bool
) -> list[Destination]:
    """One for each physical partition: of the target if that is remapped, and else of the origin."""
    shared = (
        directory.state.cutovers.get(origin.id) if goes_back else [0] * target.remapper.virtual_partitions
    )
    if shared is None:
        raise JobFailed(f"the state topic no longer says where {origin.stored_name} took over")
    max_bytes = (await read_settings(directory.cluster, target.log_name)).max_bytes
    if target.is_keyed:
        extents = await measure(directory, target, committed=False)
        return [
            Keying(target, each.partition, max_bytes, each.end, each.floors)
            for each in extents
            if target.remapper.lanes(each.partition)
        ]
    if target.is_pooled:
        return await _packings_in_pool(directory, target, max_bytes, shared)
    if target.is_remapped:
        return [_packing(directory, target, place.partition, max_bytes, shared) for place in target.places]
    producer = await Producer.claim(directory.cluster, transactional_id(origin.id, target.id))
    return [
        Unpacking(
            target,
            max_bytes,
            producer.id,
            {
                VirtualPartition(lane): Cursor(shared[lane], shared[lane])
                for lane in origin.remapper.lanes(index)
            },
            gap_filler=transactional_id(target.id, index),
        )
        for index in range(origin.remapper.physical_partitions)
    ]


async def destinations_out(directory: Directory, origin: Topic, heir: Topic) -> list[Destination]:
    """For a new plain topic. Each run begins at the earliest offsets, and compares what is there already.

    Those offsets move from run to run, so each run has an epoch of its own, and its own sequence numbers.
    """
    cluster = directory.cluster
    producer = await Producer.claim(cluster, transactional_id(origin.id, heir.id))
    starts, ends = [
        {
            place.partition: offset
            for place, offset in (await requests.offsets(cluster, heir.places, at)).items()
        }
        for at in (requests.EARLIEST, requests.LATEST)
    ]
    cursors = {}
    for lane, first in (await first_offsets(directory, origin, ends)).items():
        kept = max(first, starts[lane])
        cursors[lane] = Cursor(read=kept, written=min(kept, ends[lane]), first=first)
    max_bytes = (await read_settings(cluster, heir.stored_name)).max_bytes
    return [
        Unpacking(
            heir,
            max_bytes,
            producer.id,
            {VirtualPartition(lane): cursors[lane] for lane in origin.remapper.lanes(index)},
            gap_filler=transactional_id(heir.id, index),
            epoch=producer.epoch,
            fills_skips=True,
        )
        for index in range(origin.remapper.physical_partitions)
    ]


async def destinations_anew(
    directory: Directory, origin: Topic, heir: Topic, positions: Positions
) -> list[Destination]:
    """For an empty plain topic, whose offsets count from 0."""
    producer = await Producer.claim(directory.cluster, transactional_id(origin.id, heir.id))
    max_bytes = (await read_settings(directory.cluster, heir.stored_name)).max_bytes
    return [
        Unpacking(heir, max_bytes, producer.id, first_cursors(each, positions, 0), epoch=producer.epoch)
        for each in await ranges_of(directory, origin)
    ]


async def first_offsets(directory: Directory, origin: Topic, reached: Mapping[int, int]) -> dict[int, int]:
    """Each lane's earliest offset. Raises if a plain topic can't get there from what it has `reached`."""
    ranges = await ranges_of(directory, origin)
    firsts = {int(lane): span.start for each in ranges for lane, span in each.spans.items()}
    needs_padding = any(first > reached.get(lane, 0) for lane, first in firsts.items())
    if needs_padding and not await offers(directory.cluster, Api.DELETE_RECORDS):
        raise JobFailed(
            f"{origin.name} no longer begins at offset 0, and this cluster can't delete records, so a new "
            "topic can't have the same offsets; stop its clients, and use `kremap export`"
        )
    return firsts


def _packing(directory: Directory, topic: Topic, index: int, max_bytes: int, shared: list[int]) -> Packing:
    scope = Scope(topic.registration, PhysicalPartition(index))
    try:
        ledger = next(directory.state.saved((topic.id, index)).snapshots().ledgers(scope), None)
    except Halt as halt:
        raise JobFailed(f"can't write to partition {index} of {topic.stored_name}: {halt}") from None
    own_from = {VirtualPartition(lane): VirtualOffset(shared[lane]) for lane in topic.remapper.lanes(index)}
    counters, floors = (ledger.counters, ledger.floors) if ledger else ({}, {})
    snapshot = encode_snapshot(ledger) if ledger else None
    return Packing(topic, index, max_bytes, snapshot, counters, floors, own_from)


async def _packings_in_pool(
    directory: Directory, topic: Topic, max_bytes: int, shared: list[int]
) -> list[Destination]:
    """Each task begins from the pool's counters as they are here, or from a later waypoint."""
    pool, packings = directory.pool_of(topic), list[Destination]()
    for own in await measure(directory, topic, committed=False):
        if lanes := topic.remapper.lanes(own.partition):
            whole = await of_pool(directory, pool, own.partition, own.start.position, own.end.position)
            ledger = Ledger.at(
                Scope(pool.registration, PhysicalPartition(own.partition)), whole.end, reset_at=whole.reset_at
            )
            ledger.floors = whole.floors
            own_from = {VirtualPartition(lane): VirtualOffset(shared[lane]) for lane in lanes}
            snapshot = encode_snapshot(ledger)
            packings.append(
                Packing(
                    topic, own.partition, max_bytes, snapshot, own.end.counters, own.floors, own_from, pool
                )
            )
    return packings
