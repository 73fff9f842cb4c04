"""DeleteTopics."""

from collections import Counter
from contextlib import suppress
from typing import Any

from kremap.access.rights import Right
from kremap.control import pools
from kremap.control.routes import Pooled, Refusal, Remapped, Route
from kremap.handlers.client import Client
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import protected
from kremap.log.state import intent_record
from kremap.storage.lanes import Fault
from kremap.upstream import requests
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey


@translates(
    Api.DELETE_TOPICS, "Also removes the mapping and the offsets. Refused while a migration's source exists."
)
async def delete_topics(call: Call) -> Message:
    rows = (
        [_deletion(name) for name in call.message.topic_names]
        if hasattr(call.message, "topic_names")
        else [revise(row) for row in call.message.topics]
    )
    named = [[each for each in (row["name"], row.get("topic_id")) if each is not None] for row in rows]
    times = Counter(its[0] for its in named if len(its) == 1)
    keys: list[TopicKey] = [key for key in times if times[key] == 1]
    # Every broker refuses a row that has both a name and an id, or neither.
    forwarded = [row for row, its in zip(rows, named, strict=True) if len(its) != 1]
    await call.client.view.catch_up()
    routes, backend = await call.client.routes(keys), call.client.backend
    refused = [key for key in keys if isinstance(key, str) and key in backend.catalog.refusals]
    # A topic that kremap refuses to serve can still be deleted.
    homes = await backend.catalog.locate(refused)
    results, names = [_repeated(key) for key in times if times[key] > 1], {}
    pooled = {}
    for key in keys:
        route = await _deletable(call.client, routes[key])
        if isinstance(route, Pooled):
            pooled[key] = route
            continue
        if isinstance(route, Refusal) and route.name not in backend.catalog.refusals:
            results.append(
                _deletion(key) | {"error_code": route.partition_error, "error_message": route.message}
            )
            continue
        stored = homes.get(route.name or "", route.name) if isinstance(route, Refusal) else route.stored_name
        forwarded.append(_deletion(stored if isinstance(key, str) and stored else key))
        names[stored] = route
    results += await _delete_pooled(call, pooled) if pooled else []
    response = await call.forward(topic_names=[row["name"] for row in forwarded], topics=forwarded)
    for result in response.responses:
        deleted = names.get(result.name)
        results.append(revise(result, name=deleted.name) if deleted else result)
        if result.error_code:
            continue
        if isinstance(deleted, Remapped):
            await backend.store.write(backend.store.state.tombstones(deleted.id))
            await backend.offsets.drop_topic(deleted.id)
        elif result.name in backend.store.state.intents:
            await backend.store.write([intent_record(result.name, None)])
    return revise(response, responses=results)


async def _delete_pooled(call: Call, topics: dict[TopicKey, Pooled]) -> list[Message]:
    client, backend = call.client, call.client.backend
    faults = await client.rights.refusals(Right.DELETE, {each.name for each in topics.values()})
    doomed = {each.name: each.registration for each in topics.values() if each.name not in faults}
    for topic in (each for each in topics.values() if each.name in doomed):
        for index in topic.extents.by_physical:
            topic.logs[index].use()  # so that the closing entries are counted before they go cold
    try:
        await _require_deletion_enabled(client)
        deleted = await pools.delete(backend.store, doomed.values())
    except KafkaError as fault:
        faults |= dict.fromkeys(doomed, Fault(fault.code, fault.message))
    else:
        faults |= dict.fromkeys(doomed.keys() - deleted, Fault(ErrorCode.unknown_topic_or_partition))
        await backend.offsets.drop_topic(*(doomed[name].topic_id for name in deleted))
    results = []
    for key, topic in topics.items():
        error, message, _ = faults.get(topic.name, Fault(ErrorCode.none))
        if error:
            client.report(call.request, error, message, topic)
        identity = _deletion(key) if error else {"name": topic.name, "topic_id": topic.id}
        results.append(identity | {"error_code": error, "error_message": message})
    return results


async def _require_deletion_enabled(client: Client) -> None:
    settings = {}
    with suppress(KafkaError):
        settings = await requests.broker_settings(client.backend.cluster)
    if settings.get("delete.topic.enable") == "false":
        raise KafkaError(ErrorCode.topic_deletion_disabled, "Topic deletion is disabled.")


async def _deletable(client: Client, route: Route) -> Route:
    if isinstance(route, Remapped) and (
        older := await client.backend.catalog.namesakes(route, client.upstream)
    ):
        message = (
            f"kremap: {route.name} lives in {route.registration.physical_topic}, "
            f"and its source {older[0]} still exists; "
            f"to delete the source, run `kremap migrate {route.name} --drop-source`; "
            f"if that finds it gone, someone has created {older[0]} again, so delete that on the broker"
        )
        return Refusal(ErrorCode.policy_violation, message, route.name)
    return protected(route)


def _repeated(key: TopicKey) -> dict[str, Any]:
    """As a KRaft cluster answers. One with ZooKeeper would delete the topic, past every check here."""
    message = f"Duplicate topic {'name' if isinstance(key, str) else 'id'}."
    return _deletion(key) | {"error_code": ErrorCode.invalid_request, "error_message": message}


def _deletion(key: TopicKey) -> dict[str, Any]:
    return {"name": key} if isinstance(key, str) else {"name": None, "topic_id": key}
