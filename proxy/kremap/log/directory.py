"""The directory of pooled topics: a register for each name, and one for each pool's next free lane."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self
from uuid import UUID

from kremap.config.policies import POLICY, is_compacted, policy_of
from kremap.config.rules import as_kafka_compares
from kremap.log.fields import Int64, Record, checked, from_json, parse, to_json
from kremap.log.register import Register
from kremap.log.registration import Origin, Registration, id_from_text, id_to_text

LANES_PER_PARTITION = 4096  # a pool is full with so many
KEYED_LANES_PER_PARTITION = 32  # a compacted one has no index, so a lane's reader reads them all
CLAIM_MS = 60_000


class _Plain(NamedTuple):
    time_ms: Int64 = 0
    is_claimed: bool = False
    had_predecessor: bool = False


@dataclass(frozen=True, slots=True)
class Listing:
    """What a name's register holds. One with nothing in it stands for a name that is gone."""

    homes: tuple[Registration, ...] = ()  # more than one only during a migration between pools
    closing: tuple[Registration, ...] = ()  # deleted, and their lanes may still be open
    time_ms: int = 0  # of the last change
    is_claimed: bool = False  # a replica is creating a real topic of this name
    had_predecessor: bool = False  # clients may have known another topic under this name
    fault: str | None = None  # why it can't be read

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """Raises `ValueError`."""
        try:
            homes, closing = (
                tuple(map(Registration.from_fields, fields.get(key, ()))) for key in ("homes", "closing")
            )
        except (TypeError, AttributeError):
            raise ValueError("its homes are malformed") from None
        if not all(each.pool_id for each in homes + closing):
            raise ValueError("a home is in no pool")
        return cls(homes, closing, *checked(_Plain, fields))

    def to_fields(self) -> dict[str, Any]:
        fields = {key: getattr(self, key) for key in _Plain._fields}
        for key, homes in (("homes", self.homes), ("closing", self.closing)):
            fields[key] = [each.to_fields() for each in homes]
        return {key: value for key, value in fields.items() if value}

    @property
    def is_taken(self) -> bool:
        return bool(self.homes or self.closing or self.fault)

    def has_claim(self, now_ms: int) -> bool:
        return self.is_claimed and now_ms - self.time_ms < CLAIM_MS

    def having(self, home: Registration) -> Self:
        """With one more home, or with a new state of one that it has."""
        homes = {each.topic_id: each for each in self.homes} | {home.topic_id: home}
        return replace(self, homes=tuple(homes.values()), is_claimed=False)

    def without(self, topic_id: UUID) -> Self:
        """With a home's deletion begun."""
        homes = tuple(each for each in self.homes if each.topic_id != topic_id)
        deleted = tuple(each for each in self.homes if each.topic_id == topic_id)
        return replace(self, homes=homes, closing=self.closing + deleted, had_predecessor=True)


_NOTHING = Listing()


class _Lanes(NamedTuple):
    next_lane: Int64


class Directory:
    def __init__(self) -> None:
        self.listings: dict[str, Listing] = {}
        self.closing: set[str] = set()  # the names with a deletion to finish
        self.live_lanes = Counter[UUID | None]()  # by pool
        self.origins: dict[UUID, dict[int, Origin]] = {}  # by pool, of the compacted lanes that clients get
        self.spellings: dict[str, str] = {}  # the names that have a home, by how Kafka compares them
        self.changes = 0  # the sum of the names' revisions, which all replicas agree on
        self.awaited: dict[bytes, bool] = {}  # keys that this process is writing, and whether each took hold
        self._next_lanes: dict[UUID, int] = {}
        self._registers: dict[str, Register] = {}  # by path

    def listing(self, name: str) -> Listing:
        return self.listings.get(name, _NOTHING)

    def revision(self, name: str) -> int:
        return self._register(f"topic/{name}").revision

    def next_lane(self, pool_id: UUID) -> int:
        return self._next_lanes.get(pool_id, 0)

    def tenants(self, pool_id: UUID) -> list[Registration]:
        return [home for each in self.listings.values() for home in each.homes if home.pool_id == pool_id]

    def owners(self, pool_id: UUID) -> dict[int, tuple[Registration, int]]:
        """For each live lane of a pool, its topic and partition."""
        return {
            lane: (home, index) for home in self.tenants(pool_id) for index, lane in enumerate(lanes_of(home))
        }

    def name_records(self, name: str, listing: Listing, revision: int = 0) -> list[Record]:
        path = f"topic/{name}"
        return self._register(path).swap(path, to_json(listing.to_fields()), revision)

    def lane_records(self, pool_id: UUID, next_lane: int) -> list[Record]:
        path = f"lanes/{id_to_text(pool_id)}"
        return self._register(path).swap(path, to_json({"next_lane": next_lane}))

    def apply_name(self, name: str, key: bytes, revision: int, value: bytes | None) -> Listing | None:
        """The listing that the record has replaced, if it has taken hold."""
        before, earlier = self.listing(name), self.revision(name)
        if not self._takes_hold(f"topic/{name}", key, revision, value):
            return None
        try:
            after = Listing.from_fields(from_json(value or b""))
        except ValueError as error:
            after = Listing(fault=f"its listing can't be read ({error}); upgrade kremap")
        self.listings[name], self.changes = after, self.changes + revision - earlier
        self.live_lanes.update(_counted(after.homes))
        self.live_lanes.subtract(_counted(before.homes))
        for home in (each for each in before.homes if each.origins):
            for lane in lanes_of(home):
                self.origins.get(home.log_id, {}).pop(lane, None)
        for home in (each for each in after.homes if each.origins and each.is_serving):
            self.origins.setdefault(home.log_id, {}).update(zip(lanes_of(home), home.origins, strict=False))
        if after.homes:
            self.spellings[as_kafka_compares(name)] = name
        elif before.homes:
            self.spellings.pop(as_kafka_compares(name), None)
        (self.closing.add if after.closing else self.closing.discard)(name)
        return before

    def apply_lanes(self, pool: str, key: bytes, revision: int, value: bytes | None) -> None:
        lanes, pool_id = parse(_Lanes, value), id_from_text(pool)
        if self._takes_hold(f"lanes/{pool}", key, revision, value) and lanes:
            self._next_lanes[pool_id] = lanes.next_lane

    def _register(self, path: str) -> Register:
        return self._registers.get(path) or Register()

    def _takes_hold(self, path: str, key: bytes, revision: int, value: bytes | None) -> bool:
        register = self._registers[path] = self._register(path)
        if (holds := register.apply(key, revision, value)) and key in self.awaited:
            self.awaited[key] = True
        return holds


def lanes_per_partition(settings: Mapping[str, str]) -> int:
    return KEYED_LANES_PER_PARTITION if is_compacted(settings) else LANES_PER_PARTITION


def pool_fields(settings: Mapping[str, str]) -> dict[str, Any]:
    """Those of its registration, for a pool with these configs."""
    if is_compacted(settings):
        return {"layout": "keyed", "configs": ((POLICY, policy_of(settings)),)}
    return {"layout": "pool"}


def lanes_of(home: Registration) -> Iterable[int]:
    """In the order of the topic's partitions."""
    return (lane for first, count in home.extents for lane in range(first, first + count))


def _counted(homes: Iterable[Registration]) -> Mapping[UUID | None, int]:
    return {each.pool_id: each.virtual_partitions for each in homes}
