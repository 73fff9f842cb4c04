"""Where Kafka has a name's records, and the one step that brings them closer to a row.

Nothing here remembers anything. So whoever dies, and whenever, the next look at Kafka gives the next step.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal, NamedTuple
from uuid import UUID

from kremap.config import Rule
from kremap.control import homes
from kremap.control.homes import home_name, pool_name
from kremap.log.registration import Registration
from kremap_operator import proxy_config
from kremap_operator.remap import Json

Step = Literal["Copy", "Cutover", "Rollback", "Resume", "Abort", "DropSource", "DropCopy"]

UNDOING: tuple[Step, ...] = ("Rollback", "Resume", "Abort")
DROPPING: tuple[Step, ...] = ("DropSource", "DropCopy")

_LONGEST_NAME = 249


class BrokerTopic(NamedTuple):
    topic_id: UUID
    partitions: int


@dataclass(frozen=True)
class Holder:
    """A topic that has, had or will have a name's records. A plain one has no registration."""

    topic: str
    topic_id: UUID
    virtual_partitions: int
    registration: Registration | None = None

    @property
    def pool(self) -> str | None:
        return pool_name(held) if (held := self.registration) and held.pool_id else None

    @property
    def is_moving(self) -> bool:
        return self.registration is not None and self.registration.is_moving

    @property
    def is_unfinished(self) -> bool:
        """Of a copy that clients don't get: they never did."""
        return self.registration is not None and not self.registration.returning

    @property
    def partners(self) -> set[UUID | None]:
        """The topics that a migration has filled it from, or has emptied it into."""
        return {self.registration.source_id, self.registration.heir_id} if self.registration else set()

    def fits(self, rule: Rule) -> bool:
        """Whether it is stored as the rule says. V plays no part: provisioning grows that, or refuses."""
        held = self.registration
        if rule.pools or self.pool:
            return self.pool in rule.pools
        if held is None or rule.passes_through:
            return held is None and rule.passes_through
        physical = rule.physical_partitions or held.virtual_partitions / rule.compression_ratio
        is_named = rule.physical_topic in (None, self.topic)
        return is_named and (held.physical_partitions, held.strategy) == (physical, rule.strategy)

    def as_row(self) -> Json:
        """The row by which `kremap migrate` finds it."""
        assert self.registration
        row = {"name": self.registration.name, "virtualPartitions": self.virtual_partitions}
        if self.pool:
            return row | {"pools": [self.pool]}
        return row | {
            "physicalPartitions": self.registration.physical_partitions,
            "strategy": self.registration.strategy,
            "physicalTopic": self.topic,
        }


@dataclass(frozen=True)
class Placement:
    home: Holder  # which clients get
    sources: list[Holder]  # that are still there: the home's own, then that one's, and so on
    copies: list[Holder]  # which clients don't get: unfinished, or retired by a rollback
    is_leaving: bool  # a way back from the home, to its source or to a new plain topic, has begun

    def is_as(self, rule: Rule) -> bool:
        return self.home.fits(rule) and not self.is_leaving


@dataclass(frozen=True)
class Move:
    step: Step
    row: Json  # for the config of `kremap migrate`
    destination: str  # the topic that clients get in the end

    @property
    def copy(self) -> str:
        """Where a row has several pools, the first stands for whichever will take the topic."""
        if "pools" in self.row:
            return home_name(self.row["pools"][0], self.row["name"])
        return str(self.row.get("physicalTopic", self.row["name"]))


