"""AddPartitionsToTxn, of the first transaction protocol. The broker's coordinator does all the rest."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from kremap.access.rights import Right
from kremap.control.routes import Pooled, Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, is_let_through, translate_rows
from kremap.upstream.coordinators import Identity, add_partitions
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import CLUSTER_FAULTS
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise

_ASKS = Shape("v3_and_below_topics", index=None)
_ANSWERS = Shape("results_by_topic_v3_and_below", partitions="results_by_partition")
_FIRST_WITH_FENCED = 2
# A broker gives these to some rows of a request, and adds nothing.
_OF_ONE_ROW = (ErrorCode.unknown_topic_or_partition, ErrorCode.topic_authorization_failed)

_Pooled = Sequence[tuple[Pooled, Sequence[int]]]


# Later versions are for brokers only.
@translates(Api.ADD_PARTITIONS_TO_TXN, "Adds the lanes' physical partitions.", versions=range(4))
async def add_partitions_to_txn(call: Call) -> Message:
    topics, client = call.message.v3_and_below_topics, call.client
    routes = await client.routes(map(_ASKS.key_of, topics))
    name, is_listed = (
        call.message.v3_and_below_transactional_id,
        Api.LIST_TRANSACTIONS in client.upstream.versions,
    )
    if not await client.pauses.may_add(routes.values(), name, is_listed=is_listed):
        return _answer(topics, ErrorCode.coordinator_load_in_progress)  # for all: it is atomic
    ours = [each for each in topics if isinstance(routes[each.name], Pooled) and each.partitions]
    pooled = [(route, each.partitions) for each in ours if isinstance(route := routes[each.name], Pooled)]
    if not pooled:
        return await translate_rows(call, _ASKS, _ANSWERS, routes=routes)
    if not await _may_add(call, pooled):  # the broker knows no pooled topic, so it only says what is wrong
        response = await translate_rows(call, _ASKS, _ANSWERS, routes=routes, for_lane=_not_attempted)
        is_explained = _errors(response) != {ErrorCode.operation_not_attempted}
        return response if is_explained else _answer(topics, ErrorCode.coordinator_load_in_progress)
    if real := [each for each in topics if not (isinstance(routes[each.name], Pooled) and each.partitions)]:
        of_real = call._replace(message=replace(call.message, v3_and_below_topics=real))
        response = await translate_rows(of_real, _ASKS, _ANSWERS, routes=routes)
        if errors := _errors(response) - {ErrorCode.none}:
            error = ErrorCode.operation_not_attempted if errors.intersection(_OF_ONE_ROW) else min(errors)
            rest = _answer(ours, error)
            return response | {_ANSWERS.topics: response[_ANSWERS.topics] + rest[_ANSWERS.topics]}
    row = {"partition_error_code": await _add_pools(call, pooled)}
    return {  # a coordinator's answer repeats what the request repeats
        _ANSWERS.topics: [
            _ANSWERS.topic(each.name, [_ANSWERS.renumbered(row, index) for index in each.partitions])
            for each in topics
        ]
    }


async def _may_add(call: Call, pooled: _Pooled) -> bool:
    rights, names = call.client.rights, {topic.name for topic, _ in pooled}
    return (
        all(topic.log_of(index) for topic, indexes in pooled for index in indexes)
        and not await rights.refusals(Right.WRITE, names)
        and not await rights.refusal_of_transaction(call.message.v3_and_below_transactional_id, min(names))
    )


async def _add_pools(call: Call, pooled: _Pooled) -> int:
    """As the proxy. Returns the error."""
    asked = call.message
    producer = Identity(
        asked.v3_and_below_transactional_id, asked.v3_and_below_producer_id, asked.v3_and_below_producer_epoch
    )
    places = {log.place for topic, indexes in pooled for log in map(topic.log_of, indexes) if log}
    try:
        await add_partitions(
            call.client.backend.cluster, producer, grouped((each.topic, each.partition) for each in places)
        )
    except CLUSTER_FAULTS as fault:
        error = fault.code if isinstance(fault, KafkaError) else ErrorCode.coordinator_not_available
        call.client.report(call.request, error, str(fault), pooled[0][0])
        is_too_new = error == ErrorCode.producer_fenced and call.version < _FIRST_WITH_FENCED
        return ErrorCode.invalid_producer_epoch if is_too_new else error
    return ErrorCode.none


def _not_attempted(topic: Remapped, lane: int, row: dict[str, Any]) -> dict[str, Any]:
    is_fine = is_let_through(topic, lane, row["partition_error_code"])
    return revise(row, partition_error_code=ErrorCode.operation_not_attempted) if is_fine else row


def _errors(response: Message) -> set[int]:
    rows = (revise(row) for topic in response[_ANSWERS.topics] for row in topic[_ANSWERS.partitions])
    return {row["partition_error_code"] for row in rows}


def _answer(topics: Sequence[Message], error: int) -> Message:
    indexes = grouped((topic.name, topic.partitions) for topic in topics)
    row = {"partition_error_code": error}
    return {
        _ANSWERS.topics: [
            _ANSWERS.topic(name, [_ANSWERS.renumbered(row, index) for index in dict.fromkeys(chain(*its))])
            for name, its in indexes.items()
        ]
    }
