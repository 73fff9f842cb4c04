"""Pools: whether the proxy can use them, who else can, and whether their topics are safe in them."""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import suppress

from kio.schema.errors import ErrorCode

from kremap.access.rights import Right, Rights
from kremap.admin.doctor.finding import Finding
from kremap.admin.doctor.topics import cannot_cut, lacking_acl, weak_acknowledgement
from kremap.admin.pools import FENCE_ADVICE
from kremap.backend import Backend
from kremap.config.policies import COMPACT_AND_DELETE, policy_of
from kremap.config.rules import FENCE_TOPIC, POOL_PREFIX
from kremap.config.streams import application_of, is_repartition
from kremap.control import homes, looking
from kremap.control.acls import TopicAcls
from kremap.control.choosing import Chooser, NoPool, Wanted
from kremap.control.placement import place
from kremap.log.keyed_configs import MIN_LAG_MS, SAFE_LAG_MS
from kremap.log.levels import POOL_LEVEL
from kremap.log.registration import Registration
from kremap.log.safeguards import UNCLEAN_ELECTION
from kremap.upstream import coordinators, requests
from kremap.wire.errors import KafkaError, error_name
from kremap.wire.messages import Message

_NEARLY_FULL = 0.8
_LISTED = 3
_NO_TOPIC = f"{POOL_PREFIX}kremap-doctor"  # the proxy has rights to that prefix


async def examine_pools(backend: Backend) -> AsyncIterator[Finding]:
    state, cluster = backend.store.state, backend.cluster
    names = sorted(
        {*(POOL_PREFIX + name for name in backend.config.pools), *(each.name for each in state.pools)}
    )
    if not names:
        return
    if state.levels.active < POOL_LEVEL and backend.store.position:
        yield Finding("fail", "pools", f"need the format level {POOL_LEVEL}; run `kremap upgrade`")
    described = await cluster.metadata([*names, FENCE_TOPIC], include_topic_authorized_operations=True)
    topics, acls = {each.name: each for each in described.topics}, None
    with suppress(KafkaError):
        acls = await TopicAcls.fetch(cluster)
    yield _examine_fence(topics[FENCE_TOPIC], acls, is_needed=bool(state.pools))
    for name in names:
        async for finding in _examine_pool(backend, topics[name]):
            yield finding
        yield _examine_access(name, acls)
    yield await _examine_probes(backend)
    for finding in _examine_names(backend, await looking.describe(cluster, None)):
        yield finding


def _examine_fence(topic: Message, acls: TopicAcls | None, *, is_needed: bool) -> Finding:
    if topic.error_code == ErrorCode.unknown_topic_or_partition:
        text = "doesn't exist, and pools need it; `kremap provision` creates it"
        return Finding("fail" if is_needed else "warn", FENCE_TOPIC, text)
    if lacking := lacking_acl(topic, "DESCRIBE_CONFIGS"):
        return lacking
    if acls is None or (acls.is_enforced and not acls.is_open_to_all(FENCE_TOPIC)):
        return Finding("warn", FENCE_TOPIC, f"unless that is done, {FENCE_ADVICE}")
    return Finding("ok", FENCE_TOPIC, "exists, and every client may commit to it")


async def _examine_pool(backend: Backend, topic: Message) -> AsyncIterator[Finding]:
    name, state = topic.name, backend.store.state
    if lacking := topic.error_code != ErrorCode.unknown_topic_or_partition and lacking_acl(
        topic, "READ", "WRITE", "DESCRIBE_CONFIGS"
    ):
        yield lacking
        return
    if (pool := state.registrations.get(topic.topic_id)) is None:
        orphans = [
            each.name for each in state.registrations.values() if each.pool_id and each.log_topic == name
        ]
        if not topic.error_code:
            yield Finding("fail", name, "is not registered; see `kremap provision` and `kremap repair`")
        elif orphans:
            yield Finding(
                "fail",
                name,
                f"is gone, with the records of {_some(orphans)}; `kremap repair` frees each name",
            )
        else:
            yield Finding("warn", name, "doesn't exist yet; `kremap provision` creates it")
        return
    settings = await requests.settings(backend.cluster, name)
    if len(topic.partitions) > pool.broker_partitions:
        yield Finding("fail", name, f"has got partitions on the broker; run `kremap repair {name}`")
    if policy_of(settings) != pool.policy:
        yield Finding(
            "fail", name, f"has cleanup.policy={policy_of(settings)}; set cleanup.policy={pool.policy}"
        )
    if pool.is_keyed and int(settings.get(MIN_LAG_MS, SAFE_LAG_MS)) < SAFE_LAG_MS:
        risk = "so the cleaner may overtake a replica, which then has to load the partition again"
        yield Finding("warn", name, f"has {MIN_LAG_MS}={settings[MIN_LAG_MS]}, under an hour, {risk}")
    tenant_names = [each.name for each in state.directory.tenants(pool.topic_id)]
    if (pool.policy == COMPACT_AND_DELETE or any(map(is_repartition, tenant_names))) and (
        lacking := cannot_cut(topic)
    ):
        yield lacking
    if len(applications := await _applications(backend, tenant_names)) > 1:
        risk = "one that stops would keep all the others' records for ever; give each a pool of its own"
        yield Finding("warn", name, f"holds the repartition topics of {_some(applications)}: {risk}")
    if settings.get(UNCLEAN_ELECTION) == "true":
        yield Finding("fail", name, f"set {UNCLEAN_ELECTION}=false, or a failover can stop a partition")
    if weak := weak_acknowledgement(name, topic, settings):
        yield weak
    yield _examine_room(backend, pool)
    with suppress(NoPool):  # the fence topic's fault, which is a finding already
        chooser = Chooser(backend.store)
        tenants = (
            Wanted(each.name, 1, dict(each.configs)) for each in state.directory.tenants(pool.topic_id)
        )
        if causes := {each.name: cause for each in tenants if (cause := await chooser.misfit(pool, each))}:
            lack = f"gives less than {_some(causes)} asked for: {causes[min(causes)]}"
            yield Finding("fail", name, f"{lack}; run `kremap provision` with the pool's earlier configs")


