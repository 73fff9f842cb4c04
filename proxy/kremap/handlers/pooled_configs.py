"""A pooled topic's configs. Its own are in its listing, and the fence topic shows the broker's defaults."""

from collections.abc import Mapping, Sequence

from kio.schema.errors import ErrorCode

from kremap.config.rules import FENCE_TOPIC
from kremap.control import pools
from kremap.control.choosing import Chooser
from kremap.control.routes import Pooled, Refusal
from kremap.handlers.config_resources import refused
from kremap.handlers.declare import Call
from kremap.log.tenant_configs import lowered_defaults
from kremap.upstream import requests
from kremap.wire.api import Api
from kremap.wire.errors import KafkaError
from kremap.wire.messages import Message, revise

SET, DELETE, APPEND, SUBTRACT = range(4)
# The broker checks the right and the values before it looks for the topic. It may find a migration's source.
ALLOWED = (ErrorCode.unknown_topic_or_partition, ErrorCode.none)


async def describe_fence(call: Call) -> Sequence[Message]:
    """In the client's version, and with its options."""
    resource = {
        "resource_type": requests.TOPIC_RESOURCE,
        "resource_name": FENCE_TOPIC,
        "configuration_keys": None,
    }
    request, cluster = revise(call.message, resources=[resource]), call.client.backend.cluster
    (result,) = (
        await cluster.ask_any(lambda via: via.call(Api.DESCRIBE_CONFIGS, request, call.version))
    ).results
    requests.check(result.error_code, f"describing the configs of {FENCE_TOPIC}")
    configs: Sequence[Message] = result.configs
    return configs


def as_described(
    call: Call, topic: Pooled, keys: Sequence[str] | None, defaults: Sequence[Message]
) -> list[Message]:
    own = dict(topic.registration.configs)
    own |= lowered_defaults(topic.pool.settings, own, topic.pool.defaults)

    def overridden(config: Message) -> Message:
        value, source = own[config.name], requests.SET_ON_TOPIC
        synonyms = [
            {"name": config.name, "value": value, "source": source},
            *requests.inherited_synonyms(config),
        ]
        return revise(
            config, value=value, config_source=source, synonyms=synonyms * call.message.include_synonyms
        )

    return [
        overridden(each) if each.name in own else each for each in defaults if not keys or each.name in keys
    ]


async def alter_pooled(call: Call, asked: Sequence[tuple[Message, Pooled]]) -> list[Message]:
    """A result for each resource."""
    if not asked:
        return []
    response = await call.forward(resources=[resource for resource, _ in asked], validate_only=True)
    answers, chooser = (
        {each.resource_name: each for each in response.responses},
        Chooser(call.client.backend.store),
    )
    results = []
    for resource, topic in asked:
        if (answer := answers[topic.name]).error_code not in ALLOWED:
            results.append(answer)
            continue
        try:
            await _alter(call, resource, topic, chooser)
            results.append(revise(answer, error_code=ErrorCode.none, error_message=None))
        except KafkaError as error:
            results.append(refused(call, resource, Refusal(error.code, error.message, topic.name)))
    return results


async def _alter(call: Call, resource: Message, topic: Pooled, chooser: Chooser) -> None:
    defaults, is_whole = await chooser.defaults(), call.request.api is Api.ALTER_CONFIGS
    await pools.configure(
        call.client.backend.store,
        chooser,
        topic.registration,
        lambda own: _changed({} if is_whole else own, resource.configs, defaults),
        validate_only=call.message.validate_only,
    )


def _changed(own: dict[str, str], changes: Sequence[Message], defaults: Mapping[str, str]) -> dict[str, str]:
    for change in changes:
        key, operation = change.name, getattr(change, "config_operation", SET)
        if operation == DELETE or change.value is None:
            own.pop(key, None)
        elif operation == SET:
            own[key] = change.value.strip()
        else:
            held, given = _items(own.get(key, defaults.get(key, ""))), _items(change.value)
            own[key] = ",".join(
                held | given if operation == APPEND else (each for each in held if each not in given)
            )
    return own


def _items(text: str) -> dict[str, None]:
    return dict.fromkeys(filter(None, map(str.strip, text.split(","))))
