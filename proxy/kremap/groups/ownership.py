"""What heartbeats do to a group's owners. The broker says who the members are, and this who has which lane.

A lane is granted only while nobody holds it, and released only when its holder reports that it has let go, or
is no longer a member. A member changes no row but its own, except for the targets.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol
from uuid import UUID

from kremap.groups.assignors import ASSIGNORS, uniform
from kremap.log.owners import Grant, Lane, Owners, Row, Topic

_DEFAULT_REBALANCE_MS = 300_000
_TAKING_MS = 30_000

Place = tuple[UUID, int]  # a partition, as a heartbeat names it


class Beat(NamedTuple):
    """A heartbeat that the broker has accepted."""

    member_id: str
    epoch: int  # as the broker answered
    topics: Mapping[str, Topic]
    holds: Mapping[Place, str | None]  # what it may hold that isn't plain, by its topic's name if it has one
    is_report: bool = False  # the member has said in this very request that it holds just that
    is_joining: bool = False
    rebalance_ms: int | None = None
    paused: Collection[str] = ()  # topics that may have another id by the time a grant lands


class Peer(NamedTuple):
    """A member, as the broker describes it."""

    instance_id: str | None = None
    assigned: Collection[Lane] = ()  # with physical partitions as their lanes
    plain_target: Collection[Lane] = ()


class Description(NamedTuple):
    group_epoch: int
    assignment_epoch: int
    assignor: str
    members: Mapping[str, Peer]


class Outcome(NamedTuple):
    owners: Owners
    expelled: frozenset[str] = frozenset()


class OwnerLog(Protocol):
    async def read(self) -> Owners:
        """With all that was acknowledged before this call."""

    async def swap(self, owners: Owners) -> bool:
        """Whether these follow the ones last read. Raises if it is too late to write."""


async def settle(
    log: OwnerLog, beats: Sequence[Beat], describe: Callable[[], Awaitable[Description]], now_ms: int
) -> Outcome:
    """The read comes first: an older description would lack a member that has just been granted lanes.

    A join always writes, so that an earlier request of that member which is still under way loses.
    """
    while True:
        before = await log.read()
        is_needed = any(_needs_description(before, beat) for beat in beats)
        outcome = advance(before, beats, await describe() if is_needed else None, now_ms)
        must_write = any(beat.is_joining and beat.member_id in before.rows for beat in beats)
        if (outcome.owners == before and not must_write) or await log.swap(outcome.owners):
            return outcome


def is_quiet(owners: Owners, beat: Beat, now_ms: int) -> bool:
    """Whether it would change nothing."""
    return not _needs_description(owners, beat) and advance(owners, [beat], None, now_ms) == Outcome(owners)


def _needs_description(owners: Owners, beat: Beat) -> bool:
    has_news = beat.is_joining or beat.epoch > owners.epoch
    if (row := owners.rows.get(beat.member_id)) is None:
        return bool(beat.topics or any(beat.holds.values()) or (owners.rows and has_news))
    awaited = row.target.difference(row.kept)
    may_get = any(beat.is_report if lane in row.held else lane not in owners.holders for lane in awaited)
    return has_news or may_get or row.topics != beat.topics


def advance(owners: Owners, beats: Sequence[Beat], group: Description | None, now_ms: int) -> Outcome:
    """Without a description, it only releases lanes, and watches the members' time."""
    rows, epoch, expelled = dict(owners.rows), owners.epoch, set[str]()
    if group is not None:
        has_newcomer = any(beat.is_joining or (beat.topics and beat.member_id not in rows) for beat in beats)
        rows, epoch = _members_rows(rows, group, is_certain=has_newcomer), group.assignment_epoch
        for beat in beats:
            if beat.member_id in group.members:
                _enrol(rows, beat, group)
            else:
                expelled.add(beat.member_id)
        _retarget(rows, group)
    beats = [beat for beat in beats if beat.member_id in rows and beat.member_id not in expelled]
    for beat in beats:
        rows[beat.member_id] = row = _released(rows[beat.member_id], beat, now_ms)
        if 0 < row.revoke_by_ms < now_ms or _claims_too_much(row, beat):
            expelled.add(beat.member_id)
    if group is not None:
        _grant(rows, [beat for beat in beats if beat.member_id not in expelled], group)
    rows = {member: row for member, row in rows.items() if row.topics or row.held}
    return Outcome(Owners(rows, epoch if rows else 0), frozenset(expelled))


