"""DescribeProducers (KIP-664)."""

from typing import Any

from kremap.control.routes import Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, translate_rows
from kremap.log.producers import sequence_after
from kremap.mapping import VirtualPartition
from kremap.storage.barriers import run_barriers
from kremap.storage.lanes import Fault, LaneLog
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise

_MOVED = Fault(ErrorCode.not_leader_or_follower)


@translates(Api.DESCRIBE_PRODUCERS, "Each lane's own producers, sequence numbers and open transactions.")
async def describe_producers(call: Call) -> Message:
    routes = await call.client.routes(topic.name for topic in call.message.topics)
    logs = {
        log
        for topic in call.message.topics
        for index in topic.partition_indexes
        if isinstance(route := routes[topic.name], Remapped) and (log := route.log_of(index))
    }
    barriers = await run_barriers(call.client.backend.cluster, call.client.upstream, logs)

    def for_lane(topic: Remapped, lane: int, row: dict[str, Any]) -> dict[str, Any]:
        if row["error_code"] or (log := topic.log_of(lane)) is None:
            return row
        if isinstance(fault := barriers.get(log, _MOVED), Fault):
            return revise(row, error_code=fault.error, error_message=fault.message, active_producers=())
        producers = (_in_lane(log, VirtualPartition(lane), each) for each in row["active_producers"])
        return revise(row, active_producers=[each for each in producers if each])

    return await translate_rows(
        call, Shape(partitions="partition_indexes", index=None), Shape(), for_lane=for_lane
    )


def _in_lane(log: LaneLog, lane: VirtualPartition, physical: Message) -> Message | None:
    if (found := log.last_batch(lane, physical.producer_id)) is None:
        return None
    last, transaction_start = found
    return revise(
        physical,
        producer_epoch=last.epoch,
        last_sequence=sequence_after(last.next_sequence, -1),
        last_timestamp=last.timestamp,
        current_txn_start_offset=transaction_start,
    )
