"""The topic configs that a copy inherits, and those that must be eased while old records are written."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from kremap.config import ConfigError
from kremap.config.rules import FENCE_TOPIC
from kremap.control import pools
from kremap.control.choosing import Chooser
from kremap.log.headroom import KAFKA_DEFAULT, MAX_MESSAGE_BYTES
from kremap.log.safeguards import UNCLEAN_ELECTION
from kremap.log.tenant_configs import lowered_defaults
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.upstream.creation import REFUSALS
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError, error_name
from kremap.wire.primitives import INT64_MAX
from kremap_pipeline.topics import Directory, Topic

# Under any other value, the broker would stamp old records anew, or refuse them.
_EASED = {
    "message.timestamp.type": "CreateTime",
    "message.timestamp.before.max.ms": str(INT64_MAX),
    "message.timestamp.difference.max.ms": str(INT64_MAX),
}
# Confluent's brokers would look for a schema's id in each entry, and refuse them all.
_SCHEMA_VALIDATION = (".schema.validation", ".subject.name.strategy", ".schema.validation.context.name")
_NOT_INHERITED = (".throttled.replicas", *_SCHEMA_VALIDATION)
_NOT_TAKEN_BACK = (
    MAX_MESSAGE_BYTES,
    "cleanup.policy",
    UNCLEAN_ELECTION,
    *_NOT_INHERITED,
)  # kremap sets three
_SETTLING_SECONDS = 0.2  # a broker reports a change a moment before its logs obey it

# None stands for the broker's default.
Changes = Mapping[str, str | None]


class Settings(NamedTuple):
    effective: dict[str, str]
    own: dict[str, str]  # set on the topic itself

    @property
    def max_bytes(self) -> int:
        return int(self.effective.get(MAX_MESSAGE_BYTES, KAFKA_DEFAULT))

    @property
    def validates_schemas(self) -> bool:
        return any(key.endswith(".schema.validation") and on == "true" for key, on in self.effective.items())

    def lacks(self, wanted: Changes) -> Changes:
        return {key: value for key, value in wanted.items() if self.own.get(key) != value}


class Inheritance(NamedTuple):
    while_copying: Changes
    afterwards: Changes


async def read_settings(cluster: Cluster, topic: str) -> Settings:
    async def attempt() -> Settings:
        return await _describe(await cluster.any_connection(), topic)

    return await requests.retrying(cluster, [], attempt)


async def settings_of(directory: Directory, topic: Topic) -> Settings:
    if not topic.is_pooled:
        return await read_settings(directory.cluster, topic.stored_name)
    own = dict((await directory.stored(topic.stored_name) or topic).registration.configs)
    effective = (await read_settings(directory.cluster, FENCE_TOPIC)).effective | own
    if topic.is_keyed:
        pool = await read_settings(directory.cluster, topic.log_name)
        effective |= lowered_defaults(pool.effective, own, effective)
    return Settings(effective, own)


def promised_bytes(directory: Directory, topic: Topic, settings: Settings) -> int:
    """The `max.message.bytes` that a topic's clients have."""
    return directory.state.size_limit(topic.id, settings.max_bytes).for_clients


def declared_limit(config: Mapping[str, str]) -> int | None:
    """The `max.message.bytes` of a rule."""
    if (declared := config.get(MAX_MESSAGE_BYTES)) is not None and not declared.isdecimal():
        raise ConfigError(f"mapping.topics: {MAX_MESSAGE_BYTES} must be a whole number, not {declared!r}")
    return None if declared is None else int(declared)


def inherits_limit(directory: Directory, topic: Topic, settings: Settings) -> bool:
    """Whether a topic's clients have the broker's `max.message.bytes`, as nobody has set one on the topic."""
    return (
        MAX_MESSAGE_BYTES not in settings.own
        or directory.state.size_limit(topic.id, settings.max_bytes).follows_default
    )


def inherit(settings: Settings, shrinks_by: float, declared: Mapping[str, str]) -> Inheritance:
    """For a new topic with that many times fewer partitions, which has the `declared` configs on top."""
    own = {key: value for key, value in settings.own.items() if not key.endswith(_NOT_INHERITED)}
    if (retained := int(settings.effective.get("retention.bytes", -1))) > 0 and shrinks_by > 1:
        own["retention.bytes"] = str(min(int(retained * shrinks_by), INT64_MAX))
    own |= declared
    eased = _in_the_way(settings.effective | own)
    return Inheritance(own | eased, dict.fromkeys(eased) | own)


