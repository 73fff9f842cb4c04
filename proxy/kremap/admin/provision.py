"""Creates and registers the topics that a config names, for `kremap provision` and for the operator.

Every step can be repeated, and a run that dies between two steps is finished by the next. Only the run
that creates a topic records an owner, so after a crash in between the topic has none, and nothing will
ever delete it on an owner's behalf.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from uuid import UUID

from kremap.admin.errors import AdminError, NotAuthenticated, Unreachable
from kremap.admin.outcome import Action, Fault, Outcome, Refusal, failed, skipped
from kremap.admin.pools import Tenants, ensure_fence, pool_rules, require_harmless, with_room
from kremap.admin.state_topic import StateTopic, ensure_own_topics, read_state_topic
from kremap.admin.topics import AlreadyExists, Settings, Topic, Topics, open_topics
from kremap.config import Config, KafkaConfig, Rule
from kremap.config.policies import is_compacted, policy_of
from kremap.config.rules import is_hidden
from kremap.control import homes, pools
from kremap.control.homes import retired_copy
from kremap.log.directory import pool_fields
from kremap.log.headroom import MAX_MESSAGE_BYTES, SizeLimit
from kremap.log.levels import HIGHEST_LEVEL, POOL_LEVEL
from kremap.log.registration import Registration, obstacle
from kremap.log.safeguards import consequences, headroom, of_a_pool, safeguards
from kremap.log.state import Intent, intent_record, limit_record, mapping_record
from kremap.mapping import PartitionRemapper
from kremap.upstream.creation import NewTopic, OnWait
from kremap.upstream.tasks import wall_ms


def provision(
    config: Config,
    *,
    owner: str | None = None,
    dry_run: bool = False,
    progress: Callable[[Outcome], None] = lambda outcome: None,
    first_level: int = HIGHEST_LEVEL,
    on_level: Callable[[int], None] = lambda level: None,
    on_wait: OnWait = lambda name, seconds: None,
) -> list[Outcome]:
    """One outcome per pool and then per rule, in file order.

    Raises `AdminError` where no rule can be applied.
    On a cluster that is new to kremap, the format level starts at `first_level`. `on_level` is told it.
    `on_wait` is told every few seconds while the broker's quota for new partitions holds a topic up.
    """
    outcomes = []
    with open_topics(config.kafka, on_wait) as topics:
        ensure_own_topics(topics, dry_run=dry_run, level=first_level)
        log = read_state_topic(topics)
        on_level(log.state.levels.active)
        provisioner = _Provisioner(topics, log, owner, dry_run)
        level = log.state.levels.active if log.exists else first_level
        for rule in pool_rules(config):
            outcomes.append(provisioner.apply_pool(rule, level))
            progress(outcomes[-1])
        rules = config.mapping.rules.values()
        pooled = Tenants(topics, log, owner, dry_run).apply(
            [each for each in rules if each.pools and _names_a_topic(each)]
        )
        for rule in rules:
            outcomes.append(pooled.get(rule.key) or provisioner.apply(rule))
            progress(outcomes[-1])
    return outcomes


def delete_topics(kafka: KafkaConfig, doomed: Mapping[UUID, str]) -> None:
    """Deletes the topics that have these ids and names, and then their records in the state topic.

    A pool stays for as long as it holds a topic.
    """
    with open_topics(kafka) as topics:
        log = read_state_topic(topics)
        known = log.state.registrations
        if pooled := [known[each] for each in doomed if each in known and known[each].pool_id]:
            topics.run(pools.delete(log.store, pooled))
        for topic_id, name in doomed.items():
            if "/" in name or log.state.directory.live_lanes[topic_id]:
                continue
            topic = topics.find(name)
            if topic and topic.topic_id == topic_id:
                topics.delete(topic)
            if topic_id in log.state.registrations:
                log.append(log.state.tombstones(topic_id))


def _names_a_topic(rule: Rule) -> bool:
    return rule.kind == "name" and bool(rule.virtual_partitions)


@dataclass(frozen=True)
class _Provisioner:
    topics: Topics
    log: StateTopic
    owner: str | None
    dry_run: bool

    def apply_pool(self, rule: Rule, level: int) -> Outcome:
        if level < POOL_LEVEL:
            return failed(
                rule, "NoPoolFits", f"pools need the format level {POOL_LEVEL}; run `kremap upgrade`"
            )
        try:
            notes = ensure_fence(self.topics, dry_run=self.dry_run)
            rule = with_room(rule, self.topics, self.log) if is_compacted(rule.config) else rule
        except (Unreachable, NotAuthenticated):
            raise
        except AdminError as error:
            return failed(rule, "KafkaRefused", str(error))
        outcome = self.apply(rule)
        return replace(outcome, details=outcome.details + notes)

    def apply(self, rule: Rule) -> Outcome:
        remapper = rule.remapper()
        if rule.kind != "name":
            return skipped(rule, "a pattern names no topic; it applies when a client creates or asks for one")
        if remapper is None:
            alone = "a list of pools" if rule.pools else "a ratio"
            return skipped(rule, f"{alone} alone has no count; it applies when a client creates the topic")
        try:
            return self._apply(rule, remapper)
        except Refusal as refusal:
            return failed(rule, refusal.fault, str(refusal))
        except (Unreachable, NotAuthenticated):
            raise
        except AdminError as error:
            return failed(rule, "KafkaRefused", str(error))

    def _apply(self, rule: Rule, remapper: PartitionRemapper) -> Outcome:
        topic = self.topics.find(rule.physical_topic or rule.key)
        registration = self.log.state.registrations.get(topic.topic_id) if topic else None
        outcome = self._bring_about(rule, remapper, topic, registration)
        if registration and registration.source_id:
            return replace(outcome, phase=registration.phase, returning=registration.returning)
        return outcome

    def _bring_about(
        self, rule: Rule, remapper: PartitionRemapper, topic: Topic | None, registration: Registration | None
    ) -> Outcome:
        name = rule.physical_topic or rule.key
        if home := homes.tenancy(self.log.state.named(rule.key)):
            if not (rule.physical_topic or rule.passes_through):
                cause = (
                    f"it is in the pool {homes.pool_name(home)}; name that, or a physical_topic to migrate to"
                )
                raise Refusal("MappingMismatch", cause)
            return skipped(rule, f"{rule.key} is in a pool, so {name} is left to `kremap migrate`")
        if not (registration and registration.phase == "live") and self._awaits_migration(rule):
            return skipped(rule, f"{rule.key} exists, so {name} is left to `kremap migrate`")
        if registration and registration.phase == "retired":
            raise Refusal("MappingMismatch", retired_copy(registration))
        if not rule.physical_topic and (elsewhere := next(self._other_homes(rule), None)):
            raise Refusal("MappingMismatch", f"it is stored in {elsewhere}; name that as its physical_topic")
        if topic is None:
            if not self.dry_run and self.topics.run(pools.claim(self.log.store, [name])):
                raise Refusal("MappingMismatch", f"{name} is the name of a pooled topic")
            try:
                return self._create(rule, remapper)
            except AlreadyExists:
                topic = self.topics.wait_for(name)
            finally:
                self.topics.run(pools.release(self.log.store, [name]))
        return self._update(rule, remapper, topic)

    def _awaits_migration(self, rule: Rule) -> bool:
        return bool(rule.physical_topic and (self.topics.find(rule.key) or any(self._other_homes(rule))))

    def _other_homes(self, rule: Rule) -> Iterator[str]:
        """The physical topics, other than the rule's own, from which clients are served under its name."""
        for known in self.log.state.named(rule.key):
            is_other = known.physical_topic not in (rule.key, rule.physical_topic)
            if known.is_serving and is_other and not known.pool_id:
                topic = self.topics.find(known.physical_topic)
                if topic and topic.topic_id == known.topic_id:
                    yield topic.name

    def _create(self, rule: Rule, remapper: PartitionRemapper) -> Outcome:
        name, replicas = rule.physical_topic or rule.key, rule.replication_factor or -1
        new = NewTopic(name, remapper.physical_partitions, replicas, _declared(rule))
        settings = self.topics.rehearse(new)
        limit = None if rule.passes_through else int(settings.values.get(MAX_MESSAGE_BYTES, 0)) or None
        wishes = _wishes(rule, settings, remapper.compression_ratio, limit)
        with nullcontext() if self.dry_run or rule.passes_through else self._intending(name, remapper):
            details = consequences(self.topics.create(new, wishes, validate_only=self.dry_run))
        if self.dry_run:
            return Outcome(rule=rule, action="created", details=details)
        topic, owner = self.topics.wait_for(name), self.owner
        if not rule.passes_through:
            owner = self._register(rule, remapper, topic, limit, self.owner).owner
            if limit is None:
                details = self._configure(rule, remapper, topic)[1]
        self.topics.end_offsets(topic)
        return Outcome(rule=rule, action="created", details=details, topic_id=topic.topic_id, owner=owner)

    @contextmanager
    def _intending(self, name: str, remapper: PartitionRemapper) -> Iterator[None]:
        """So that no replica without the rule takes the new topic for a plain one."""
        intent = Intent(remapper.virtual_partitions, remapper.physical_partitions, wall_ms())
        self.log.append([intent_record(name, intent)])
        try:
            yield
        except (AlreadyExists, Unreachable):  # it may exist, and is then registered
            raise
        except AdminError:
            self.log.append([intent_record(name, None)])
            raise

    def _update(self, rule: Rule, remapper: PartitionRemapper, topic: Topic) -> Outcome:
        written = any(self.topics.end_offsets(topic))
        self.log.catch_up()  # after the offsets: a proxy registers a topic before it writes to it
        if unreadable := self.log.state.unreadable.get(topic.topic_id):
            raise Refusal("MappingMismatch", unreadable)
        registration = self.log.state.registrations.get(topic.topic_id)
        action: Action = "unchanged"
        details = []
        if registration:
            _require_agreement(rule, remapper, topic, registration)
            if remapper.virtual_partitions > registration.virtual_partitions:
                action = "grown"
                details.append(f"from {registration.virtual_partitions} virtual partitions")
        elif rule.passes_through:
            _require_plain(remapper, topic)
        else:
            _require_unused(rule, topic, written, self.topics.settings(topic.name))
            action = "registered"
        changes, notes = self._configure(rule, remapper, topic)
        if action != "unchanged" and not self.dry_run:
            registration = self._register(rule, remapper, topic, None, None)
        if rule.replication_factor not in (None, topic.replication_factor):
            details.append(f"its replication factor stays {topic.replication_factor}")
        return Outcome(
            rule=rule,
            action="configured" if changes and action == "unchanged" else action,
            details=[*details, *(f"{key}={value}" for key, value in changes.items()), *notes],
            topic_id=topic.topic_id,
            owner=registration.owner if registration else None,
        )

    def _register(
        self, rule: Rule, remapper: PartitionRemapper, topic: Topic, limit: int | None, owner: str | None
    ) -> Registration:
        """Writes a topic's first mapping, or one that grows it. Returns the mapping that holds."""
        if earlier := self.log.state.registrations.get(topic.topic_id):
            _require_agreement(rule, remapper, topic, earlier)
            wanted = replace(earlier, virtual_partitions=remapper.virtual_partitions)
        else:
            layout = pool_fields(rule.config) if is_hidden(rule.key) else {}
            wanted = Registration.of(
                topic.topic_id, rule.key, remapper, physical_topic=topic.name, owner=owner, **layout
            )
        limits = (
            [limit_record(topic.topic_id, limit, inherited=MAX_MESSAGE_BYTES not in rule.config)]
            if limit
            else []
        )
        fulfilled = [intent_record(topic.name, None)] if topic.name in self.log.state.intents else []
        self.log.append([*limits, mapping_record(wanted), *fulfilled])
        winner = self.log.state.registrations[topic.topic_id]
        _require_agreement(rule, remapper, topic, winner)
        return winner

    def _configure(
        self, rule: Rule, remapper: PartitionRemapper, topic: Topic
    ) -> tuple[dict[str, str], list[str]]:
        """Brings the topic's configs to what the rule declares. Returns those that differed, and notes."""
        current = self.topics.settings(topic.name)
        known = self.log.state.size_limit(
            topic.topic_id, int(current.values[MAX_MESSAGE_BYTES]), current.default_limit
        )
        limit, inherited = (
            (None, False)
            if rule.passes_through
            else _clients_limit(rule, known, MAX_MESSAGE_BYTES not in current.inherited)
        )
        wishes = {} if rule.passes_through else _wishes(rule, current, remapper.compression_ratio, limit)
        refused = {
            key: value
            for key, value in wishes.items()
            if not (_same(value, current.values.get(key)) or self.topics.takes(topic.name, {key: value}))
        }
        wanted = _declared(rule) | {key: value for key, value in wishes.items() if key not in refused}
        changes = {key: value for key, value in wanted.items() if not _same(value, current.values.get(key))}
        if changes:
            self.topics.alter(topic.name, changes, validate_only=True)
        if changes and is_hidden(topic.name):
            before = current.values | {MAX_MESSAGE_BYTES: str(known.for_clients)}
            after = before | changes | {MAX_MESSAGE_BYTES: str(limit)}
            require_harmless(self.topics, self.log.state.directory.tenants(topic.topic_id), before, after)
        if not self.dry_run:
            # First, so that a later run can tell headroom from limit.
            if limit and (limit, inherited) != (known.recorded, known.is_inherited):
                self.log.append([limit_record(topic.topic_id, limit, inherited=inherited)])
            if changes:
                self.topics.alter(topic.name, changes, validate_only=False)
        return changes, consequences(refused)


