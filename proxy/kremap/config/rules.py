"""The `mapping` section, and which of its rules wins for a topic."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from kremap.config.patterns import Pattern, TooSlow
from kremap.config.policies import COMPACT, COMPACT_AND_DELETE, DELETE, POLICY, is_compacted, policy_of
from kremap.config.streams import is_repartition
from kremap.config.values import COMMA_SEPARATED, BadKey, Positive, Section, one_of
from kremap.mapping import DEFAULT_OFFSET_RANGE, MIN_OFFSET_RANGE, PartitionRemapper, Strategy

STATE_TOPIC = "_kremap_state"
OFFSETS_TOPIC = "_kremap_offsets"
OWN_TOPICS = (STATE_TOPIC, OFFSETS_TOPIC)
POOL_PREFIX = "_kremap_pool."
FENCE_TOPIC = "_kremap_fence"  # empty, and with no configs of its own

_NUMBERS_OF_A_POOL = ("retention.ms", "delete.retention.ms", "min.compaction.lag.ms", "max.message.bytes")

Validation = Literal["full", "headers"]
_Kind = Literal["name", "pattern", "default"]

_StrategyChoice = Annotated[Strategy, one_of("modulo", "block")]
_ValidationChoice = Annotated[Validation, one_of("full", "headers")]
_OffsetRange = Annotated[int, Field(ge=MIN_OFFSET_RANGE)]
_ReplicationFactor = Annotated[int, Field(ge=1, lt=2**15)]
_Setting = Annotated[
    str, BeforeValidator(lambda given: str(given).lower() if isinstance(given, int | float) else given)
]


def is_topic_name(text: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text) is not None and text not in (".", "..")


def as_kafka_compares(name: str) -> str:
    """No two topics may be the same in this."""
    return name.replace(".", "_")


def is_internal(topic: str) -> bool:
    """Kafka's own topics and kremap's, which no rule remaps."""
    return topic.startswith("__") or topic in OWN_TOPICS or is_hidden(topic)


def is_hidden(topic: str) -> bool:
    """A pool, or the topic that goes with pools. No client sees these."""
    return topic.startswith(POOL_PREFIX) or topic == FENCE_TOPIC


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A rule with all that it inherits filled in. Under a ratio alone, the two counts are None.

    With pools, there is no physical count, and the ratio is 1.
    """

    kind: _Kind
    key: str
    virtual_partitions: int | None
    physical_partitions: int | None
    compression_ratio: int
    strategy: Strategy
    offset_range: int
    validation: Validation
    replication_factor: int | None = None
    config: dict[str, str] = field(default_factory=dict)
    physical_topic: str | None = None
    pools: tuple[str, ...] = ()

    @property
    def passes_through(self) -> bool:
        return self.compression_ratio == 1 and self.physical_topic is None and not self.pools

    def remapper(self, asked: int | None = None) -> PartitionRemapper | None:
        """The mapping of a new topic. A ratio alone needs an `asked` count that it divides."""
        virtual = self.virtual_partitions or asked
        if virtual is None or virtual < 1 or virtual % self.compression_ratio:
            return None
        return PartitionRemapper(virtual, virtual // self.compression_ratio, self.offset_range, self.strategy)


class _Counts(Section):
    virtual_partitions: Positive | None = None
    physical_partitions: Positive | None = None
    compression_ratio: Positive | None = None
    pools: Annotated[tuple[str, ...], COMMA_SEPARATED] = ()

    @property
    def counts(self) -> tuple[int | None, int | None, int | None]:
        return self.virtual_partitions, self.physical_partitions, self.compression_ratio


class TopicRule(_Counts):
    """One row of `mapping.topics`, as written."""

    strategy: _StrategyChoice | None = None
    offset_range: _OffsetRange | None = None
    validation: _ValidationChoice | None = None
    replication_factor: _ReplicationFactor | None = None
    config: dict[str, _Setting] = Field(default_factory=dict)
    physical_topic: str | None = None


class PoolConfig(Section):
    """One row of `pools`."""

    physical_partitions: Positive
    replication_factor: _ReplicationFactor | None = None
    config: dict[str, _Setting] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _keeps_what_tenants_write(self) -> Self:
        if policy_of(self.config) not in (DELETE, COMPACT, COMPACT_AND_DELETE):
            raise BadKey("config", POLICY, cause="must be delete, compact or both")
        for key, value in self.config.items():
            if key in _NUMBERS_OF_A_POOL and not re.fullmatch(r"\s*(-1|[0-9]{1,19})\s*", value):
                raise BadKey("config", key, cause=f"must be a whole number, not {value!r}")
        if self.config.get("message.timestamp.type", "CreateTime") != "CreateTime":
            raise BadKey("config", "message.timestamp.type", cause="set it on a topic, and not on its pool")
        if self.config.get("retention.bytes", "-1") != "-1":
            raise BadKey(
                "config", "retention.bytes", cause="one topic could evict all others; set it on topics"
            )
        return self


class MappingConfig(_Counts):
    """The default rule, and the rules by name and by pattern."""

    strategy: _StrategyChoice = "modulo"
    offset_range: _OffsetRange = DEFAULT_OFFSET_RANGE
    validation: _ValidationChoice = "full"
    replication_factor: _ReplicationFactor | None = None
    max_virtual_partitions: Positive = 100_000  # per topic: Metadata has a row for each, and V never shrinks
    topics: dict[str, TopicRule] = Field(default_factory=dict)

    @cached_property
    def default_rule(self) -> Rule | None:
        if not any(self.counts) and not self.pools:
            return None
        try:
            if self.pools:
                return self._pooled("default", "", TopicRule(), self)
            return self._resolve("default", "", TopicRule(), _complete(*self.counts))
        except ValueError as error:
            raise BadKey(cause=str(error)) from None

    @cached_property
    def rules(self) -> dict[str, Rule]:
        """The rows of `topics`, resolved, in file order."""
        default, rules = self.default_rule, {}
        for key, row in self.topics.items():
            try:
                kind = _kind_of(key, row)
                if row.pools or (self.pools and not (any(row.counts[1:]) or row.physical_topic)):
                    rules[key] = self._pooled(kind, key, row, row)
                else:
                    counts = _inherit(row, None if self.pools else default)
                    rules[key] = self._resolve(kind, key, row, _complete(*counts))
            except ValueError as error:
                raise BadKey("topics", key, cause=str(error)) from None
        return rules

    @cached_property
    def _patterns(self) -> tuple[str, ...]:
        return tuple(key for key, rule in self.rules.items() if rule.kind == "pattern")

    @property
    def named_rules(self) -> list[Rule]:
        return [rule for rule in self.rules.values() if rule.kind == "name"]

    def rule_for(self, topic: str, *, can_purge: bool = False) -> Rule | None:
        """An exact name wins, then the first pattern that matches the whole name, then the default.

        A repartition topic gets one of its own by those two only if the proxy `can_purge` it.
        """
        if is_internal(topic):
            return None
        if not is_topic_name(topic):  # the broker will refuse it, so no pattern is tried on it
            return self.default_rule
        if topic in self.rules:
            return self.rules[topic]
        key = _first_match(self._patterns, topic)
        rule = self.default_rule if key is None else self.rules[key]
        return rule if can_purge or not is_repartition(topic) or (rule and rule.pools) else None

    def excess(self, virtual_partitions: int) -> str | None:
        """Why no topic may have so many virtual partitions, if that is so."""
        if virtual_partitions <= self.max_virtual_partitions:
            return None
        return (
            f"{virtual_partitions} virtual partitions are more than "
            f"mapping.max_virtual_partitions, {self.max_virtual_partitions}"
        )

    @model_validator(mode="after")
    def _each_topic_has_one_rule(self) -> Self:
        taken = {key: key for key in self.rules}
        for key, rule in self.rules.items():
            if rule.physical_topic and taken.setdefault(rule.physical_topic, key) != key:
                cause = f"{rule.physical_topic} already belongs to the rule {taken[rule.physical_topic]}"
                raise BadKey("topics", key, "physical_topic", cause=cause)
        return self

    @model_validator(mode="after")
    def _rules_keep_to_the_limit(self) -> Self:
        for rule in filter(None, (self.default_rule, *self.rules.values())):
            fewest = rule.virtual_partitions or rule.compression_ratio
            if not rule.passes_through and (cause := self.excess(fewest)):
                row = () if rule.kind == "default" else ("topics", rule.key)
                count = "virtual_partitions" if rule.virtual_partitions else "compression_ratio"
                raise BadKey(*row, count, cause=cause)
        return self

    def _pooled(self, kind: _Kind, key: str, row: TopicRule, counts: _Counts) -> Rule:
        if any(counts.counts[1:]) or row.physical_topic or row.strategy:
            raise ValueError(
                "pools can't go with physical_partitions, compression_ratio, strategy or physical_topic"
            )
        rule = self._resolve(kind, key, row, (counts.virtual_partitions, None, 1), row.pools or self.pools)
        return replace(rule, strategy="modulo")

    def _resolve(
        self,
        kind: _Kind,
        key: str,
        row: TopicRule,
        counts: tuple[int | None, int | None, int],
        pools: tuple[str, ...] = (),
    ) -> Rule:
        virtual, physical, ratio = counts
        rule = Rule(
            kind=kind,
            key=key,
            virtual_partitions=virtual,
            physical_partitions=physical,
            compression_ratio=ratio,
            strategy=row.strategy or self.strategy,
            offset_range=row.offset_range or self.offset_range,
            validation=row.validation or self.validation,
            replication_factor=row.replication_factor or self.replication_factor,
            config=row.config,
            physical_topic=row.physical_topic if row.physical_topic != key else None,
            pools=pools,
        )
        rule.remapper(asked=ratio)  # raises if the counts or the addresses don't fit their integers
        if not rule.passes_through and kind == "name" and is_internal(key):
            raise ValueError("an internal topic can't be remapped")
        if not (rule.passes_through or pools) and is_compacted(rule.config):
            raise ValueError(
                "a compacted topic can't be remapped but in a pool; give the rule pools, or make it 1:1"
            )
        return rule


@lru_cache(maxsize=16_384)
def _first_match(patterns: tuple[str, ...], topic: str) -> str | None:
    """A pattern that runs out of time doesn't match. A rule only decides how a new topic is stored."""
    for text in patterns:
        with suppress(TooSlow):
            if Pattern(text).fullmatch(topic):
                return text
    return None


def _kind_of(key: str, row: TopicRule) -> Literal["name", "pattern"]:
    stored = row.physical_topic
    if stored is not None and (not is_topic_name(stored) or is_internal(stored)):
        raise ValueError(f"physical_topic {stored!r} is not a name that a user's topic can have")
    if is_topic_name(key):
        return "name"
    if not key or any(character.isspace() or not character.isascii() for character in key):
        raise ValueError("no topic can match this key: names hold only a-z, A-Z, 0-9, '.', '_' and '-'")
    try:
        Pattern(key)
    except ValueError as error:
        raise ValueError(f"neither a topic name nor a valid pattern: {error}") from None
    if stored is not None:
        raise ValueError("physical_topic needs a rule that names one topic, and this is a pattern")
    return "pattern"


def _inherit(row: TopicRule, default: Rule | None) -> tuple[int | None, int | None, int | None]:
    virtual, physical, ratio = row.counts
    if default is None or ratio or (virtual and physical):
        return row.counts
    if default.virtual_partitions is None:
        return virtual, physical, default.compression_ratio
    return virtual or default.virtual_partitions, physical or default.physical_partitions, None


def _complete(
    virtual: int | None, physical: int | None, ratio: int | None
) -> tuple[int | None, int | None, int]:
    """Any two of the three counts give the third."""
    if virtual and physical:
        actual = PartitionRemapper(virtual, physical, MIN_OFFSET_RANGE).compression_ratio
        if ratio not in (None, actual):
            raise ValueError(f"compression_ratio is {ratio}, but {virtual} on {physical} makes {actual}")
        return virtual, physical, actual
    if not ratio:
        raise ValueError(
            "needs two of virtual_partitions, physical_partitions and compression_ratio, or the ratio alone"
        )
    if virtual and virtual % ratio:
        raise ValueError(f"virtual_partitions ({virtual}) is not a multiple of compression_ratio ({ratio})")
    if virtual:
        return virtual, virtual // ratio, ratio
    return physical and physical * ratio, physical, ratio