def inherit_back(settings: Settings, heir: Settings, shrinks_by: float, max_bytes: int | None) -> Inheritance:
    """For a source that takes its records back, with the configs that clients have had since the cut-over."""
    own = inherit(settings, 1, {}).afterwards
    wanted = {key: own.get(key) for key in (*heir.own, *own) if not key.endswith(_NOT_TAKEN_BACK)}
    if int(retained := wanted.get("retention.bytes") or -1) > 0 and shrinks_by != 1:
        wanted["retention.bytes"] = str(min(round(int(retained) / shrinks_by), INT64_MAX))
    if max_bytes and max_bytes > heir.max_bytes:
        wanted[MAX_MESSAGE_BYTES] = str(max_bytes)
    eased = _in_the_way(settings.effective) | _in_the_way(heir.effective)
    return Inheritance(wanted | eased, dict.fromkeys(eased) | wanted)


async def change_settings(directory: Directory, topic: Topic, wanted: Changes) -> None:
    if not topic.is_pooled:
        return await apply_settings(directory.cluster, topic.stored_name, wanted)

    def changed(own: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in {**own, **wanted}.items() if value is not None}

    return await pools.configure(directory.store, Chooser(directory.store), topic.registration, changed)


def as_tenant(
    directory: Directory, source: Topic, found: Settings, declared: Mapping[str, str]
) -> dict[str, str]:
    """A topic's configs as its clients have them, which is how a pool keeps them.

    `retention.bytes` is not divided among lanes, since one of them may hold it all.
    """
    own = {
        key: value
        for key, value in found.own.items()
        if not key.endswith((UNCLEAN_ELECTION, *_NOT_INHERITED))
    }
    if own.pop(MAX_MESSAGE_BYTES, None) and not inherits_limit(directory, source, found):
        own[MAX_MESSAGE_BYTES] = str(promised_bytes(directory, source, found))
    return own | dict(declared)


async def apply_settings(cluster: Cluster, topic: str, wanted: Changes) -> None:
    """Changes what differs, and waits until the brokers that hold the topic have heard."""
    if not (changes := (await read_settings(cluster, topic)).lacks(wanted)):
        return
    result = await requests.alter_configs(cluster, topic, changes, validate_only=False)
    requests.check(result.error_code, f"changing the configs of {topic}", result.error_message)
    rows = (await cluster.describe([topic]))[topic].partitions
    holders = {broker for row in rows for broker in row.replica_nodes}

    async def attempt() -> None:
        for broker in holders.intersection(cluster.live):
            heard = (await _describe(await cluster.connection(broker, "control"), topic)).own
            if any(heard.get(key) != wanted[key] for key in _EASED.keys() & wanted.keys()):
                raise KafkaError(
                    ErrorCode.request_timed_out, f"broker {broker} lacks the new configs of {topic}"
                )

    await requests.retrying(cluster, [], attempt)
    await asyncio.sleep(_SETTLING_SECONDS)


async def refusal_of(cluster: Cluster, topic: str, changes: Changes) -> str | None:
    """Why the broker would refuse these changes. It makes none."""
    if not changes:
        return None
    result = await requests.alter_configs(cluster, topic, changes, validate_only=True)
    if result.error_code in REFUSALS:
        return str(result.error_message or error_name(result.error_code))
    requests.check(result.error_code, f"changing the configs of {topic}", result.error_message)
    return None


def _in_the_way(settings: Mapping[str, str]) -> dict[str, str]:
    return {key: eased for key, eased in _EASED.items() if settings.get(key, eased) != eased}


async def _describe(connection: Connection, topic: str) -> Settings:
    resource = {"resource_type": requests.TOPIC_RESOURCE, "resource_name": topic, "configuration_keys": None}
    (result,) = (await connection.call(Api.DESCRIBE_CONFIGS, {"resources": [resource]})).results
    requests.check(result.error_code, f"describing the configs of {topic}")
    known = [each for each in result.configs if each.value is not None]
    return Settings(
        {each.name: each.value for each in known},
        {each.name: each.value for each in known if each.config_source == requests.SET_ON_TOPIC},
    )
