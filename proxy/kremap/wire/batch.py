"""Record batches of magic 2: reading, building, and the changes that a broker makes to one."""

import gzip
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from struct import Struct
from typing import NamedTuple

from crc32c import crc32c

from kremap.wire.compression import Codec, deflate, inflate
from kremap.wire.primitives import INT32, INT64_MAX, Buffer, Reader, Writer, as_bytes, integer_at, varint_size
from kremap.wire.walk import RawRecord, split_records

MAGIC = 2
NO_TIMESTAMP = -1
NO_PRODUCER = -1

# The attributes.
CODEC_BITS = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20

MAX_INFLATED_BYTES = 64 * 2**20

_PLACE = Struct(">qii")  # base offset, length and leader epoch, which the CRC doesn't cover
_UNCHECKED = Struct(">qiibI")
_CHECKED = Struct(">hiqqqhii")
_MARKER_KEY = Struct(">hh")
_COMMIT = 1
_CRC_BITS = 0xFFFF_FFFF
_INT64_MIN = -INT64_MAX - 1
_JOIN_BELOW = 2048  # bytes per record: one copy then costs less than a CRC of each part

HEADER_BYTES = _UNCHECKED.size + _CHECKED.size
_LENGTH_AT = 8
LENGTH_END = 12  # a batch's length counts the bytes after this
MAGIC_AT = 16
_CHECKED_AT = _UNCHECKED.size


@dataclass
class Header:
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def next_offset(self) -> int:
        return self.base_offset + self.last_offset_delta + 1


class Stamp(NamedTuple):
    """Who writes a batch, and at which sequence number."""

    producer_id: int = NO_PRODUCER
    epoch: int = -1
    sequence: int = -1
    attributes: int = 0


@dataclass
class NewRecord:
    timestamp: int
    key: Buffer | None
    value: Buffer | None
    headers: Buffer = b"\0"  # as encoded


ANONYMOUS = Stamp()


def read_header(batch: Buffer) -> Header:
    data, header = as_bytes(batch[:HEADER_BYTES]), Header.__new__(Header)
    header.base_offset = integer_at(data, 0, 8)
    header.length = integer_at(data, 8, 4)
    header.leader_epoch = integer_at(data, 12, 4)
    header.magic = integer_at(data, 16, 1)
    header.crc = integer_at(data, 17, 4)
    header.crc &= _CRC_BITS
    header.attributes = integer_at(data, 21, 2)
    header.last_offset_delta = integer_at(data, 23, 4)
    header.base_timestamp = integer_at(data, 27, 8)
    header.max_timestamp = integer_at(data, 35, 8)
    header.producer_id = integer_at(data, 43, 8)
    header.producer_epoch = integer_at(data, 51, 2)
    header.base_sequence = integer_at(data, 53, 4)
    header.record_count = integer_at(data, 57, 4)
    return header


def has_valid_crc(batch: memoryview, header: Header) -> bool:
    return crc32c(batch[_CHECKED_AT:]) == header.crc


def size_of_batch(records: memoryview, at: int) -> int:
    """Of the batch that begins at a byte, or 0 unless that is whole. A broker may cut the last one short."""
    if len(records) - at <= MAGIC_AT:
        return 0
    size: int = LENGTH_END + INT32.unpack_from(records, at + _LENGTH_AT)[0]
    return size if MAGIC_AT < size <= len(records) - at else 0


def split_batches(records: Buffer) -> list[memoryview]:
    """The whole ones."""
    data, start, found = memoryview(records), 0, []
    while size := size_of_batch(data, start):
        found.append(data[start : start + size])
        start += size
    return found


def measure_batches(records: memoryview) -> tuple[int, int, int]:
    """Of the whole ones: their size, that of the largest, and where the last begins."""
    reader, size, largest, last = Reader(records, flexible=False), 0, 0, 0
    while len(records) - size > MAGIC_AT:
        reader.at = size + _LENGTH_AT
        if not MAGIC_AT < (its := LENGTH_END + reader.integer(4)) <= len(records) - size:
            break
        size, largest, last = size + its, max(largest, its), size
    return size, largest, last


def inflate_records(batch: memoryview, header: Header, limit: int = MAX_INFLATED_BYTES) -> memoryview:
    codec = header.attributes & CODEC_BITS
    return inflate(codec, batch[HEADER_BYTES:], limit) if codec else batch[HEADER_BYTES:]


def read_records(batch: memoryview, header: Header, limit: int = MAX_INFLATED_BYTES) -> list[RawRecord]:
    """Raises `ValueError` if they can't be read."""
    if not header.record_count:  # compaction keeps a producer's last batch, without its records
        return []
    return split_records(inflate_records(batch, header, limit), header.record_count)


def timestamp_of(header: Header, delta: int) -> int:
    if header.attributes & LOG_APPEND_TIME:
        return header.max_timestamp
    return wrap_int64(header.base_timestamp + delta)


def wrap_int64(value: int) -> int:
    """Timestamps are any int64, and their sums and differences overflow as Java's do."""
    return value if _INT64_MIN <= value <= INT64_MAX else (value + 2**63) % 2**64 - 2**63


def marker_commits(batch: memoryview, header: Header) -> bool | None:
    """Whether a control batch commits its transaction or aborts it. None if it does neither."""
    for _, _, key, _, _ in read_records(batch, header):
        if (
            key is not None
            and len(key) >= _MARKER_KEY.size
            and (kind := _MARKER_KEY.unpack_from(key)[1]) in (0, 1)
        ):
            return bool(kind == _COMMIT)
    return None


