"""From what was measured to what to do. Nothing here does I/O."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf
from typing import NamedTuple

from kremap.config.policies import is_compacted
from kremap.config.rules import FENCE_TOPIC, OFFSETS_TOPIC, POOL_PREFIX, STATE_TOPIC, MappingConfig, is_hidden
from kremap.config.streams import is_repartition
from kremap.log.commits import OFFSETS_PARTITIONS
from kremap.log.levels import OWNERS_LEVEL, POOL_LEVEL
from kremap.upstream.requests import grouped
from kremap_pipeline.planning import packing
from kremap_pipeline.planning.inventory import USUAL_COPIES, Facts, Inventory
from kremap_pipeline.planning.obstacles import Readers, Reason, obstacle
from kremap_pipeline.planning.packing import Limits, Pool
from kremap_pipeline.planning.prices import GB, MB, Prices, Usage
from kremap_pipeline.planning.traffic import Traffic

_OWN_PARTITIONS = {STATE_TOPIC: 1, OFFSETS_TOPIC: OFFSETS_PARTITIONS}
_OWN_TO_POOLS = _OWN_PARTITIONS | {FENCE_TOPIC: 1}
# The reasons that only keep a topic from having fewer partitions of its own.
_MOVABLE = (
    "minimum",
    "too_small",
    "min_physical",
    "max_ratio",
    "consumer_group",
    "too_hot",
    "too_full",
    "compacted",
)
# Of an idle replica, at each broker that it uses.
_CONNECTIONS = 2
_REQUESTS_PER_SECOND = 2


class Terms(NamedTuple):
    prices: Prices
    replicas: int
    headroom: float  # room for the peak to grow by this share
    max_ratio: int
    min_freed: int = 1
    min_physical: int = 1
    mapping: MappingConfig = MappingConfig()  # for its limit on a topic's virtual partitions
    readers: Readers = Readers()
    has_pools: bool = True
    pool_names: Collection[str] = ()  # that the config has given away

    @property
    def limits(self) -> Limits:
        size = (self.prices.partition_gb or inf) * GB
        return Limits(self.allowance, size, self.max_ratio, self.min_physical)

    @property
    def allowance(self) -> float:
        """The highest peak, in bytes per second, that a physical partition may have today."""
        return self.prices.partition_cap(self.replicas) / (1 + self.headroom)


@dataclass(frozen=True)
class Advice:
    facts: Facts
    traffic: Traffic | None
    reason: Reason  # why the topic is left alone, or why it gets no fewer partitions
    physical_partitions: int | None = None  # of a topic of its own
    pool: Pool | None = None  # as it is without the plan's topics. With neither, leave it alone.
    gross_saving: float = 0  # dollars a month
    egress_cost: float = 0

    @property
    def partitions(self) -> int:
        return self.facts.partitions

    @property
    def freed(self) -> int:
        return self.partitions - self.kept

    @property
    def kept(self) -> int:
        """The partitions that it will have on the brokers."""
        return 0 if self.pool else self.physical_partitions or self.partitions

    @property
    def written(self) -> float:
        return sum(self.traffic.means) if self.traffic else 0

    @property
    def size(self) -> int:
        return (self.traffic and self.traffic.size) or 0

    @property
    def net_saving(self) -> float:
        return self.gross_saving - self.egress_cost


class Plan(NamedTuple):
    topics: list[Advice]  # the largest net saving first, and then those to leave alone
    pools: list[Pool]  # that get topics
    before: Usage
    after: Usage
    own: list[int]  # the partitions of each of kremap's own topics, afterwards
    not_planned: list[int]  # and of each topic that was not asked for
    lacks_level: bool  # so that it can have no pools

    def members(self, pool: Pool) -> list[Advice]:
        return [each for each in self.topics if each.pool and each.pool.name == pool.name]


def make_plan(inventory: Inventory, traffic: Iterable[Traffic | None], terms: Terms) -> Plan:
    """`traffic` is that of the inventory's topics, or None where the job may not read one."""
    advised = [
        _advise(*topic, terms, inventory.level) for topic in zip(inventory.topics, traffic, strict=True)
    ]
    if terms.has_pools and inventory.level >= POOL_LEVEL:
        advised = _pooled(advised, terms, inventory.partitions)
    before = Usage(
        sum(inventory.partitions.values()),
        inventory.with_followers,
        sum(each.written for each in advised),
        sum(each.written * len(each.facts.groups) for each in advised),
    )
    chosen, after = _best_choice([each for each in advised if each.freed], before, inventory, terms)
    per_partition = terms.prices.capacity_cost(before) - terms.prices.capacity_cost(after)
    per_partition /= sum(each.freed for each in chosen) or 1
    names = {each.facts.name for each in chosen}
    moved = [replace(each, gross_saving=each.freed * per_partition) for each in chosen]
    left = [
        _passed_over(each, terms) if each.freed else each for each in advised if each.facts.name not in names
    ]
    moved.sort(key=lambda each: -each.net_saving)
    counts = {
        name: count for each in chosen for name, count in _own_topics(each).items()
    } | inventory.partitions
    accounted = {*_OWN_TO_POOLS, *(facts.name for facts in inventory.topics)}
    return Plan(
        moved + sorted(left, key=lambda each: -each.partitions),
        _filled(chosen),
        before,
        after,
        own=[count for name, count in counts.items() if name in _OWN_TO_POOLS],
        not_planned=[count for name, count in counts.items() if name not in accounted],
        lacks_level=terms.has_pools and inventory.level < POOL_LEVEL,
    )


