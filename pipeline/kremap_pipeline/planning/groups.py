"""Which groups read which topics, and by which protocol."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message
from kremap_pipeline.extents import gather_few

_LAST_SINGLE_OFFSET_FETCH = 7
_GONE = (ErrorCode.group_id_not_found, ErrorCode.group_authorization_failed)


class Group(NamedTuple):
    id: str
    protocol: str  # classic, consumer, share or streams
    members: int | None  # that read the topic; under the classic protocol, their number sets no limit


async def groups_by_topic(cluster: Cluster) -> dict[str, list[Group]]:
    """Of the groups that the job may describe."""
    rows = await coordinators.listed_groups(cluster)
    protocols = {row.group_id: getattr(row, "group_type", "classic").lower() for row in rows}

    async def readings(group: str) -> list[tuple[str, Group]]:
        members = await requests.retrying(cluster, [], lambda: _members(cluster, group, protocols[group]))
        return [(topic, Group(group, protocols[group], count)) for topic, count in members.items()]

    return requests.grouped(
        pair for some in await gather_few(map(readings, sorted(protocols))) for pair in some
    )


async def _members(cluster: Cluster, group: str, protocol: str) -> dict[str, int | None]:
    """By topic. A group with no member at present is known by its offsets."""
    connection = await coordinators.coordinator(cluster, group, coordinators.GROUP)
    counts: dict[str, int | None] = dict.fromkeys(await _committed_topics(connection, group))
    if ask := _SUBSCRIPTIONS.get(protocol):
        for topics in await ask(connection, group):
            counts |= {topic: (counts.get(topic) or 0) + 1 for topic in topics}
    return counts


async def _committed_topics(connection: Connection, group: str) -> list[str]:
    request = {"group_id": group, "topics": None}
    response = await connection.call(Api.OFFSET_FETCH, request, _LAST_SINGLE_OFFSET_FETCH)
    if response.error_code not in _GONE:
        requests.check(response.error_code, "fetching a group's offsets")
    return [topic.name for topic in response.topics]


async def _described(connection: Connection, api: Api, group: str) -> Message:
    (described,) = (await connection.call(api, {"group_ids": [group]})).groups
    if described.error_code not in _GONE:
        requests.check(described.error_code, "describing a group")
    return described


async def _of_consumers(connection: Connection, group: str) -> list[set[str]]:
    """Members that subscribe by a pattern are taken to read all that any member was assigned."""
    members = (await _described(connection, Api.CONSUMER_GROUP_DESCRIBE, group)).members
    assigned = {row.topic_name for member in members for row in member.assignment.topic_partitions}
    return [assigned if each.subscribed_topic_regex else set(each.subscribed_topic_names) for each in members]


async def _of_sharers(connection: Connection, group: str) -> list[set[str]]:
    members = (await _described(connection, Api.SHARE_GROUP_DESCRIBE, group)).members
    return [set(member.subscribed_topic_names) for member in members]


# Each gives the topics of every member.
_SUBSCRIPTIONS: dict[str, Callable[[Connection, str], Awaitable[list[set[str]]]]] = {
    "consumer": _of_consumers,
    "share": _of_sharers,
}
