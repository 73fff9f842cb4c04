"""DeleteRecords."""

from kremap.control.routes import Refusal
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, refuse_lanes
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message


@translates(
    Api.DELETE_RECORDS, "Refused for a remapped topic, whose lanes share one log start.", treatment="guarded"
)
async def delete_records(call: Call) -> Message:
    refusal = Refusal(ErrorCode.policy_violation, "kremap can't delete the records of one virtual partition")
    return await refuse_lanes(call, Shape(), Shape(), refusal)
