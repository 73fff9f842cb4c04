"""The records of `_kremap_state`, and their fold.

Keys are paths. Compaction keeps the last record of a key, so each mapping record has a key of its own
and the first one stays. For every other kind, the last record wins. Unknown kinds are ignored.
"""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from kremap.config.rules import POOL_PREFIX
from kremap.log.directory import Directory
from kremap.log.fields import Int64, Record, from_json, parse, to_json
from kremap.log.headroom import SizeLimit
from kremap.log.levels import FIRST_LEVEL, PACKED_STATE_LEVEL, Levels, Step, level_key
from kremap.log.registration import Registration, id_from_text, id_to_text
from kremap.log.safeguards import UNCLEAN_ELECTION
from kremap.log.saved import Owner, Saved, owner_of

# Both of the proxy's topics are compacted. The rest keeps them whole and short, where a vendor allows it.
REQUIRED_SETTINGS = {"cleanup.policy": "compact"}
PREFERRED_SETTINGS = {
    "segment.bytes": str(50 * 2**20),
    "segment.ms": str(60 * 60 * 1000),
    UNCLEAN_ELECTION: "false",
}


def mapping_record(registration: Registration) -> Record:
    key = f"mapping/{id_to_text(registration.topic_id)}/{secrets.token_hex(8)}"
    return key.encode(), to_json(registration.to_fields())


class Intent(NamedTuple):
    """A replica is about to create a topic. Whichever replica finds it first registers it so."""

    virtual_partitions: Int64
    physical_partitions: Int64
    time_ms: Int64

    @property
    def passes_through(self) -> bool:
        """Then it stays, and keeps a pattern from registering the topic for as long as that is empty."""
        return self.virtual_partitions == self.physical_partitions


def intent_record(physical_topic: str, intent: Intent | None) -> Record:
    return f"intent/{physical_topic}".encode(), intent and to_json(intent._asdict())


class Heartbeat(NamedTuple):
    address: str  # that the replica advertises
    zone: str | None
    time_ms: Int64
    level: Int64 = FIRST_LEVEL  # the highest that it knows
    broker_hosts: str | None = None


def heartbeat_record(group: str, replica_id: str, heartbeat: Heartbeat | None) -> Record:
    fields = heartbeat and {
        key: its for key, its in heartbeat._asdict().items() if its or key != "broker_hosts"
    }
    return f"replica/{replica_id}/{group}".encode(), to_json(fields) if fields else None


def limit_record(topic_id: UUID, max_message_bytes: int, *, inherited: bool = False) -> Record:
    """The `max.message.bytes` that clients have; see `log.headroom`."""
    fields = {"max_message_bytes": max_message_bytes} | ({"inherited": True} if inherited else {})
    return f"limit/{id_to_text(topic_id)}".encode(), to_json(fields)


def cutover_record(topic_id: UUID, ends: list[int]) -> Record:
    """Where each virtual partition ended when this copy took over. A rollback starts from there."""
    return f"cutover/{id_to_text(topic_id)}".encode(), to_json({"ends": ends})


class Ports(NamedTuple):
    """By broker."""

    distances: dict[int, Int64]  # of its port from the bootstrap port
    needed_ms: dict[int, Int64] | None = None  # when a client last needed it, if there are too few ports


def ports_record(first_distance: int, ports: Ports) -> Record:
    """For the range of ports that starts at this distance."""
    fields = {"distances": ports.distances} | ({"needed_ms": ports.needed_ms} if ports.needed_ms else {})
    return f"ports/{first_distance}".encode(), to_json(fields)


def level_record(level: int, step: Step, time_ms: int) -> Record:
    return level_key(level, step), to_json({"time_ms": time_ms})


class Roster(NamedTuple):
    """When the directory was last copied into the pools."""

    changes: Int64 = 0  # as the directory counted them
    time_ms: Int64 = 0
    whole_ms: Int64 = 0  # when all of it was


def roster_record(roster: Roster) -> Record:
    return b"roster", to_json(roster._asdict())


