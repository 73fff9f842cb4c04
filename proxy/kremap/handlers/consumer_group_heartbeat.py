"""ConsumerGroupHeartbeat (KIP-848), for groups with `group.protocol=consumer`.

The broker keeps the members and assigns plain topics, as `member_relay` sees to. Lanes come from the group's
register, as `groups.ownership` decides.
"""

import asyncio

from kremap.groups.assignors import ASSIGNORS
from kremap.groups.descriptions import description_of
from kremap.groups.membership import Member, Membership, Places, Sight, as_rows
from kremap.groups.owner_store import WRITE_SECONDS
from kremap.groups.ownership import Beat, Description, is_quiet
from kremap.handlers.assignments import JOINING, refusal, require_one_protocol
from kremap.handlers.declare import Call, translates
from kremap.handlers.member_relay import MemberRelay
from kremap.handlers.physical_heartbeat import physical_heartbeat
from kremap.log.levels import OWNERS_LEVEL
from kremap.telemetry import metrics
from kremap.telemetry.logs import log
from kremap.upstream.tasks import CLUSTER_FAULTS, now, wall_ms
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise

_LOOK_UP_SECONDS = 8
_AGAIN = ErrorCode.coordinator_load_in_progress
# The errors that a member can act on.
_PASSED_ON = (
    ErrorCode.invalid_request,
    ErrorCode.unsupported_assignor,
    ErrorCode.fenced_member_epoch,
    ErrorCode.not_coordinator,
    ErrorCode.coordinator_not_available,
    ErrorCode.group_authorization_failed,
    ErrorCode.topic_authorization_failed,
)


@translates(
    Api.CONSUMER_GROUP_HEARTBEAT,
    "The broker keeps the members, and the proxy assigns lanes. A join that mixes protocols is refused.",
)
async def consumer_group_heartbeat(call: Call) -> Message:
    client, asked = call.client, call.message
    known = client.members.pop((asked.group_id, asked.member_id), None)
    has_owners = bool(client.backend.offsets.folded_owners(asked.group_id).rows)
    if client.backend.store.state.levels.active < OWNERS_LEVEL and not has_owners:
        return await physical_heartbeat(call, known if isinstance(known, Member) else None)
    if asked.member_epoch < JOINING:  # the others learn of it by their next epoch
        return await call.forward(subscribed_topic_names=None, topic_partitions=None)
    try:
        return await _Heartbeat(call, known if isinstance(known, Membership) else None).answer()
    except CLUSTER_FAULTS as fault:
        if isinstance(fault, KafkaError) and _is_passed_on(fault):
            return refusal(call, fault)
        return refusal(call, KafkaError(_AGAIN, f"kremap can't assign partitions yet: {fault!r}"))


def _is_passed_on(fault: Exception) -> bool:
    return isinstance(fault, KafkaError) and fault.code in _PASSED_ON


