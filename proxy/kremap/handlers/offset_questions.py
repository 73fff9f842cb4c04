"""Requests that ask for an offset per partition. Lanes are answered from their logs, behind a barrier."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from kremap.control.routes import PassThrough, Refusal, Remapped
from kremap.handlers.declare import Call
from kremap.handlers.rows import Shape
from kremap.mapping import VirtualPartition
from kremap.storage.barriers import check_epoch, run_barriers
from kremap.storage.lanes import Fault, LaneLog
from kremap.telemetry import metrics
from kremap.upstream import requests
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey


class Question(NamedTuple):
    topic: Remapped
    log: LaneLog
    lane: VirtualPartition
    row: Message
    answer: dict[str, Any]  # the response's row, to be filled in


async def split(call: Call, shape: Shape, blank: dict[str, int]) -> tuple[Message, list[Question]]:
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
            log = None if isinstance(route, Refusal) else route.log_of(index)
            answer = shape.error(index, Refusal(0 if log else error)) | blank
            topics.setdefault(key, []).append(answer)
            if log and isinstance(route, Remapped):
                questions.append(Question(route, log, VirtualPartition(index), row, answer))
    response = await call.forward(topics=passing) if passing else {"topics": ()}
    relayed = revise(response)["topics"]
    return revise(
        response, topics=[*relayed, *(shape.topic(key, rows) for key, rows in topics.items())]
    ), questions


async def answer_all(
    call: Call, questions: list[Question], answer: Callable[[Question], Awaitable[dict[str, int]]]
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
                fail(call, question, fault)

    await asyncio.gather(*map(answer_lanes, by_log))


def fail(call: Call, question: Question, fault: Fault) -> None:
    question.answer["error_code"] = fault.error
    call.client.report(call.request, fault.error, fault.message, question.topic, question.lane)
