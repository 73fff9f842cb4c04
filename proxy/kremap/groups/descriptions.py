"""A group with `group.protocol=consumer` as the broker describes it, in the names that clients use."""

from collections.abc import Iterable, Iterator

from kremap.config.rules import is_hidden
from kremap.groups import patterns
from kremap.groups.ownership import Description, Peer, Place
from kremap.log.extents import Remapper
from kremap.log.state import State
from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message

_NO_SUCH_GROUP = (ErrorCode.group_id_not_found, ErrorCode.unsupported_version, ErrorCode.invalid_group_id)


async def describe_via(coordinator: Connection, group: str) -> Message:
    """With the broker's error, if any."""
    (described,) = (await coordinator.call(Api.CONSUMER_GROUP_DESCRIBE, {"group_ids": [group]})).groups
    return described


async def describe_as_proxy(cluster: Cluster, group: str) -> Message:
    """A group that is missing, or of another protocol, has no members. Raises for any other error."""
    return _checked(
        await describe_via(await coordinators.coordinator(cluster, group, coordinators.GROUP), group)
    )


async def describe_for_member(coordinator: Connection, cluster: Cluster, group: str) -> Message:
    """The broker tells a member nothing unless it may describe the others' topics. Then the proxy asks."""
    described = await describe_via(coordinator, group)
    is_hidden_from_member = described.error_code == ErrorCode.topic_authorization_failed
    return await describe_as_proxy(cluster, group) if is_hidden_from_member else _checked(described)


def _checked(described: Message) -> Message:
    if described.error_code not in _NO_SUCH_GROUP:
        requests.check(described.error_code, f"describing the group {described.group_id}")
    return described


def description_of(described: Message, state: State) -> Description:
    members = {
        member.member_id: Peer(
            member.instance_id,
            [(name, index) for (_, index), name in assigned_by_broker(member, member.assignment, state)],
            [
                (row.topic_name, index)
                for row in member.target_assignment.topic_partitions
                if row.topic_id not in state.registrations and not is_hidden(row.topic_name)
                for index in row.partitions
            ],
        )
        for member in described.members
    }
    return Description(described.group_epoch, described.assignment_epoch, described.assignor_name, members)


def assigned_by_broker(member: Message, assignment: Message, state: State) -> Iterator[tuple[Place, str]]:
    """A physical partition is its lanes, unless it is hidden, or a pattern won it by the broker's name."""
    for row in assignment.topic_partitions:
        name, indexes = row.topic_name, row.partitions
        if topic := state.registrations.get(row.topic_id):
            regex = patterns.as_written(member.subscribed_topic_regex or "")
            is_meant = name in member.subscribed_topic_names or patterns.matching(regex, [topic.name])
            name, indexes = (
                topic.name,
                lanes_of(topic.remapper(), indexes) if is_meant and topic.is_serving else (),
            )
        if not is_hidden(name):
            yield from (((row.topic_id, index), name) for index in indexes)


def lanes_of(remapper: Remapper, partitions: Iterable[int]) -> list[int]:
    held = (index for index in partitions if index < remapper.physical_partitions)
    return sorted(lane for index in held for lane in remapper.lanes(index))
