"""Which topics share a pool, and how large that must be. Nothing here does I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from math import ceil, inf
from typing import NamedTuple, Self

from kremap.config.policies import COMPACT, DELETE, POLICY, is_compacted, policy_of
from kremap.config.rules import POOL_PREFIX
from kremap.config.streams import application_of, is_repartition
from kremap.log.directory import KEYED_LANES_PER_PARTITION
from kremap.log.headroom import HEADROOM, MAX_MESSAGE_BYTES
from kremap.log.keyed_configs import (
    GROWTH,
    MAX_LAG_MS,
    MIN_LAG_MS,
    RETENTION_MS,
    SAFE_LAG_MS,
    TOMBSTONE_MS,
    for_topics,
)
from kremap.log.safeguards import AHEAD_MS, LATEST_AHEAD, RETENTION_BYTES
from kremap.log.tenant_configs import limit_of
from kremap_pipeline.planning.inventory import Facts
from kremap_pipeline.planning.prices import GB, MB
from kremap_pipeline.planning.traffic import Traffic

HOT_SHARE = 0.1  # of what a physical partition carries: a topic that takes more gets room of its own

_LANES = 1000  # in a physical partition, which has room for four times as many
_COMPACTED_LANES = KEYED_LANES_PER_PARTITION * 3 // 4  # the rest is for the next topics
_LARGEST_BATCH = 4 * 2**20  # a service may leave a pool no headroom above a larger one
_LARGEST_COMPACTED_BATCH = 8 * 2**20 // GROWTH - HEADROOM
_DAY_MS = 86_400_000
# A topic's old records are only hidden until its pool's retention erases them, so the two must be close.
_SPANS = {"day": _DAY_MS, "week": 7 * _DAY_MS, "month": 31 * _DAY_MS, "year": 366 * _DAY_MS, "forever": inf}
_LONGEST_NAME = 200
_SEGMENT = "segment.bytes"
_ALIKE = ("min.insync.replicas", "remote.storage.enable")

Measured = tuple[Facts, Traffic]


class Limits(NamedTuple):
    """Of a physical partition."""

    bytes_per_second: float
    size: float
    max_ratio: int  # holds for each topic's own lanes
    min_physical: int


class Kind(NamedTuple):
    """What the topics of a pool have in common."""

    span: str
    replication_factor: int | None
    settings: tuple[tuple[str, str], ...]
    policy: str = DELETE
    owner: str | None = None  # the one application or topic that may use it

    @classmethod
    def of(cls, facts: Facts, owner: str | None = None) -> Self:
        settings = facts.settings or {}
        policy, kept_ms = policy_of(settings), limit_of(settings, RETENTION_MS)
        span = next(name for name, longest in _SPANS.items() if kept_ms <= longest)
        span = span if RETENTION_MS in settings else "shared"
        alike = {key: settings[key] for key in _ALIKE if settings.get(key, "false") != "false"}
        if policy != DELETE:
            span = "tables" if policy == COMPACT else f"tables-{span}"
            alike |= {MAX_LAG_MS: settings[MAX_LAG_MS]} if MAX_LAG_MS in facts.overridden else {}
        elif is_repartition(facts.name):  # an application that stops would keep its neighbours' records
            owner = owner or f"{application_of(facts.name, (each.id for each in facts.groups))}-repartition"
            alike |= {_SEGMENT: settings[_SEGMENT]} if _SEGMENT in facts.overridden else {}
        return cls(span, facts.replication_factor, tuple(alike.items()), policy, owner)

    @property
    def name(self) -> str:
        return (self.owner or self.span)[-_LONGEST_NAME:]

    @property
    def limited(self) -> tuple[str, ...]:
        """The configs in which the pool must have the most of any of its topics."""
        of_compaction = () if self.policy == DELETE else (TOMBSTONE_MS, MIN_LAG_MS)
        return (*(() if self.policy == COMPACT else (RETENTION_MS,)), MAX_MESSAGE_BYTES, *of_compaction)


@dataclass(frozen=True)
class Pool:
    name: str
    kind: Kind
    limits: Limits
    existing: int = 0  # its physical partitions, if the cluster has it already
    lanes: int = 0
    widest: int = 0
    peak: float = 0  # as if all its topics peaked at once
    size: int = 0
    most: Mapping[str, float] = field(default_factory=dict)  # of the limits that its topics have

    def holding(self, facts: Facts, traffic: Traffic) -> Self:
        settings = facts.settings or {}
        asked = {key: limit_of(settings, key) for key in self.kind.limited if key in settings}
        if asked.get(MIN_LAG_MS, inf) <= SAFE_LAG_MS:  # which the pool has anyway
            del asked[MIN_LAG_MS]
        return replace(
            self,
            lanes=self.lanes + facts.partitions,
            widest=max(self.widest, facts.partitions),
            peak=self.peak + traffic.peak(1),
            size=self.size + (traffic.size or 0),
            most={**self.most, **{key: max(its, self.most.get(key, 0)) for key, its in asked.items()}},
        )

    @property
    def needed(self) -> int:
        """Lanes spread evenly, but for one topic's share, which may come on top in any partition."""
        limits, room = self.limits, 1 - HOT_SHARE
        demands = (
            limits.min_physical,
            self.lanes / (_LANES if self.kind.policy == DELETE else _COMPACTED_LANES),
            self.widest / limits.max_ratio,
            self.peak / (room * limits.bytes_per_second),
            self.size / (room * limits.size),
        )
        return ceil(max(demands))

    @property
    def added(self) -> int:
        """The physical partitions that it adds to the cluster."""
        return self.needed if self.lanes and not self.existing else 0

    @property
    def config(self) -> dict[str, str]:
        """Each topic keeps its own `retention.bytes`, so the pool needs none."""
        most = {key: str(-1 if limit == inf else int(limit)) for key, limit in self.most.items()}
        policy = {} if self.kind.policy == DELETE else {POLICY: self.kind.policy}
        return policy | most | {RETENTION_BYTES: "-1"} | dict(self.kind.settings)

    def takes(self, facts: Facts, traffic: Traffic) -> bool:
        """One that exists can neither grow, nor change its configs for a newcomer."""
        if not self.existing:
            return True
        fuller = self.holding(facts, traffic)
        return fuller.needed <= self.existing and fuller.most == self.most


