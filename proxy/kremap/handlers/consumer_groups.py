"""Groups with `group.protocol=consumer` (KIP-848), where the broker assigns partitions.

It assigns physical ones, so each is expanded into its lanes, and is reported as owned while the member holds
any of them. A classic group assigns virtual partitions by itself and needs nothing of this. The broker would
mangle a group that mixed the two, so such a join is refused.
"""

import re
from collections.abc import Iterable, Mapping
from uuid import UUID

from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.handlers import moved_topics
from kremap.handlers.client import Client, Member
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import routes_of_stored
from kremap.mapping import PartitionRemapper
from kremap.upstream.requests import grouped
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, ErrorCode, KafkaError
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import INT16, Reader, TopicKey, decoder

_JOINING = 0
_MIXED = "kremap: a group that reads a remapped topic can't mix group.protocol=classic and consumer"


@translates(
    Api.CONSUMER_GROUP_HEARTBEAT, "Assignments are expanded to lanes. A join that mixes protocols is refused."
)
async def consumer_group_heartbeat(call: Call) -> Message:
    client, asked = call.client, call.message
    known = client.members.pop((asked.group_id, asked.member_id), None)
    subscribed, regex = asked.subscribed_topic_names, getattr(asked, "subscribed_topic_regex", None)
    left = frozenset(await moved_topics.hidden(client, {*known.physical, *known.left} if known else ()))
    if known and left - known.left and subscribed is None and regex is None:
        subscribed, regex = await moved_topics.subscription_of(client, asked.group_id, asked.member_id)
    routes = await client.routes(subscribed or ())
    names = _stored_names(client, routes)
    try:
        matched = _remapped_matches(client, regex) if regex else {}
    except KafkaError as error:
        return _refusal(call, error)
    wants_remapped = bool(matched) or any(isinstance(route, Remapped) for route in routes.values())
    if asked.member_epoch == _JOINING and await _has_classic_members(
        client, asked.group_id, any_topic=wants_remapped
    ):
        return _refusal(call, KafkaError(ErrorCode.invalid_request, _MIXED))
    renamed = [re.escape(stored) for stored in matched if not re.fullmatch(regex or "", stored)]
    owned = asked.topic_partitions and await _as_physical(client, asked.topic_partitions)
    may_hold = moved_topics.may_hold(known, owned)
    if owned is None and known and (known.was_spared or left):
        owned = [{"topic_id": key, "partitions": held} for key, held in grouped(sorted(may_hold)).items()]
    response = await call.forward(
        subscribed_topic_names=None if subscribed is None else names,
        subscribed_topic_regex="|".join([f"(?:{regex})", *renamed]) if renamed else regex,
        topic_partitions=owned,
    )
    if response.error_code or response.member_epoch < 0:
        return response
    member_id = response.member_id or asked.member_id
    physical: dict[UUID, tuple[int, ...]] | None
    if response.assignment:
        physical = _by_topic(response.assignment.topic_partitions)
    else:
        physical = known.physical if known else await _current_assignment(client, asked.group_id, member_id)
    if physical is None:
        return response
    virtual = await _as_virtual(client, physical)
    gained = virtual.keys() - (known.virtual if known else _by_topic(asked.topic_partitions or ()))
    heartbeat = response.heartbeat_interval.total_seconds()
    for topic_id in await moved_topics.still_held(client, asked.group_id, gained, heartbeat):
        del virtual[topic_id]
    if subscribed is None and regex is None:
        wants_remapped = bool(known and known.wants_remapped)
    reported = known.reported if known else None
    if asked.topic_partitions is not None:
        reported = _as_set(_by_topic(asked.topic_partitions))
    was_spared = bool(left or (known and known.was_spared) or physical.keys() != virtual.keys())
    client.members[asked.group_id, member_id] = Member(
        physical, virtual, wants_remapped, left, may_hold, was_spared, reported
    )
    # The broker knows nothing of what the proxy changed, as when V grew. A member may miss a response, so
    # it is told until it reports that it holds just that.
    if not response.assignment and reported == _as_set(virtual):
        return response
    rows = [{"topic_id": topic_id, "partitions": partitions} for topic_id, partitions in virtual.items()]
    return revise(response, assignment={"topic_partitions": rows})


def _by_topic(rows: Iterable[Message]) -> dict[UUID, tuple[int, ...]]:
    return {row.topic_id: row.partitions for row in rows}


def _as_set(assignment: Mapping[UUID, Iterable[int]]) -> frozenset[tuple[UUID, int]]:
    return frozenset((key, index) for key, indexes in assignment.items() for index in indexes)


def _stored_names(client: Client, routes: dict[TopicKey, Route]) -> list[str]:
    """A subscription in the broker's names. A topic that is still to be created has the one of its rule."""
    renamed = {
        name: stored for stored, name in client.backend.catalog.client_names().items() if stored != name
    }
    visible = {str(name): route for name, route in routes.items() if name not in renamed.values()}
    return [
        renamed.get(name, name) if isinstance(route, Refusal) else route.stored_name
        for name, route in visible.items()
    ]


def _refusal(call: Call, error: KafkaError) -> Message:
    call.client.report(call.request, error.code, error.message)
    return {"error_code": error.code, "error_message": error.message, "assignment": None}


