"""A topic's registered mapping: the record that wins over every replica's config."""

import base64
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, Self
from uuid import UUID

from kremap.config import Rule
from kremap.config.policies import DELETE, policy_of
from kremap.log.extents import Extents, Remapper
from kremap.log.fields import Int64, checked
from kremap.mapping import MIN_OFFSET_RANGE, PartitionRemapper, Strategy

# Of a migration's copy; any other topic is `live`. A cut-over goes through the first four in order.
# A rollback goes through the first three again, as `returning`, and ends in `retired`.
Phase = Literal["copying", "draining", "frozen", "live", "retired"]

# Part of the format: how long after a barrier a replica may acknowledge, and so how long a migration waits.
LONG_LEASE_SECONDS = 10.0
SHORT_LEASE_SECONDS = 1.5  # for a topic that it knows to be migrating

_IDS = ("topic_id", "source_id", "heir_id", "pool_id")
_OPTIONAL = (
    "source_id",
    "heir_id",
    "returning",
    "expires_ms",
    "pool_id",
    "extents",
    "configs",
    "origins",
    "current_ms",
    "lag_limit_ms",
)


def id_to_text(topic_id: UUID) -> str:
    """A topic id as Kafka's tools print it."""
    return base64.urlsafe_b64encode(topic_id.bytes).decode().rstrip("=")


def id_from_text(text: str) -> UUID:
    return UUID(bytes=base64.urlsafe_b64decode(text + "=="))


class Origin(NamedTuple):
    """Ties the offsets of a compacted partition to its pool's. Those below `base` were migrated."""

    first: Int64  # none of its records lies before this physical offset
    position: Int64  # and from this one on, they are numbered by their places
    base: Int64

    @property
    def shift(self) -> int:
        """A virtual offset less its physical one. A receipt comes before the first record."""
        return self.base - self.position - 1

    def position_of(self, offset: int) -> int:
        """For an offset from `base` on: no record at it or after lies before this."""
        return offset - self.shift if offset > self.base else self.position