def _declared(rule: Rule) -> dict[str, str]:
    return rule.config if rule.passes_through else {"cleanup.policy": "delete"} | rule.config


def _wishes(rule: Rule, settings: Settings, lanes: int, limit: int | None) -> dict[str, str]:
    inherited = {key: value for key, value in settings.inherited.items() if key not in rule.config}
    shared = of_a_pool(inherited) if is_hidden(rule.key) else {}
    return safeguards(inherited, lanes) | shared | (headroom(limit) if limit else {})


def _clients_limit(rule: Rule, known: SizeLimit, is_overridden: bool) -> tuple[int, bool]:
    """The largest batch that clients may send, declared or the topic's own; and whether it is inherited."""
    if declared := rule.config.get(MAX_MESSAGE_BYTES):
        try:
            return int(declared), False
        except ValueError:
            raise AdminError(f"{MAX_MESSAGE_BYTES} must be a whole number, not {declared!r}") from None
    if known.recorded is None:  # a run may have died between creating the topic and registering it
        known = known._replace(is_inherited=True)
    if known.follows_default or not is_overridden:
        return known.default or known.for_clients, True
    return known.for_clients, False


def _same(declared: str, actual: str | None) -> bool:
    """The broker reports a value in its own spelling: `0.50` as `0.5`, and `a, b` as `a,b`."""
    if actual is None:
        return False
    if declared.replace(" ", "").lower() == actual.replace(" ", "").lower():
        return True
    try:
        return Decimal(declared) == Decimal(actual)
    except InvalidOperation:
        return False


