"""Shares a migration's target out among tasks."""

from collections.abc import Sequence

from kremap.log.ledger import Halt, Scope
from kremap.log.snapshot import encode_snapshot
from kremap.mapping import PhysicalPartition, VirtualOffset, VirtualPartition
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.migration.packing import Packing
from kremap_pipeline.migration.producer import Producer, transactional_id
from kremap_pipeline.migration.settings import read_settings
from kremap_pipeline.migration.task import Destination
from kremap_pipeline.migration.unpacking import Cursor, Unpacking
from kremap_pipeline.topics import Directory, Topic


async def destinations_of(
    directory: Directory, origin: Topic, target: Topic, goes_back: bool
) -> Sequence[Destination]:
    """One for each physical partition: of the target if that is remapped, and else of the origin."""
    shared = (
        directory.state.cutovers.get(origin.id) if goes_back else [0] * target.remapper.virtual_partitions
    )
    if shared is None:
        raise JobFailed(f"the state topic no longer says where {origin.stored_name} took over")
    max_bytes = (await read_settings(directory.cluster, target.stored_name)).max_bytes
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
