"""Checks a client's batch as a broker would, in the broker's order and with its error codes.

The broker sees only the wrapping, so whatever passes here is stored.
"""

from dataclasses import dataclass

from kremap.wire import batch as batches
from kremap.wire.batch import (
    CODEC_BITS,
    CONTROL,
    HEADER_BYTES,
    LENGTH_END,
    LOG_APPEND_TIME,
    MAGIC,
    MAX_INFLATED_BYTES,
    NO_TIMESTAMP,
    TRANSACTIONAL,
    Header,
)
from kremap.wire.compression import Codec, InflatesTooFar, Undecodable, inflate_as_kafka
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.primitives import INT32, Buffer
from kremap.wire.walk import MalformedRecords, check_records

# More records than this can't fit the inflated size. `kremap repair` relies on the bound.
MAX_RECORDS = 2**24
MAX_BLOCKS = 2**17  # of a codec, in one batch

# Of a batch for a compacted topic. The event loop rebuilds it, on every replica.
MAX_UNPACKED_BYTES = 16 * 2**20
UNPACKED_RECORD_BYTES = 32  # at the least
LARGEST_TIME = 2**59
# What can be checked in a few milliseconds: bytes, inflated or not, and blocks.
QUICK_BYTES = 4 * 2**20
_QUICK_BLOCKS = 2048

_ZSTD = int(Codec.ZSTD)
_FIRST_WITH_ZSTD = 7
_SMALLEST_LEGACY_MESSAGE = 14


class TakesLong(Exception):
    """The batch can't be checked quickly. Nothing is known to be wrong with it."""


@dataclass
class Limits:
    produce_version: int
    max_bytes: int
    walk: bool = True  # False for `validation: headers`
    earliest_timestamp: int | None = None  # the broker checks the latest, which the entry carries
    log_append_time: bool = False
    is_quick: bool = False  # raise `TakesLong` rather than take long
    inflated: int = 0  # counts the bytes that were inflated under these limits
    # In a pool, the broker sees no topic's own configs, and so the proxy does these two as well.
    latest_timestamp: int | None = None
    append_time: int | None = None
    is_compacted: bool = False  # then each record is stored by itself


def validate(records: Buffer, limits: Limits) -> tuple[memoryview, Header]:
    """The one batch in `records` and its header, with the largest timestamp repaired if it was wrong."""
    batch = records if isinstance(records, memoryview) else memoryview(records)
    header = batches.read_header(batch) if len(batch) >= HEADER_BYTES else None
    if header is None or header.magic != MAGIC or LENGTH_END + header.length != len(batch):
        batch = _only_batch(batch)
        header = batches.read_header(batch)
    if limits.produce_version < _FIRST_WITH_ZSTD and header.attributes & CODEC_BITS == _ZSTD:
        raise KafkaError(ErrorCode.unsupported_compression_type, "zstd needs Produce version 7 or later")
    if header.base_offset:
        raise _invalid(f"the batch's base offset is {header.base_offset}, and must be 0")
    if len(batch) > limits.max_bytes:
        message = f"the batch has {len(batch)} bytes, and the topic takes {limits.max_bytes}"
        raise KafkaError(ErrorCode.message_too_large, message)
    if limits.is_quick and len(batch) > QUICK_BYTES:
        raise TakesLong
    if not batches.has_valid_crc(batch, header):
        raise KafkaError(ErrorCode.corrupt_message, "the batch's CRC is wrong")
    _check_header(header)
    claims_append_time = header.attributes & LOG_APPEND_TIME
    if claims_append_time and limits.log_append_time:
        raise KafkaError(ErrorCode.invalid_timestamp, "a producer may not set the type LogAppendTime")
    latest = _walk(batch, header, limits) if limits.walk or limits.is_compacted else header.max_timestamp
    if limits.latest_timestamp is not None and latest > limits.latest_timestamp:
        message = f"the timestamp {latest} is after the latest allowed, {limits.latest_timestamp}"
        raise KafkaError(ErrorCode.invalid_timestamp, message)
    if limits.append_time is not None:
        batch = batches.with_max_timestamp(batch, limits.append_time, LOG_APPEND_TIME)
        return batch, batches.read_header(batch)
    if latest == header.max_timestamp and not claims_append_time:
        return batch, header
    batch = batches.with_max_timestamp(batch, latest)
    return batch, batches.read_header(batch)


