"""DeleteTopics."""

from kremap.control.routes import Refusal, Remapped, Route
from kremap.handlers.client import Client
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import protected
from kremap.log.state import intent_record
from kremap.upstream.cluster import NO_ID
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey


@translates(
    Api.DELETE_TOPICS, "Also removes the mapping and the offsets. Refused while a migration's source exists."
)
async def delete_topics(call: Call) -> Message:
    rows = (
        [{"name": name} for name in call.message.topic_names]
        if hasattr(call.message, "topic_names")
        else call.message.topics
    )
    keys: list[TopicKey] = [fields["name"] or fields.get("topic_id") or NO_ID for fields in map(revise, rows)]
    await call.client.view.catch_up()
    routes, backend = await call.client.routes(keys), call.client.backend
    refused = [key for key in keys if isinstance(key, str) and key in backend.catalog.refusals]
    # A topic that kremap refuses to serve can still be deleted.
    homes = await backend.catalog.locate(refused)
    forwarded, results, names = [], [], {}
    for key in keys:
        route = await _deletable(call.client, routes[key])
        if isinstance(route, Refusal) and route.name not in backend.catalog.refusals:
            results.append(_deletion(key) | {"error_code": route.error, "error_message": route.message})
            continue
        stored = homes.get(route.name or "", route.name) if isinstance(route, Refusal) else route.stored_name
        forwarded.append(stored if isinstance(key, str) and stored else key)
        names[stored] = route
    response = await call.forward(topic_names=forwarded, topics=[_deletion(key) for key in forwarded])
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


async def _deletable(client: Client, route: Route) -> Route:
    if isinstance(route, Remapped) and (
        older := await client.backend.catalog.namesakes(route, client.upstream)
    ):
        message = (
            f"kremap: {route.name} lives in {route.stored_name}, and its source {older[0]} still exists; "
            f"to delete the source, run `kremap migrate {route.name} --drop-source`"
        )
        return Refusal(ErrorCode.policy_violation, message, route.name)
    return protected(route)


def _deletion(key: TopicKey) -> dict[str, object]:
    return {"name": key} if isinstance(key, str) else {"name": None, "topic_id": key}
