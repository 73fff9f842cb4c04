"""Holds a member's commit to the group's register, since the broker doesn't know whose a lane is."""

from kremap.control.routes import Remapped
from kremap.groups.descriptions import describe_for_member
from kremap.handlers.client import Client
from kremap.handlers.fence import Fence
from kremap.log.owners import Lane, Row
from kremap.upstream.tasks import CLUSTER_FAULTS
from kremap.wire.errors import ErrorCode
from kremap.wire.offsets import CommitRequest

_OUTDATED = (ErrorCode.stale_member_epoch, ErrorCode.illegal_generation)


async def hold_to_owners(client: Client, asked: CommitRequest, fence: Fence) -> None:
    """After a fence. The fold must have been read since the request came."""
    offsets = client.backend.offsets
    if (row := offsets.folded_owners(asked.group).rows.get(asked.member_id)) is None:
        return
    outdated = [lane for lane, error in _lanes(fence) if error in _OUTDATED]
    if outdated and _has_kept(row, outdated, asked.generation):
        await _fence_with_current_epoch(client, asked, fence)
    owners = offsets.folded_owners(asked.group)
    row, error = owners.rows.get(asked.member_id, row), _OUTDATED[asked.transaction is not None]
    for topic in fence.topics:
        for at in topic.lanes:
            lane = str(topic.route.name), topic.asked.partitions[at]
            grant = row.held.get(lane)
            if grant.epoch > asked.generation if grant else owners.is_another_members(lane, asked.member_id):
                topic.errors[at] = error


def _lanes(fence: Fence) -> list[tuple[Lane, int]]:
    return [
        ((topic.route.name, topic.asked.partitions[at]), error)
        for topic in fence.topics
        if isinstance(topic.route, Remapped)
        for at, error in topic.errors.items()
    ]


def _has_kept(row: Row, lanes: list[Lane], epoch: int) -> bool:
    return all(lane in row.held and row.held[lane].epoch <= epoch for lane in lanes)


async def _fence_with_current_epoch(client: Client, asked: CommitRequest, fence: Fence) -> None:
    """Kafka takes an older epoch for partitions that a member has kept. A fence's partition is not those."""
    try:
        described = await describe_for_member(client.upstream, client.backend.cluster, asked.group)
    except CLUSTER_FAULTS:
        return
    for member in described.members:
        if member.member_id == asked.member_id and member.member_epoch > asked.generation:
            await fence.with_epoch(member.member_epoch, _OUTDATED)
