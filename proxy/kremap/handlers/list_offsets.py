"""ListOffsets and OffsetForLeaderEpoch.

Each is the physical question, a barrier, and then "what were the counters there?". Departures from Kafka:
answers carry no leader epoch, and the MAX_TIMESTAMP query is refused.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from kremap.access.gate import Fault
from kremap.control.routes import PassThrough, Refusal
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape
from kremap.log.ledger import Halt
from kremap.mapping import PhysicalOffset, VirtualPartition
from kremap.storage.packed import Partition
from kremap.telemetry import metrics
from kremap.upstream import requests
from kremap.upstream.requests import EARLIEST, LATEST
from kremap.wire import batch as batches
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey

_EARLIEST_LOCAL, _LATEST_TIERED, _EARLIEST_PENDING_UPLOAD = -4, -5, -6
# The special timestamps that are served, and the first version that has each.
_SINCE = {LATEST: 0, EARLIEST: 0, _EARLIEST_LOCAL: 8, _LATEST_TIERED: 9, _EARLIEST_PENDING_UPLOAD: 11}

_NOT_FOUND = {"timestamp": -1, "offset": -1}


class _Question(NamedTuple):
    partition: Partition
    lane: VirtualPartition
    row: Message
    answer: dict[str, Any]  # the response's row, to be filled in


@translates(Api.LIST_OFFSETS, "Answered in virtual offsets. The MAX_TIMESTAMP query is refused.")
async def list_offsets(call: Call) -> Message:
    response, questions = await _split(call, Shape(), _NOT_FOUND)
    for question in questions:
        if question.row.timestamp < 0 and _SINCE.get(question.row.timestamp, call.version + 1) > call.version:
            _fail(
                call,
                question,
                Fault(ErrorCode.unsupported_version, "a remapped topic can't answer this query"),
            )
    questions = [question for question in questions if not question.answer["error_code"]]
    physical = await _ask_physically(call, questions)
    committed = getattr(call.message, "isolation_level", 0) == 1

    async def answer(question: _Question) -> dict[str, int]:
        partition, lane, timestamp = question.partition, question.lane, question.row.timestamp
        end = partition.end(lane, committed=committed)
        if timestamp == LATEST:
            return {"offset": end}
        found = physical[partition, timestamp]
        requests.check(found.error_code, "listing offsets")
        if timestamp == EARLIEST:
            return {"offset": partition.earliest(lane)}
        if found.offset < 0:
            return _NOT_FOUND
        is_last = timestamp == _LATEST_TIERED
        position = max(found.offset + is_last, partition.loaded.origin.position)
        counters = (await partition.loaded.counters_at(PhysicalOffset(position))).counters
        offset = max(counters.get(lane, 0), partition.earliest(lane))
        return (
            {"offset": offset - is_last}
            if timestamp < 0
            else await _scan(partition, lane, offset, end, timestamp)
        )

    await _answer_all(call, questions, answer)
    return response


async def _ask_physically(call: Call, questions: list[_Question]) -> dict[tuple[Partition, int], Message]:
    """A request can ask one thing of a partition, so lanes with different timestamps take several."""
    found: dict[tuple[Partition, int], Message] = {}
    open_ones = {(each.partition, each.row.timestamp) for each in questions if each.row.timestamp != LATEST}
    while asking := dict(open_ones):
        answers = await requests.ask_offsets(
            call.client.upstream, {each.place: asking[each] for each in asking}
        )
        for partition, timestamp in asking.items():
            row = found[partition, timestamp] = answers[partition.place]
            open_ones.remove((partition, timestamp))
            if timestamp == EARLIEST and not row.error_code:
                partition.note_log_start(row.offset)
    return found


async def _scan(
    partition: Partition, lane: VirtualPartition, offset: int, end: int, timestamp: int
) -> dict[str, int]:
    """The lane's first record from `offset` on that reaches the time. Only its batch is opened."""
    while offset < end:
        block = await partition.loaded.load(lane, offset, committed=False)
        for placed in block.batches_from(lane, offset):
            header = batches.read_header(placed.data)
            if placed.timestamp >= timestamp and not header.attributes & batches.CONTROL:
                try:
                    records = batches.read_records(memoryview(placed.data), header)
                except ValueError as error:
                    raise KafkaError(ErrorCode.corrupt_message, str(error)) from None
                for offset_delta, timestamp_delta, *_ in records:
                    at, its_time = (
                        header.base_offset + offset_delta,
                        batches.timestamp_of(header, timestamp_delta),
                    )
                    if its_time >= timestamp and offset <= at < end:
                        return {"timestamp": its_time, "offset": at}
            offset = placed.end
    return _NOT_FOUND


