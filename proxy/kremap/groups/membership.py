"""What a connection remembers of a member that sends heartbeats on it. The broker can tell it again."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from kremap.control.routes import PassThrough, Remapped
from kremap.groups.ownership import Place
from kremap.log.owners import Owners, Row, Topic
from kremap.upstream.requests import grouped
from kremap.wire.messages import Message

Places = frozenset[Place]


class Sight(NamedTuple):
    """What a member's subscription, and the ids in its assignment, stand for."""

    changes: int  # the catalog's, when they were looked up
    expires_at: float
    routes: list[PassThrough | Remapped]
    stored_names: list[str]  # the subscription, in the broker's names
    topics: dict[str, Topic]  # the remapped ones
    plain: dict[UUID, str]
    others: dict[UUID, str | None]  # remapped, hidden or deleted
    is_decided: bool  # else some topic can't be told yet


@dataclass
class Membership:
    epoch: int  # as the member was last told
    expires_at: float = 0  # after that, it may have sent heartbeats elsewhere
    names: tuple[str, ...] = ()
    regex: str | None = None
    rebalance_ms: int | None = None
    at_broker: frozenset[str] = frozenset()  # the names that it subscribes to there
    assigned: Places = frozenset()  # by the broker
    may_hold: Places = frozenset()  # it has last reported them, or was told of them since
    is_unregistered: bool = False  # it has come with lanes that its row lacked
    is_unwritten: bool = False  # the register couldn't take its last heartbeat
    let_go: Places = frozenset()  # what its last report no longer had
    was_asked: bool = False  # for a report, in answer to its last heartbeat
    told: Places | None = None
    reported: Places | None = None
    sight: Sight | None = None
    at_rest: tuple[Owners, Sight, int] | None = None  # and its epoch

    @property
    def topic_ids(self) -> frozenset[UUID]:
        return _ids_in(self.assigned) | _ids_in(self.may_hold)

    @property
    def wants_remapped(self) -> bool:
        return bool(self.sight and any(topic.partitions for topic in self.sight.topics.values()))

    @property
    def is_idle(self) -> bool:
        return not self.told

    def share(self, owners: Owners, member_id: str) -> Places:
        """After a migration back, a plain partition waits until nobody holds the lane that it was."""
        plain, row = self.sight.plain if self.sight else {}, owners.rows.get(member_id)
        lanes = [(grant.topic_id, index) for (_, index), grant in row.kept.items()] if row else []
        assigned = [(key, index) for key, index in self.assigned if key in plain]
        return frozenset(
            lanes + [(key, index) for key, index in assigned if (plain[key], index) not in owners.holders]
        )

    def rests_with(self, owners: Owners, sight: Sight) -> bool:
        """Whether nothing has changed since it last had nothing to do."""
        at_rest = self.at_rest
        return (
            at_rest is not None and at_rest[0] is owners and at_rest[1] is sight and at_rest[2] == self.epoch
        )

    def must_hear(self, share: Places, response: Message) -> bool:
        """A member may miss an answer, so it is told until it reports that it holds just that."""
        return bool(response.assignment) or share != self.told or self.reported not in (None, share)

    def note_told(self, share: Places, row: Row | None) -> None:
        plain = self.sight.plain if self.sight else {}
        held = [(grant.topic_id, index) for (_, index), grant in row.held.items()] if row else []
        self.told, self.may_hold = (
            share,
            share.union(held, (each for each in self.may_hold if each[0] in plain)),
        )


class Member(NamedTuple):
    """At format level 1, where the broker assigns physical partitions."""

    physical: dict[UUID, tuple[int, ...]]  # its assignment, as the broker gave it
    virtual: dict[UUID, list[int]]  # and as it was last told
    wants_remapped: bool
    left: frozenset[UUID]  # the topics, still hidden, for which it was subscribed anew
    may_hold: Places  # physical partitions that it last reported, or was told of since
    was_spared: bool  # some of its assignment was kept from it, so it won't know to report that as let go
    reported: Places | None  # the virtual partitions that it last said it holds

    @property
    def is_idle(self) -> bool:
        return not any(self.virtual.values())


def places_in(rows: Iterable[Message]) -> Places:
    return frozenset((row.topic_id, index) for row in rows for index in row.partitions)


def as_rows(places: Iterable[Place]) -> list[dict[str, object]]:
    return [
        {"topic_id": key, "partitions": sorted(indexes)} for key, indexes in sorted(grouped(places).items())
    ]


def _ids_in(places: Places) -> frozenset[UUID]:
    """Hashing a UUID is slow, and most places share one object."""
    return frozenset({id(key): key for key, _ in places}.values())
