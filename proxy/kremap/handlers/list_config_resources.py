"""ListConfigResources (KIP-1142)."""

from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import routes_of_stored
from kremap.upstream.requests import TOPIC_RESOURCE
from kremap.wire.api import Api
from kremap.wire.messages import Message, revise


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