@dataclass(frozen=True, kw_only=True)
class Registration:
    topic_id: UUID
    name: str  # as clients know the topic
    physical_topic: str  # as the broker knows it; for a pooled topic `POOL/NAME`, which no topic can be named
    virtual_partitions: Int64
    physical_partitions: Int64
    strategy: Strategy = "modulo"
    # A topic of its own, a pool, a compacted pool, or a topic in either.
    layout: Literal["packed", "pool", "keyed", "pooled"] = "packed"
    owner: str | None = None  # what created the topic, if it says
    phase: Phase = "live"
    revision: Int64 = 0  # counts the changes of phase
    adopted_at: tuple[Int64, ...] = ()  # per physical partition; empty unless the topic was adopted
    spare_partitions: Int64 = 0  # added on the broker behind the proxy's back, and never used
    source_id: UUID | None = None  # of the topic that a migration copied into this one
    heir_id: UUID | None = None  # of a new plain topic that it returns to, as its source is gone
    returning: bool = False  # a rollback has begun
    expires_ms: Int64 = 0  # after this time, any replica may end `draining` or `frozen`, or a rollback begin
    pool_id: UUID | None = None  # these are a pooled topic's
    extents: tuple[tuple[Int64, Int64], ...] = ()
    configs: tuple[
        tuple[str, str], ...
    ] = ()  # those that are set on the topic; a compacted pool has its policy
    origins: tuple[Origin, ...] = ()  # for each partition of a compacted topic
    current_ms: Int64 = 0  # a compacted copy has all that its source had at this time
    lag_limit_ms: Int64 = (
        0  # and must catch up again within this long, whatever the source's configs say later
    )

    @classmethod
    def of(cls, topic_id: UUID, name: str, remapper: PartitionRemapper, **more: Any) -> Self:
        return cls(
            topic_id=topic_id,
            name=name,
            physical_topic=more.pop("physical_topic", None) or name,
            virtual_partitions=remapper.virtual_partitions,
            physical_partitions=remapper.physical_partitions,
            strategy=remapper.strategy,
            **more,
        )

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> Self:
        """Raises `ValueError` for a mapping that this release can't serve. Unknown fields are ignored."""
        ids = {key: id_from_text(str(stored[key])) for key in _IDS if key in stored}
        registration = checked(cls, stored | ids)
        if (registration.layout == "pooled") != bool(registration.pool_id and registration.extents):
            raise ValueError("a pooled topic, and no other, has a pool and extents")
        if len(registration.origins) not in (0, registration.virtual_partitions):
            raise ValueError("origins doesn't have one for each partition")
        if len(registration.adopted_at) not in (0, registration.remapper().physical_partitions):
            raise ValueError("adopted_at doesn't have one offset per physical partition")
        return registration

    def to_fields(self) -> dict[str, Any]:
        fields = {key: value for key, value in asdict(self).items() if value or key not in _OPTIONAL}
        return fields | {key: id_to_text(value) for key, value in fields.items() if isinstance(value, UUID)}

    def remapper(self, offset_range: int = MIN_OFFSET_RANGE) -> Remapper:
        if self.extents:
            return Extents(self.extents, self.physical_partitions)
        return PartitionRemapper(
            self.virtual_partitions, self.physical_partitions, offset_range, self.strategy
        )

    @property
    def is_pool(self) -> bool:
        return self.layout in ("pool", "keyed")

    @property
    def is_keyed(self) -> bool:
        """Whether it is a compacted pool, or a topic in one."""
        return self.layout == "keyed" or bool(self.origins)

    @property
    def policy(self) -> str:
        """The `cleanup.policy` of a pool, or of a topic of its own."""
        return policy_of(dict(self.configs)) if self.layout == "keyed" else DELETE

    @property
    def broker_partitions(self) -> int:
        """How many partitions the topic must have on the broker."""
        return 0 if self.pool_id else self.physical_partitions + self.spare_partitions

    @property
    def log_topic(self) -> str:
        """The broker's topic that has the records."""
        return self.physical_topic.partition("/")[0]

    @property
    def log_id(self) -> UUID:
        return self.pool_id or self.topic_id

    @property
    def is_migrated(self) -> bool:
        """Whether a migration has taken records into this topic, or out of it."""
        return bool(self.source_id or self.heir_id)

    @property
    def is_moving(self) -> bool:
        return self.phase not in ("live", "retired")

    @property
    def is_serving(self) -> bool:
        """Whether clients get this topic rather than its source."""
        return self.phase == "live" or (self.returning and self.is_moving)

    def moved_to(self, phase: Phase, *, expires_ms: int = 0) -> Self:
        """The record that changes the phase, unless another change comes first."""
        returning = self.is_serving and phase != "live"
        return replace(
            self, phase=phase, revision=self.revision + 1, returning=returning, expires_ms=expires_ms
        )

    def followed_by(self, later: Self) -> Self:
        """The first record wins. A later one can grow V, own up to spare partitions, or move the phase on."""
        same = ("name", "physical_partitions", "strategy")
        if any(getattr(self, field) != getattr(later, field) for field in same):
            return self
        merged = replace(self, spare_partitions=max(self.spare_partitions, later.spare_partitions))
        can_grow = self.strategy == "modulo" and self.layout == "packed"
        if can_grow and later.virtual_partitions > self.virtual_partitions:
            merged = replace(merged, virtual_partitions=later.virtual_partitions)
        if later.revision == self.revision + 1:
            moved = ("phase", "revision", "returning", "expires_ms")
            merged = replace(merged, **{field: getattr(later, field) for field in moved})
            merged = replace(merged, heir_id=later.heir_id or self.heir_id)  # the first release leaves it out
        return merged


def obstacle(rule: Rule, *, partitions: int, written: bool, compacted: bool) -> str | None:
    """Why a rule can't register a topic that exists, or None if it can."""
    if compacted:
        return "it is compacted"
    if written:
        return "it was written to before it was registered"
    if rule.physical_partitions is None:
        return "its rule has only a ratio, which applies to topics that are created through the proxy"
    if partitions != rule.physical_partitions:
        return f"it has {partitions} partitions, and its rule needs {rule.physical_partitions}"
    return None
