"""ListOffsets.

It is the physical question, a barrier, and then "what were the counters there?". Departures from Kafka:
answers carry no leader epoch, and the MAX_TIMESTAMP query is refused.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from kremap.access.rights import Right
from kremap.control.routes import Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, translate_rows
from kremap.mapping import VirtualPartition
from kremap.pacing import paced
from kremap.storage.barriers import ask_offsets, check_epoch, run_barriers
from kremap.storage.lanes import Barrier, Fault, LaneLog, TimeSearch
from kremap.telemetry import metrics
from kremap.upstream import requests
from kremap.upstream.requests import EARLIEST, LATEST
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.list_offsets import Listed
from kremap.wire.messages import Message

_EARLIEST_LOCAL, _LATEST_TIERED, _EARLIEST_PENDING_UPLOAD = -4, -5, -6
# The special timestamps that are served, and the first version that has each.
_SINCE = {LATEST: 0, EARLIEST: 0, _EARLIEST_LOCAL: 8, _LATEST_TIERED: 9, _EARLIEST_PENDING_UPLOAD: 11}

_NOT_FOUND = {"timestamp": -1, "offset": -1}
_UNSUPPORTED = Fault(ErrorCode.unsupported_version, "a remapped topic can't answer this query")
_LOGS_AT_ONCE = 8  # each may be reading a block


class _Question(NamedTuple):
    topic: Remapped
    log: LaneLog
    lane: VirtualPartition  # as the log numbers it
    row: Message
    answer: dict[str, Any]  # the response's row, to be filled in


_Physical = dict[tuple[LaneLog, int], Listed]  # the broker's answers, by the timestamp that was asked for


@translates(Api.LIST_OFFSETS, "Answered in virtual offsets. The MAX_TIMESTAMP query is refused.")
async def list_offsets(call: Call) -> Message:
    response, by_log = await _split(call)
    physical = await _ask_physically(call, by_log)
    barriers = await run_barriers(call.client.backend.cluster, call.client.upstream, by_log)
    metrics.offsets_translated.value += sum(map(len, by_log.values()))
    unanswered = iter(by_log)

    async def answer_logs() -> None:
        async for log in paced(unanswered):
            await _answer_lanes(call, log, by_log[log], barriers[log], physical)

    await asyncio.gather(*(answer_logs() for _ in range(min(len(by_log), _LOGS_AT_ONCE))))
    return response


async def _split(call: Call) -> tuple[Message, dict[LaneLog, list[_Question]]]:
    """Leaves a row to fill for each lane, and has the broker answer for all other partitions."""
    topics = call.message.topics
    routes = await call.client.routes(topic.name for topic in topics)
    routes = await call.client.rights.screen(Right.DESCRIBE, routes)
    others = []
    asked: dict[str, dict[int, _Question]] = {}
    async for topic in paced(topics):
        route, rest = routes[topic.name], []
        async for row in paced(topic.partitions):
            lane = row.partition_index
            if not (isinstance(route, Remapped) and (log := route.log_of(lane))):
                rest.append(row)
            elif repeated := asked.setdefault(topic.name, {}).get(lane):
                repeated.answer["error_code"] = ErrorCode.invalid_request
            else:
                answer = _NOT_FOUND | {"partition_index": lane, "error_code": 0}
                asked[topic.name][lane] = _Question(
                    route, log, VirtualPartition(route.lanes[lane]), row, answer
                )
        if rest or not isinstance(route, Remapped):
            others.append(replace(topic, partitions=rest))
    lanes = {name: [each.answer for each in questions.values()] for name, questions in asked.items()}
    response: dict[str, Any] = {"topics": []}
    if others:
        rest_of_call = call._replace(message=replace(call.message, topics=others))
        response = await translate_rows(rest_of_call, Shape(), Shape(), routes=routes)
    for topic in response["topics"]:
        topic["partitions"] += lanes.pop(topic["name"], ())
    response["topics"] += [Shape().topic(*each) for each in lanes.items()]
    return response, await _by_log(call, chain.from_iterable(map(dict.values, asked.values())))


async def _by_log(call: Call, questions: Iterable[_Question]) -> dict[LaneLog, list[_Question]]:
    """Without those that are errors as they stand."""
    by_log: dict[LaneLog, list[_Question]] = {}
    async for question in paced(questions):
        timestamp = question.row.timestamp
        if question.answer["error_code"]:
            continue
        if timestamp < 0 and _SINCE.get(timestamp, call.version + 1) > call.version:
            _fail(call, question, _UNSUPPORTED)
        else:
            by_log.setdefault(question.log, []).append(question)
    return by_log


async def _ask_physically(call: Call, by_log: dict[LaneLog, list[_Question]]) -> _Physical:
    """A request can ask one thing of a partition, so lanes with different timestamps take several.

    The answer for one time also holds for later ones, up to that of the record that it names.
    """
    found: _Physical = {}
    unasked = {
        log: sorted({each.row.timestamp for each in questions} - {LATEST}, reverse=True)
        for log, questions in by_log.items()
    }
    while unasked := {log: times for log, times in unasked.items() if times}:
        asking = {log: times[-1] for log, times in unasked.items()}
        answers = await ask_offsets(call.client.backend.cluster, call.client.upstream, asking)
        for log, times in unasked.items():
            timestamp = times.pop()
            row = found[log, timestamp] = answers[log.place]
            if timestamp == EARLIEST and not row.error_code:
                log.note_log_start(row.offset)
            while timestamp >= 0 and times and (row.offset < 0 or times[-1] <= row.timestamp):
                found[log, times.pop()] = row
    return found


async def _answer_lanes(
    call: Call, log: LaneLog, questions: list[_Question], barrier: Barrier | Fault, physical: _Physical
) -> None:
    cluster, committed = call.client.backend.cluster, getattr(call.message, "isolation_level", 0) == 1
    searches: list[tuple[_Question, TimeSearch]] = []
    tiered: dict[int, list[_Question]] = {}  # by their special timestamp
    start_fault = None
    if isinstance(barrier, Barrier) and any(each.row.timestamp != LATEST for each in questions):
        try:
            await log.find_start()
        except KafkaError as error:
            start_fault = error
    async for question in paced(questions):
        timestamp, epoch = question.row.timestamp, getattr(question.row, "current_leader_epoch", -1)
        if fault := barrier if isinstance(barrier, Fault) else check_epoch(cluster, log, barrier, epoch):
            _fail(call, question, fault)
            continue
        try:
            bounds = log.bounds(question.lane)
            end = bounds.last_stable if committed else bounds.end
            if timestamp == LATEST:
                question.answer["offset"] = end
                continue
            if start_fault:
                raise start_fault
            found = physical[log, timestamp]
            requests.check(found.error_code, "listing offsets")
        except KafkaError as error:
            _fail(call, question, _fault_of(error))
            continue
        if timestamp == EARLIEST:
            question.answer["offset"] = bounds.earliest
        elif found.offset >= 0 and timestamp < 0:
            tiered.setdefault(timestamp, []).append(question)
        elif found.offset >= 0:
            offsets = range(bounds.earliest, end)
            searches.append((question, TimeSearch(question.lane, offsets, timestamp, found.offset)))
    for timestamp, its in tiered.items():
        await _answer_at(call, log, its, physical[log, timestamp].offset, timestamp == _LATEST_TIERED)
    if searches:
        await _answer_by_time(call, log, searches)


async def _answer_at(
    call: Call, log: LaneLog, questions: list[_Question], position: int, is_last: bool
) -> None:
    try:
        offsets = await log.offsets_at([each.lane for each in questions], position + is_last)
    except (KafkaError, TimeoutError) as error:
        for question in questions:
            _fail(call, question, _fault_of(error))
    else:
        for question in questions:
            question.answer["offset"] = offsets[question.lane] - is_last


async def _answer_by_time(call: Call, log: LaneLog, searches: list[tuple[_Question, TimeSearch]]) -> None:
    fault = None
    try:
        await log.find_times([search for _, search in searches])
    except (KafkaError, TimeoutError) as error:
        fault = _fault_of(error)
    async for question, search in paced(searches):
        if search.found:
            question.answer["offset"], question.answer["timestamp"] = search.found
        elif its_fault := search.fault or fault:
            _fail(call, question, its_fault)


def _fault_of(error: KafkaError | TimeoutError) -> Fault:
    """If retention was quicker than the scan, or no turn to read came, the client asks again."""
    if isinstance(error, TimeoutError):
        return Fault(ErrorCode.not_leader_or_follower, "there was no memory to read large batches with")
    is_race = error.code in (ErrorCode.offset_out_of_range, ErrorCode.offset_not_available)
    return Fault(ErrorCode.not_leader_or_follower if is_race else error.code, error.message)


def _fail(call: Call, question: _Question, fault: Fault) -> None:
    question.answer["error_code"] = fault.error
    call.client.report(call.request, fault.error, fault.message, question.topic, question.row.partition_index)
