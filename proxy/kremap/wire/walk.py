"""The walk over a batch's records: all work per record goes through it.

This is plain Python, and runs as such. With the C types in `walk.pxd`, Cython compiles it. Nothing here
may rely on integers overflowing, or on their not doing so.
"""

from collections.abc import Callable

from kremap.wire.interpreter import let_threads_switch

COMPILED = not __file__.endswith(".py")

_BATCH_HEADER_BYTES = 61
_CODEC_AT = 22
_SWITCH_BYTES = 64 * 1024  # a large batch is walked by a thread, which must not keep the event loop waiting

# Offset delta, timestamp delta, key, value, and the headers as they are encoded.
RawRecord = tuple[int, int, memoryview | None, memoryview | None, memoryview]


class MalformedRecords(ValueError):
    pass


class RecordCursor:
    """Steps through records, and keeps the fields of the last one."""

    def __init__(self, data: memoryview | bytes) -> None:
        self.data = data
        self.size = len(data)
        self.at = 0
        self.switch_at = _SWITCH_BYTES
        self.timestamp_delta = self.offset_delta = 0
        self.key_length = self.key_end = self.value_length = self.value_end = 0

    def varint(self, bits: int) -> int:
        raw = shift = 0
        while True:
            if self.at >= self.size:
                raise MalformedRecords("the records end early")
            byte = self.data[self.at]
            self.at += 1
            if shift + 7 > bits and byte >> (bits - shift):
                raise MalformedRecords("a varint is too long")
            raw |= (byte & 0x7F) << shift
            if byte < 0x80:
                half = raw >> 1
                return -half - 1 if raw & 1 else half
            shift += 7

    def skip_field(self) -> int:
        length = self.varint(32)
        if length > self.size - self.at:
            raise MalformedRecords("a field is longer than its batch")
        if self.at > self.switch_at:
            self.switch_at = self.at + _SWITCH_BYTES
            let_threads_switch()
        if length < 0:
            return -1
        self.at += length
        return length

    def has_key(self, prefix: bytes) -> bool:
        try:
            self.varint(32)
            self.at += 1
            self.varint(64)
            self.varint(32)
            length = min(self.varint(32), self.size - self.at)
        except MalformedRecords:  # a broker may cut the last batch short
            return False
        return length >= len(prefix) and self.has_bytes(self.at, prefix)

    def has_bytes(self, at: int, expected: bytes) -> bool:
        index = 0
        while index < len(expected) and self.data[at + index] == expected[index]:
            index += 1
        return index == len(expected)

    def next_record(self) -> int:
        length = self.varint(32)
        end = self.at + length
        self.at += 1  # attributes, which are unused
        self.timestamp_delta = self.varint(64)
        self.offset_delta = self.varint(32)
        self.key_length = self.skip_field()
        self.key_end = self.at
        self.value_length = self.skip_field()
        self.value_end = self.at
        headers = self.varint(32)
        if headers < 0:
            raise MalformedRecords("a record has a negative number of headers")
        while headers:
            if self.skip_field() < 0:
                raise MalformedRecords("a header has a null key")
            self.skip_field()
            headers -= 1
        if self.at != end:
            raise MalformedRecords("a record's length doesn't match its fields")
        return 0


def check_records(
    data: memoryview | bytes, count: int, untimed: int, needs_keys: bool = False
) -> tuple[int, int]:
    """Checks that `data` is exactly `count` records, numbered from 0.

    Returns the lowest and the highest timestamp delta. The lowest leaves out `untimed`, the delta of a
    record that has no timestamp.
    """
    cursor = RecordCursor(data)
    lowest = 0x7FFF_FFFF_FFFF_FFFF
    highest = -lowest - 1
    for index in range(count):
        cursor.next_record()
        if cursor.offset_delta != index:
            raise MalformedRecords(f"record {index} has the offset delta {cursor.offset_delta}")
        if needs_keys and cursor.key_length < 0:
            raise MalformedRecords(f"record {index} has no key, and the topic is compacted")
        delta = cursor.timestamp_delta
        highest = max(highest, delta)
        if delta != untimed:
            lowest = min(lowest, delta)
    if cursor.at != cursor.size:
        raise MalformedRecords(f"there are bytes after the {count} records that the batch declares")
    return lowest, highest


def first_record(data: memoryview, count: int, matches: Callable[[int, int], bool]) -> tuple[int, int] | None:
    """The offset delta and the timestamp delta of the first record for which those two match."""
    cursor = RecordCursor(data)
    for _ in range(count):
        cursor.next_record()
        if matches(cursor.offset_delta, cursor.timestamp_delta):
            return cursor.offset_delta, cursor.timestamp_delta
    return None


def any_batch_begins_with_key(data: memoryview, prefix: bytes, if_compressed: bool) -> bool:
    """Whether any batch's first key has a prefix. For a compressed batch, the caller gives the answer."""
    cursor, start = RecordCursor(data), 0
    while start + _BATCH_HEADER_BYTES < cursor.size:
        if cursor.data[start + _CODEC_AT] & 7:
            if if_compressed:
                return True
        else:
            cursor.at = start + _BATCH_HEADER_BYTES
            if cursor.has_key(prefix):
                return True
        length = 0
        for index in range(start + 8, start + 12):
            length = length << 8 | cursor.data[index]
        start += 12 + length
    return False


def split_records(data: memoryview, count: int) -> list[RawRecord]:
    """The first `count` records, as views of `data`."""
    cursor = RecordCursor(data)
    records = []
    for _ in range(count):
        cursor.next_record()
        key = value = None
        if cursor.key_length >= 0:
            key = data[cursor.key_end - cursor.key_length : cursor.key_end]
        if cursor.value_length >= 0:
            value = data[cursor.value_end - cursor.value_length : cursor.value_end]
        records.append(
            (cursor.offset_delta, cursor.timestamp_delta, key, value, data[cursor.value_end : cursor.at])
        )
    return records