def _own_topics(advice: Advice) -> dict[str, int]:
    """Those of kremap's that a topic needs, with their partitions."""
    return _OWN_TO_POOLS if advice.pool else _OWN_PARTITIONS


def _pooled(advised: list[Advice], terms: Terms, names: Iterable[str]) -> list[Advice]:
    """With a pool for each topic that can share one, unless its topics would cost as little without."""
    limits, measured = terms.limits, [(each, each.traffic) for each in advised if each.traffic]
    existing = [
        packing.existing_pool(each.facts, traffic, limits)
        for each, traffic in measured
        if each.reason.code == "pool"
    ]
    objections = {
        each.facts.name: packing.objection(each.facts, traffic, limits)
        for each, traffic in measured
        if each.reason.code in _MOVABLE and each.partitions >= terms.min_freed
    }
    sharing = [
        (each.facts, traffic) for each, traffic in measured if objections.get(each.facts.name, "") is None
    ]
    taken = {*terms.pool_names, *(name.removeprefix(POOL_PREFIX) for name in names if is_hidden(name))}
    homes = packing.pack(sharing, existing, limits, taken)
    alone = grouped((homes[each.facts.name].name, each) for each in advised if each.facts.name in homes)
    pooled: dict[str, Advice] = {}
    for members in alone.values():
        moved = [_in_pool(each, homes[each.facts.name], terms) for each in members]
        (pool,) = _filled(moved)
        without = sum(each.partitions if pool.kind.owner else each.kept for each in members)
        if pool.existing or pool.added + 1 < without:  # with the fence topic
            pooled |= {each.facts.name: each for each in moved}
    return [
        pooled.get(each.facts.name) or _unpooled(each, objections.get(each.facts.name)) for each in advised
    ]


def _in_pool(advice: Advice, pool: Pool, terms: Terms) -> Advice:
    egress = terms.prices.egress_cost(advice.written * terms.replicas)
    reason = Reason("pooled", f"it shares the pool {pool.name}")
    return Advice(advice.facts, advice.traffic, reason, pool=pool, egress_cost=egress)


def _unpooled(advice: Advice, why: str | None) -> Advice:
    text = f"{advice.reason.text}; in no pool, as {why}"
    return replace(advice, reason=advice.reason._replace(text=text)) if why else advice


def _filled(moved: Iterable[Advice]) -> list[Pool]:
    pools: dict[str, Pool] = {}
    for each in moved:
        _move_in(each, pools)
    return list(pools.values())


def _move_in(advice: Advice, pools: dict[str, Pool]) -> int:
    """Returns the physical partitions that the topic has, or that its pool gets for it."""
    if not (advice.pool and advice.traffic):
        return advice.kept
    before = pools.get(advice.pool.name, advice.pool)
    after = pools[before.name] = before.holding(advice.facts, advice.traffic)
    return after.added - before.added


def _best_choice(
    candidates: list[Advice], before: Usage, inventory: Inventory, terms: Terms
) -> tuple[list[Advice], Usage]:
    """Takes the topics that free partitions most cheaply, for as long as that ends in a larger net saving.

    Where capacity is sold in units, a topic saves nothing until it and those before it free a whole one.
    """
    ranked = sorted(candidates, key=lambda each: (each.egress_cost / each.freed, -each.freed))
    usages = [before, *_usages(ranked, before, inventory, terms.replicas)]
    egress = accumulate((each.egress_cost for each in ranked), initial=0.0)
    costs = [terms.prices.capacity_cost(usage) + added for usage, added in zip(usages, egress, strict=True)]
    count = costs.index(min(costs))
    return ranked[:count], usages[count]


