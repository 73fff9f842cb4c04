"""CreateTopics, and auto-creation by Metadata."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from kremap.access.rights import Right, Rights
from kremap.config import Rule
from kremap.config.policies import is_compacted
from kremap.config.rules import OWN_TOPICS
from kremap.control import pools
from kremap.control.homes import retired_copy
from kremap.control.routes import Found, Refusal
from kremap.handlers.alter_configs import breaks_remapping
from kremap.handlers.client import Client
from kremap.handlers.declare import Call, translates
from kremap.handlers.pooled_creation import (
    BROKER_DEFAULT,
    already_exists,
    claim_names,
    create_pooled,
    creation_version,
    refused,
    taken_names,
)
from kremap.log.headroom import KAFKA_DEFAULT, MAX_MESSAGE_BYTES
from kremap.log.levels import POOL_LEVEL
from kremap.log.registration import Registration
from kremap.log.safeguards import consequences, headroom, safeguards
from kremap.log.state import Intent, intent_record, limit_record
from kremap.mapping import PartitionRemapper
from kremap.telemetry.logs import log
from kremap.upstream import requests
from kremap.upstream.creation import Creator, NewTopic, configs_of
from kremap.upstream.tasks import wall_ms
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise

# The failures of auto-creation that Metadata passes on, so that the client stops.
_TOLD = (ErrorCode.topic_authorization_failed, ErrorCode.policy_violation)


@translates(
    Api.CREATE_TOPICS, "Under a rule, P partitions are created and registered, or a pool gives lanes."
)
async def create_topics(call: Call) -> Message:
    topics, validate_only = call.message.topics, call.message.validate_only
    times = Counter(topic.name for topic in topics)
    once = [topic for topic in topics if times[topic.name] == 1]
    results = await _create_by_rules(call, once, validate_only=validate_only)
    results |= await claim_names(
        call, [each for each in once if each.name not in results], validate_only=validate_only
    )
    passing, relayed = [topic for topic in topics if topic.name not in results], ()
    if passing or not results:  # else nothing is sent, as a throttled connection would hold it back
        relayed = (await call.forward(topics=passing)).topics  # the broker refuses all of a repeated name
        await pools.release(call.client.backend.store, (each.name for each in passing))
    throttle = timedelta(milliseconds=call.client.upstream.throttle_ms)
    return {"topics": [*relayed, *results.values()], "throttle_time": throttle}


async def _create_by_rules(
    call: Call, topics: Sequence[Message], *, validate_only: bool
) -> dict[str, Message]:
    """The results. There is none for a topic that is to be created as asked, and pass through."""
    catalog, results, pooled = call.client.backend.catalog, {}, []
    for topic in topics:
        try:
            if topic.name in OWN_TOPICS or catalog.is_reserved(topic.name):
                raise KafkaError(
                    ErrorCode.topic_already_exists, f"the name {topic.name} is reserved by kremap"
                )
            if (rule := await _rule_to_create(call.client, topic.name)) and rule.pools:
                pooled.append((topic, rule))
            elif result := await _create(call, topic, rule, validate_only=validate_only):
                results[topic.name] = result
        except KafkaError as error:
            results[topic.name] = refused(call, topic.name, error)
    return results | await create_pooled(call, pooled, validate_only=validate_only)


async def auto_create(call: Call, found: dict[str, Found], **options: bool) -> dict[str, Found]:
    """Creates missing topics if the broker would. It must not itself create those that a rule remaps."""
    client, catalog = call.client, call.client.backend.catalog
    missing = [
        name
        for name, each in found.items()
        if each.metadata.error_code == ErrorCode.unknown_topic_or_partition
    ]
    missing = [name for name in missing if name not in OWN_TOPICS and not catalog.is_reserved(name)]
    plain = [name for name in missing if not _rule_for(client, name)]
    needs_care = len(plain) < len(missing) or (missing and client.backend.store.state.pools)
    results: dict[str, Message] = {}
    if needs_care and (await _broker_settings(client)).get("auto.create.topics.enable") == "true":
        ruled = [_Asked(name) for name in missing if _rule_for(client, name)]
        results = await _create_by_rules(call, ruled, validate_only=False)
        results |= await claim_names(
            call, [_Asked(each) for each in missing if each not in results], validate_only=False
        )
        plain = [name for name in missing if name not in results]
    errors = {name: result["error_code"] for name, result in results.items()}
    denied = {
        name: Found(Refusal(_as_told(client, name, error)), None)
        for name, error in errors.items()
        if error in _TOLD
    }
    created = await client.view.find(results, **options) if results else {}
    if plain:
        response = await client.backend.cluster.metadata(
            plain, client.upstream, allow_auto_topic_creation=True, **options
        )
        created |= {
            each.name: Found(Refusal(each.error_code or ErrorCode.leader_not_available), each)
            for each in response.topics
        }
    return created | denied


def _as_told(client: Client, name: str, error: int) -> int:
    """Clients go on asking after a policy's refusal. That of a pool won't pass by itself."""
    is_of_pool = error == ErrorCode.policy_violation and (rule := _rule_for(client, name)) and rule.pools
    return ErrorCode.invalid_topic_exception if is_of_pool else error


@dataclass(frozen=True)
class _Asked:
    """What auto-creation asks for, in the form of a CreateTopics row."""

    name: str
    num_partitions: int = BROKER_DEFAULT
    replication_factor: int = BROKER_DEFAULT
    assignments: tuple[Message, ...] = ()
    configs: tuple[Message, ...] = ()


def _rule_for(client: Client, name: str) -> Rule | None:
    rule = client.backend.catalog.rules.rule_for(name)
    return None if rule is None or rule.passes_through else rule


async def _rule_to_create(client: Client, name: str) -> Rule | None:
    """A repartition topic would grow for ever unless the proxy may cut its log."""
    backend, rule = client.backend, _rule_for(client, name)
    wider = backend.catalog.rules.rule_for(name, can_purge=True)
    if rule or not wider or wider.passes_through or backend.store.state.levels.active < POOL_LEVEL:
        return rule
    own = Rights(await backend.cluster.any_connection())
    return None if await own.refusals(Right.DELETE, [name]) else wider


async def _broker_settings(client: Client) -> dict[str, str]:
    try:
        return await requests.broker_settings(client.backend.cluster)
    except KafkaError as error:
        log.warning("can't read the broker's configs, so no remapped topic is auto-created", cause=str(error))
        return {}


async def _create(call: Call, topic: Message, rule: Rule | None, *, validate_only: bool) -> Message | None:
    """The result, or None if the topic is to be created as asked and pass through."""
    client, catalog = call.client, call.client.backend.catalog
    stored = (await client.view.find([topic.name]))[topic.name].metadata
    # A new `physical_topic` would take the name over from a topic that this client can't see.
    could_hide = rule and rule.physical_topic and await catalog.may_exist({topic.name}, client.upstream)
    if could_hide or not stored.error_code or stored.name != topic.name:  # the broker says what may be told
        refusal = await requests.create_topic(client.upstream, stored.name, 1, 1, {}, validate_only=True)
        if refusal.error_code:
            message = (refusal.error_message or "").replace(stored.name, topic.name)
            return revise(refusal, name=topic.name, error_message=message)
    if rule is None:
        return None
    configs = rule.config | {config.name: config.value for config in topic.configs}
    replicas = (
        topic.replication_factor
        if topic.replication_factor != BROKER_DEFAULT
        else rule.replication_factor or BROKER_DEFAULT
    )
    stored_name = rule.physical_topic or topic.name

    # A dry run has the broker check the configs and tell its defaults. It judges the creation itself, too.
    partitions = rule.physical_partitions or (1 if topic.num_partitions != BROKER_DEFAULT else BROKER_DEFAULT)
    if topic.num_partitions < 1 and topic.num_partitions != BROKER_DEFAULT:
        partitions = topic.num_partitions  # for the broker to refuse
    new, creator = (
        NewTopic(stored_name, partitions, replicas, configs),
        Creator(client.upstream, creation_version(call)),
    )
    trial = await (creator.ask(new, validate_only=True) if validate_only else creator.rehearse(new))
    known = client.backend.store.state.named(topic.name)
    if trial.error_code == ErrorCode.topic_already_exists and (
        copy := next(
            (each for each in known if (each.physical_topic, each.phase) == (stored_name, "retired")), None
        )
    ):
        raise KafkaError(trial.error_code, f"kremap: {retired_copy(copy)}")
    if trial.error_code:
        return revise(trial, name=topic.name)
    settings = configs | configs_of(trial)
    remapper = _mapping_for(rule, topic, getattr(trial, "num_partitions", 1), settings)
    if remapper is None:
        if rule.physical_partitions and not validate_only:
            count = rule.physical_partitions
            await client.backend.store.write([intent_record(topic.name, Intent(count, count, wall_ms()))])
        return None
    if excess := client.backend.config.mapping.excess(remapper.virtual_partitions):
        raise KafkaError(ErrorCode.invalid_partitions, f"kremap: {excess}")
    if await taken_names(call, {topic.name, stored_name}, validate_only=validate_only):
        raise already_exists(topic.name)
    result = trial
    if not validate_only:
        limit = int(settings.get(MAX_MESSAGE_BYTES) or KAFKA_DEFAULT)
        wishes = safeguards(configs_of(trial, inherited=True), remapper.compression_ratio) | headroom(limit)
        new = new._replace(partitions=remapper.physical_partitions)
        result = await _create_and_register(client, creator, topic.name, remapper, new, wishes, limit)
        await pools.release(client.backend.store, (topic.name, stored_name))
    shown = {"num_partitions": remapper.virtual_partitions, "configs": getattr(trial, "configs", None)}
    return revise(result, name=topic.name, **shown)


def _mapping_for(
    rule: Rule, topic: Message, default_count: int, settings: dict[str, str]
) -> PartitionRemapper | None:
    asked = topic.num_partitions
    remapper = rule.remapper(default_count if asked == BROKER_DEFAULT else asked)
    code = ErrorCode.invalid_partitions
    if topic.assignments:
        code, reason = ErrorCode.invalid_replica_assignment, "its partitions can't be assigned one by one"
    elif is_compacted(settings):
        code, reason = ErrorCode.invalid_config, breaks_remapping("cleanup.policy", "compact") or ""
    elif remapper is None:
        reason = f"its number of partitions must be a multiple of {rule.compression_ratio}"
    elif asked not in (BROKER_DEFAULT, remapper.virtual_partitions):
        reason = f"it must have {remapper.virtual_partitions} partitions"
    else:
        return remapper
    if rule.kind == "name":  # created as asked, it would be refused
        raise KafkaError(code, f"kremap has a rule for {topic.name}: {reason}")
    log.warning(
        "a topic that matches a rule is created as asked, and passes through", topic=topic.name, reason=reason
    )
    return None


async def _create_and_register(
    client: Client,
    creator: Creator,
    name: str,
    remapper: PartitionRemapper,
    new: NewTopic,
    wishes: dict[str, str],
    limit: int,
) -> Message:
    store, stored_name, physical = client.backend.store, new.name, new.partitions
    await store.write([intent_record(stored_name, Intent(remapper.virtual_partitions, physical, wall_ms()))])
    result, refused = await creator.create(new, wishes)
    if not result.error_code:
        topic_id = getattr(result, "topic_id", None) or await _id_of(client, stored_name)
        registration = Registration.of(topic_id, name, remapper, physical_topic=stored_name)
        is_inherited = MAX_MESSAGE_BYTES not in new.configs
        await store.register(registration, limit_record(topic_id, limit, inherited=is_inherited))
        for consequence in consequences(refused):
            log.warning("a new topic lacks a safeguard", topic=name, cause=consequence)
        log.info(
            "created and registered a topic",
            topic=name,
            virtual=remapper.virtual_partitions,
            physical=physical,
        )
    if result.error_code != ErrorCode.topic_already_exists:  # else it is the intent of whoever came first
        await store.write([intent_record(stored_name, None)])
    return result


async def _id_of(client: Client, name: str) -> UUID:
    """Before version 7, CreateTopics doesn't tell it."""

    async def attempt() -> UUID:
        topic = (await client.backend.cluster.describe([name], client.upstream))[name]
        requests.check(topic.error_code, f"describing {name}")
        topic_id: UUID = topic.topic_id
        return topic_id

    return await requests.retrying(client.backend.cluster, [], attempt)
