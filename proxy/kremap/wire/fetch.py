"""Fetch, versions 4 to 18, as consumers use it. What only a follower would send is read past."""

from collections.abc import Sequence
from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

from kremap.wire import hints
from kremap.wire.errors import BadFrame
from kremap.wire.hints import Endpoint, Leader
from kremap.wire.primitives import MAX_ROWS, Buffer, Reader, TopicKey, Writer, decoder, size_of

FIRST_WITH_SESSIONS = 7
FIRST_FLEXIBLE = 12
FIRST_WITH_TOPIC_IDS = 13
FIRST_WITH_ENDPOINTS = 16

# Session epochs with a meaning of their own.
OPEN_SESSION = 0
NO_SESSION = -1

_LIMITS = Struct(">iiib")
_SESSION = Struct(">ii")
_RESPONSE_SESSION = Struct(">hi")
_ABORTED = Struct(">qq")
_EPOCH_END = Struct(">iq")
_DIVERGING_TAG, _LEADER_TAG = 0, 1


@dataclass
class FetchPartition:
    partition: int
    leader_epoch: int
    offset: int
    last_fetched_epoch: int
    max_bytes: int


class FetchRequest(NamedTuple):
    topics: list[tuple[TopicKey, list[FetchPartition]]]
    max_wait_ms: int = 0
    min_bytes: int = 0
    max_bytes: int = 2**31 - 1
    read_committed: bool = False
    session_id: int = 0
    session_epoch: int = NO_SESSION
    forgotten: Sequence[tuple[TopicKey, list[int]]] = ()
    rack: str = ""


@dataclass
class Fetched:
    partition: int
    error: int = 0
    high_watermark: int = -1
    last_stable: int = -1
    log_start: int = -1
    records: Sequence[Buffer] = ()  # in parts: at most one when decoded. Never encoded as null.
    aborted: Sequence[tuple[int, int]] | None = None  # producer id and first offset
    preferred_replica: int = -1
    diverging: tuple[int, int] | None = None  # an epoch, and where it ends in the leader's log
    leader: Leader | None = None

    def view(self) -> memoryview:
        """Of the records that a broker has sent."""
        records = self.records[0] if self.records else b""
        return records if isinstance(records, memoryview) else memoryview(records)


class FetchResponse(NamedTuple):
    topics: list[tuple[TopicKey, list[Fetched]]]
    error: int = 0
    session_id: int = 0
    throttle_ms: int = 0
    endpoints: Sequence[Endpoint] = ()


@decoder
def decode_request(version: int, body: Buffer) -> FetchRequest:
    reader = Reader(body, flexible=version >= FIRST_FLEXIBLE, max_rows=MAX_ROWS)
    by_id = version >= FIRST_WITH_TOPIC_IDS
    if version < 15:
        reader.integer(4)  # the replica id
    max_wait_ms, min_bytes, max_bytes, isolation = reader.unpack(_LIMITS)
    session_id, epoch = reader.unpack(_SESSION) if version >= FIRST_WITH_SESSIONS else (0, NO_SESSION)
    topics, forgotten = [], []
    for _ in range(reader.outermost(reader.count())):
        key = reader.topic(by_id=by_id)
        topics.append((key, [_decode_wanted(version, reader) for _ in range(reader.count())]))
        reader.tags()
    for _ in range(reader.count() if version >= FIRST_WITH_SESSIONS else 0):
        key = reader.topic(by_id=by_id)
        forgotten.append((key, [reader.integer(4) for _ in range(reader.count())]))
        reader.tags()
    rack = reader.string() if version >= 11 else ""
    if rack is None:
        raise BadFrame("the rack is null")
    reader.tags()
    return FetchRequest(
        topics, max_wait_ms, min_bytes, max_bytes, isolation == 1, session_id, epoch, forgotten, rack
    )


def _decode_wanted(version: int, reader: Reader) -> FetchPartition:
    partition = reader.integer(4)
    leader_epoch = max(reader.integer(4), -1) if version >= 9 else -1
    offset = reader.integer(8)
    last_fetched_epoch = reader.integer(4) if version >= FIRST_FLEXIBLE else -1
    if version >= 5:
        reader.integer(8)  # a follower's log start
    wanted = FetchPartition(partition, leader_epoch, offset, last_fetched_epoch, reader.integer(4))
    reader.tags()
    return wanted


