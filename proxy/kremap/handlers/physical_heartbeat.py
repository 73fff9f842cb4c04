"""ConsumerGroupHeartbeat at format level 1, which has no register of owners.

The broker assigns physical partitions, so each is expanded into its lanes, and is reported as owned while the
member holds any of them.
"""

from collections.abc import Iterable, Mapping
from uuid import UUID

from kremap.access.rights import Right
from kremap.control.routes import PassThrough, Refusal, Remapped
from kremap.groups import patterns
from kremap.groups.descriptions import describe_via, lanes_of
from kremap.groups.membership import Member
from kremap.handlers import moved_topics
from kremap.handlers.assignments import (
    JOINING,
    by_topic,
    members_of,
    refusal,
    require_one_protocol,
    stored_names,
)
from kremap.handlers.client import Client
from kremap.handlers.declare import Call
from kremap.log.extents import Remapper
from kremap.upstream.requests import grouped
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise


async def physical_heartbeat(call: Call, known: Member | None) -> Message:
    client, asked = call.client, call.message
    subscribed, regex = asked.subscribed_topic_names, getattr(asked, "subscribed_topic_regex", None)
    left = frozenset(await moved_topics.hidden(client, {*known.physical, *known.left} if known else ()))
    if known and left - known.left and subscribed is None and regex is None:
        subscribed, regex = await moved_topics.subscription_of(client, asked.group_id, asked.member_id)
    routes = await client.routes(subscribed or ())
    names = stored_names(client, routes)
    try:
        matched = await _remapped_matches(client, regex) if regex else {}
        wants_remapped = bool(matched) or any(isinstance(route, Remapped) for route in routes.values())
        if asked.member_epoch == JOINING:
            await require_one_protocol(client, asked.group_id, wants_remapped)
        if wants_remapped:
            await _refuse_uneven_ranges(call, [*map(str, routes), *matched.values()], regex)
    except KafkaError as error:
        return refusal(call, error)
    owned = asked.topic_partitions and await _as_physical(client, asked.topic_partitions)
    may_hold = moved_topics.may_hold(known, owned)
    if owned is None and known and (known.was_spared or left):
        owned = [{"topic_id": key, "partitions": held} for key, held in grouped(sorted(may_hold)).items()]
    response = await call.forward(
        subscribed_topic_names=None if subscribed is None else names,
        subscribed_topic_regex=regex and patterns.for_broker(regex, matched),
        topic_partitions=owned,
    )
    if response.error_code or response.member_epoch < 0:
        return response
    member_id = response.member_id or asked.member_id
    physical: dict[UUID, tuple[int, ...]] | None
    if response.assignment:
        physical = by_topic(response.assignment.topic_partitions)
    else:
        physical = known.physical if known else await _current_assignment(client, asked.group_id, member_id)
    if physical is None:
        return response
    virtual = await _as_virtual(client, physical)
    gained = virtual.keys() - (known.virtual if known else by_topic(asked.topic_partitions or ()))
    heartbeat = response.heartbeat_interval.total_seconds()
    for topic_id in await moved_topics.still_held(client, asked.group_id, gained, heartbeat):
        del virtual[topic_id]
    if subscribed is None and regex is None:
        wants_remapped = bool(known and known.wants_remapped)
    reported = known.reported if known else None
    if asked.topic_partitions is not None:
        reported = _as_set(by_topic(asked.topic_partitions))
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


async def _remapped_matches(client: Client, regex: str) -> dict[str, str]:
    """The remapped topics that a pattern matches, those still to be created too, by the broker's name."""
    names = client.backend.catalog.client_names()
    matched = {stored: name for stored, name in names.items() if patterns.matching(regex, [name])}
    unmeant = patterns.matching(regex, names.keys() - matched.keys())
    # The broker leaves out what the client may not describe, and the client must not learn of it.
    hidden = await client.rights.refusals(Right.DESCRIBE, unmeant)
    for stored in sorted(unmeant):
        if stored not in hidden:
            cause = f"the pattern matches {stored}, which only holds the data of {names[stored]}"
            raise KafkaError(ErrorCode.invalid_regular_expression, f"kremap: {cause}; leave it out")
        if hidden[stored].error != ErrorCode.topic_authorization_failed:
            raise KafkaError(ErrorCode.coordinator_load_in_progress)
    return matched


async def _refuse_uneven_ranges(call: Call, names: list[str], regex: str | None) -> None:
    """Under `range`, a member expects the same partitions of topics that have equally many."""
    client, asked = call.client, call.message
    assignor = asked.server_assignor
    if assignor is None and asked.member_epoch != JOINING:
        assignor = (await describe_via(client.upstream, asked.group_id)).assignor_name
    if assignor != "range":
        return
    found = await (client.view.find_all() if regex else client.view.find(names))
    cuts: dict[int, tuple[str, object]] = {}
    for name in sorted({*names, *patterns.matching(regex, found)} & found.keys()):
        if isinstance(route := found[name].route, Refusal):
            continue
        homes = list(range(len(found[name].metadata.partitions)))
        if isinstance(route, Remapped):
            homes = list(map(route.remapper.virtual_to_physical, range(route.remapper.virtual_partitions)))
        first, cut = cuts.setdefault(len(homes), (name, homes))
        if cut != homes:
            cause = f"range can't co-partition {first} and {name}, which the broker holds differently"
            raise KafkaError(ErrorCode.unsupported_assignor, f"kremap: {cause}; run `kremap upgrade`")


async def _as_virtual(client: Client, physical: dict[UUID, tuple[int, ...]]) -> dict[UUID, list[int]]:
    """A topic that can't be told yet is left out, and the member gets it with a later heartbeat."""
    routes = await client.routes(physical)
    virtual = {}
    for topic_id, partitions in physical.items():
        if isinstance(route := routes[topic_id], Remapped):
            virtual[topic_id] = lanes_of(route.remapper, partitions)
        elif isinstance(route, PassThrough):
            virtual[topic_id] = list(partitions)
        elif route.error == ErrorCode.topic_authorization_failed:  # a member keeps what it may no longer read
            known = client.backend.store.state.registrations.get(topic_id)
            virtual[topic_id] = lanes_of(known.remapper(), partitions) if known else list(partitions)
    return virtual


def _as_set(assignment: Mapping[UUID, Iterable[int]]) -> frozenset[tuple[UUID, int]]:
    return frozenset((key, index) for key, indexes in assignment.items() for index in indexes)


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


def _holding(remapper: Remapper, lanes: Iterable[int]) -> list[int]:
    virtual = range(remapper.virtual_partitions)
    return sorted({remapper.virtual_to_physical(lane) for lane in lanes if lane in virtual})


async def _current_assignment(
    client: Client, group: str, member_id: str
) -> dict[UUID, tuple[int, ...]] | None:
    """For a member that came from another connection, where it may have been told of a smaller V."""
    members = [member for member in await members_of(client, group) if member.member_id == member_id]
    if not members:
        return None
    # The broker describes what a member is to revoke as still assigned.
    target = _as_set(by_topic(members[0].target_assignment.topic_partitions))
    kept = grouped(sorted(_as_set(by_topic(members[0].assignment.topic_partitions)) & target))
    return {topic_id: tuple(partitions) for topic_id, partitions in kept.items()}
