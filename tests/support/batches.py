"""Record batches, built and read by kafka-python, so that kremap's codecs don't check themselves."""

import struct
from typing import NamedTuple

import zstandard
from crc32c import crc32c
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.util import encode_varint

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
SOME_TIME = 1_790_000_000_000

_FIELDS = {
    "base_offset": (0, ">q"),
    "length": (8, ">i"),
    "leader_epoch": (12, ">i"),
    "magic": (16, ">b"),
    "attributes": (21, ">h"),
    "last_offset_delta": (23, ">i"),
    "max_timestamp": (35, ">q"),
    "producer_id": (43, ">q"),
    "sequence": (53, ">i"),
    "count": (57, ">i"),
}


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: tuple = ()


def batch(
    values,
    *,
    codec="none",
    producer=(-1, -1),
    sequence=-1,
    transactional=False,
    times=None,
    key=None,
    keys=None,
    headers=(),
):
    builder = DefaultRecordBatchBuilder(2, CODECS[codec], transactional, *producer, sequence, 2**30)
    for index, value in enumerate(values):
        builder.append(
            index, times[index] if times else SOME_TIME, keys[index] if keys else key, value, list(headers)
        )
    data = bytes(builder.build())
    is_gzip = field(data, "attributes") & 7 == CODECS["gzip"]
    return with_body(data, data[61:65] + bytes(4) + data[69:]) if is_gzip else data  # gzip notes the time


def repeated(value, count):
    """A zstd batch of so many equal records. kafka-python would take minutes over millions."""
    rest = b"\1" + _varint(len(value)) + value + b"\0"  # a null key, the value, and no headers
    records = (b"\0\0" + _varint(index) + rest for index in range(count))
    body = zstandard.compress(b"".join(_varint(len(each)) + each for each in records))
    fields = {"attributes": CODECS["zstd"], "count": count, "last_offset_delta": count - 1}
    return altered(with_body(batch([value]), body), **fields)


def _varint(value):
    encoded = bytearray()
    encode_varint(value, encoded.append)
    return bytes(encoded)


def altered(data, **fields):
    """The batch with other header fields, and a CRC to match."""
    data = bytearray(data)
    for name, value in fields.items():
        struct.pack_into(_FIELDS[name][1], data, _FIELDS[name][0], value)
    struct.pack_into(">I", data, 17, crc32c(data[21:]))
    return bytes(data)


def with_body(data, body):
    """The batch with other bytes in place of its records."""
    return altered(data[:61] + body, length=49 + len(body))


def field(data, name):
    return struct.unpack_from(_FIELDS[name][1], data, _FIELDS[name][0])[0]


def batches_in(data):
    records = MemoryRecords(bytes(data or b""))
    while found := records.next_batch():
        assert found.validate_crc()
        yield found


def records_in(data):
    """What a client would show."""
    return [
        Record(each.offset, each.timestamp, each.key, each.value, tuple(each.headers))
        for found in batches_in(data)
        if not found.is_control_batch
        for each in found
    ]
