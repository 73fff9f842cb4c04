"""Provisions what pools need, and the pooled topics that a config names."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from kio.schema.errors import ErrorCode

from kremap.admin.errors import AdminError
from kremap.admin.outcome import Action, Fault, Outcome, Refusal, failed, skipped
from kremap.admin.state_topic import StateTopic
from kremap.admin.topics import AlreadyExists, Topics
from kremap.config import Config
from kremap.config.rules import FENCE_TOPIC, POOL_PREFIX, Rule
from kremap.control import acls, homes, looking, pools
from kremap.control.choosing import Chooser, NoPool, Wanted
from kremap.control.placement import place
from kremap.log.directory import lanes_per_partition
from kremap.log.headroom import MAX_MESSAGE_BYTES
from kremap.log.keyed_configs import for_broker, for_topics
from kremap.log.registration import Registration
from kremap.log.tenant_configs import Offer, misfit
from kremap.mapping import MIN_OFFSET_RANGE
from kremap.upstream.creation import NewTopic
from kremap.upstream.tasks import wall_ms
from kremap.wire.errors import KafkaError

FENCE_ADVICE = (
    f"allow every client Read on the topic {FENCE_TOPIC}, or none can commit offsets in a pooled topic"
)


def pool_rules(config: Config) -> list[Rule]:
    """A pool is provisioned as a remapped topic whose virtual partitions are the lanes that it can hold."""
    return [
        Rule(
            kind="name",
            key=POOL_PREFIX + name,
            virtual_partitions=pool.physical_partitions * lanes_per_partition(pool.config),
            physical_partitions=pool.physical_partitions,
            compression_ratio=lanes_per_partition(pool.config),
            strategy="modulo",
            offset_range=MIN_OFFSET_RANGE,
            validation="full",
            replication_factor=pool.replication_factor or config.mapping.replication_factor,
            config=pool.config,
        )
        for name, pool in config.pools.items()
    ]


def ensure_fence(topics: Topics, *, dry_run: bool) -> list[str]:
    """Returns what is left for an administrator to do."""
    is_new = not topics.find(FENCE_TOPIC)
    if is_new:
        with suppress(AlreadyExists):
            topics.create(NewTopic(FENCE_TOPIC, 1, -1, {}), {}, validate_only=dry_run)
    if dry_run or not (is_new or _lacks_acls(topics)):
        return []
    topics.wait_for(FENCE_TOPIC)
    try:
        topics.run(acls.open_to_all(topics.cluster, FENCE_TOPIC))
    except AdminError:
        return [FENCE_ADVICE]
    return []


def with_room(rule: Rule, topics: Topics, log: StateTopic) -> Rule:
    """A compacted pool's rule. What it doesn't declare stays as it is, or is the broker's default."""
    if pool := topics.find(rule.key):
        held = topics.settings(rule.key).values
        limit = log.state.size_limit(pool.topic_id, int(held[MAX_MESSAGE_BYTES])).for_clients
        defaults = for_topics(held | {MAX_MESSAGE_BYTES: str(limit)})
    else:
        defaults = topics.rehearse(NewTopic(rule.key, 1, rule.replication_factor or -1, {})).values
    return replace(rule, config=for_broker(rule.config, defaults))


def _lacks_acls(topics: Topics) -> bool:
    """As after a run that died, or had no right to add them."""
    with suppress(AdminError):
        held = topics.run(acls.TopicAcls.fetch(topics.cluster))
        return held.is_enforced and not held.has_own(FENCE_TOPIC)
    return False


def require_harmless(
    topics: Topics, tenants: Sequence[Registration], before: Mapping[str, str], after: Mapping[str, str]
) -> None:
    """Raises if a pool's new configs would give one of its topics less than it has asked for."""
    defaults = topics.settings(FENCE_TOPIC).values if tenants else {}
    for home in tenants:
        earlier, later = (misfit(Offer(each, 0), dict(home.configs), defaults) for each in (before, after))
        if later and later != earlier:
            raise Refusal(
                "NoPoolFits", f"{home.name} would no longer fit it: {later}; change that topic first"
            )


