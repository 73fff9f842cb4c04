"""ListOffsets as the proxy asks it, versions 1 to 11. Each barrier is one, with a row for each log."""

from collections.abc import Mapping
from typing import NamedTuple

from kremap.mapping import PhysicalOffset
from kremap.wire.primitives import Buffer, Reader, Writer, decoder

_FIRST_WITH_ISOLATION, _FIRST_WITH_EPOCHS, _FIRST_FLEXIBLE, _FIRST_WITH_TIMEOUT = 2, 4, 6, 10
_TIMEOUT_MS = 30_000


class Listed(NamedTuple):
    error_code: int
    timestamp: int
    offset: PhysicalOffset
    leader_epoch: int


class ListOffsetsResponse(NamedTuple):
    rows: dict[tuple[str, int], Listed]  # by topic and partition
    throttle_ms: int


def encode_request(
    version: int, topics: Mapping[str, list[tuple[int, int]]], committed: bool
) -> list[Buffer]:
    """Each row is a partition and a timestamp."""
    writer = Writer(flexible=version >= _FIRST_FLEXIBLE)
    writer.put_integer(-1, 4)  # no replica
    if version >= _FIRST_WITH_ISOLATION:
        writer.put_integer(committed, 1)
    writer.put_length(len(topics))
    for name, rows in topics.items():
        writer.put_string(name)
        writer.put_length(len(rows))
        for partition, timestamp in rows:
            writer.put_integer(partition, 4)
            if version >= _FIRST_WITH_EPOCHS:
                writer.put_integer(-1, 4)
            writer.put_integer(timestamp, 8)
            writer.put_end()
        writer.put_end()
    if version >= _FIRST_WITH_TIMEOUT:
        writer.put_integer(_TIMEOUT_MS, 4)
    writer.put_end()
    return writer.parts()


@decoder
def decode_response(version: int, body: Buffer) -> ListOffsetsResponse:
    reader, rows = Reader(body, flexible=version >= _FIRST_FLEXIBLE), {}
    throttle_ms = reader.integer(4) if version >= _FIRST_WITH_ISOLATION else 0
    for _ in range(reader.count()):
        name = reader.string() or ""
        for _ in range(reader.count()):
            partition, error, timestamp, offset = map(reader.integer, (4, 2, 8, 8))
            epoch = reader.integer(4) if version >= _FIRST_WITH_EPOCHS else -1
            rows[name, partition] = Listed(error, timestamp, PhysicalOffset(offset), epoch)
            reader.tags()
        reader.tags()
    return ListOffsetsResponse(rows, throttle_ms)
