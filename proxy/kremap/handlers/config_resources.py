"""The resources that a request about configs names."""

from typing import Any

from kremap.control.routes import Refusal, Route
from kremap.handlers.declare import Call
from kremap.handlers.rows import own_routes
from kremap.upstream.requests import TOPIC_RESOURCE
from kremap.wire.messages import Message, revise


async def routes_of_resources(call: Call) -> list[Route | None]:
    """One per resource: None for those that are no topic."""
    resources = call.message.resources
    routes = await own_routes(
        call.client, (each.resource_name for each in resources if each.resource_type == TOPIC_RESOURCE)
    )
    return [
        routes[each.resource_name] if each.resource_type == TOPIC_RESOURCE else None for each in resources
    ]


def renamed(result: Message, name: str) -> dict[str, Any]:
    """The broker's row for a topic that the client knows by another name."""
    message = result.error_message and result.error_message.replace(result.resource_name, name)
    return revise(result, resource_name=name, error_message=message)


def refused(call: Call, resource: Message, refusal: Refusal) -> Message:
    call.client.report(call.request, refusal.error, refusal.message, refusal)
    return revise(resource, error_code=refusal.error, error_message=refusal.message, configs=())