def _require_agreement(rule: Rule, wanted: PartitionRemapper, topic: Topic, held: Registration) -> None:
    if topic.partitions != held.broker_partitions:
        counts = f"it has {topic.partitions} partitions, and was registered with {held.broker_partitions}"
        raise Refusal("PartitionCountMismatch", f"{counts}; see `kremap repair`")
    if held.is_pool and held.policy != policy_of(rule.config):
        raise Refusal("MappingMismatch", f"it keeps its cleanup.policy={held.policy}; add another pool")
    if held.name != rule.key:
        cause = f"{topic.name} holds the topic {held.name}"
    elif held.physical_partitions != wanted.physical_partitions:
        cause = "physical partitions can't change" + "; add another pool" * held.is_pool
    elif held.strategy != wanted.strategy:
        cause = "the strategy can't change"
    elif held.virtual_partitions > wanted.virtual_partitions:
        cause = "virtual partitions can't be taken away"
    elif held.virtual_partitions < wanted.virtual_partitions and held.strategy == "block":
        cause = "virtual partitions can't be added under the block strategy"
    else:
        return
    mapping = f"{held.virtual_partitions} on {held.physical_partitions} ({held.strategy})"
    by_whom = f" by {held.owner}" if held.owner else ""
    raise Refusal("MappingMismatch", f"it is registered as {mapping}{by_whom}, and {cause}")


def _require_plain(wanted: PartitionRemapper, topic: Topic) -> None:
    if topic.partitions != wanted.physical_partitions:
        cause = f"it has {topic.partitions} partitions, and its rule needs {wanted.physical_partitions}"
        raise Refusal("PartitionCountMismatch", cause)


def _require_unused(rule: Rule, topic: Topic, written: bool, settings: Settings) -> None:
    compacted = is_compacted(settings.values) and not is_compacted(rule.config)
    if cause := obstacle(rule, partitions=topic.partitions, written=written, compacted=compacted):
        fault: Fault = (
            "TopicCompacted" if compacted else "TopicHasData" if written else "PartitionCountMismatch"
        )
        hint = f"; run `kremap repair {topic.name}`" if written and is_hidden(topic.name) else ""
        raise Refusal(fault, cause + hint)
