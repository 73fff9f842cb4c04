"""DeleteRecords.

The request goes on with each lane as a partition that doesn't exist, so the broker judges the right. Then a
floor in the log hides the records. Their space is given back later, by `storage.space`.
"""

from typing import Any, NamedTuple

from kremap.config.policies import COMPACT
from kremap.control.leases import Lease
from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, absent, protected, translate_rows
from kremap.log.bounds import Bounded, bounds_entry
from kremap.log.entry import Counters
from kremap.log.levels import POOL_LEVEL
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.pacing import paced
from kremap.storage.barriers import run_barriers
from kremap.storage.entries import write_entries
from kremap.storage.lanes import Barrier, Fault, LaneLog
from kremap.upstream import requests
from kremap.upstream.tasks import now, wall_ms
from kremap.wire.api import Api
from kremap.wire.batch import build_gzipped_batch
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

_TO_THE_END = -1
_PAUSED = "kremap: the topic is paused by a migration"


class _Purge(NamedTuple):
    topic: Remapped
    lane: VirtualPartition  # as the log numbers it
    offset: int
    answer: dict[str, Any]  # the response's row, to be filled in


@translates(Api.DELETE_RECORDS, "A floor hides the records at once, and their space is given back later.")
async def delete_records(call: Call) -> Message:
    client, shape = call.client, Shape()
    routes = await client.routes(topic.name for topic in call.message.topics)
    lease = Lease(client.backend.store, routes)
    routes = {key: _unless_frozen(protected(route)) for key, route in routes.items()}
    response = await translate_rows(call, shape, shape, routes=routes, index_of=_index_of)
    asked = {
        (topic.name, row.partition_index): row.offset
        for topic in call.message.topics
        for row in topic.partitions
    }
    by_log: dict[LaneLog, list[_Purge]] = {}
    for topic in response["topics"]:
        if isinstance(route := routes[topic["name"]], Remapped):
            async for row in paced(topic["partitions"]):
                index, is_allowed = (
                    row["partition_index"],
                    row["error_code"] == ErrorCode.unknown_topic_or_partition,
                )
                if is_allowed and (log := route.log_of(index)):
                    lane = VirtualPartition(route.lanes[index])
                    by_log.setdefault(log, []).append(_Purge(route, lane, asked[topic["name"], index], row))
    for log, barrier in (await run_barriers(client.backend.cluster, client.upstream, by_log)).items():
        try:
            await _purge(call, log, barrier, by_log[log])
        except KafkaError as error:
            for each in by_log[log]:
                _fail(call, each, Fault(error.code, error.message))
    missed = await lease.missed() if by_log and lease.has_ended else set()
    for each in (each for purges in by_log.values() for each in purges if each.topic.name in missed):
        _fail(call, each, Fault(ErrorCode.not_leader_or_follower, _PAUSED))
    return response


def _unless_frozen(route: Route) -> Route:
    if isinstance(route, Refusal) or not route.is_frozen:
        return route
    return Refusal(ErrorCode.not_leader_or_follower, _PAUSED, route.name, route.stored_name)


def _index_of(route: Route, index: int) -> int:
    return index if isinstance(route, PassThrough) else absent(index)


async def _purge(call: Call, log: LaneLog, barrier: Barrier | Fault, purges: list[_Purge]) -> None:
    if isinstance(barrier, Fault):
        raise KafkaError(barrier.error, barrier.message)
    await log.find_start()
    floors: Counters = {}
    allowed = []
    for each in purges:
        earliest, _, end = log.bounds(each.lane)
        offset = end if each.offset == _TO_THE_END else each.offset
        if fault := _objection(call, each.topic, offset, end):
            _fail(call, each, fault)
            continue
        allowed.append(each)
        if offset > earliest:
            floors[each.lane] = VirtualOffset(offset)
    if floors:
        position = await _write(call, log, Bounded(floors))
        await log.reach(position + 1, now() + call.client.backend.config.kafka.request_timeout_ms / 1000)
    for each in allowed:
        each.answer.update(error_code=ErrorCode.none, low_watermark=log.bounds(each.lane).earliest)


def _objection(call: Call, topic: Remapped, offset: int, end: int) -> Fault | None:
    if topic.policy == COMPACT:
        return Fault(ErrorCode.policy_violation, "the topic has cleanup.policy=compact, without delete")
    if call.client.backend.store.state.levels.active < POOL_LEVEL:
        return Fault(
            ErrorCode.policy_violation, f"it needs the format level {POOL_LEVEL}; run `kremap upgrade`"
        )
    return (
        None if 0 <= offset <= end else Fault(ErrorCode.offset_out_of_range, f"the partition ends at {end}")
    )


async def _write(call: Call, log: LaneLog, bounded: Bounded) -> int:
    """As the proxy, since the client may lack Write. In a topic of its own, the proxy may lack it instead."""
    cluster, entry = call.client.backend.cluster, bounds_entry(bounded, log.place.partition, wall_ms())
    try:
        return await write_entries(cluster, log.place, entry)
    except KafkaError as error:
        if error.code != ErrorCode.topic_authorization_failed or log.is_pool:
            raise
    return await requests.write_via(cluster, call.client.upstream, log.place, [build_gzipped_batch([entry])])


def _fail(call: Call, purge: _Purge, fault: Fault) -> None:
    purge.answer.update(error_code=fault.error, low_watermark=-1)
    call.client.report(call.request, fault.error, fault.message, purge.topic, purge.answer["partition_index"])
