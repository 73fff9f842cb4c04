"""From what was measured to what to do. Nothing here does I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from kremap.config.rules import OFFSETS_TOPIC, STATE_TOPIC, MappingConfig
from kremap.log.commits import OFFSETS_PARTITIONS
from kremap_pipeline.planning.inventory import Facts
from kremap_pipeline.planning.prices import MB, Prices, Usage
from kremap_pipeline.planning.traffic import Traffic

_OWN_PARTITIONS = {STATE_TOPIC: 1, OFFSETS_TOPIC: OFFSETS_PARTITIONS}
_STREAMS_INTERNAL = re.compile(r".*-(changelog|repartition|subscription-(registration|response)-topic)")


class Terms(NamedTuple):
    prices: Prices
    replicas: int
    headroom: float  # room for the peak to grow by this share
    max_ratio: int
    min_freed: int
    mapping: MappingConfig = MappingConfig()  # for its limit on a topic's virtual partitions

    @property
    def allowance(self) -> float:
        """The highest peak, in bytes per second, that a physical partition may have today."""
        return self.prices.partition_cap(self.replicas) / (1 + self.headroom)


class Reason(NamedTuple):
    code: str
    text: str


@dataclass(frozen=True)
class Advice:
    facts: Facts
    traffic: Traffic | None
    reason: Reason  # why the topic is left alone, or why it gets no fewer partitions
    physical_partitions: int | None = None  # None: leave it alone
    gross_saving: float = 0  # dollars a month
    egress_cost: float = 0

    @property
    def partitions(self) -> int:
        return len(self.facts.places)

    @property
    def freed(self) -> int:
        return self.partitions - (self.physical_partitions or self.partitions)

    @property
    def written(self) -> float:
        return sum(self.traffic.means) if self.traffic else 0

    @property
    def net_saving(self) -> float:
        return self.gross_saving - self.egress_cost


class Plan(NamedTuple):
    topics: list[Advice]  # the largest net saving first, and then those to leave alone
    before: Usage
    after: Usage


def make_plan(
    topics: Iterable[tuple[Facts, Traffic | None]], partitions: dict[str, int], terms: Terms
) -> Plan:
    """`partitions` counts those of the whole cluster, by topic."""
    advised = [_advise(facts, traffic, terms) for facts, traffic in topics]
    before = Usage(
        sum(partitions.values()),
        sum(each.written for each in advised),
        sum(each.written * len(each.facts.groups) for each in advised),
    )
    own = sum(count for name, count in _OWN_PARTITIONS.items() if name not in partitions)
    candidates = [each for each in advised if each.freed]
    chosen, after = _best_choice(candidates, before, own, terms)
    per_partition = terms.prices.capacity_cost(before) - terms.prices.capacity_cost(after)
    per_partition /= sum(each.freed for each in chosen) or 1
    names = {each.facts.name for each in chosen}
    moved = [replace(each, gross_saving=each.freed * per_partition) for each in chosen]
    left = [
        _passed_over(each, terms) if each.freed else each for each in advised if each.facts.name not in names
    ]
    moved.sort(key=lambda each: -each.net_saving)
    return Plan(moved + sorted(left, key=lambda each: -each.partitions), before, after)


def _best_choice(
    candidates: list[Advice], before: Usage, own: int, terms: Terms
) -> tuple[list[Advice], Usage]:
    """Takes the topics that free partitions most cheaply, for as long as that ends in a larger net saving.

    Where capacity is sold in units, a topic saves nothing until it and those before it free a whole one.
    """
    ranked = sorted(candidates, key=lambda each: (each.egress_cost / each.freed, -each.freed))
    usages, start = [before], before._replace(partitions=before.partitions + own)
    for each in ranked:
        start = Usage(
            start.partitions - each.freed, start.written, start.read + each.written * terms.replicas
        )
        usages.append(start)
    egress = accumulate((each.egress_cost for each in ranked), initial=0.0)
    costs = [terms.prices.capacity_cost(usage) + added for usage, added in zip(usages, egress, strict=True)]
    count = costs.index(min(costs))
    return ranked[:count], usages[count]


def _passed_over(advice: Advice, terms: Terms) -> Advice:
    if terms.prices.unit:
        reason = Reason(
            "no_step", f"freeing its {advice.freed:,} partitions would save no further unit's price"
        )
    else:
        text = f"freeing {advice.freed:,} partitions wouldn't pay for ${advice.egress_cost:,.2f} of egress"
        reason = Reason("no_saving", text)
    return Advice(advice.facts, advice.traffic, reason)


def _advise(facts: Facts, traffic: Traffic | None, terms: Terms) -> Advice:
    if reason := _obstacle(facts):
        return Advice(facts, traffic, reason)
    if traffic is None or facts.is_compacted is None:
        lacking = "READ" if traffic is None else "DESCRIBE_CONFIGS"
        return Advice(facts, traffic, Reason("denied", f"unknown: this principal lacks {lacking} on it"))
    virtual = len(facts.places)
    if excess := terms.mapping.excess(virtual):
        return Advice(facts, traffic, Reason("too_large", f"too large: {excess}"))
    too_small = Reason("too_small", f"too small: it would free fewer than {terms.min_freed} partitions")
    if virtual - 1 < terms.min_freed:
        return Advice(facts, traffic, too_small)
    limit = Reason("minimum", "one partition carries it")
    for physical in (count for count in range(1, virtual) if virtual % count == 0):
        if objection := _objection(facts, traffic, physical, terms):
            limit = objection
        elif virtual - physical >= terms.min_freed:
            egress = terms.prices.egress_cost(sum(traffic.means) * terms.replicas)
            return Advice(facts, traffic, limit, physical, egress_cost=egress)
    return Advice(facts, traffic, limit)


def _obstacle(facts: Facts) -> Reason | None:
    if registration := facts.registration:
        if registration.physical_topic == facts.name:
            mapping = f"{registration.virtual_partitions:,} partitions of {registration.name}"
            return Reason("remapped", f"remapped already: it holds the {mapping}")
        return Reason(
            "migrated", f"it has a copy, {registration.physical_topic}, that is {registration.phase}"
        )
    if _STREAMS_INTERNAL.fullmatch(facts.name):
        return Reason("streams_internal", "an internal topic of Kafka Streams")
    if facts.is_compacted:
        return Reason("compacted", "compacted")
    for group in facts.groups:
        if group.protocol in ("share", "streams"):
            text = f"the {group.protocol} group {group.id!r} reads it, which a remapped topic refuses"
            return Reason(f"{group.protocol}_group", text)
    return None


def _objection(facts: Facts, traffic: Traffic, physical: int, terms: Terms) -> Reason | None:
    """Why so few physical partitions won't do."""
    for group in facts.groups:
        if group.protocol == "consumer" and (group.members or 0) > physical:
            text = f"the group.protocol=consumer group {group.id!r} has {group.members} members"
            return Reason("consumer_group", f"{text}, more than {physical}")
    if (peak := traffic.peak(physical)) > terms.allowance:
        text = f"one would take {peak / MB:.3g} MB/s, and may take {terms.allowance / MB:.3g}"
        return Reason("too_hot", f"too hot for {physical}: {text}")
    if len(facts.places) > physical * terms.max_ratio:
        return Reason("max_ratio", f"on {physical}, the ratio would be over {terms.max_ratio}")
    return None
