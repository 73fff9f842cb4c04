"""kremap's own topics, and those that are registered or named by a rule."""

from collections.abc import AsyncIterator, Mapping

from kremap.admin.doctor.finding import Finding
from kremap.admin.state_topic import OWN_PARTITIONS
from kremap.backend import Backend
from kremap.config import Rule
from kremap.config.policies import is_compacted
from kremap.config.rules import OWN_TOPICS, STATE_TOPIC
from kremap.config.streams import is_repartition
from kremap.control import homes
from kremap.control.routes import Refusal, Remapped
from kremap.control.survey import survey
from kremap.log.headroom import MAX_MESSAGE_BYTES
from kremap.log.levels import HIGHEST_LEVEL
from kremap.log.registration import obstacle
from kremap.log.safeguards import RETENTION_BYTES, UNCLEAN_ELECTION, headroom
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.creation import REFUSALS, PatientCreator, configs_of
from kremap.upstream.journal import create_own_topic
from kremap.wire.errors import ErrorCode, error_name
from kremap.wire.messages import Message

# Kafka's AclOperation codes, which are the bits of "authorized operations".
_OPERATIONS = {"READ": 3, "WRITE": 4, "DELETE": 6, "DESCRIBE_CONFIGS": 10}


async def examine_topics(backend: Backend) -> AsyncIterator[Finding]:
    cluster = backend.cluster
    own = {
        each.name: each
        for each in (await cluster.metadata(OWN_TOPICS, include_topic_authorized_operations=True)).topics
    }
    findings = {name: await _examine_own_topic(backend, topic) for name, topic in own.items()}
    for finding in findings.values():
        yield finding
    names = {
        rule.key for rule in backend.config.mapping.named_rules if not (rule.passes_through or rule.pools)
    }
    if findings[STATE_TOPIC].verdict != "fail" and not own[STATE_TOPIC].error_code:
        await backend.store.open(create=False)
        await backend.store.barrier()
        yield _examine_level(backend.store.state.levels.active)
        names |= {each.name for each in backend.store.state.packed}
    for name in sorted(name for name in names if not homes.tenancy(backend.store.state.named(name))):
        async for finding in _examine_topic(backend, name, backend.config.mapping.rule_for(name)):
            yield finding


def _examine_level(level: int) -> Finding:
    if level == HIGHEST_LEVEL:
        return Finding("ok", "format level", f"is {level}, the highest")
    advice = "once every replica runs this release, `kremap upgrade` makes commits and snapshots far cheaper"
    return Finding("warn", "format level", f"is {level}; {advice}")


def lacking_acl(topic: Message, *needed: str) -> Finding | None:
    is_hidden = topic.error_code == ErrorCode.topic_authorization_failed
    missing = [
        each for each in needed if is_hidden or not topic.topic_authorized_operations >> _OPERATIONS[each] & 1
    ]
    message = f"missing ACL: allow the proxy's principal {', '.join(missing)} on the topic {topic.name}"
    return Finding("fail", topic.name, message) if missing else None


def cannot_cut(topic: Message) -> Finding | None:
    lacking = lacking_acl(topic, "WRITE", "DELETE")
    return lacking and Finding("warn", topic.name, f"{lacking.message}, or deleted records are only hidden")


async def _examine_own_topic(backend: Backend, topic: Message) -> Finding:
    name, cluster = topic.name, backend.cluster
    if topic.error_code == ErrorCode.unknown_topic_or_partition:
        creator, partitions = PatientCreator(cluster), OWN_PARTITIONS[name]
        trial = await create_own_topic(cluster, creator, name, partitions, validate_only=True)
        if trial.error_code == ErrorCode.topic_authorization_failed:
            return Finding(
                "fail", name, "missing ACL: allow CREATE on it, or run `kremap provision` as an admin"
            )
        if trial.error_code not in (ErrorCode.none, ErrorCode.topic_already_exists):
            return Finding(
                "fail", name, f"can't be created: {trial.error_message or error_name(trial.error_code)}"
            )
        return Finding("ok", name, "will be created when the proxy starts")
    if lacking := lacking_acl(topic, "READ", "WRITE", "DESCRIBE_CONFIGS"):
        return lacking
    settings = await requests.settings(cluster, name)
    if settings.get("cleanup.policy") != "compact":
        return Finding("fail", name, "set cleanup.policy=compact, or retention will erase it")
    if settings.get(UNCLEAN_ELECTION) == "true":
        return Finding(
            "fail", name, f"set {UNCLEAN_ELECTION}=false, or a failover can lose mappings and offsets"
        )
    if weak := weak_acknowledgement(name, topic, settings):
        return weak
    if min(len(row.replica_nodes) for row in topic.partitions) < min(3, len(cluster.live)):
        return Finding("warn", name, "has fewer than three replicas, and every remapped topic depends on it")
    return Finding("ok", name, "is compacted, and the proxy may use it")


