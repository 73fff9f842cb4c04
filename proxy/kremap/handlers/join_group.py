"""JoinGroup. A classic group assigns virtual partitions by itself."""

from kremap.groups.members import subscription
from kremap.handlers.assignments import MIXED, any_remapped, members_of
from kremap.handlers.declare import Call, translates
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message


@translates(
    Api.JOIN_GROUP, "Relayed, unless the join would mix protocols over a remapped topic.", treatment="guarded"
)
async def join_group(call: Call) -> Message:
    client, asked = call.client, call.message
    if asked.protocol_type == "consumer" and (members := await members_of(client, asked.group_id)):
        subscribed = [name for protocol in asked.protocols for name in subscription(protocol.metadata)]
        theirs = [row.topic_id for member in members for row in member.target_assignment.topic_partitions]
        owners = await client.backend.offsets.read_owners(asked.group_id, may_lag=True)
        has_lanes = any(member.member_id in owners.rows for member in members)
        if has_lanes or await any_remapped(client, [*subscribed, *theirs]):
            client.report(call.request, ErrorCode.inconsistent_group_protocol, MIXED)
            return {
                "error_code": ErrorCode.inconsistent_group_protocol,
                "member_id": asked.member_id,
                "protocol_name": "",
            }
    return await call.forward()
