"""Registers a topic that exists, if its rule allows that."""

from dataclasses import replace
from time import time

from kremap.config import Rule
from kremap.config.policies import is_compacted
from kremap.control.registry import StateStore
from kremap.control.survey import survey
from kremap.log.registration import Registration, obstacle
from kremap.log.state import Intent
from kremap.telemetry.logs import log
from kremap.upstream import requests
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

_INTENT_SECONDS = 3600


async def try_to_register(store: StateStore, name: str, topic: Message, rule: Rule | None) -> str | None:
    """Returns the reason to refuse the topic, should it still be unregistered afterwards."""
    rule = None if rule and rule.pools else rule  # only a migration takes a topic there
    try:
        found = await survey(store.cluster, topic)
    except KafkaError as error:
        if error.code == ErrorCode.topic_authorization_failed and (rule is None or rule.passes_through):
            return None  # the proxy needs no rights to a topic that passes through
        raise
    await store.barrier()  # another replica may have registered it, and then written
    if topic.topic_id in store.state.registrations or topic.topic_id in store.state.unreadable:
        return None
    if found.holds_entries:
        return "it holds kremap's entries, and has no registered mapping; run `kremap repair`"
    intent = store.state.intents.get(topic.name)
    if intent and not found.written and _is_left_to_its_creator(intent, len(topic.partitions), rule):
        raise KafkaError(ErrorCode.leader_not_available, "whoever is creating it has yet to register it")
    if rule is None or rule.passes_through or topic.name != (rule.physical_topic or name):
        return None
    if intent and intent.passes_through and rule.kind != "name":
        return None
    if not found.written and not found.is_complete:
        raise KafkaError(ErrorCode.leader_not_available, "a partition has no leader")
    rule = _with_intent(rule, intent)
    compacted = is_compacted(await requests.settings(store.cluster, topic.name))
    reason = obstacle(rule, partitions=len(topic.partitions), written=found.written, compacted=compacted)
    if reason is None and (remapper := rule.remapper()):
        await store.register(Registration.of(topic.topic_id, name, remapper, physical_topic=topic.name))
        log.info(
            "registered a topic",
            topic=name,
            virtual=rule.virtual_partitions,
            physical=rule.physical_partitions,
        )
    elif rule.kind == "name":
        return reason
    else:
        log.warning("a topic that matches a rule passes through", topic=name, reason=reason)
    return None


def _is_left_to_its_creator(intent: Intent, partitions: int, rule: Rule | None) -> bool:
    """No rule here would register the topic, and a record that passed through meanwhile would be lost."""
    is_expected = _is_fresh(intent) and not intent.passes_through and intent.physical_partitions == partitions
    has_rule = rule and not rule.passes_through and rule.physical_partitions in (None, partitions)
    return is_expected and not has_rule


def _is_fresh(intent: Intent) -> bool:
    return time() - intent.time_ms / 1000 <= _INTENT_SECONDS


def _with_intent(rule: Rule, intent: Intent | None) -> Rule:
    """A rule with only a ratio takes its counts from the client that is creating the topic."""
    if intent is None or rule.virtual_partitions or not _is_fresh(intent):
        return rule
    virtual, physical = intent.virtual_partitions, intent.physical_partitions
    return replace(
        rule, virtual_partitions=virtual, physical_partitions=physical, compression_ratio=virtual // physical
    )