@dataclass(frozen=True)
class Tenants:
    """There may be thousands, so all new ones are created together."""

    topics: Topics
    log: StateTopic
    owner: str | None
    dry_run: bool

    def apply(self, rules: Sequence[Rule]) -> dict[str, Outcome]:
        return self.topics.run(self._apply(rules)) if rules else {}

    async def _apply(self, rules: Sequence[Rule]) -> dict[str, Outcome]:
        store, outcomes, placed = self.log.store, {}, []
        if self.log.exists:
            await store.barrier()
            await pools.finish_deletions(store, () if self.dry_run else (each.key for each in rules))
        revisions = {each.key: store.state.directory.revision(each.key) for each in rules}
        known = {each.key: store.state.named(each.key) for each in rules}
        unpooled = [name for name in known if not homes.tenancy(known[name])]
        names = {each for name in unpooled for each in homes.candidates(name, known[name], None)}
        real, chooser = await looking.describe(store.cluster, names), Chooser(store)
        for rule in rules:
            try:
                if outcome := await self._existing(rule, known[rule.key], real, chooser):
                    outcomes[rule.key] = outcome
                elif self.dry_run and not all(map(store.state.pool, rule.pools)):
                    outcomes[rule.key] = Outcome(rule=rule, action="created")
                else:
                    pool = await chooser.choose(rule.pools, wanted := _wanted(rule))
                    await chooser.require_valid(pool, rule.config)
                    placed.append((wanted, pool))
                    outcomes[rule.key] = Outcome(
                        rule=rule, action="created", details=[_in(pool)], pool=homes.pool_name(pool)
                    )
            except KafkaError as error:
                if not isinstance(error, NoPool) and error.code != ErrorCode.invalid_config:
                    raise
                fault: Fault = "NoPoolFits" if isinstance(error, NoPool) else "KafkaRefused"
                outcomes[rule.key] = failed(rule, fault, str(error.message).removeprefix("kremap: "))
        new = {} if self.dry_run else await pools.new_homes(store, placed, owner=self.owner)
        won = await pools.create(store, new, revisions)
        outcomes |= {
            name: replace(outcomes[name], topic_id=new[name].topic_id, owner=self.owner) for name in won
        }
        lost = [each for each in rules if each.key in new.keys() - won] if len(won) < len(new) else []
        return outcomes | (await self._apply(lost) if lost else {})

    async def _existing(
        self, rule: Rule, known: list[Registration], real: looking.Topics, chooser: Chooser
    ) -> Outcome | None:
        """None if no topic has the name."""
        name, listing = rule.key, self.log.state.directory.listing(rule.key)
        home = homes.tenancy(known)
        if home and homes.pool_name(home) in rule.pools:
            return _with_phase(await self._update(rule, home, chooser), home)
        if home or listing.is_taken or listing.has_claim(wall_ms()) or place(name, known, real.stored).topics:
            outcome = skipped(rule, f"{name} exists, so its move to a pool is left to `kremap migrate`")
            copy = next((each for each in listing.homes if homes.pool_name(each) in rule.pools), None)
            return _with_phase(outcome, copy) if copy else outcome
        if name in real.unknown:
            return failed(rule, "KafkaRefused", f"a real topic may have this name; allow Describe on {name}")
        return None

    async def _update(self, rule: Rule, home: Registration, chooser: Chooser) -> Outcome:
        store, wanted = self.log.store, _wanted(rule)
        if wanted.partitions < home.virtual_partitions:
            cause = f"it has {home.virtual_partitions} partitions, and none can be taken away"
            return failed(rule, "MappingMismatch", cause)
        action: Action = "unchanged"
        details = [_in(home)]
        if changes := dict(sorted(rule.config.items() - home.configs)):
            await chooser.require_valid(home, changes)
            await pools.configure(store, chooser, home, lambda own: own | changes, validate_only=self.dry_run)
            action, details = "configured", details + [f"{key}={value}" for key, value in changes.items()]
        if wanted.partitions > home.virtual_partitions:
            await pools.grow(store, home, wanted.partitions, validate_only=self.dry_run)
            action, details = "grown", [*details, f"from {home.virtual_partitions} virtual partitions"]
        return Outcome(
            rule=rule,
            action=action,
            details=details,
            topic_id=home.topic_id,
            owner=home.owner,
            pool=homes.pool_name(home),
        )


def _wanted(rule: Rule) -> Wanted:
    return Wanted(rule.key, rule.virtual_partitions or 1, rule.config, rule.replication_factor or -1)


def _in(registration: Registration) -> str:
    return f"in the pool {homes.pool_name(registration)}"


def _with_phase(outcome: Outcome, copy: Registration) -> Outcome:
    return replace(outcome, phase=copy.phase, returning=copy.returning) if copy.source_id else outcome