def encode_request(version: int, request: FetchRequest) -> list[Buffer]:
    topics, max_wait_ms, min_bytes, max_bytes, read_committed, session_id, epoch, forgotten, rack = request
    writer = Writer(flexible=version >= FIRST_FLEXIBLE)
    if version < 15:
        writer.put_integer(-1, 4)  # no replica
    writer.put_bytes(_LIMITS.pack(max_wait_ms, min_bytes, max_bytes, read_committed))
    if version >= FIRST_WITH_SESSIONS:
        writer.put_bytes(_SESSION.pack(session_id, epoch))
    writer.put_length(len(topics))
    for key, partitions in topics:
        writer.put_topic(key)
        writer.put_length(len(partitions))
        for wanted in partitions:
            _encode_wanted(version, writer, wanted)
        writer.put_end()
    if version >= FIRST_WITH_SESSIONS:
        writer.put_length(len(forgotten))
        for key, indexes in forgotten:
            writer.put_topic(key)
            writer.put_length(len(indexes))
            for index in indexes:
                writer.put_integer(index, 4)
            writer.put_end()
    if version >= 11:
        writer.put_string(rack)
    writer.put_end()
    return writer.parts()


def _encode_wanted(version: int, writer: Writer, wanted: FetchPartition) -> None:
    writer.put_integer(wanted.partition, 4)
    if version >= 9:
        writer.put_integer(wanted.leader_epoch, 4)
    writer.put_integer(wanted.offset, 8)
    if version >= FIRST_FLEXIBLE:
        writer.put_integer(wanted.last_fetched_epoch, 4)
    if version >= 5:
        writer.put_integer(-1, 8)  # no log start
    writer.put_integer(wanted.max_bytes, 4)
    writer.put_end()


@decoder
def decode_response(version: int, body: Buffer) -> FetchResponse:
    reader = Reader(body, flexible=version >= FIRST_FLEXIBLE)
    throttle_ms = reader.integer(4)
    error, session_id = reader.unpack(_RESPONSE_SESSION) if version >= FIRST_WITH_SESSIONS else (0, 0)
    topics = []
    for _ in range(reader.count()):
        key = reader.topic(by_id=version >= FIRST_WITH_TOPIC_IDS)
        topics.append((key, [_decode_fetched(version, reader) for _ in range(reader.count())]))
        reader.tags()
    return FetchResponse(topics, error, session_id, throttle_ms, hints.decode_endpoints(reader.tags()))


def _decode_fetched(version: int, reader: Reader) -> Fetched:
    fetched = Fetched(reader.integer(4))
    fetched.error = reader.integer(2)
    fetched.high_watermark = reader.integer(8)
    fetched.last_stable = reader.integer(8)
    if version >= 5:
        fetched.log_start = reader.integer(8)
    count = reader.length()
    aborted: list[tuple[int, int]] = []
    for _ in range(count):
        aborted.append(reader.unpack(_ABORTED))
        reader.tags()
    fetched.aborted = aborted if count >= 0 else None
    if version >= 11:
        fetched.preferred_replica = reader.integer(4)
    if records := reader.blob():
        fetched.records = (records,)
    if tags := reader.tags():
        fetched.diverging = _EPOCH_END.unpack_from(tags[_DIVERGING_TAG]) if _DIVERGING_TAG in tags else None
        fetched.leader = hints.decode_leader(tags.get(_LEADER_TAG))
    return fetched


def encode_response(version: int, response: FetchResponse) -> list[Buffer]:
    topics, error, session_id, throttle_ms, endpoints = response
    writer = Writer(flexible=version >= FIRST_FLEXIBLE)
    writer.put_integer(throttle_ms, 4)
    if version >= FIRST_WITH_SESSIONS:
        writer.put_integer(error, 2)
        writer.put_integer(session_id, 4)
    writer.put_length(len(topics))
    for key, partitions in topics:
        writer.put_topic(key)
        writer.put_length(len(partitions))
        for fetched in partitions:
            _encode_fetched(version, writer, fetched)
        writer.put_end()
    writer.put_bytes(hints.encode_endpoints(writer, endpoints if version >= FIRST_WITH_ENDPOINTS else ()))
    return writer.parts()


def _encode_fetched(version: int, writer: Writer, fetched: Fetched) -> None:
    writer.put_integer(fetched.partition, 4)
    writer.put_integer(fetched.error, 2)
    writer.put_integer(fetched.high_watermark, 8)
    writer.put_integer(fetched.last_stable, 8)
    if version >= 5:
        writer.put_integer(fetched.log_start, 8)
    writer.put_length(-1 if fetched.aborted is None else len(fetched.aborted))
    for transaction in fetched.aborted or ():
        writer.put_bytes(_ABORTED.pack(*transaction))
        writer.put_end()
    if version >= 11:
        writer.put_integer(fetched.preferred_replica, 4)
    writer.put_length(size_of(fetched.records))
    for part in fetched.records:
        writer.put_payload(part)
    writer.put_bytes(_encode_tags(writer, fetched) if fetched.diverging or fetched.leader else writer.end)


def _encode_tags(writer: Writer, fetched: Fetched) -> bytes:
    tags = {}
    if fetched.diverging:
        tags[_DIVERGING_TAG] = _EPOCH_END.pack(*fetched.diverging) + writer.end
    if fetched.leader:
        tags[_LEADER_TAG] = hints.encode_leader(fetched.leader)
    return writer.tags(tags)