class Survey:
    """The brokers' topics and the registered mappings, at one time."""

    def __init__(self, topics: Mapping[str, BrokerTopic], registrations: Iterable[Registration]) -> None:
        self._topics = dict(topics)
        self._registered: set[UUID] = set()
        self._known: dict[str, list[Registration]] = defaultdict(list)
        for each in registrations:
            self._registered.add(each.topic_id)
            self._known[each.name].append(each)
            if each.pool_id:
                self._topics[each.physical_topic] = BrokerTopic(each.topic_id, 0)
        self._ids = {name: topic.topic_id for name, topic in self._topics.items()}

    def placement(self, name: str) -> Placement | None:
        """None if clients get no topic by this name."""
        known, holders = self._known[name], {each.topic_id: each for each in self._holders(name)}
        stored = self._topics.get(homes.locate(name, known, None, self._ids))
        home = holders.get(stored.topic_id) if stored else None
        if not home or homes.is_hidden_copy(home.topic_id, known) or homes.successor(home.topic_id, known):
            return None
        chain = [home]
        while (held := chain[-1].registration) and held.source_id and held.source_id in holders:
            chain.append(holders[held.source_id])
        # A copy whose source is gone may be all that is left of some records, so it is left alone.
        hidden = (each for each in holders.values() if homes.is_hidden_copy(each.topic_id, known))
        copies = [each for each in hidden if each.partners & holders.keys()]
        is_leaving = home.is_moving or bool(home.registration and home.registration.heir_id in holders)
        return Placement(home, chain[1:], copies, is_leaving)

    def next_move(self, row: Json, rule: Rule, taken: Container[str]) -> Move | None:
        """None if nothing is left to do, or no migration could do it. A new copy avoids the `taken` names."""
        if (found := self.placement(rule.key)) is None:
            return None
        if found.home.fits(rule):
            return _stay(found) or _drop_copy(found) or _drop_source(found)
        if found.sources and found.sources[0].fits(rule):
            return _go_back(found)
        virtual = found.home.virtual_partitions
        if rule.virtual_partitions not in (None, virtual) or virtual % rule.compression_ratio:
            return None
        row = row | {"virtualPartitions": virtual}
        if not rule.passes_through:
            return self._into_copy(found, row, rule, taken)
        if found.home.topic == rule.key:  # the plain topic needs that name, so the records first move aside
            aside = {key: value for key, value in found.home.as_row().items() if key != "physicalTopic"}
            move = self._into_copy(
                found, aside, proxy_config.rule_of({"maxVirtualPartitions": virtual}, aside), taken
            )
        else:
            move = _abort(found) or _drop_copy(found) or _drop_source(found) or Move("Copy", row, rule.key)
        return replace(move, destination=rule.key)

    def undoing(self, name: str) -> Move | None:
        """The next move of a topic whose row was removed: it was a plain topic before it had one."""
        if (found := self.placement(name)) is None:
            return None
        if found.sources and (found.sources[-1].registration is None or found.home.is_moving):
            return _go_back(found)
        return _stay(found) or _drop_copy(found)

    def _into_copy(self, found: Placement, row: Json, rule: Rule, taken: Container[str]) -> Move:
        begun = next((each for each in found.copies if each.is_moving and each.fits(rule)), None)
        partitions = found.home.virtual_partitions // rule.compression_ratio
        if rule.pools:
            name = home_name(rule.pools[0], rule.key)
        else:
            name = (
                begun.topic if begun else rule.physical_topic or self._name_for(rule.key, partitions, taken)
            )
            row = row | {"physicalTopic": name}
        if found.is_leaving:
            return Move("Resume", found.home.as_row(), name)
        for copy in found.copies:
            if copy != begun and (copy.is_unfinished or copy.topic == name or copy.pool in rule.pools):
                return Move("Abort", copy.as_row(), name)
        return Move("Copy", row, name)

    def _holders(self, name: str) -> Iterator[Holder]:
        if (plain := self._topics.get(name)) and plain.topic_id not in self._registered:
            yield Holder(name, plain.topic_id, plain.partitions)
        for each in self._known[name]:
            if self._ids.get(each.physical_topic) == each.topic_id:
                yield Holder(each.physical_topic, each.topic_id, each.virtual_partitions, each)

    def _name_for(self, topic: str, partitions: int, taken: Container[str]) -> str:
        """`orders.p50`, or else `orders.p50-2`. Both start as the topic does, so prefixed ACLs cover them."""
        endings = (f".p{partitions}" + (f"-{number}" if number > 1 else "") for number in count(1))
        names = (topic[: _LONGEST_NAME - len(ending)] + ending for ending in endings)
        return next(name for name in names if name not in taken and self._is_free(name, partitions))

    def _is_free(self, name: str, partitions: int) -> bool:
        """A Job that was killed may have created its copy and not registered it. The next one takes that."""
        topic = self._topics.get(name)
        return topic is None or (topic.partitions == partitions and topic.topic_id not in self._registered)


def _stay(found: Placement) -> Move | None:
    return Move("Resume", found.home.as_row(), found.home.topic) if found.is_leaving else _abort(found)


def _go_back(found: Placement) -> Move:
    move = _abort(found) or Move("Rollback", found.home.as_row(), "")
    return replace(move, destination=found.sources[0].topic)


def _abort(found: Placement) -> Move | None:
    unfinished = (each for each in found.copies if each.is_unfinished)
    return next((Move("Abort", each.as_row(), found.home.topic) for each in unfinished), None)


def _drop_copy(found: Placement) -> Move | None:
    """One that clients have returned from. It goes before its source, which it is known by."""
    home = found.home
    if not found.copies:
        return None
    if home.registration is None:  # then `--drop-source` takes it, and verifies the plain topic first
        plain = {"name": home.topic, "virtualPartitions": home.virtual_partitions, "compressionRatio": 1}
        return Move("DropSource", plain, home.topic)
    return Move("DropCopy", found.copies[0].as_row(), home.topic)


def _drop_source(found: Placement) -> Move | None:
    """The oldest goes first, since only its copy's mapping tells of it."""
    chain = [found.home, *found.sources]
    return Move("DropSource", chain[-2].as_row(), found.home.topic) if found.sources else None