def _only_batch(records: memoryview) -> memoryview:
    """For what is not exactly one batch. A broker ignores a few stray bytes after it."""
    if len(records) < LENGTH_END:
        raise _invalid("a partition needs one record batch, and this has none")
    (length,) = INT32.unpack_from(records, LENGTH_END - INT32.size)
    if length < _SMALLEST_LEGACY_MESSAGE:
        raise KafkaError(ErrorCode.corrupt_message, f"a batch can't have the length {length}")
    size = LENGTH_END + length
    if size > len(records):
        raise _invalid("the record batch is cut short")
    magic = records[batches.MAGIC_AT]
    if magic != MAGIC:
        code = ErrorCode.invalid_record if magic < MAGIC else ErrorCode.corrupt_message
        raise KafkaError(code, f"the batch's magic is {magic}, and must be 2")
    if size < HEADER_BYTES:
        raise KafkaError(ErrorCode.unknown_server_error, "the batch is shorter than its header")
    if batches.split_batches(records[size:]):
        raise _invalid("a partition takes one record batch, and this has several")
    return records[:size]


def _check_header(header: Header) -> None:
    if not 0 < header.record_count == header.last_offset_delta + 1 <= MAX_RECORDS:
        raise _invalid(
            f"the batch declares {header.record_count} records at {header.last_offset_delta + 1} offsets"
        )
    if header.attributes & CONTROL:
        raise _invalid("clients may not write control batches")
    if header.producer_id >= 0 and header.base_sequence < 0:
        raise _invalid(f"a batch with a producer id can't have the sequence number {header.base_sequence}")
    if header.attributes & TRANSACTIONAL and header.producer_id < 0:
        raise _invalid("a transactional batch needs a producer id")
    if header.attributes & CODEC_BITS > _ZSTD:
        raise KafkaError(ErrorCode.unknown_server_error, "unknown compression type")


def _walk(batch: memoryview, header: Header, limits: Limits) -> int:
    """The records' largest timestamp."""
    base, codec, body = header.base_timestamp, header.attributes & CODEC_BITS, batch[HEADER_BYTES:]
    try:
        records = _inflate(codec, body, limits) if codec else body
        lowest, highest = check_records(
            records, header.record_count, NO_TIMESTAMP - base, limits.is_compacted
        )
    except InflatesTooFar as error:
        if limits.is_quick:
            raise TakesLong from None
        raise KafkaError(ErrorCode.message_too_large, str(error)) from None
    except Undecodable as error:
        raise KafkaError(ErrorCode.unknown_server_error, str(error)) from None
    except MalformedRecords as error:
        raise _invalid(str(error)) from None
    if limits.is_compacted:
        _check_for_cleaner(header, len(records), min(lowest, highest), highest, limits)
    earliest = limits.earliest_timestamp
    if earliest is not None and lowest <= highest and base + lowest < earliest:
        message = f"the timestamp {base + lowest} is before the earliest allowed, {earliest}"
        raise KafkaError(ErrorCode.invalid_timestamp, message)
    return max(batches.wrap_int64(base + highest), NO_TIMESTAMP)


def _check_for_cleaner(header: Header, size: int, lowest: int, highest: int, limits: Limits) -> None:
    """The cleaner gives a partition up at a negative timestamp, and the neighbours' records with it."""
    base, most = header.base_timestamp, max(MAX_UNPACKED_BYTES, limits.max_bytes)
    if max(size, header.record_count * UNPACKED_RECORD_BYTES) > most:
        raise KafkaError(
            ErrorCode.message_too_large, f"unpacked, the batch would take more than {most} bytes"
        )
    if base + lowest < NO_TIMESTAMP or max(abs(base), abs(highest)) > LARGEST_TIME:
        raise KafkaError(
            ErrorCode.invalid_timestamp, "in a compacted topic, a timestamp must be from -1 to 2^59"
        )


def _inflate(codec: int, body: memoryview, limits: Limits) -> memoryview:
    if not limits.is_quick:
        return inflate_as_kafka(codec, body, MAX_INFLATED_BYTES, MAX_BLOCKS)
    limits.inflated += QUICK_BYTES  # which stands if it fails, as there is no telling how far it got
    records = inflate_as_kafka(codec, body, QUICK_BYTES, _QUICK_BLOCKS)
    limits.inflated += len(records) - QUICK_BYTES
    return records


def _invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.invalid_record, message)