def _remapped_matches(client: Client, regex: str) -> dict[str, str]:
    """The remapped topics that a pattern matches, those still to be created too, by the broker's name."""
    try:
        pattern = re.compile(regex)
    except (re.error, OverflowError, RecursionError):  # the broker's dialect, RE2, has the last word
        return {}
    names = client.backend.catalog.client_names()
    for stored, name in names.items():
        if pattern.fullmatch(stored) and not pattern.fullmatch(name):
            message = (
                f"kremap: the pattern matches {stored}, which only holds the data of {name}; leave it out"
            )
            raise KafkaError(ErrorCode.invalid_regular_expression, message)
    return {stored: name for stored, name in names.items() if pattern.fullmatch(name)}


async def _as_physical(client: Client, rows: list[Message]) -> list[Message]:
    """By the registered mapping, since a member may still hold a topic that a migration has hidden."""
    await client.routes(row.topic_id for row in rows)
    known = client.backend.store.state.registrations
    return [
        revise(row, partitions=_holding(known[row.topic_id].remapper(), row.partitions))
        if row.topic_id in known
        else row
        for row in rows
    ]


def _holding(remapper: PartitionRemapper, lanes: Iterable[int]) -> list[int]:
    virtual = range(remapper.virtual_partitions)
    return sorted({remapper.virtual_to_physical(lane) for lane in lanes if lane in virtual})


async def _as_virtual(client: Client, physical: dict[UUID, tuple[int, ...]]) -> dict[UUID, list[int]]:
    """A topic that can't be told yet is left out, and the member gets it with a later heartbeat."""
    routes = await client.routes(physical)
    virtual = {}
    for topic_id, partitions in physical.items():
        if isinstance(route := routes[topic_id], Remapped):
            held = (index for index in partitions if index < len(route.partitions))
            virtual[topic_id] = sorted(lane for index in held for lane in route.remapper.lanes(index))
        elif isinstance(route, PassThrough):
            virtual[topic_id] = list(partitions)
    return virtual


async def _members(client: Client, group: str) -> list[Message]:
    if Api.CONSUMER_GROUP_DESCRIBE not in client.upstream.versions:
        return []
    return list((await moved_topics.describe_group(client, group)).members)


async def _current_assignment(
    client: Client, group: str, member_id: str
) -> dict[UUID, tuple[int, ...]] | None:
    """For a member that came from another connection, where it may have been told of a smaller V."""
    members = [member for member in await _members(client, group) if member.member_id == member_id]
    return _by_topic(members[0].assignment.topic_partitions) if members else None


@translates(Api.CONSUMER_GROUP_DESCRIBE, "Assignments are expanded to lanes.")
async def consumer_group_describe(call: Call) -> Message:
    response = await call.forward()
    groups = [
        revise(group, members=[await _describe_member(call.client, member) for member in group.members])
        for group in response.groups
    ]
    return revise(response, groups=groups)


async def _describe_member(client: Client, member: Message) -> Message:
    changes: dict[str, object] = {}
    for field in ("assignment", "target_assignment"):
        virtual = await _as_virtual(client, _by_topic(getattr(member, field).topic_partitions))
        routes = await client.routes(virtual)
        rows = [
            {"topic_id": key, "topic_name": routes[key].name, "partitions": virtual[key]} for key in virtual
        ]
        changes[field] = {"topic_partitions": rows}
    subscribed = await routes_of_stored(client, member.subscribed_topic_names)
    names = [subscribed[name].name if name in subscribed else name for name in member.subscribed_topic_names]
    return revise(member, subscribed_topic_names=names, **changes)


@translates(
    Api.JOIN_GROUP, "Relayed, unless the join would mix protocols over a remapped topic.", treatment="guarded"
)
async def join_group(call: Call) -> Message:
    client, asked = call.client, call.message
    if asked.protocol_type == "consumer" and (members := await _members(client, asked.group_id)):
        subscribed = [name for protocol in asked.protocols for name in _subscription(protocol.metadata)]
        theirs = [row.topic_id for member in members for row in member.target_assignment.topic_partitions]
        if await _any_remapped(client, [*subscribed, *theirs]):
            client.report(call.request, ErrorCode.inconsistent_group_protocol, _MIXED)
            return {
                "error_code": ErrorCode.inconsistent_group_protocol,
                "member_id": asked.member_id,
                "protocol_name": "",
            }
    return await call.forward()


async def _has_classic_members(client: Client, group: str, *, any_topic: bool) -> bool:
    """Whether it has any, or else any that read a remapped topic."""
    (described,) = (await client.upstream.call(Api.DESCRIBE_GROUPS, {"groups": [group]})).groups
    subscribed = [name for member in described.members for name in _subscription(member.member_metadata)]
    return bool(described.members) and (any_topic or await _any_remapped(client, subscribed))


async def _any_remapped(client: Client, keys: Iterable[str | UUID]) -> bool:
    return any(isinstance(route, Remapped) for route in (await client.routes(keys)).values())


def _subscription(metadata: bytes) -> list[str]:
    """The topics in a classic member's metadata. Every version of it begins with them."""

    @decoder
    def decode() -> list[str]:
        reader = Reader(metadata, flexible=False)
        reader.unpack(INT16)
        return [reader.string() or "" for _ in range(reader.length())]

    try:
        return decode()
    except BadFrame:
        return []