@translates(
    Api.OFFSET_FOR_LEADER_EPOCH, "Answered with the epoch asked for and the lane's end: no lane is ever cut."
)
async def offset_for_leader_epoch(call: Call) -> Message:
    response, questions = await _split(call, Shape(name="topic", index="partition"), {})

    async def answer(question: _Question) -> dict[str, int]:
        return {
            "leader_epoch": question.row.leader_epoch,
            "end_offset": question.partition.end(question.lane),
        }

    await _answer_all(call, questions, answer)
    return response


async def _split(call: Call, shape: Shape, blank: dict[str, int]) -> tuple[Message, list[_Question]]:
    """Has the broker answer for the topics that pass through, and leaves a row to fill for each lane."""
    routes = await call.client.routes(map(shape.key_of, call.message.topics))
    passing, questions = [], []
    topics: dict[TopicKey, list[dict[str, Any]]] = {}
    for topic in call.message.topics:
        key = shape.key_of(topic)
        if isinstance(route := routes[key], PassThrough):
            passing.append(topic)
            continue
        for index, row in shape.rows_of(topic).items():
            error = route.error if isinstance(route, Refusal) else ErrorCode.unknown_topic_or_partition
            partition = None if isinstance(route, Refusal) else route.partition_of(index)
            answer = shape.error(index, Refusal(0 if partition else error)) | blank
            topics.setdefault(key, []).append(answer)
            if partition:
                questions.append(_Question(partition, VirtualPartition(index), row, answer))
    response = await call.forward(topics=passing) if passing else {"topics": ()}
    relayed = revise(response)["topics"]
    return revise(
        response, topics=[*relayed, *(shape.topic(key, rows) for key, rows in topics.items())]
    ), questions


async def _answer_all(
    call: Call, questions: list[_Question], answer: Callable[[_Question], Awaitable[dict[str, int]]]
) -> None:
    gate = call.client.gate
    by_partition = requests.grouped((question.partition, question) for question in questions)
    faults = await gate.barrier(by_partition) if questions else {}
    metrics.offsets_translated.value += len(questions)

    async def answer_lanes(partition: Partition) -> None:
        for question in by_partition[partition]:
            known_epoch = getattr(question.row, "current_leader_epoch", -1)
            fault = faults.get(partition) or gate.check_epoch(partition, known_epoch)
            try:
                question.answer.update({} if fault else await answer(question))
            except Halt as halt:
                fault = Fault(ErrorCode.kafka_storage_error, str(halt))
            except KafkaError as error:  # if retention was quicker than the scan, the client asks again
                is_race = error.code in (ErrorCode.offset_out_of_range, ErrorCode.offset_not_available)
                fault = Fault(ErrorCode.not_leader_or_follower if is_race else error.code, error.message)
            if fault:
                _fail(call, question, fault)

    await asyncio.gather(*map(answer_lanes, by_partition))


def _fail(call: Call, question: _Question, fault: Fault) -> None:
    question.answer["error_code"] = fault.error
    call.client.report(call.request, fault.error, fault.message, question.partition.topic, question.lane)
