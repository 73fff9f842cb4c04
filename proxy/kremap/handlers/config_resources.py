"""The resources that a request about configs names."""

from kremap.control.routes import PassThrough, Refusal, Route
from kremap.handlers.declare import Call
from kremap.upstream.cluster import NO_ID
from kremap.upstream.requests import TOPIC_RESOURCE
from kremap.wire.messages import Message, revise


async def routes_of_resources(call: Call) -> list[Route | None]:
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


def refused(call: Call, resource: Message, refusal: Refusal) -> Message:
    call.client.report(call.request, refusal.error, refusal.message, refusal)
    return revise(resource, error_code=refusal.error, error_message=refusal.message, configs=())
