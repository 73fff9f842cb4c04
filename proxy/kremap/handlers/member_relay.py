"""A heartbeat's way to the broker, which gets the whole subscription and so also assigns physical partitions.

Those are kept from the member, which therefore reports nothing when the broker takes them back. The proxy
does. A member may have sent heartbeats elsewhere meanwhile, so nothing about plain partitions is said to
either side on a connection's memory alone.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta

from kremap.groups import patterns
from kremap.groups.descriptions import assigned_by_broker, describe_for_member
from kremap.groups.membership import Membership, Places, Sight, as_rows, places_in
from kremap.groups.ownership import Place, must_be_asked
from kremap.handlers.assignments import JOINING
from kremap.handlers.declare import Call
from kremap.handlers.sights import look
from kremap.log.owners import Owners, Row
from kremap.upstream.tasks import now, wall_ms
from kremap.wire.messages import Message

_LEAVING = -1
_MILLISECOND = timedelta(milliseconds=1)


class MemberRelay:
    def __init__(self, call: Call, known: Membership | None) -> None:
        self._call, self._client, self._asked = call, call.client, call.message
        self.member_id: str = call.message.member_id
        self.is_joining = call.message.member_epoch == JOINING
        self._is_known = known is not None and not self.is_joining and self._still_holds(known)
        self.member = known if known and self._is_known else Membership(call.message.member_epoch)
        self.is_resumed = not (self._is_known or self.is_joining)
        self._is_confirmed = False  # the broker has told its assignment during this request
        self._may_be_revoking = False

    def _still_holds(self, known: Membership) -> bool:
        row, topics = self._row(), known.sight.topics if known.sight else {}
        is_recent = known.epoch == self._asked.member_epoch and now() < known.expires_at
        is_same = known.is_unwritten or topics == (row.topics if row else {})
        return is_recent and is_same and not known.is_unregistered

    async def take_news(self) -> Sight:
        member, asked = self.member, self._asked
        if self.is_resumed:
            await self._resume()
        names, regex = asked.subscribed_topic_names, getattr(asked, "subscribed_topic_regex", None)
        before = member.names, member.regex
        member.names = member.names if names is None else tuple(names)
        member.regex = member.regex if regex is None else regex
        if (member.names, member.regex) != before:
            member.sight = member.sight and member.sight._replace(is_decided=False)
        if asked.rebalance_timeout >= _MILLISECOND:
            member.rebalance_ms = asked.rebalance_timeout // _MILLISECOND
        if asked.topic_partitions is not None:
            held, member.reported = member.reported or frozenset(), places_in(asked.topic_partitions)
            member.let_go, member.at_rest = held - member.reported, None
            member.may_hold = member.reported | (member.told or frozenset())
        return await self.look()

    async def _resume(self) -> None:
        member, backend, described = self.member, self._client.backend, await self.describe()
        await backend.offsets.read_owners(self._asked.group_id, may_lag=True)
        if own := self._own(described):
            client_names = backend.catalog.client_names()
            member.at_broker = frozenset(own.subscribed_topic_names)
            member.names = tuple({client_names.get(name, name) for name in member.at_broker})
            member.regex = patterns.as_written(own.subscribed_topic_regex or "")
            member.may_hold = frozenset(dict(assigned_by_broker(own, own.assignment, backend.store.state)))
            member.assigned, self._is_confirmed = _kept(own, described), True
            self._may_be_revoking = own.member_epoch < described.assignment_epoch

    def must_ask_for_report(self) -> bool:
        """Never twice in a row, nor on a new connection, or its heartbeats might not reach the broker."""
        member, is_silent = self.member, self._is_known and self._asked.topic_partitions is None
        is_due = must_be_asked(self._row(), member.reported or (), member.let_go, wall_ms())
        member.was_asked = is_silent and is_due and not member.was_asked
        return member.was_asked

    async def keep_alive(self) -> Message:
        return await self._call.forward(subscribed_topic_names=None, topic_partitions=None)

    async def forward(self, sight: Sight) -> Message:
        member = self.member
        names = None if self._asked.subscribed_topic_names is None else sight.stored_names
        owned = None if self._asked.topic_partitions is None else _plain(member.reported or (), sight)
        member.is_unregistered = not member.rests_with(self.folded(), sight) and self._has_unregistered(sight)
        if member.is_unregistered:  # until its row is written, the broker's assignment keeps others off
            return await self._send(
                names, None if owned is None else owned | await self._all_but_plain(sight)
            )
        if sight.is_decided and member.at_broker != set(sight.stored_names):
            names = sight.stored_names
        response = await self._send(names, owned)
        may_wait = not response.error_code and response.member_epoch == member.epoch
        may_have_hidden = sight.others or sight.topics or member.regex
        if may_wait and may_have_hidden and (response.assignment or self._may_be_revoking):
            again = await self._send(None, await self._all_it_may_hold(sight))
            return replace(again, assignment=again.assignment or response.assignment)
        return response

    async def _send(self, names: list[str] | None, owned: Iterable[Place] | None) -> Message:
        member, rows = self.member, None if owned is None else as_rows(owned)
        fields = names, rows, self._asked.subscribed_topic_names, self._asked.topic_partitions
        if all(each is None for each in fields):
            response = await self._call.forward_unchanged()
        else:
            response = await self._call.forward(subscribed_topic_names=names, topic_partitions=rows)
        self.member_id = response.member_id or self.member_id
        member.at_broker = member.at_broker if names is None else frozenset(names)
        if response.assignment:
            member.assigned = places_in(response.assignment.topic_partitions)
            self._is_confirmed, member.at_rest = True, None
        return response

    def _has_unregistered(self, sight: Sight) -> bool:
        """Whether it may hold lanes by the broker's word alone, as after a migration or an upgrade."""
        row = self._row()
        lanes = ((name, index) for key, index in self.member.may_hold if (name := sight.others.get(key)))
        return not self.is_joining and any(
            row is None or not (lane[0] in row.topics or lane in row.held) for lane in lanes
        )

    async def _all_but_plain(self, sight: Sight) -> Places:
        own = self._own(await self.describe())
        assigned = places_in(own.assignment.topic_partitions if own else ())
        return assigned - _plain(assigned, sight)

    async def _all_it_may_hold(self, sight: Sight) -> Places:
        """Some brokers don't describe what a member has yet to let go. That is in another's target."""
        member = self.member
        if not self._may_have_plain():
            return frozenset()
        members = (await self.describe()).members
        rows = [
            row
            for each in members
            for its in (each.assignment, each.target_assignment)
            for row in its.topic_partitions
        ]
        moved = {route.id for route in sight.routes if route.has_moved}  # it may not have been told of those
        plain = {route.id for route in sight.routes if route.name not in sight.topics}.union(sight.plain)
        return _plain(member.may_hold, sight).union(
            each for each in places_in(rows) if each[0] in plain - moved
        )

    async def confirm_plain(self) -> None:
        """Before the member is told an assignment."""
        if not self._is_confirmed and self._may_have_plain():
            own = self._own(described := await self.describe())
            self.member.assigned = _kept(own, described) if own else frozenset()
            await self.look()

    def _may_have_plain(self) -> bool:
        member, sight = self.member, self.member.sight
        return not sight or bool(member.regex or sight.plain or set(member.names) - sight.topics.keys())

    async def leave(self) -> None:
        nothing = dict.fromkeys(("instance_id", "subscribed_topic_names", "topic_partitions"))
        await self._call.forward(member_id=self.member_id, member_epoch=_LEAVING, **nothing)

    async def look(self) -> Sight:
        return await look(self._client, self.member, self._row())

    async def describe(self) -> Message:
        return await describe_for_member(
            self._client.upstream, self._client.backend.cluster, self._asked.group_id
        )

    def folded(self) -> Owners:
        return self._client.backend.offsets.folded_owners(self._asked.group_id)

    def _row(self) -> Row | None:
        return self.folded().rows.get(self.member_id)

    def _own(self, described: Message) -> Message:
        return next((each for each in described.members if each.member_id == self.member_id), None)


def _kept(own: Message, described: Message) -> Places:
    """A broker may describe what a member is to revoke as still assigned."""
    assigned = places_in(own.assignment.topic_partitions)
    is_behind = own.member_epoch < described.assignment_epoch
    return assigned & places_in(own.target_assignment.topic_partitions) if is_behind else assigned


def _plain(places: Iterable[Place], sight: Sight) -> Places:
    return frozenset(each for each in places if each[0] in sight.plain)
