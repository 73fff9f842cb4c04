"""ConsumerGroupDescribe (KIP-848)."""

from kremap.handlers import patterns
from kremap.handlers.assignments import as_virtual, by_topic
from kremap.handlers.client import Client
from kremap.handlers.declare import Call, translates
from kremap.wire.api import Api
from kremap.wire.messages import Message, revise


@translates(Api.CONSUMER_GROUP_DESCRIBE, "Assignments are expanded to lanes.")
async def consumer_group_describe(call: Call) -> Message:
    response = await call.forward()
    groups = [
        revise(group, members=[await _describe_member(call.client, member) for member in group.members])
        for group in response.groups
    ]
    return revise(response, groups=groups)


async def _describe_member(client: Client, member: Message) -> Message:
    changes: dict[str, object] = {}
    for field in ("assignment", "target_assignment"):
        virtual = await as_virtual(client, by_topic(getattr(member, field).topic_partitions))
        routes = await client.routes(virtual)
        rows = [
            {"topic_id": key, "topic_name": routes[key].name, "partitions": virtual[key]} for key in virtual
        ]
        changes[field] = {"topic_partitions": rows}
    client_names = client.backend.catalog.client_names()
    names = [client_names.get(name, name) for name in member.subscribed_topic_names]
    regex = member.subscribed_topic_regex and patterns.as_written(member.subscribed_topic_regex)
    return revise(member, subscribed_topic_names=names, subscribed_topic_regex=regex, **changes)
