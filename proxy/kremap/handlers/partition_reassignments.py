"""AlterPartitionReassignments and ListPartitionReassignments (KIP-455)."""

from kremap.control.routes import Refusal
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, refuse_lanes, routes_for_operators, translate_rows
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message


@translates(
    Api.ALTER_PARTITION_REASSIGNMENTS,
    "Refused for a remapped topic, whose lanes move together.",
    treatment="guarded",
)
async def alter_partition_reassignments(call: Call) -> Message:
    refusal = Refusal(
        ErrorCode.policy_violation, "kremap: reassign the physical partitions, directly on the broker"
    )
    return await refuse_lanes(call, Shape(), Shape(topics="responses"), refusal)


@translates(
    Api.LIST_PARTITION_REASSIGNMENTS, "A physical partition's reassignment is that of each of its lanes."
)
async def list_partition_reassignments(call: Call) -> Message:
    routes = await routes_for_operators(call.client, (topic.name for topic in call.message.topics or ()))
    return await translate_rows(
        call, Shape(partitions="partition_indexes", index=None), Shape(), routes=routes
    )