def build_batch(records: Sequence[NewRecord], stamp: Stamp = ANONYMOUS) -> list[Buffer]:
    """An uncompressed batch, in parts. Large values are among the parts, and are not copied."""
    producer_id, epoch, sequence, attributes = stamp
    count, first = len(records), records[0].timestamp
    latest = first
    for record in records:
        latest = max(latest, record.timestamp)
    writer = Writer(flexible=False)
    writer.put_bytes(_CHECKED.pack(attributes, count - 1, first, latest, producer_id, epoch, sequence, count))
    for index, record in enumerate(records):
        _put_record(writer, record, index, wrap_int64(record.timestamp - first))
    parts: list[Buffer] = [writer.joined()] if writer.size < _JOIN_BELOW * count else writer.parts()
    crc = 0
    for part in parts:
        crc = crc32c(part, crc)
    parts[0] = _UNCHECKED.pack(0, _CHECKED_AT - LENGTH_END + writer.size, -1, MAGIC, crc) + parts[0]
    return parts


def assemble(
    records: bytes | memoryview,
    stamp: tuple[int, int, int, int],
    offset: int,
    last_delta: int,
    base_time: int,
    latest: int,
    count: int,
) -> bytes:
    """A batch around records that are encoded already, in the codec of the stamp's attributes."""
    producer_id, epoch, sequence, attributes = stamp
    body = deflate(attributes & CODEC_BITS, records) if attributes & CODEC_BITS else records
    checked = _CHECKED.pack(attributes, last_delta, base_time, latest, producer_id, epoch, sequence, count)
    crc = crc32c(body, crc32c(checked))
    return b"".join(
        (_UNCHECKED.pack(offset, HEADER_BYTES - LENGTH_END + len(body), -1, MAGIC, crc), checked, body)
    )


def build_gzipped_batch(records: Sequence[NewRecord], stamp: Stamp = ANONYMOUS) -> memoryview:
    """For the rare batch that may be over a topic's limit unless it is compressed."""
    plain = b"".join(build_batch(records, stamp))
    batch = memoryview(plain[:HEADER_BYTES] + gzip.compress(plain[HEADER_BYTES:], mtime=0))
    header = read_header(batch)
    header.length, header.attributes = len(batch) - LENGTH_END, header.attributes | int(Codec.GZIP)
    return _with_header(batch, header)


def _put_record(writer: Writer, record: NewRecord, offset_delta: int, timestamp_delta: int) -> None:
    key_size = -1 if record.key is None else len(record.key)
    value_size = -1 if record.value is None else len(record.value)
    size = 1 + varint_size(timestamp_delta) + varint_size(offset_delta) + len(record.headers)
    size += varint_size(key_size) + max(key_size, 0) + varint_size(value_size) + max(value_size, 0)
    writer.put_varint(size)
    writer.put_integer(0, 1)  # attributes, which are unused
    writer.put_varint(timestamp_delta)
    writer.put_varint(offset_delta)
    writer.put_varint(key_size)
    writer.put_bytes(bytes(record.key or b""))
    writer.put_varint(value_size)
    if record.value:
        writer.put_payload(record.value)
    writer.put_bytes(bytes(record.headers))


def at_offset(batch: Buffer, offset: int) -> bytes:
    """A copy of a batch with this base offset, and no leader epoch."""
    return b"".join((_PLACE.pack(offset, len(batch) - LENGTH_END, -1), batch[MAGIC_AT:]))


def move_to_offset(batch: memoryview, offset: int) -> memoryview:
    """As `at_offset`, but it changes the batch itself."""
    _PLACE.pack_into(batch, 0, offset, len(batch) - LENGTH_END, -1)
    return batch


def with_max_timestamp(batch: memoryview, timestamp: int, timestamp_type: int = 0) -> memoryview:
    """A copy of a batch with this largest timestamp and this type of them, and a new CRC."""
    header = read_header(batch)
    header.max_timestamp = timestamp
    header.attributes = header.attributes & ~LOG_APPEND_TIME | timestamp_type
    return _with_header(batch, header)


def with_stamp(batch: memoryview, stamp: Stamp) -> memoryview:
    """A copy of a batch as another producer's, in a transaction or not as the stamp says."""
    header = read_header(batch)
    header.producer_id, header.producer_epoch, header.base_sequence = stamp[:3]
    header.attributes = header.attributes & ~TRANSACTIONAL | stamp.attributes
    return _with_header(batch, header)


def _with_header(batch: memoryview, header: Header) -> memoryview:
    fields = astuple(header)
    checked = _CHECKED.pack(*fields[5:])
    crc = crc32c(batch[HEADER_BYTES:], crc32c(checked))
    return memoryview(b"".join((_UNCHECKED.pack(*fields[:4], crc), checked, batch[HEADER_BYTES:])))


_FILLER = b"".join(
    build_batch(
        [NewRecord(NO_TIMESTAMP, _MARKER_KEY.pack(0, _COMMIT), bytes(6))],
        Stamp(attributes=TRANSACTIONAL | CONTROL),
    )
)


def filler_at(offset: int) -> bytes:
    """A control batch of no producer. Clients show nothing for it, and move on to the offset after it."""
    return at_offset(_FILLER, offset)
