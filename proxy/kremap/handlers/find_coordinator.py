"""FindCoordinator."""

from kremap.handlers.declare import Call, translates
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise


@translates(Api.FIND_COORDINATOR, "Coordinators have the proxy's addresses.")
async def find_coordinator(call: Call) -> Message:
    response = await call.forward()
    rows = getattr(response, "coordinators", [response])
    addresses = await call.client.advertise(row.node_id for row in rows if not row.error_code)
    nowhere = {"node_id": -1, "host": "", "port": -1}
    coordinators = [
        revise(row, **addresses[row.node_id]._asdict())
        if row.node_id in addresses
        else revise(row, error_code=row.error_code or ErrorCode.coordinator_not_available, **nowhere)
        for row in rows
    ]
    return (
        revise(response, coordinators=coordinators) if hasattr(response, "coordinators") else coordinators[0]
    )