class _Announcement(NamedTuple):
    time_ms: Int64


class _Limit(NamedTuple):
    max_message_bytes: Int64
    inherited: bool = False


class _Cutover(NamedTuple):
    ends: list[Int64]


class State:
    """What the state topic says, up to the last record applied."""

    def __init__(self) -> None:
        self.levels = Levels()
        self.registrations: dict[UUID, Registration] = {}  # oldest first
        self.unreadable: dict[UUID, str] = {}  # topics with a mapping that this release can't serve
        self.intents: dict[str, Intent] = {}  # by the broker's name for the topic
        self.heartbeats: dict[tuple[str, str], Heartbeat] = {}  # by routing group and replica
        self.limits: dict[UUID, int] = {}
        self.inherited_limits: dict[UUID, bool] = {}  # true where nobody set the limit on the topic
        self.ledgers: dict[Owner, Saved] = {}
        self.cutovers: dict[UUID, list[int]] = {}
        self.ports: dict[int, Ports] = {}
        self.directory = Directory()  # its topics are among the registrations too
        self.roster = Roster()
        self._mapping_keys: dict[UUID, set[bytes]] = {}
        self._by_name: dict[str, dict[UUID, None]] = {}
        self._with_logs: dict[UUID, None] = {}  # all but the pooled, of which there may be very many

    def apply(self, key: bytes, value: bytes | None) -> list[UUID]:
        """Returns the ids of the topics whose registrations the record concerns."""
        try:
            match key.decode().split("/"):
                case ["mapping", topic_id, _]:
                    self._apply_mapping(id_from_text(topic_id), key, value)
                    return [id_from_text(topic_id)]
                case ["topic", name, revision, _]:
                    return self._apply_listing(name, key, int(revision), value)
                case ["lanes", pool_id, revision, _]:
                    self.directory.apply_lanes(pool_id, key, int(revision), value)
                case ["roster"]:
                    self.roster = parse(Roster, value) or Roster()
                case ["level", level, "active"] if value:
                    self.levels.active = max(self.levels.active, int(level))
                case ["level", level, "announced"]:
                    self._apply_announcement(int(level), value)
                case ["intent", name]:
                    _store(self.intents, name, parse(Intent, value))
                case ["replica", replica_id, *group]:
                    _store(self.heartbeats, ("/".join(group), replica_id), parse(Heartbeat, value))
                case ["limit", topic_id]:
                    limit = parse(_Limit, value)
                    _store(self.limits, id_from_text(topic_id), limit and limit.max_message_bytes)
                    _store(self.inherited_limits, id_from_text(topic_id), limit and limit.inherited)
                case ["cutover", topic_id]:
                    cutover = parse(_Cutover, value)
                    _store(self.cutovers, id_from_text(topic_id), cutover and cutover.ends)
                case ["ports", first]:
                    _store(self.ports, int(first), parse(Ports, value))
                case _ if owner := owner_of(key):
                    (saved := self.saved(owner)).apply(key, value)
                    _store(self.ledgers, owner, saved)
        except ValueError:
            pass  # not a record of this format, and not a mapping: no offset depends on it
        return []

    def named(self, name: str) -> list[Registration]:
        """A name's registrations, oldest first: a source comes before its copy, wherever its record lies."""
        known = {each: self.registrations[each] for each in self._by_name.get(name, ())}
        ordered: dict[UUID, Registration] = {}

        def take(topic_id: UUID | None) -> None:
            if topic_id and (registration := known.pop(topic_id, None)):
                take(registration.source_id)
                ordered[topic_id] = registration

        for topic_id in list(known):
            take(topic_id)
        return list(ordered.values())

    @property
    def pools(self) -> list[Registration]:
        return [held for each in self._with_logs if (held := self.registrations[each]).is_pool]

    @property
    def packed(self) -> list[Registration]:
        """The topics that have a physical topic of their own."""
        return [held for each in self._with_logs if not (held := self.registrations[each]).is_pool]

    def pool(self, name: str) -> Registration | None:
        """By its name in a config."""
        return next((each for each in reversed(self.named(POOL_PREFIX + name)) if each.is_pool), None)

    def lanes_in(self, registration: Registration, partition: int) -> Sequence[int]:
        """The live lanes of a physical partition."""
        if not registration.is_pool:
            return registration.remapper().lanes(partition)
        owners = self.directory.owners(registration.topic_id)
        return [lane for lane in owners if lane % registration.physical_partitions == partition]

    def size_limit(self, topic_id: UUID, on_broker: int, default: int | None = None) -> SizeLimit:
        return SizeLimit(on_broker, self.limits.get(topic_id), topic_id in self.inherited_limits, default)

    @property
    def is_packed(self) -> bool:
        """Whether commits may be packed, and ledgers saved as changes."""
        return self.levels.active >= PACKED_STATE_LEVEL

    def saved(self, owner: Owner) -> Saved:
        return self.ledgers.get(owner) or Saved(owner)

    def snapshot_records(self, owner: Owner, snapshot: bytes, *, voids_later: bool = False) -> list[Record]:
        """The records that save a whole snapshot, in order. After a truncation, all before it is void."""
        saved = self.saved(owner)
        base = saved.base(snapshot, for_first_release=not self.is_packed)
        outdated = saved.tombstones(keep_record=bool(base.record)) if voids_later else saved.outdated_by(base)
        return [*base.parts, *base.record, *outdated]

    def tombstones(self, topic_id: UUID) -> list[Record]:
        """The records that forget a deleted topic."""
        keys = [cutover_record(topic_id, [])[0]] if topic_id in self.cutovers else []
        keys += [limit_record(topic_id, 0)[0], *self._mapping_keys.get(topic_id, ())]
        ledgers = (saved for owner, saved in self.ledgers.items() if owner[0] == topic_id)
        return [*(each for saved in ledgers for each in saved.tombstones()), *((key, None) for key in keys)]

    def _apply_announcement(self, level: int, value: bytes | None) -> None:
        self.levels.announced[level] = 0  # it counts even if its value can't be read
        if announcement := parse(_Announcement, value):
            self.levels.announced[level] = announcement.time_ms
        else:
            del self.levels.announced[level]

    def _apply_mapping(self, topic_id: UUID, key: bytes, value: bytes | None) -> None:
        if value is None:
            self._mapping_keys.get(topic_id, set()).discard(key)
            self._enter(topic_id, None)
            self.unreadable.pop(topic_id, None)
            return
        self._mapping_keys.setdefault(topic_id, set()).add(key)
        try:
            later = Registration.from_fields(from_json(value))
        except ValueError as error:
            self.unreadable[topic_id] = f"its mapping can't be read ({error}); upgrade kremap"
            return
        first = self.registrations.get(topic_id)
        self._enter(topic_id, first.followed_by(later) if first else later)

    def _apply_listing(self, name: str, key: bytes, revision: int, value: bytes | None) -> list[UUID]:
        if (before := self.directory.apply_name(name, key, revision, value)) is None:
            return []
        homes: dict[UUID, Registration | None] = {each.topic_id: None for each in before.homes}
        homes |= {each.topic_id: each for each in self.directory.listing(name).homes}
        changed = [each for each, home in homes.items() if self.registrations.get(each) != home]
        for topic_id in changed:
            self._enter(topic_id, homes[topic_id])
        return changed

    def _enter(self, topic_id: UUID, registration: Registration | None) -> None:
        if registration:
            self.registrations[topic_id] = registration
            self._by_name.setdefault(registration.name, {})[topic_id] = None
            if not registration.pool_id:
                self._with_logs[topic_id] = None
        elif gone := self.registrations.pop(topic_id, None):
            self._with_logs.pop(topic_id, None)
            del self._by_name[gone.name][topic_id]
            _store(self._by_name, gone.name, self._by_name[gone.name])


def _store(table: dict[Any, Any], key: object, value: object) -> None:
    if value:
        table[key] = value
    else:
        table.pop(key, None)