class _Heartbeat:
    def __init__(self, call: Call, known: Membership | None) -> None:
        self._client, self._asked, self._group = call.client, call.message, call.message.group_id
        self._relay = MemberRelay(call, known)
        self._member = self._relay.member
        self._call, self._came_at = call, now()

    async def answer(self) -> Message:
        """Once the broker has taken a heartbeat, an error would leave the member behind its epoch there."""
        relay, member = self._relay, self._member
        if relay.must_ask_for_report():  # at this error, every client sends all fields again
            self._client.members[self._group, relay.member_id] = member
            raise KafkaError(
                ErrorCode.coordinator_not_available, "kremap: it must hear what the member holds"
            )
        try:
            async with asyncio.timeout(_LOOK_UP_SECONDS):
                sight = await relay.take_news()
        except CLUSTER_FAULTS as fault:
            return await self._keep_alive(fault)
        if relay.is_joining:
            await require_one_protocol(self._client, self._group, member.wants_remapped)
        response = await relay.forward(sight)
        if response.error_code:
            return revise(response, assignment=None)
        await self._require_known_assignor()
        member.epoch = response.member_epoch
        try:
            async with asyncio.timeout(_LOOK_UP_SECONDS):
                share, member.is_unwritten = await self._share(response), False
        except CLUSTER_FAULTS as fault:
            if _is_passed_on(fault):
                raise
            log.warning("a rebalance waits for the next heartbeat", group=self._group, cause=repr(fault))
            share = member.told = frozenset() if relay.is_joining else None
            member.is_unwritten = True
        member.expires_at = now() + 2 * response.heartbeat_interval.total_seconds() + 1
        self._client.members[self._group, relay.member_id] = member
        return revise(response, assignment=None if share is None else {"topic_partitions": as_rows(share)})

    async def _keep_alive(self, fault: Exception) -> Message:
        """For a member whose topics can't be looked up. If it has news, it must send them again."""
        is_hidden = isinstance(fault, KafkaError) and fault.code == ErrorCode.topic_authorization_failed
        if is_hidden and not self._relay.folded().rows:  # a group of plain topics needs no description
            return await physical_heartbeat(self._call, None)
        if self._relay.is_joining or _is_passed_on(fault):
            raise fault
        response, asked = await self._relay.keep_alive(), self._asked
        if response.error_code or (asked.subscribed_topic_names is None and asked.topic_partitions is None):
            return revise(response, assignment=None)
        raise fault

    async def _require_known_assignor(self) -> None:
        """After the broker, which has its own error for one that it lacks."""
        assignor = self._asked.server_assignor
        if self._member.wants_remapped and assignor not in (None, *ASSIGNORS):
            await self._relay.leave()
            cause = f"a remapped topic can be assigned only by {' or '.join(ASSIGNORS)}, not by {assignor}"
            raise KafkaError(ErrorCode.unsupported_assignor, f"kremap: {cause}")

    async def _share(self, response: Message) -> Places | None:
        """What to tell the member, if anything. A fold that lags is only good enough to say nothing."""
        relay, member = self._relay, self._member
        if not (sight := await relay.look()).is_decided:
            raise KafkaError(_AGAIN, "it can't tell yet whether a topic is remapped")
        owners = relay.folded()
        if member.rests_with(owners, sight) and not response.assignment:
            return None
        member.at_rest = None
        beat = self._beat(sight, response.member_epoch)
        share = member.share(owners, relay.member_id)
        is_plain = not (
            owners.rows or beat.topics or beat.holds or any(each.has_moved for each in sight.routes)
        )
        if not (is_plain or (is_quiet(owners, beat, wall_ms()) and not member.must_hear(share, response))):
            owners, expelled = await self._client.backend.owners.settle(
                self._group, beat, self._describe, self._came_at
            )
            if relay.member_id in expelled:
                await self._expel()
            share = member.share(owners, relay.member_id)
        if must_hear := member.must_hear(share, response):
            await relay.confirm_plain()
            share = member.share(owners, relay.member_id)
        member.note_told(share, row := owners.rows.get(relay.member_id))
        if not must_hear and (row is None or row.target == row.held.keys() == row.kept.keys()):
            member.at_rest = owners, sight, member.epoch
        return share if must_hear else None

    def _beat(self, sight: Sight, epoch: int) -> Beat:
        member, is_report = self._member, self._asked.topic_partitions is not None
        places = (member.reported if is_report else member.may_hold) or frozenset()
        return Beat(
            self._relay.member_id,
            epoch,
            sight.topics,
            {each: sight.others[each[0]] for each in places if each[0] in sight.others},
            is_report,
            self._relay.is_joining,
            member.rebalance_ms,
            [route.name for route in sight.routes if route.is_frozen],
        )

    async def _describe(self) -> Description:
        return description_of(await self._relay.describe(), self._client.backend.store.state)

    async def _expel(self) -> None:
        if now() > self._came_at + WRITE_SECONDS:  # what the member said may be outdated
            raise TimeoutError
        metrics.members_fenced.value += 1
        await self._relay.leave()
        cause = "has kept a partition past its rebalance timeout, or reports one that is not its own"
        raise KafkaError(ErrorCode.fenced_member_epoch, f"kremap: a member of {self._group} {cause}")
