"""A *swept* entry says that every key which closed lanes had before a physical offset has its tombstone."""

from kremap.log.entry import Kind, encode_key
from kremap.wire.batch import NewRecord


def swept_entry(position: int, partition: int, timestamp: int) -> NewRecord:
    return NewRecord(timestamp, encode_key(Kind.SWEPT, partition, 0), position.to_bytes(8))


def swept_to(value: memoryview | None) -> int:
    return int.from_bytes(value or b"")
