"""ConsumerGroupDescribe (KIP-848)."""

from collections.abc import Mapping

from kremap.access.rights import Right
from kremap.control.routes import Refusal
from kremap.groups import patterns
from kremap.groups.descriptions import assigned_by_broker
from kremap.groups.membership import as_rows
from kremap.groups.ownership import Place
from kremap.handlers.client import Client
from kremap.handlers.declare import Call, translates
from kremap.log.owners import Owners
from kremap.upstream.tasks import CLUSTER_FAULTS
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise

_FORBIDDEN = "The group has described topic(s) that the client is not authorized to describe."

_Share = dict[Place, str]  # each with its topic's name


@translates(Api.CONSUMER_GROUP_DESCRIBE, "Members' lanes are filled in.")
async def consumer_group_describe(call: Call) -> Message:
    response = await call.forward()
    return revise(response, groups=[await _describe(call.client, group) for group in response.groups])


async def _describe(client: Client, group: Message) -> Message:
    if not group.members:
        return group
    try:
        owners = await client.backend.offsets.read_owners(group.group_id, may_lag=True)
    except CLUSTER_FAULTS as fault:
        return _failed(group, ErrorCode.coordinator_load_in_progress, str(fault))
    shares = [await _shares(client, member, owners) for member in group.members]
    # The broker has checked the topics that it assigns, and knows nothing of the register's.
    names = {
        name
        for member in group.members
        if (row := owners.rows.get(member.member_id))
        for name, _ in (*row.held, *row.target)
    }
    stored = await client.backend.catalog.locate(names)
    if refused := await client.rights.refusals(
        Right.DESCRIBE, {name if "/" in its else its for name, its in stored.items()}
    ):
        is_forbidden = any(each.error == ErrorCode.topic_authorization_failed for each in refused.values())
        if is_forbidden:
            return _failed(group, ErrorCode.topic_authorization_failed, _FORBIDDEN)
        return _failed(group, ErrorCode.coordinator_load_in_progress, None)
    client_names = client.backend.catalog.client_names()
    members = [_member(member, *its, client_names) for member, its in zip(group.members, shares, strict=True)]
    is_reconciling = group.group_state == "Stable" and any(held != target for held, target in shares)
    return revise(group, members=members, group_state="Reconciling" if is_reconciling else group.group_state)


async def _shares(client: Client, member: Message, owners: Owners) -> tuple[_Share, _Share]:
    """What it holds, and its target. Of a topic that its row lacks, it has what the broker gives it."""
    state, row = client.backend.store.state, owners.rows.get(member.member_id)
    held, target = (
        {
            place: name
            for place, name in assigned_by_broker(member, each, state)
            if row is None or name not in row.topics
        }
        for each in (member.assignment, member.target_assignment)
    )
    routes = await client.routes({key for key, _ in (*held, *target)})
    held, target = (
        {place: name for place, name in each.items() if not isinstance(routes[place[0]], Refusal)}
        for each in (held, target)
    )
    if row is not None:
        held |= {(grant.topic_id, index): name for (name, index), grant in row.held.items()}
        target |= {(row.topics[name].id, index): name for name, index in row.target}
    return held, target


def _member(member: Message, held: _Share, target: _Share, client_names: Mapping[str, str]) -> Message:
    return revise(
        member,
        subscribed_topic_names=[client_names.get(name, name) for name in member.subscribed_topic_names],
        subscribed_topic_regex=member.subscribed_topic_regex
        and patterns.as_written(member.subscribed_topic_regex),
        assignment=_assignment(held),
        target_assignment=_assignment(target),
    )


def _assignment(share: _Share) -> Message:
    names: dict[object, str] = {key: name for (key, _), name in share.items()}
    return {"topic_partitions": [row | {"topic_name": names[row["topic_id"]]} for row in as_rows(share)]}


def _failed(group: Message, error: int, message: str | None) -> Message:
    nothing = {"group_state": "", "group_epoch": 0, "assignment_epoch": 0, "assignor_name": "", "members": []}
    return {"group_id": group.group_id, "error_code": error, "error_message": message} | nothing
