"""Who owns which lane in a group with `group.protocol=consumer`: a register in `_kremap_offsets`.

Each key is `owners/<revision>/<random>/<group>`. A lane goes by its topic's name, so that it stays the same
lane, with one owner, when a migration gives the topic another id.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

import cramjam
import msgpack

from kremap.log.fields import Record
from kremap.log.register import Register

_PATH = "owners"
OWNERS_PREFIX = f"{_PATH}/".encode()
_VERSION = b"\x01"

Lane = tuple[str, int]


class Topic(NamedTuple):
    """As one member sees it. It has no partitions for a member that may not describe it."""

    id: UUID
    partitions: int


class Grant(NamedTuple):
    topic_id: UUID
    epoch: int  # the member's, at the time


@dataclass(frozen=True)
class Row:
    """A member's."""

    instance_id: str | None
    joined: int  # the group's epoch at the time
    rebalance_ms: int
    topics: Mapping[str, Topic] = field(default_factory=dict)  # the remapped ones that it subscribes to
    target: frozenset[Lane] = frozenset()
    held: Mapping[Lane, Grant] = field(default_factory=dict)
    revoking: frozenset[Lane] = frozenset()  # it has been told to let go of these
    revoke_by_ms: int = 0

    @cached_property
    def kept(self) -> dict[Lane, Grant]:
        """What the member is told. It must let go of the rest that it holds."""
        return {
            lane: grant
            for lane, grant in self.held.items()
            if lane in self.target and lane[0] in self.topics and self.topics[lane[0]].id == grant.topic_id
        }

    def reads(self, name: str) -> bool:
        return name in self.topics and self.topics[name].partitions > 0


@dataclass(frozen=True)
class Owners:
    rows: Mapping[str, Row] = field(default_factory=dict)  # by member id
    epoch: int = 0  # of the broker's assignment, when the targets were last worked out
    closed_ms: int = 0  # when it was marked for removal. No revision follows that one.

    @cached_property
    def holders(self) -> dict[Lane, str]:
        return {lane: member for member, row in self.rows.items() for lane in row.held}

    def is_another_members(self, lane: Lane, member_id: str) -> bool:
        """Whether another holds it, or is about to. Until its row has the topic, a member may claim it."""
        if lane in self.holders:
            return self.holders[lane] != member_id
        is_enrolled = member_id in self.rows and lane[0] in self.rows[member_id].topics
        return is_enrolled and any(lane in row.target for each, row in self.rows.items() if each != member_id)

    def reads(self, name: str) -> bool:
        return any(row.reads(name) for row in self.rows.values())


NOBODY = Owners()


class Registers:
    """The fold of one partition's records. A value is opened only when its group is asked for."""

    def __init__(self) -> None:
        self.groups: dict[str, Register] = {}
        self.taken: dict[bytes, bool] = {}  # a writer puts its key here, to learn whether that takes hold
        self._values: dict[str, bytes | Owners] = {}

    def apply(self, key: bytes, value: bytes | None) -> None:
        try:
            _, digits, _, group = key.decode().split("/", 3)
            revision = int(digits)
        except ValueError:
            return
        register = self.groups.setdefault(group, Register())
        if register.apply(key, revision, value) and value:
            self._values[group] = value
            if key in self.taken:
                self.taken[key] = True
        if not register.keys:
            del self.groups[group]
            self._values.pop(group, None)

    def owners(self, group: str) -> Owners:
        value = self._values.get(group, NOBODY)
        if isinstance(value, bytes):
            value = self._values[group] = decode(value)
        return value


def swap_records(group: str, base: Register, owners: Owners) -> list[Record]:
    (key, value), *tombstones = base.swap(_PATH, encode(owners))
    return [(key + b"/" + group.encode(), value), *tombstones]


def encode(owners: Owners) -> bytes:
    """Members mostly share a subscription, so each is stored once."""
    subscriptions: dict[tuple[tuple[str, Topic], ...], int] = {}
    rows = [
        (
            member,
            row.instance_id,
            row.joined,
            row.rebalance_ms,
            subscriptions.setdefault(tuple(row.topics.items()), len(subscriptions)),
            _indexes(((name,), index) for name, index in sorted(row.target)),
            _indexes(
                ((name, its.topic_id.bytes, its.epoch), index) for (name, index), its in row.held.items()
            ),
            _indexes(((name,), index) for name, index in sorted(row.revoking)),
            row.revoke_by_ms,
        )
        for member, row in owners.rows.items()
    ]
    topics = [[(name, its.id.bytes, its.partitions) for name, its in each] for each in subscriptions]
    return _VERSION + cramjam.zstd.compress(msgpack.packb((owners.epoch, owners.closed_ms, topics, rows)), 1)


def _indexes(lanes: Iterable[tuple[tuple[object, ...], int]]) -> list[tuple[object, ...]]:
    found: dict[tuple[object, ...], list[int]] = {}
    for key, index in lanes:
        found.setdefault(key, []).append(index)
    return [(*key, indexes) for key, indexes in found.items()]


def decode(value: bytes) -> Owners:
    """A damaged value has no rows. Members then claim what they hold, as they do after an upgrade."""
    try:
        epoch, closed_ms, topics, rows = msgpack.unpackb(
            cramjam.zstd.decompress(value.removeprefix(_VERSION))
        )
        shared = [{name: Topic(UUID(bytes=key), count) for name, key, count in each} for each in topics]
        return Owners({member: _row(shared, fields) for member, *fields in rows}, int(epoch), int(closed_ms))
    except (cramjam.DecompressionError, ValueError, TypeError, IndexError):
        return NOBODY


def _row(subscriptions: list[dict[str, Topic]], fields: list[Any]) -> Row:
    instance_id, joined, rebalance_ms, subscription, target, grants, revoking, revoke_by_ms = fields
    held: dict[Lane, Grant] = {}
    for name, key, epoch, indexes in grants:
        held |= dict.fromkeys(((name, index) for index in indexes), Grant(UUID(bytes=key), epoch))
    topics = subscriptions[subscription]
    return Row(
        instance_id, joined, rebalance_ms, topics, _lanes(target), held, _lanes(revoking), revoke_by_ms
    )


def _lanes(stored: list[tuple[str, list[int]]]) -> frozenset[Lane]:
    return frozenset((name, index) for name, indexes in stored for index in indexes)
