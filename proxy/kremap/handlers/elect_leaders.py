"""ElectLeaders."""

from kremap.control.routes import Refusal
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, translate_rows
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message


@translates(
    Api.ELECT_LEADERS, "Elects the leader of a lane's physical partition. Unclean elections are refused."
)
async def elect_leaders(call: Call) -> Message:
    asks = Shape("topic_partitions", "topic", index=None)
    answers = Shape("replica_election_results", "topic", "partition_result", "partition_id")
    if not getattr(call.message, "election_type", 0):
        return await translate_rows(call, asks, answers)
    refusal = Refusal(ErrorCode.policy_violation, "kremap: an unclean election would give offsets out twice")
    if call.message.topic_partitions is None:
        call.client.report(call.request, refusal.error, refusal.message)
        return {"error_code": refusal.error}
    return await translate_rows(call, asks, answers, refusal=refusal)
