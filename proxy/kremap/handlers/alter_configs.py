"""AlterConfigs and IncrementalAlterConfigs."""

import re
from typing import NamedTuple

from kremap.control.routes import Refusal, Remapped
from kremap.handlers.config_resources import refused, routes_of_resources
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import protected
from kremap.log.headroom import KAFKA_DEFAULT, MAX_MESSAGE_BYTES, with_headroom
from kremap.log.state import limit_record
from kremap.upstream import requests
from kremap.upstream.requests import TOPIC_RESOURCE
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise

_SET, _DELETE, _APPEND = 0, 1, 2
_NOTE = "A change that would break a remapped topic is refused. `max.message.bytes` gets headroom."


class _NewLimit(NamedTuple):
    value: int
    is_inherited: bool


def breaks_remapping(name: str, value: str) -> str | None:
    if name == "cleanup.policy" and "compact" in value.lower():
        return "a remapped topic can't be compacted"
    if name == "unclean.leader.election.enable" and value.strip().lower() == "true":
        return "a remapped topic can't have unclean leader election: it would give offsets out twice"
    return None


@translates(Api.ALTER_CONFIGS, _NOTE)
@translates(Api.INCREMENTAL_ALTER_CONFIGS, _NOTE)
async def alter_configs(call: Call) -> Message:
    forwarded, results = [], []
    remapped: dict[tuple[int, str], tuple[Remapped, _NewLimit | None]] = {}
    for resource, found in zip(call.message.resources, await routes_of_resources(call), strict=True):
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
            results.append(refused(call, resource, route))
        elif isinstance(route, Remapped):
            limit, configs = await _new_limit(call, route, resource), resource.configs
            if limit:
                own = {
                    "name": MAX_MESSAGE_BYTES,
                    "config_operation": _SET,
                    "value": str(with_headroom(limit.value)),
                }
                configs = [own if each.name == MAX_MESSAGE_BYTES else each for each in configs]
                configs += [own] * (own not in configs)
            forwarded.append(revise(resource, resource_name=route.stored_name, configs=configs))
            remapped[TOPIC_RESOURCE, route.stored_name] = route, limit
        else:
            forwarded.append(resource)
    response = await call.forward(resources=forwarded)
    for result in response.responses:
        topic, limit = remapped.get((result.resource_type, result.resource_name), (None, None))
        results.append(revise(result, resource_name=topic.name) if topic else result)
        if topic and not result.error_code and not call.message.validate_only:
            if limit:
                await call.client.backend.store.write(
                    [limit_record(topic.id, limit.value, inherited=limit.is_inherited)]
                )
            topic.settings_changed()
    return revise(response, responses=results)


async def _new_limit(call: Call, topic: Remapped, resource: Message) -> _NewLimit | None:
    """The `max.message.bytes` that a change gives clients. None if it stays, or the broker will refuse."""
    given = [each for each in resource.configs if each.name == MAX_MESSAGE_BYTES]
    operation: int | None
    if call.request.api is Api.ALTER_CONFIGS:  # which removes all that it doesn't name
        operation, is_removed = _SET, not given
    else:
        operation = given[0].config_operation if given else None
        is_removed = operation == _DELETE
    if is_removed:
        try:
            default, _ = await requests.default_max_bytes(call.client.backend.cluster, topic.stored_name)
        except KafkaError:
            return None
        return _NewLimit(default or KAFKA_DEFAULT, is_inherited=True)
    text = (given[0].value or "").strip() if operation == _SET else ""
    return (
        _NewLimit(int(text), False)
        if re.fullmatch(r"[+]?[0-9]{1,10}", text) and 0 < int(text) < 2**31
        else None
    )
