"""Configs: of remapped topics as their clients have them, and of brokers without their addresses."""

import re

from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import protected, routes_of_stored
from kremap.log.registration import HEADROOM
from kremap.log.state import limit_record
from kremap.upstream.cluster import NO_ID
from kremap.upstream.requests import BROKER_RESOURCE, TOPIC_RESOURCE
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise

MAX_MESSAGE_BYTES = "max.message.bytes"

_SET, _APPEND = 0, 2
_NAMES_AN_ADDRESS = re.compile(r"(^|\.)(listeners|voters|servers|connect|host\.name|hostname|url)$")
_HOLDS_AN_ADDRESS = re.compile(r"://[^\s,]|[\w\]]:\d{4,5}\b")


def with_headroom(limit: int) -> str:
    return str(min(limit + HEADROOM, 2**31 - 1))


def breaks_remapping(name: str, value: str) -> str | None:
    if name == "cleanup.policy" and "compact" in value.lower():
        return "a remapped topic can't be compacted"
    if name == "unclean.leader.election.enable" and value.strip().lower() == "true":
        return "a remapped topic can't have unclean leader election: it would give offsets out twice"
    return None


async def _routes(call: Call) -> list[Route | None]:
    """One per resource: None for those that are no topic.

    The rights to a topic's configs don't imply the right to describe it, so the proxy looks for itself.
    """
    resources, catalog = call.message.resources, call.client.backend.catalog
    async with call.client.in_time():
        found = await catalog.find(
            each.resource_name for each in resources if each.resource_type == TOPIC_RESOURCE
        )
    routes: dict[str, Route] = {
        # Of a topic that is missing, or that the proxy may not see, the broker has the right thing to say.
        name: PassThrough(name, NO_ID) if topic.error_code and topic.name == name else route
        for name, (route, topic) in found.items()
    }
    return [
        routes[each.resource_name] if each.resource_type == TOPIC_RESOURCE else None for each in resources
    ]


def _refused(call: Call, resource: Message, refusal: Refusal) -> Message:
    call.client.report(call.request, refusal.error, refusal.message, refusal)
    return revise(resource, error_code=refusal.error, error_message=refusal.message, configs=())


@translates(
    Api.DESCRIBE_CONFIGS, "`max.message.bytes` is shown without its headroom. Brokers' addresses are hidden."
)
async def describe_configs(call: Call) -> Message:
    forwarded, results, remapped = [], [], {}
    for resource, route in zip(call.message.resources, await _routes(call), strict=True):
        if isinstance(route, Refusal):
            results.append(_refused(call, resource, route))
        else:
            forwarded.append(revise(resource, resource_name=route.stored_name) if route else resource)
        if isinstance(route, Remapped):
            remapped[TOPIC_RESOURCE, route.stored_name] = route
    response = await call.forward(resources=forwarded)
    for result in response.results:
        if topic := remapped.get((result.resource_type, result.resource_name)):
            limit = call.client.backend.store.state.limits.get(topic.id)
            configs = [_without_headroom(config, limit) for config in result.configs]
            results.append(revise(result, resource_name=topic.name, configs=configs))
        elif result.resource_type == BROKER_RESOURCE:
            results.append(revise(result, configs=[_without_addresses(config) for config in result.configs]))
        else:
            results.append(result)
    return revise(response, results=results)


def _without_headroom(config: Message, limit: int | None) -> Message:
    if config.name != MAX_MESSAGE_BYTES or limit is None or config.value != with_headroom(limit):
        return config
    synonyms = [
        revise(each, value=str(limit)) if each.value == config.value else each for each in config.synonyms
    ]
    return revise(config, value=str(limit), synonyms=synonyms)


def _without_addresses(config: Message) -> Message:
    values = [each.value for each in (config, *config.synonyms) if each.value]
    if values and (_NAMES_AN_ADDRESS.search(config.name) or any(map(_HOLDS_AN_ADDRESS.search, values))):
        return revise(
            config,
            value=None,
            is_sensitive=True,
            synonyms=[revise(each, value=None) for each in config.synonyms],
        )
    return config


_NOTE = "A change that would break a remapped topic is refused. `max.message.bytes` gets headroom."


@translates(Api.ALTER_CONFIGS, _NOTE)
@translates(Api.INCREMENTAL_ALTER_CONFIGS, _NOTE)
async def alter_configs(call: Call) -> Message:
    forwarded, results = [], []
    remapped: dict[tuple[int, str], tuple[Remapped, int | None]] = {}
    for resource, found in zip(call.message.resources, await _routes(call), strict=True):
        route = found and protected(found)
        changes = {
            each.name: each.value or ""
            for each in resource.configs
            if getattr(each, "config_operation", _SET) in (_SET, _APPEND)
        }
        if isinstance(route, Remapped) and (
            reasons := [*filter(None, map(breaks_remapping, changes, changes.values()))]
        ):
            route = Refusal(ErrorCode.invalid_config, f"kremap: {reasons[0]}", route.name)
        if isinstance(route, Refusal):
            results.append(_refused(call, resource, route))
        elif isinstance(route, Remapped):
            given = changes.get(MAX_MESSAGE_BYTES, "").strip()
            limit = int(given) if re.fullmatch(r"[0-9]{1,10}", given) and int(given) < 2**31 else None
            configs = [
                revise(each, value=with_headroom(limit))
                if limit is not None and each.name == MAX_MESSAGE_BYTES
                else each
                for each in resource.configs
            ]
            forwarded.append(revise(resource, resource_name=route.stored_name, configs=configs))
            remapped[TOPIC_RESOURCE, route.stored_name] = route, limit
        else:
            forwarded.append(resource)
    response = await call.forward(resources=forwarded)
    for result in response.responses:
        topic, limit = remapped.get((result.resource_type, result.resource_name), (None, None))
        results.append(revise(result, resource_name=topic.name) if topic else result)
        if topic and not result.error_code and not call.message.validate_only:
            await call.client.backend.store.write([limit_record(topic.id, limit)] if limit else [])
            topic.settings_changed()
    return revise(response, responses=results)


@translates(Api.LIST_CONFIG_RESOURCES, "Topics have the names that clients use.")
async def list_config_resources(call: Call) -> Message:
    response = await call.forward()
    renamed = {
        each
        for pair in call.client.backend.catalog.client_names().items()
        if len({*pair}) > 1
        for each in pair
    }

    def is_renamed(resource: Message) -> bool:
        return (
            getattr(resource, "resource_type", None) == TOPIC_RESOURCE and resource.resource_name in renamed
        )

    listed = response.config_resources
    routes = await routes_of_stored(call.client, (each.resource_name for each in listed if is_renamed(each)))
    visible = [{"resource_type": TOPIC_RESOURCE, "resource_name": route.name} for route in routes.values()]
    return revise(response, config_resources=[*(each for each in listed if not is_renamed(each)), *visible])
