"""Share groups (KIP-932). They work on topics that pass through, and are refused on remapped ones."""

from kremap.control.routes import PassThrough, Refusal, Remapped
from kremap.handlers.client import Client
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, protected
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise

_REFUSAL = Refusal(ErrorCode.invalid_request, "kremap: a share group can't read a remapped topic")
_NOTE = "Refused for a remapped topic."


async def _refuses(call: Call, names: list[str]) -> bool:
    remapped = [route for route in (await call.client.routes(names)).values() if isinstance(route, Remapped)]
    if remapped:
        call.client.report(call.request, _REFUSAL.error, _REFUSAL.message, remapped[0])
    return bool(remapped)


_ERROR = {"error_code": _REFUSAL.error, "error_message": _REFUSAL.message}


@translates(Api.SHARE_GROUP_HEARTBEAT, _NOTE, treatment="guarded")
async def share_group_heartbeat(call: Call) -> Message:
    if await _refuses(call, call.message.subscribed_topic_names or []):
        return _ERROR | {"assignment": None}
    return await call.forward()


@translates(Api.SHARE_FETCH, f"{_NOTE} Leader hints have the proxy's addresses.", treatment="guarded")
@translates(Api.SHARE_ACKNOWLEDGE, f"{_NOTE} Leader hints have the proxy's addresses.", treatment="guarded")
async def share_fetch(call: Call) -> Message:
    client = call.client
    _require_unchanged(client)
    routes = await client.routes(map(Shape().key_of, call.message.topics))
    client.shared_topics.update(route for route in routes.values() if isinstance(route, PassThrough))
    passing, refused = [], []
    for topic in call.message.topics:  # what is refused must stay out of the broker's session
        if isinstance(route := protected(routes[Shape().key_of(topic)]), PassThrough):
            passing.append(topic)
            continue
        refusal = route if isinstance(route, Refusal) else _REFUSAL
        client.report(call.request, refusal.error, refusal.message, route)
        error = {"error_code": refusal.error, "error_message": refusal.message}
        refused.append(revise(topic, partitions=[revise(row, **error) for row in topic.partitions]))
    response = revise(await call.forward(topics=passing))
    response["responses"] = [*refused, *response["responses"]]
    _require_unchanged(client)  # the request may have waited
    client.backend.cluster.learn_brokers(
        (row.node_id, row.host, row.port, row.rack) for row in response["node_endpoints"]
    )
    endpoints = await client.endpoints(row.node_id for row in response["node_endpoints"])
    return revise(response, node_endpoints=[endpoint._asdict() for endpoint in endpoints])


def _require_unchanged(client: Client) -> None:
    """Closing the connection ends the broker's session, which would go on serving a topic raw."""
    if not all(topic.is_current for topic in client.shared_topics):
        raise KafkaError(ErrorCode.share_session_not_found, "a topic of the share session has changed")


@translates(Api.ALTER_SHARE_GROUP_OFFSETS, _NOTE, treatment="guarded")
@translates(Api.DELETE_SHARE_GROUP_OFFSETS, _NOTE, treatment="guarded")
async def change_share_group_offsets(call: Call) -> Message:
    return (
        _ERROR
        if await _refuses(call, [topic.topic_name for topic in call.message.topics])
        else await call.forward()
    )


@translates(Api.DESCRIBE_SHARE_GROUP_OFFSETS, _NOTE, treatment="guarded")
async def describe_share_group_offsets(call: Call) -> Message:
    if await _refuses(
        call, [topic.topic_name for group in call.message.groups for topic in group.topics or ()]
    ):
        return {"groups": [_ERROR | {"group_id": group.group_id} for group in call.message.groups]}
    return await call.forward()