def weak_acknowledgement(name: str, topic: Message, settings: Mapping[str, str]) -> Finding | None:
    if (
        min(len(row.replica_nodes) for row in topic.partitions) < 3
        or settings.get("min.insync.replicas") != "1"
    ):
        return None
    return Finding(
        "warn", name, "set min.insync.replicas=2, or one broker's disk can hold the only copy of a write"
    )


async def _examine_topic(backend: Backend, name: str, rule: Rule | None) -> AsyncIterator[Finding]:
    cluster, stored = backend.cluster, (await backend.catalog.locate([name]))[name]
    (topic,) = (await cluster.metadata([stored], include_topic_authorized_operations=True)).topics
    rule = None if rule and rule.pools else rule
    copy = rule.physical_topic if rule and rule.physical_topic != stored else None
    if copy and topic.error_code == ErrorCode.unknown_topic_or_partition:
        (topic,) = (await cluster.metadata([stored := copy], include_topic_authorized_operations=True)).topics
    elif copy:
        yield Finding("ok", name, f"is stored in {stored}, and awaits `kremap migrate` to {copy}")
        if topic.topic_id not in backend.store.state.registrations:
            return
        rule = None
    if topic.error_code == ErrorCode.unknown_topic_or_partition:
        if rule and rule.kind == "name":
            yield Finding("warn", name, "doesn't exist yet; `kremap provision` creates it")
        return
    if lacking := lacking_acl(topic, "READ", "DESCRIBE_CONFIGS"):
        yield lacking
        return
    (described,) = await requests.describe_configs(cluster, [stored], None)
    requests.check(described.error_code, f"describing the configs of {stored}")
    settings = configs_of(described)
    if settings.get(UNCLEAN_ELECTION) == "true":
        yield Finding("fail", name, f"set {UNCLEAN_ELECTION}=false, or a failover can stop a partition")
    if weak := weak_acknowledgement(name, topic, settings):
        yield weak
    if topic.topic_id not in backend.store.state.registrations:
        if rule:
            written = (await survey(backend.cluster, topic)).written
            reason = obstacle(
                rule, partitions=len(topic.partitions), written=written, compacted=is_compacted(settings)
            )
            advice = f"will be refused: {reason}; see `kremap adopt` and `kremap repair`"
            yield Finding("fail", name, advice) if reason else Finding("ok", name, "will be registered")
        return
    route = (await backend.catalog.find([name]))[name].route
    if isinstance(route, Refusal):
        yield Finding("fail", name, route.message or "can't be used")
    elif is_compacted(settings):
        yield Finding("fail", name, "is compacted; set cleanup.policy=delete")
    elif isinstance(route, Remapped):
        yield await _compare(cluster, route, rule)
        if is_repartition(name) and (lacking := cannot_cut(topic)):
            yield lacking
        retained, lanes = (
            int(configs_of(described, inherited=True).get(RETENTION_BYTES, -1)),
            len(route.remapper.lanes(0)),
        )
        if retained > 0 and lanes > 1:
            cause = f"{lanes} partitions share the broker's default {RETENTION_BYTES}={retained}"
            yield Finding("warn", name, f"{cause}; run `kremap provision`, or set it on the topic")


async def _compare(cluster: Cluster, topic: Remapped, rule: Rule | None) -> Finding:
    held = topic.registration
    summary = f"is registered as {held.virtual_partitions} on {held.physical_partitions}, {held.strategy}"
    if (
        rule
        and rule.virtual_partitions
        and (rule.virtual_partitions, rule.physical_partitions, rule.strategy)
        != (held.virtual_partitions, held.physical_partitions, held.strategy)
    ):
        return Finding("warn", topic.name, f"{summary}, which wins over its rule; make the rule say the same")
    limit = topic.size_limit
    if limit.follows_default and limit.for_clients != limit.default:
        advice = "run `kremap provision`, or allow the proxy's principal ALTER_CONFIGS on the topic"
        return Finding(
            "warn", topic.name, f"{summary}, but max.message.bytes lags the broker's default; {advice}"
        )
    if not limit.has_headroom:
        trial = await requests.alter_configs(
            cluster, topic.stored_name, headroom(limit.on_broker), validate_only=True
        )
        if trial.error_code in REFUSALS:
            return Finding("ok", topic.name, f"{summary}, at the service's largest {MAX_MESSAGE_BYTES}")
        return Finding(
            "warn", topic.name, f"{summary}, but max.message.bytes has no headroom; run `kremap provision`"
        )
    return Finding("ok", topic.name, summary)
