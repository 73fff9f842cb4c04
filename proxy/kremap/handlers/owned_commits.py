"""Holds a member's commit to the group's register, since the broker doesn't know whose a lane is."""

from kremap.control.routes import Remapped
from kremap.groups.descriptions import describe_for_member
from kremap.handlers.client import Client
from kremap.handlers.fence import Fence
from kremap.log.owners import Lane, Owners, Row
from kremap.upstream.tasks import CLUSTER_FAULTS
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message
from kremap.wire.offsets import CommitRequest

_OUTDATED = (ErrorCode.stale_member_epoch, ErrorCode.illegal_generation)


async def hold_to_owners(client: Client, asked: CommitRequest, fence: Fence) -> None:
    """After a fence. The fold must have been read since the request came."""
    owners = client.backend.offsets.folded_owners(asked.group)
    if not (owners.rows and asked.member_id):
        return
    row = owners.rows.get(asked.member_id)
    outdated = [lane for lane, error in _lanes(fence) if error in _OUTDATED]
    if row and outdated and _has_kept(row, outdated, asked.generation):
        # Kafka takes an older epoch for partitions that a member has kept. A fence's partition is not those.
        own = await _as_described(client, asked)
        if own and own.member_epoch > asked.generation:
            await fence.with_epoch(own.member_epoch, _OUTDATED)
    owners = client.backend.offsets.folded_owners(asked.group)
    lost = [
        (topic, at)
        for topic in fence.topics
        for at in topic.lanes
        if _has_lost(owners, asked, (str(topic.route.name), topic.asked.partitions[at]))
    ]
    if lost and (row or await _as_described(client, asked)):  # else the group may be classic by now
        for topic, at in lost:
            topic.errors[at] = _OUTDATED[asked.transaction is not None]


def _has_lost(owners: Owners, asked: CommitRequest, lane: Lane) -> bool:
    """Also if it has got the lane back since."""
    if owners.holders.get(lane) == asked.member_id:
        return owners.rows[asked.member_id].held[lane].epoch > asked.generation
    return owners.is_another_members(lane, asked.member_id)


def _lanes(fence: Fence) -> list[tuple[Lane, int]]:
    return [
        ((topic.route.name, topic.asked.partitions[at]), error)
        for topic in fence.topics
        if isinstance(topic.route, Remapped)
        for at, error in topic.errors.items()
    ]


def _has_kept(row: Row, lanes: list[Lane], epoch: int) -> bool:
    return all(lane in row.held and row.held[lane].epoch <= epoch for lane in lanes)


async def _as_described(client: Client, asked: CommitRequest) -> Message:
    try:
        described = await describe_for_member(client.upstream, client.backend.cluster, asked.group)
    except CLUSTER_FAULTS:
        return None
    return next((each for each in described.members if each.member_id == asked.member_id), None)