def _members_rows(rows: dict[str, Row], group: Description, *, is_certain: bool) -> dict[str, Row]:
    """A deposed coordinator may not know of a join. One that has just taken a join is not deposed."""
    instances = {peer.instance_id for peer in group.members.values() if peer.instance_id}
    return {
        member: row
        for member, row in rows.items()
        if member in group.members
        or row.instance_id in instances  # its successor's first heartbeat takes the row over
        or not (is_certain or group.group_epoch > row.joined)
    }


def _enrol(rows: dict[str, Row], beat: Beat, group: Description) -> None:
    instance_id = group.members[beat.member_id].instance_id
    before = rows.pop(beat.member_id, None)
    for other in [each for each, row in rows.items() if instance_id and row.instance_id == instance_id]:
        before = replace(rows.pop(other), held={}, revoking=frozenset())
    row = before or Row(instance_id, group.group_epoch, _DEFAULT_REBALANCE_MS)
    if beat.is_joining:
        row = replace(row, joined=group.group_epoch, held={}, revoking=frozenset(), revoke_by_ms=0)
    # What the broker gave it before a migration or an upgrade is in the register from now on.
    claims = {
        (name, index): Grant(topic_id, 0)
        for (topic_id, index), name in beat.holds.items()
        if name and name not in row.topics and not any((name, index) in each.held for each in rows.values())
    }
    rebalance_ms = beat.rebalance_ms or row.rebalance_ms
    rows[beat.member_id] = replace(
        row, topics=beat.topics, held={**claims, **row.held}, rebalance_ms=rebalance_ms
    )


def _retarget(rows: dict[str, Row], group: Description) -> None:
    remapped = {name for row in rows.values() for name in row.topics}
    plain = {
        lane: member
        for member, peer in group.members.items()
        for lane in peer.plain_target
        if lane[0] not in remapped
    }
    targets = ASSIGNORS.get(group.assignor, uniform)(rows, plain)
    for member, row in rows.items():
        if (target := frozenset(targets.get(member, ()))) != row.target:
            rows[member] = replace(row, target=target)


def _released(row: Row, beat: Beat, now_ms: int) -> Row:
    """Only what the member knew of: it may be about to take a lane that this report lacks."""
    if len(row.held) == len(row.kept) and not row.revoking:
        return row
    told = row.revoking.difference(row.kept) if beat.is_report else ()
    held = {
        lane: grant
        for lane, grant in row.held.items()
        if lane not in told or (grant.topic_id, lane[1]) in beat.holds
    }
    revoking = frozenset(held.keys() - row.kept.keys())
    deadline = row.revoke_by_ms if revoking & row.revoking else now_ms + row.rebalance_ms
    return replace(row, held=held, revoking=revoking, revoke_by_ms=deadline if revoking else 0)


def must_be_asked(
    row: Row | None, reported: Collection[Place], let_go: Collection[Place], now_ms: int
) -> bool:
    """A member reports only changes: a report that came too early, or was lost, doesn't come again.

    Of a lane that it has never reported, it may be just about to. So that one waits.
    """
    if row is None or not row.revoking:
        return False
    places = [(row.held[lane].topic_id, lane[1]) for lane in row.revoking]
    waited_ms = now_ms - (row.revoke_by_ms - row.rebalance_ms)
    is_due = waited_ms > min(row.rebalance_ms // 2, _TAKING_MS) or all(each in let_go for each in places)
    return is_due and not any(each in reported for each in places)


def _claims_too_much(row: Row, beat: Beat) -> bool:
    lanes = ((name, index) for (_, index), name in beat.holds.items() if name)
    return beat.is_report and not all(lane in row.held for lane in lanes)


def _grant(rows: dict[str, Row], beats: Sequence[Beat], group: Description) -> None:
    taken = {lane for row in rows.values() for lane in row.held}
    for member, peer in group.members.items():  # until its next heartbeat, it has what the broker gave it
        known = rows[member].topics if member in rows else ()
        taken.update(lane for lane in peer.assigned if lane[0] not in known)
    for beat in beats:
        row = rows[beat.member_id]
        granted = {
            (name, index): Grant(row.topics[name].id, beat.epoch)
            for name, index in sorted(row.target - taken)
            if index < row.topics[name].partitions and name not in beat.paused
        }
        rows[beat.member_id] = replace(row, held={**row.held, **granted})
        taken.update(granted)
