"""What the group APIs share: the broker's assignments under `group.protocol=consumer`, as lanes."""

from collections.abc import Iterable
from uuid import UUID

from kremap.control.routes import PassThrough, Remapped
from kremap.handlers import moved_topics
from kremap.handlers.client import Client
from kremap.wire.api import Api
from kremap.wire.messages import Message

MIXED = "kremap: a group that reads a remapped topic can't mix group.protocol=classic and consumer"


def by_topic(rows: Iterable[Message]) -> dict[UUID, tuple[int, ...]]:
    return {row.topic_id: row.partitions for row in rows}


async def as_virtual(client: Client, physical: dict[UUID, tuple[int, ...]]) -> dict[UUID, list[int]]:
    """A topic that can't be told yet is left out, and the member gets it with a later heartbeat."""
    routes = await client.routes(physical)
    virtual = {}
    for topic_id, partitions in physical.items():
        if isinstance(route := routes[topic_id], Remapped):
            held = (index for index in partitions if index < len(route.logs))
            virtual[topic_id] = sorted(lane for index in held for lane in route.remapper.lanes(index))
        elif isinstance(route, PassThrough):
            virtual[topic_id] = list(partitions)
    return virtual


async def members_of(client: Client, group: str) -> list[Message]:
    if Api.CONSUMER_GROUP_DESCRIBE not in client.upstream.versions:
        return []
    return list((await moved_topics.describe_group(client, group)).members)


async def any_remapped(client: Client, keys: Iterable[str | UUID]) -> bool:
    return any(isinstance(route, Remapped) for route in (await client.routes(keys)).values())