async def _applications(backend: Backend, names: Collection[str]) -> set[str]:
    """Those of Kafka Streams that have a repartition topic among these."""
    groups: set[str] = set()
    if repartitioned := list(filter(is_repartition, names)):
        with suppress(KafkaError):
            groups = await coordinators.list_groups(backend.cluster)
    return {application_of(name, groups) for name in repartitioned}


def _examine_room(backend: Backend, pool: Registration) -> Finding:
    directory = backend.store.state.directory
    lanes, most = directory.live_lanes[pool.topic_id], pool.virtual_partitions
    topics = len(directory.tenants(pool.topic_id))
    summary = f"holds {topics:,} topic(s), with {lanes:,} of at most {most:,} partitions"
    declared = backend.config.pools.get(homes.pool_name(pool))
    if declared and declared.physical_partitions != pool.physical_partitions:
        return Finding(
            "warn", pool.name, f"{summary}; it keeps its {pool.physical_partitions} physical partitions"
        )
    if lanes > _NEARLY_FULL * most:
        return Finding("warn", pool.name, f"{summary}; add another pool to its rules")
    return Finding("ok", pool.name, summary)


def _examine_access(name: str, acls: TopicAcls | None) -> Finding:
    risk = "whoever may read or write it directly can do so to all its topics"
    if acls is None:
        return Finding("warn", name, f"its ACLs can't be listed; {risk}")
    if not acls.is_enforced:
        return Finding("ok", name, "needs no ACLs, as the cluster has no authorizer")
    if (others := acls.of_others(name)) is None:
        return Finding(
            "warn", name, f"has no ACL, so allow.everyone.if.no.acl.found may open it to all; {risk}"
        )
    if others:
        return Finding(
            "warn", name, f"has ACLs for others than kremap ({_some(list(map(str, others)))}); {risk}"
        )
    return Finding("ok", name, "only kremap's principals have rights to it")


async def _examine_probes(backend: Backend) -> Finding:
    """A client's rights to a pooled topic are what the broker says of a topic that it doesn't have."""
    rights = Rights(await backend.cluster.any_connection())
    for right in (Right.DESCRIBE, Right.READ, Right.WRITE, Right.DELETE, Right.ALTER_POOLED):
        fault = (await rights.refusals(right, [_NO_TOPIC])).get(_NO_TOPIC)
        if fault and fault.error != ErrorCode.topic_authorization_failed:
            operation = right.name.removesuffix("_POOLED")
            answer = f"the broker answers the probe for {operation} with {error_name(fault.error)}"
            return Finding("fail", "pools", f"{answer}, so no client gets that right to a pooled topic")
    return Finding("ok", "pools", "the broker judges the names of topics that it doesn't have")


def _examine_names(backend: Backend, real: looking.Topics) -> Iterator[Finding]:
    state = backend.store.state
    for name in sorted(real.stored.keys() & state.directory.listings.keys()):
        known = state.named(name)
        if homes.tenancy(known) and any(
            each.role == "recreated" for each in place(name, known, real.stored).leftovers
        ):
            yield Finding(
                "fail", name, "is pooled, and someone has created a real topic of that name; delete that"
            )
    for rule in (each for each in backend.config.mapping.named_rules if each.pools):
        placement = place(rule.key, state.named(rule.key), real.stored)
        home = placement.registration
        if placement.home is None and rule.virtual_partitions:
            yield Finding("warn", rule.key, "doesn't exist yet; `kremap provision` creates it")
        elif placement.home and not (home and home.pool_id and homes.pool_name(home) in rule.pools):
            yield Finding(
                "ok", rule.key, f"is stored in {placement.home.name}, and awaits `kremap migrate` to a pool"
            )


def _some(items: Collection[str]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(sorted(items)[:_LISTED]) + more
