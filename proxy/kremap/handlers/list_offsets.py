"""ListOffsets.

It is the physical question, a barrier, and then "what were the counters there?". Departures from Kafka:
answers carry no leader epoch, and the MAX_TIMESTAMP query is refused.
"""

from kremap.handlers.declare import Call, translates
from kremap.handlers.offset_questions import Question, answer_all, fail, split
from kremap.handlers.rows import Shape
from kremap.storage.lanes import Fault, LaneLog
from kremap.upstream import requests
from kremap.upstream.requests import EARLIEST, LATEST
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message

_EARLIEST_LOCAL, _LATEST_TIERED, _EARLIEST_PENDING_UPLOAD = -4, -5, -6
# The special timestamps that are served, and the first version that has each.
_SINCE = {LATEST: 0, EARLIEST: 0, _EARLIEST_LOCAL: 8, _LATEST_TIERED: 9, _EARLIEST_PENDING_UPLOAD: 11}

_NOT_FOUND = {"timestamp": -1, "offset": -1}


@translates(Api.LIST_OFFSETS, "Answered in virtual offsets. The MAX_TIMESTAMP query is refused.")
async def list_offsets(call: Call) -> Message:
    response, questions = await split(call, Shape(), _NOT_FOUND)
    for question in questions:
        if question.row.timestamp < 0 and _SINCE.get(question.row.timestamp, call.version + 1) > call.version:
            fail(
                call,
                question,
                Fault(ErrorCode.unsupported_version, "a remapped topic can't answer this query"),
            )
    questions = [question for question in questions if not question.answer["error_code"]]
    physical = await _ask_physically(call, questions)
    committed = getattr(call.message, "isolation_level", 0) == 1

    async def answer(question: Question) -> dict[str, int]:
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

    await answer_all(call, questions, answer)
    return response


async def _ask_physically(call: Call, questions: list[Question]) -> dict[tuple[LaneLog, int], Message]:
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
