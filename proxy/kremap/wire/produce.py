"""Produce, versions 3 to 13. Batches are views of the frame that they came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kremap.wire import hints
from kremap.wire.hints import Endpoint, Leader
from kremap.wire.primitives import MAX_ROWS, Buffer, Reader, TopicKey, Writer, decoder, size_of

FIRST_FLEXIBLE = 9
FIRST_WITH_HINTS = 10
FIRST_WITH_IMPLICIT_TRANSACTIONS = 12
FIRST_WITH_TOPIC_IDS = 13

_LEADER_TAG = 0


class ProduceRequest(NamedTuple):
    transactional_id: str | None
    acks: int
    timeout_ms: int
    # A partition's records are a list of parts: one when decoded, or none for null.
    topics: list[tuple[TopicKey, list[tuple[int, Sequence[Buffer]]]]]


@dataclass
class Outcome:
    partition: int
    error: int = 0
    base_offset: int = -1
    append_time: int = -1
    log_start: int = -1
    record_errors: Sequence[tuple[int, str | None]] = ()
    message: str | None = None
    leader: Leader | None = None


class ProduceResponse(NamedTuple):
    topics: list[tuple[TopicKey, list[Outcome]]]
    throttle_ms: int = 0
    endpoints: Sequence[Endpoint] = ()


@decoder
def decode_request(version: int, body: Buffer) -> ProduceRequest:
    reader = Reader(body, flexible=version >= FIRST_FLEXIBLE, max_rows=MAX_ROWS)
    transactional_id = reader.string()
    acks = reader.integer(2)
    request = ProduceRequest(transactional_id, acks, reader.integer(4), [])
    for _ in range(reader.outermost(reader.count())):
        request.topics.append((reader.topic(by_id=version >= FIRST_WITH_TOPIC_IDS), _decode_records(reader)))
        reader.tags()
    reader.tags()
    return request


def _decode_records(reader: Reader) -> list[tuple[int, Sequence[Buffer]]]:
    rows: list[tuple[int, Sequence[Buffer]]] = []
    for _ in range(reader.count()):
        partition = reader.integer(4)
        records = reader.blob()
        rows.append((partition, () if records is None else (records,)))
        reader.tags()
    return rows


def encode_request(version: int, request: ProduceRequest) -> list[Buffer]:
    transactional_id, acks, timeout_ms, topics = request
    writer = Writer(flexible=version >= FIRST_FLEXIBLE)
    writer.put_string(transactional_id)
    writer.put_integer(acks, 2)
    writer.put_integer(timeout_ms, 4)
    writer.put_length(len(topics))
    for key, partitions in topics:
        writer.put_topic(key)
        writer.put_length(len(partitions))
        for partition, records in partitions:
            writer.put_integer(partition, 4)
            writer.put_length(size_of(records) if records else -1)
            for part in records:
                writer.put_payload(part)
            writer.put_end()
        writer.put_end()
    writer.put_end()
    return writer.parts()


@decoder
def decode_response(version: int, body: Buffer) -> ProduceResponse:
    reader = Reader(body, flexible=version >= FIRST_FLEXIBLE)
    topics = []
    for _ in range(reader.count()):
        key = reader.topic(by_id=version >= FIRST_WITH_TOPIC_IDS)
        topics.append((key, [_decode_outcome(version, reader) for _ in range(reader.count())]))
        reader.tags()
    throttle_ms = reader.integer(4)
    return ProduceResponse(topics, throttle_ms, hints.decode_endpoints(reader.tags()))


def _decode_outcome(version: int, reader: Reader) -> Outcome:
    outcome = Outcome(reader.integer(4))
    outcome.error = reader.integer(2)
    outcome.base_offset = reader.integer(8)
    outcome.append_time = reader.integer(8)
    if version >= 5:
        outcome.log_start = reader.integer(8)
    record_errors: list[tuple[int, str | None]] = []
    outcome.record_errors = record_errors
    if version >= 8:
        for _ in range(reader.count()):
            index = reader.integer(4)
            record_errors.append((index, reader.string()))
            reader.tags()
        outcome.message = reader.string()
    if tags := reader.tags():
        outcome.leader = hints.decode_leader(tags.get(_LEADER_TAG))
    return outcome


def encode_response(version: int, response: ProduceResponse) -> list[Buffer]:
    topics, throttle_ms, endpoints = response
    writer = Writer(flexible=version >= FIRST_FLEXIBLE)
    writer.put_length(len(topics))
    for key, outcomes in topics:
        writer.put_topic(key)
        writer.put_length(len(outcomes))
        for outcome in outcomes:
            _encode_outcome(version, writer, outcome)
        writer.put_end()
    writer.put_integer(throttle_ms, 4)
    writer.put_bytes(hints.encode_endpoints(writer, endpoints if version >= FIRST_WITH_HINTS else ()))
    return writer.parts()


def _encode_outcome(version: int, writer: Writer, outcome: Outcome) -> None:
    writer.put_integer(outcome.partition, 4)
    writer.put_integer(outcome.error, 2)
    writer.put_integer(outcome.base_offset, 8)
    writer.put_integer(outcome.append_time, 8)
    if version >= 5:
        writer.put_integer(outcome.log_start, 8)
    if version >= 8:
        writer.put_length(len(outcome.record_errors))
        for index, message in outcome.record_errors:
            writer.put_integer(index, 4)
            writer.put_string(message)
            writer.put_end()
        writer.put_string(outcome.message)
    if outcome.leader and version >= FIRST_WITH_HINTS:
        writer.put_bytes(writer.tags({_LEADER_TAG: hints.encode_leader(outcome.leader)}))
    else:
        writer.put_end()
