"""ListOffsets.

It is the physical question, a barrier, and then "what were the counters there?". Departures from Kafka:
answers carry no leader epoch, and the MAX_TIMESTAMP query is refused.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NamedTuple

from kremap.control.routes import Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, translate_rows
from kremap.mapping import VirtualPartition
from kremap.storage.barriers import check_epoch, run_barriers
from kremap.storage.lanes import Fault, LaneLog
from kremap.telemetry import metrics
from kremap.upstream import requests
from kremap.upstream.requests import EARLIEST, LATEST
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

_EARLIEST_LOCAL, _LATEST_TIERED, _EARLIEST_PENDING_UPLOAD = -4, -5, -6
# The special timestamps that are served, and the first version that has each.
_SINCE = {LATEST: 0, EARLIEST: 0, _EARLIEST_LOCAL: 8, _LATEST_TIERED: 9, _EARLIEST_PENDING_UPLOAD: 11}

_NOT_FOUND = {"timestamp": -1, "offset": -1}


class _Question(NamedTuple):
    topic: Remapped
    log: LaneLog
    lane: VirtualPartition
    row: Message
    answer: dict[str, Any]  # the response's row, to be filled in


@translates(Api.LIST_OFFSETS, "Answered in virtual offsets. The MAX_TIMESTAMP query is refused.")
async def list_offsets(call: Call) -> Message:
    response, questions = await _split(call)
    for question in questions:
        timestamp = question.row.timestamp
        if question.answer["error_code"]:
            continue
        if timestamp < 0 and _SINCE.get(timestamp, call.version + 1) > call.version:
            _fail(
                call,
                question,
                Fault(ErrorCode.unsupported_version, "a remapped topic can't answer this query"),
            )
    questions = [question for question in questions if not question.answer["error_code"]]
    physical = await _ask_physically(call, questions)
    committed = getattr(call.message, "isolation_level", 0) == 1

    async def answer(question: _Question) -> dict[str, int]:
        log, lane, timestamp = question.log, question.lane, question.row.timestamp
        bounds = log.bounds(lane)
        end = bounds.last_stable if committed else bounds.end
        if timestamp == LATEST:
            return {"offset": end}
        found = physical[log, timestamp]
        requests.check(found.error_code, "listing offsets")
        if timestamp == EARLIEST:
            return {"offset": bounds.earliest}
        if found.offset < 0:
            return _NOT_FOUND
        is_last = timestamp == _LATEST_TIERED
        offset = await log.offset_at(lane, found.offset + is_last)
        if timestamp < 0:
            return {"offset": offset - is_last}
        record = await log.find_time(lane, range(offset, end), timestamp)
        return {"offset": record[0], "timestamp": record[1]} if record else _NOT_FOUND

    await _answer_all(call, questions, answer)
    return response


async def _ask_physically(call: Call, questions: list[_Question]) -> dict[tuple[LaneLog, int], Message]:
    """A request can ask one thing of a partition, so lanes with different timestamps take several."""
    found: dict[tuple[LaneLog, int], Message] = {}
    open_ones = {(each.log, each.row.timestamp) for each in questions if each.row.timestamp != LATEST}
    while asking := dict(open_ones):
        answers = await requests.ask_offsets(
            call.client.upstream, {each.place: asking[each] for each in asking}
        )
        for log, timestamp in asking.items():
            row = found[log, timestamp] = answers[log.place]
            open_ones.remove((log, timestamp))
            if timestamp == EARLIEST and not row.error_code:
                log.note_log_start(row.offset)
    return found


async def _split(call: Call) -> tuple[Message, list[_Question]]:
    """Leaves a row to fill for each lane, and has the broker answer for all other partitions."""
    topics = call.message.topics
    routes = await call.client.routes(topic.name for topic in topics)
    times = Counter((topic.name, row.partition_index) for topic in topics for row in topic.partitions)
    others, questions = [], {}
    for topic in topics:
        route, rest = routes[topic.name], []
        for row in topic.partitions:
            lane = row.partition_index
            if isinstance(route, Remapped) and (log := route.log_of(lane)):
                error = ErrorCode.invalid_request if times[topic.name, lane] > 1 else ErrorCode.none
                answer = _NOT_FOUND | {"partition_index": lane, "error_code": error}
                questions[topic.name, lane] = _Question(route, log, lane, row, answer)
            else:
                rest.append(row)
        if rest or not isinstance(route, Remapped):
            others.append(replace(topic, partitions=rest))
    lanes = requests.grouped((name, question.answer) for (name, _), question in questions.items())
    response: dict[str, Any] = {"topics": []}
    if others:
        asked = call._replace(message=replace(call.message, topics=others))
        response = await translate_rows(asked, Shape(), Shape(), routes=routes)
    for topic in response["topics"]:
        topic["partitions"] += lanes.pop(topic["name"], ())
    response["topics"] += [Shape().topic(*each) for each in lanes.items()]
    return response, list(questions.values())


async def _answer_all(
    call: Call, questions: list[_Question], answer: Callable[[_Question], Awaitable[dict[str, int]]]
) -> None:
    cluster, by_log = call.client.backend.cluster, requests.grouped((each.log, each) for each in questions)
    barriers = await run_barriers(cluster, call.client.upstream, by_log)
    metrics.offsets_translated.value += len(questions)

    async def answer_lanes(log: LaneLog) -> None:
        for question in by_log[log]:
            barrier, known_epoch = barriers[log], getattr(question.row, "current_leader_epoch", -1)
            fault = barrier if isinstance(barrier, Fault) else check_epoch(cluster, log, barrier, known_epoch)
            try:
                question.answer.update({} if fault else await answer(question))
            except KafkaError as error:  # if retention was quicker than the scan, the client asks again
                is_race = error.code in (ErrorCode.offset_out_of_range, ErrorCode.offset_not_available)
                fault = Fault(ErrorCode.not_leader_or_follower if is_race else error.code, error.message)
            if fault:
                _fail(call, question, fault)

    await asyncio.gather(*map(answer_lanes, by_log))


def _fail(call: Call, question: _Question, fault: Fault) -> None:
    question.answer["error_code"] = fault.error
    call.client.report(call.request, fault.error, fault.message, question.topic, question.lane)
