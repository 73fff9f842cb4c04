"""What the group APIs share: subscriptions and assignments under `group.protocol=consumer`."""

from collections.abc import Iterable, Mapping
from uuid import UUID

from kremap.control.routes import Refusal, Remapped, Route
from kremap.groups.descriptions import describe_via
from kremap.groups.members import describe_classic, subscription
from kremap.handlers.client import Client
from kremap.handlers.declare import Call
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message
from kremap.wire.primitives import TopicKey

JOINING = 0  # the epoch
MIXED = "kremap: a group that reads a remapped topic can't mix group.protocol=classic and consumer"


def by_topic(rows: Iterable[Message]) -> dict[UUID, tuple[int, ...]]:
    return {row.topic_id: row.partitions for row in rows}


async def members_of(client: Client, group: str) -> list[Message]:
    if Api.CONSUMER_GROUP_DESCRIBE not in client.upstream.versions:
        return []
    return list((await describe_via(client.upstream, group)).members)


async def any_remapped(client: Client, keys: Iterable[str | UUID]) -> bool:
    return any(isinstance(route, Remapped) for route in (await client.routes(keys)).values())


def stored_names(client: Client, routes: Mapping[TopicKey, Route]) -> list[str]:
    """A subscription in the broker's names. A topic that is still to be created has the one of its rule."""
    renamed = {
        name: stored for stored, name in client.backend.catalog.client_names().items() if stored != name
    }
    visible = {str(name): route for name, route in routes.items() if name not in renamed.values()}
    return [
        renamed.get(name, name) if isinstance(route, Refusal) else route.stored_name
        for name, route in visible.items()
    ]


def refusal(call: Call, error: KafkaError) -> Message:
    call.client.report(call.request, error.code, error.message)
    return {"error_code": error.code, "error_message": error.message, "assignment": None}


async def require_one_protocol(client: Client, group: str, wants_remapped: bool) -> None:
    """For a join. The broker would mangle the assignments of a group that has classic members."""
    members = (await describe_classic(client.upstream, group)).members
    subscribed = [name for member in members for name in subscription(member.member_metadata)]
    if members and (wants_remapped or await any_remapped(client, subscribed)):
        raise KafkaError(ErrorCode.invalid_request, MIXED)
