"""AlterConfigs and IncrementalAlterConfigs."""

import re
from typing import Any, NamedTuple

from kremap.control.routes import Pooled, Refusal, Remapped, Route
from kremap.handlers.config_resources import refused, renamed, routes_of_resources
from kremap.handlers.declare import Call, translates
from kremap.handlers.pooled_configs import APPEND, DELETE, SET, alter_pooled
from kremap.handlers.rows import protected
from kremap.log.headroom import KAFKA_DEFAULT, MAX_MESSAGE_BYTES, with_headroom
from kremap.log.safeguards import UNCLEAN_ELECTION
from kremap.log.state import limit_record
from kremap.upstream import requests
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise

_INVALID = "refused-by-kremap"
_NOTE = "A change that would break a remapped topic is refused. `max.message.bytes` gets headroom."


class _NewLimit(NamedTuple):
    value: int
    is_inherited: bool


class _Change(NamedTuple):
    """What becomes of one resource of a request."""

    forwarded: Message | None
    refusal: Refusal | None = None
    topic: Remapped | None = None  # if one is to change
    limit: _NewLimit | None = None


def breaks_remapping(name: str, value: str) -> str | None:
    if name == "cleanup.policy" and "compact" in value.lower():
        return "a remapped topic can't be compacted, but for one in a compacted pool"
    if name == UNCLEAN_ELECTION and value.strip().lower() == "true":
        return "a remapped topic can't have unclean leader election: it would give offsets out twice"
    return None


@translates(Api.ALTER_CONFIGS, _NOTE)
@translates(Api.INCREMENTAL_ALTER_CONFIGS, _NOTE)
async def alter_configs(call: Call) -> Message:
    every = list(zip(call.message.resources, await routes_of_resources(call), strict=True))
    pooled = await alter_pooled(call, [(each, route) for each, route in every if isinstance(route, Pooled)])
    others = await _alter(call, [(each, route) for each, route in every if not isinstance(route, Pooled)])
    results = {True: iter(pooled), False: iter(others.pop("responses"))}
    return others | {"responses": [next(results[isinstance(route, Pooled)]) for _, route in every]}


async def _alter(call: Call, asked: list[tuple[Message, Route | None]]) -> dict[str, Any]:
    results = []
    changes = [await _change(call, resource, route and protected(route)) for resource, route in asked]
    response = await call.forward(resources=[each.forwarded for each in changes if each.forwarded])
    answers = {(each.resource_type, each.resource_name): each for each in response.responses}
    for (resource, _), (forwarded, refusal, topic, limit) in zip(asked, changes, strict=True):
        result: Message = forwarded and answers[resource.resource_type, forwarded["resource_name"]]
        if refusal and (not result or result.error_code in (ErrorCode.none, refusal.error)):
            results.append(refused(call, resource, refusal))
            continue
        if limit and topic and result.error_code == ErrorCode.policy_violation:  # it may be the headroom
            (result,) = (
                await call.forward(resources=[revise(resource, resource_name=topic.stored_name)])
            ).responses
        results.append(renamed(result, resource.resource_name))
        if topic and not result.error_code and not call.message.validate_only:
            if limit:
                await call.client.backend.store.write(
                    [limit_record(topic.id, limit.value, inherited=limit.is_inherited)]
                )
            topic.settings_changed()
    return revise(response, responses=results)


async def _change(call: Call, resource: Message, route: Route | None) -> _Change:
    if isinstance(route, Refusal):
        return _Change(None, route)
    forwarded = revise(resource, resource_name=route.stored_name if route else resource.resource_name)
    if not isinstance(route, Remapped):
        return _Change(forwarded)
    reasons = {
        each: reason
        for each in resource.configs
        if getattr(each, "config_operation", SET) in (SET, APPEND)
        and (reason := breaks_remapping(each.name, each.value or ""))
    }
    if reasons:  # with a value that it can't take, the broker changes nothing, and still checks the rest
        configs = [revise(each, value=_INVALID) if each in reasons else each for each in resource.configs]
        refusal = Refusal(ErrorCode.invalid_config, f"kremap: {next(iter(reasons.values()))}", route.name)
        return _Change(forwarded | {"configs": configs}, refusal)
    if limit := await _new_limit(call, route, resource):
        own = {"name": MAX_MESSAGE_BYTES, "config_operation": SET, "value": str(with_headroom(limit.value))}
        configs = [own if each.name == MAX_MESSAGE_BYTES else each for each in resource.configs]
        forwarded["configs"] = configs + [own] * (own not in configs)
    return _Change(forwarded, None, route, limit)


async def _new_limit(call: Call, topic: Remapped, resource: Message) -> _NewLimit | None:
    """The `max.message.bytes` that a change gives clients. None if it stays, or the broker will refuse."""
    given = [each for each in resource.configs if each.name == MAX_MESSAGE_BYTES]
    operation: int | None
    if call.request.api is Api.ALTER_CONFIGS:  # which removes all that it doesn't name
        operation, is_removed = SET, not given
    else:
        operation = given[0].config_operation if given else None
        is_removed = operation == DELETE
    if is_removed:
        try:
            default, _ = await requests.default_max_bytes(call.client.backend.cluster, topic.stored_name)
        except KafkaError:
            return None
        return _NewLimit(default or KAFKA_DEFAULT, is_inherited=True)
    text = (given[0].value or "").strip() if operation == SET else ""
    return (
        _NewLimit(int(text), False)
        if re.fullmatch(r"[+]?[0-9]{1,10}", text) and 0 < int(text) < 2**31
        else None
    )
