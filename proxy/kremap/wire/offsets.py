"""OffsetCommit, TxnOffsetCommit and the response to OffsetFetch, which have a row for each lane."""

from typing import NamedTuple

from kremap.wire.api import Api, is_flexible
from kremap.wire.errors import BadFrame
from kremap.wire.primitives import MAX_ROWS, Buffer, Reader, TopicKey, Writer, as_bytes, decoder

FIRST_WITH_TOPIC_IDS = 10  # of OffsetCommit and OffsetFetch
FIRST_FETCH_WITH_GROUP_ERROR = 2
FIRST_FETCH_WITH_GROUPS = 8


class TopicOffsets(NamedTuple):
    """A topic's rows in a commit, as columns."""

    key: TopicKey
    partitions: list[int]
    offsets: list[int]
    leader_epochs: list[int]
    metadata: list[str | None]


class CommitRequest(NamedTuple):
    head: bytes  # all that comes before the topics, as it was sent
    group: str
    topics: list[TopicOffsets]
    transaction: tuple[str, int, int] | None  # its id, and the producer's id and epoch
    member_id: str = ""
    generation: int = -1  # or the member's epoch
    generation_at: int = 0  # in the head

    def with_generation(self, generation: int) -> "CommitRequest":
        at, written = self.generation_at, generation.to_bytes(4, signed=True)
        return self._replace(head=self.head[:at] + written + self.head[at + 4 :], generation=generation)


class CommitResponse(NamedTuple):
    topics: list[tuple[TopicKey, list[tuple[int, int]]]]  # each row a partition and an error
    throttle_ms: int


FetchedRow = tuple[int, int, int, str | None, int]  # partition, offset, leader epoch, metadata, error
FetchedTopic = tuple[TopicKey, list[FetchedRow]]


class FetchedGroup(NamedTuple):
    group: str
    topics: list[FetchedTopic]
    error: int
    throttle_ms: int


@decoder
def decode_commit_request(api: Api, version: int, body: Buffer) -> CommitRequest:
    reader, transaction = Reader(body, flexible=is_flexible(api, version), max_rows=MAX_ROWS), None
    member = "", -1, 0
    if api is Api.TXN_OFFSET_COMMIT:
        transactional_id, group = _text(reader), _text(reader)
        transaction = transactional_id, reader.integer(8), reader.integer(2)
        if version >= 3:
            member = _decode_member(reader, True)
    else:
        group = _text(reader)
        member = _decode_member(reader, version >= 7)
        reader.take(8 if version <= 4 else 0)  # the retention time
    head, has_epochs = as_bytes(reader.data[: reader.at]), _has_epochs(api, version)
    count = reader.outermost(reader.count())
    topics = [_decode_offsets(reader, _by_id(api, version), has_epochs) for _ in range(count)]
    reader.tags()
    return CommitRequest(head, group, topics, transaction, *member)


def _text(reader: Reader) -> str:
    text = reader.string()
    if text is None:
        raise BadFrame("a string is null")
    return text


def _decode_member(reader: Reader, has_instance_id: bool) -> tuple[str, int, int]:
    at = reader.at
    generation, member_id = reader.integer(4), _text(reader)
    if has_instance_id:
        reader.string()
    return member_id, generation, at


def _decode_offsets(reader: Reader, by_id: bool, has_epochs: bool) -> TopicOffsets:
    topic = TopicOffsets(reader.topic(by_id=by_id), [], [], [], [])
    _, partitions, offsets, leader_epochs, metadata = topic
    for _ in range(reader.count()):
        partitions.append(reader.integer(4))
        offsets.append(reader.integer(8))
        leader_epochs.append(reader.integer(4) if has_epochs else -1)
        metadata.append(reader.string())
        reader.tags()
    reader.tags()
    return topic


def encode_commit_request(api: Api, version: int, request: CommitRequest) -> list[Buffer]:
    writer, has_epochs = Writer(flexible=is_flexible(api, version)), _has_epochs(api, version)
    writer.put_bytes(request.head)
    writer.put_length(len(request.topics))
    for key, partitions, offsets, leader_epochs, metadata in request.topics:
        writer.put_topic(key)
        writer.put_length(len(partitions))
        for row in range(len(partitions)):
            writer.put_integer(partitions[row], 4)
            writer.put_integer(offsets[row], 8)
            if has_epochs:
                writer.put_integer(leader_epochs[row], 4)
            writer.put_string(metadata[row])
            writer.put_end()
        writer.put_end()
    writer.put_end()
    return writer.parts()


@decoder
def decode_commit_response(api: Api, version: int, body: Buffer) -> CommitResponse:
    reader = Reader(body, flexible=is_flexible(api, version))
    response = CommitResponse([], reader.integer(4) if _has_throttle(api, version) else 0)
    for _ in range(reader.count()):
        response.topics.append((reader.topic(by_id=_by_id(api, version)), _decode_errors(reader)))
    reader.tags()
    return response


def _decode_errors(reader: Reader) -> list[tuple[int, int]]:
    rows = []
    for _ in range(reader.count()):
        partition = reader.integer(4)
        rows.append((partition, reader.integer(2)))
        reader.tags()
    reader.tags()
    return rows


def encode_commit_response(api: Api, version: int, response: CommitResponse) -> list[Buffer]:
    writer = Writer(flexible=is_flexible(api, version))
    if _has_throttle(api, version):
        writer.put_integer(response.throttle_ms, 4)
    writer.put_length(len(response.topics))
    for key, rows in response.topics:
        writer.put_topic(key)
        writer.put_length(len(rows))
        for partition, error in rows:
            writer.put_integer(partition, 4)
            writer.put_integer(error, 2)
            writer.put_end()
        writer.put_end()
    writer.put_end()
    return writer.parts()


def encode_fetch_response(version: int, groups: list[FetchedGroup]) -> list[Buffer]:
    """Before version 8 there is exactly one group."""
    writer = Writer(flexible=is_flexible(Api.OFFSET_FETCH, version))
    has_groups = version >= FIRST_FETCH_WITH_GROUPS
    if version >= 3:
        writer.put_integer(max([group.throttle_ms for group in groups], default=0), 4)
    if has_groups:
        writer.put_length(len(groups))
    for group in groups:
        if has_groups:
            writer.put_string(group.group)
        writer.put_length(len(group.topics))
        for key, rows in group.topics:
            writer.put_topic(key)
            _encode_fetched(writer, rows, version >= 5)
        if version >= FIRST_FETCH_WITH_GROUP_ERROR:
            writer.put_integer(group.error, 2)
        writer.put_end()
    if has_groups:
        writer.put_end()
    return writer.parts()


def _encode_fetched(writer: Writer, rows: list[FetchedRow], has_epochs: bool) -> None:
    writer.put_length(len(rows))
    for partition, offset, leader_epoch, metadata, error in rows:
        writer.put_integer(partition, 4)
        writer.put_integer(offset, 8)
        if has_epochs:
            writer.put_integer(leader_epoch, 4)
        writer.put_string(metadata)
        writer.put_integer(error, 2)
        writer.put_end()
    writer.put_end()


def _by_id(api: Api, version: int) -> bool:
    return api is Api.OFFSET_COMMIT and version >= FIRST_WITH_TOPIC_IDS


def _has_epochs(api: Api, version: int) -> bool:
    return version >= (6 if api is Api.OFFSET_COMMIT else 2)


def _has_throttle(api: Api, version: int) -> bool:
    return api is Api.TXN_OFFSET_COMMIT or version >= 3