def existing_pool(facts: Facts, traffic: Traffic, limits: Limits) -> Pool:
    offered = for_topics((facts.settings or {}) | {MAX_MESSAGE_BYTES: str(facts.batch_bytes)})
    facts, name = replace(facts, settings=offered), facts.name.removeprefix(POOL_PREFIX)
    pool = Pool(name, Kind.of(facts, name if is_repartition(name) else None), limits, facts.partitions)
    return replace(pool.holding(facts, traffic), lanes=facts.lanes, widest=0)


def objection(facts: Facts, traffic: Traffic, limits: Limits) -> str | None:
    """Why a topic is better off without neighbours."""
    settings = facts.settings or {}
    if (weight := _weight(traffic, limits)) and not is_compacted(settings):
        return weight
    if int(settings.get(MAX_MESSAGE_BYTES, 0)) > (
        _LARGEST_COMPACTED_BATCH if is_compacted(settings) else _LARGEST_BATCH
    ):
        return f"it has {MAX_MESSAGE_BYTES}={settings[MAX_MESSAGE_BYTES]}"
    if is_compacted(settings) and limit_of(settings, MAX_LAG_MS) < SAFE_LAG_MS:
        return (
            f"it has {MAX_LAG_MS}={settings[MAX_LAG_MS]}, and a pool is cleaned after an hour at the soonest"
        )
    if LATEST_AHEAD in facts.overridden and int(settings[LATEST_AHEAD]) > AHEAD_MS:
        return "it takes records from the future, which would keep retention from its neighbours"
    return None


def _weight(traffic: Traffic, limits: Limits) -> str | None:
    """What makes a topic too much for neighbours."""
    if (peak := traffic.peak(1)) > HOT_SHARE * limits.bytes_per_second:
        return f"it peaks at {peak / MB:.3g} MB/s"
    if (size := traffic.size or 0) > HOT_SHARE * limits.size:
        return f"it holds {size / GB:,.0f} GB"
    return None


def pack(
    topics: Iterable[Measured], existing: Sequence[Pool], limits: Limits, taken: Collection[str]
) -> dict[str, Pool]:
    """For each topic its pool, as that is before any of them has moved in. New pools avoid `taken` names."""
    empty = {pool.name: pool for pool in existing}
    filled, homes = dict(empty), {}
    for facts, traffic in topics:
        kind = Kind.of(
            facts, facts.name if _weight(traffic, limits) else None
        )  # a compacted one gets its own
        pool = next(
            (each for each in filled.values() if each.kind == kind and each.takes(facts, traffic)), None
        )
        if pool is None:
            names = (kind.name if number == 1 else f"{kind.name}-{number}" for number in count(1))
            pool = Pool(next(name for name in names if name not in taken and name not in empty), kind, limits)
            empty[pool.name] = pool
        filled[pool.name], homes[facts.name] = pool.holding(facts, traffic), empty[pool.name]
    return homes