def _usages(moved: list[Advice], usage: Usage, inventory: Inventory, replicas: int) -> Iterable[Usage]:
    """After each of these topics, in turn, has been moved."""
    followed = sum(_OWN_PARTITIONS.values())  # the partitions whose leaders a replica polls
    present, pools = set(inventory.partitions), dict[str, Pool]()
    for each in moved:
        own = sum(count for name, count in _own_topics(each).items() if name not in present)
        present.update(_own_topics(each))
        followed += (physical := _move_in(each, pools))
        freed, links = each.partitions - physical, replicas * min(followed, inventory.brokers)
        usage = Usage(
            usage.partitions - freed + own,
            usage.with_followers - freed * each.facts.copies + own * min(USUAL_COPIES, inventory.brokers),
            usage.written,
            usage.read + each.written * replicas,
            links * _CONNECTIONS,
            links * _REQUESTS_PER_SECOND,
        )
        yield usage


def _passed_over(advice: Advice, terms: Terms) -> Advice:
    if unit := terms.prices.unit:
        reason = Reason(
            "no_step", f"freeing its {advice.freed:,} partitions would save no further {unit.name}"
        )
    else:
        text = f"freeing {advice.freed:,} partitions wouldn't pay for ${advice.egress_cost:,.2f} of egress"
        reason = Reason("no_saving", text)
    return Advice(advice.facts, advice.traffic, reason)


def _advise(facts: Facts, traffic: Traffic | None, terms: Terms, level: int) -> Advice:
    if reason := obstacle(facts, terms.readers):
        return Advice(facts, traffic, reason)
    if traffic is None or facts.settings is None:
        lacking = "READ" if traffic is None else "DESCRIBE_CONFIGS"
        return Advice(facts, traffic, Reason("denied", f"unknown: this principal lacks {lacking} on it"))
    virtual = facts.partitions
    if excess := terms.mapping.excess(virtual):
        return Advice(facts, traffic, Reason("too_large", f"too large: {excess}"))
    if is_compacted(facts.settings):
        return Advice(facts, traffic, Reason("compacted", "compacted, so only a pool can hold it"))
    if is_repartition(facts.name) and level < POOL_LEVEL:
        return Advice(
            facts,
            traffic,
            Reason("streams_internal", "Kafka Streams purges it, which needs `kremap upgrade`"),
        )
    if virtual == 1:
        return Advice(facts, traffic, Reason("too_small", "it has only one partition"))
    if virtual - 1 < terms.min_freed:
        text = f"too small: it would free fewer than {terms.min_freed} partitions"
        return Advice(facts, traffic, Reason("too_small", text))
    limit = Reason("minimum", "one partition carries it")
    for physical in (count for count in range(1, virtual) if virtual % count == 0):
        if objection := _objection(facts, traffic, physical, terms, level):
            limit = objection
        elif virtual - physical >= terms.min_freed:
            egress = terms.prices.egress_cost(sum(traffic.means) * terms.replicas)
            return Advice(facts, traffic, limit, physical, egress_cost=egress)
    return Advice(facts, traffic, limit)


def _objection(facts: Facts, traffic: Traffic, physical: int, terms: Terms, level: int) -> Reason | None:
    """Why so few physical partitions won't do."""
    if physical < terms.min_physical:
        return Reason("min_physical", f"{physical} would be fewer than the {terms.min_physical} asked for")
    for group in facts.groups if level < OWNERS_LEVEL else ():
        if group.protocol == "consumer" and (group.members or 0) > physical:
            text = f"the group.protocol=consumer group {group.id!r} has {group.members} members"
            return Reason("consumer_group", f"{text}, more than {physical}, which needs `kremap upgrade`")
    if (peak := traffic.peak(physical)) > terms.allowance:
        text = f"one would take {peak / MB:.3g} MB/s, and may take {terms.allowance / MB:.3g}"
        return Reason("too_hot", f"too hot for {physical}: {text}")
    if (most := terms.prices.partition_gb) and (held := (traffic.size or 0) / GB / physical) > most:
        return Reason("too_full", f"too full for {physical}: one would hold {held:,.0f} GB, of {most:,.0f}")
    if facts.partitions > physical * terms.max_ratio:
        return Reason("max_ratio", f"on {physical}, the ratio would be over {terms.max_ratio}")
    return None
