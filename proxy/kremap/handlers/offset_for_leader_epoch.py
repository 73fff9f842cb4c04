"""OffsetForLeaderEpoch (KIP-320)."""

from typing import Any

from kremap.control.routes import Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, translate_rows
from kremap.mapping import VirtualPartition
from kremap.storage.barriers import run_barriers
from kremap.storage.lanes import Fault
from kremap.upstream.requests import grouped
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

_SHAPE = Shape(name="topic", index="partition")
_UNKNOWN = {"leader_epoch": -1, "end_offset": -1}


@translates(
    Api.OFFSET_FOR_LEADER_EPOCH, "Answered with the epoch asked for and the lane's end: no lane is ever cut."
)
async def offset_for_leader_epoch(call: Call) -> Message:
    routes = await call.client.routes(topic.topic for topic in call.message.topics)
    asked = grouped(
        ((route, row.partition), row.leader_epoch)
        for topic in call.message.topics
        for row in topic.partitions
        if isinstance(route := routes[topic.topic], Remapped)
    )
    logs = {log for route, lane in asked if (log := route.log_of(lane))}
    barriers = await run_barriers(call.client.backend.cluster, call.client.upstream, logs)

    def for_lane(topic: Remapped, lane: int, row: dict[str, Any]) -> dict[str, Any]:
        epoch = asked[topic, lane].pop(0)
        if row["error_code"] or (log := topic.log_of(lane)) is None:
            return row
        if isinstance(fault := barriers.get(log, Fault(ErrorCode.not_leader_or_follower)), Fault):
            return _UNKNOWN | {"error_code": fault.error}
        try:
            return {"leader_epoch": epoch, "end_offset": log.bounds(VirtualPartition(lane)).end}
        except KafkaError:
            return _UNKNOWN | {"error_code": ErrorCode.not_leader_or_follower}

    return await translate_rows(call, _SHAPE, _SHAPE, routes=routes, for_lane=for_lane)
