"""Carries a `group.protocol=consumer` group over when a migration moves its topic.

To the broker, source and copy are unrelated topics. So at format level 1 the proxy subscribes each member
anew, and keeps the new topic from all of them until none can still be reading the old one.
"""

from collections.abc import Iterable
from uuid import UUID

from kremap.control.routes import Refusal
from kremap.groups.descriptions import describe_via
from kremap.groups.membership import Member
from kremap.groups.patterns import as_written
from kremap.handlers.client import Client
from kremap.upstream.cluster import NO_ID
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey

_HEARTBEATS_TO_LET_GO = 2


async def hidden(client: Client, topic_ids: Iterable[UUID]) -> dict[UUID, str]:
    """Those that the broker has and clients don't see, with the name that each has had."""
    return {
        key: route.name
        for key, route in (await client.routes(topic_ids)).items()
        if isinstance(key, UUID)
        and isinstance(route, Refusal)
        and route.error == ErrorCode.unknown_topic_id
        and route.name
    }


async def current_ids(client: Client, keys: Iterable[TopicKey]) -> dict[TopicKey, TopicKey]:
    """For the ids of topics that have moved, the id that each has now. Offsets are kept under that.

    Java's consumer commits by the old id before it lets go of a topic, and no error makes it look again.
    """
    names = await hidden(client, (key for key in keys if isinstance(key, UUID) and key != NO_ID))
    routes = await client.routes(names.values())
    return {old: route.id for old, name in names.items() if not isinstance(route := routes[name], Refusal)}


async def subscription_of(client: Client, group: str, member_id: str) -> tuple[list[str] | None, str | None]:
    """A member's topics, in the names that clients use, and its pattern."""
    names = client.backend.catalog.client_names()
    for member in (await describe_via(client.upstream, group)).members:
        if member.member_id == member_id:
            topics = dict.fromkeys(names.get(name, name) for name in member.subscribed_topic_names)
            return list(topics), as_written(member.subscribed_topic_regex or "") or None
    return None, None


def may_hold(member: Member | None, reported: Iterable[Message] | None) -> frozenset[tuple[UUID, int]]:
    """The most that a member can be holding, given the physical partitions that it reports now, if any."""
    told = {(key, index) for key in member.virtual for index in member.physical[key]} if member else set()
    if reported is None:
        return frozenset(told.union(member.may_hold if member else ()))
    rows = map(revise, reported)
    return frozenset(told.union((row["topic_id"], index) for row in rows for index in row["partitions"]))


async def still_held(client: Client, group: str, topic_ids: Iterable[UUID], heartbeat: float) -> set[UUID]:
    """Those that a member of the group may still be reading under another topic id."""
    held, described = set(), None
    for route in (await client.routes(topic_ids)).values():
        if isinstance(route, Refusal) or not route.has_moved:
            continue
        others = client.backend.catalog.other_homes(route)
        described = described or await describe_via(client.upstream, group)
        # A pattern matches both topics all along, so the broker can't tell who has let go.
        is_recent = now() - route.since < _HEARTBEATS_TO_LET_GO * heartbeat
        if any(
            member.member_epoch < described.assignment_epoch
            or others.intersection(member.subscribed_topic_names)
            or (member.subscribed_topic_regex and is_recent)
            for member in described.members
        ):
            held.add(route.id)
    return held
