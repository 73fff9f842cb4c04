"""DeleteGroups."""

from kremap.handlers.declare import Call, translates
from kremap.upstream.tasks import now
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message


@translates(Api.DELETE_GROUPS, "Also removes the group's offsets in remapped topics.")
async def delete_groups(call: Call) -> Message:
    response = await call.forward()
    for result in response.results:
        # The broker says that a group is not found only to a client that may delete it. That may be the
        # second try of a deletion that was cut short before this point.
        if result.error_code in (ErrorCode.none, ErrorCode.group_id_not_found):
            group = await call.client.read_offsets(result.group_id)
            lanes = {topic_id: group.lanes_in(topic_id) for topic_id in group.topic_ids}
            await call.client.remove_offsets(result.group_id, lanes, now())
    return response
