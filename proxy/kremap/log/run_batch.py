"""Builds a physical batch of a compacted pool, in the format that `log.run_format` describes."""

from kremap.log.run_format import (
    FORM,
    IS_ABSOLUTE,
    IS_STAMPED,
    LARGEST_NUMBER,
    MARK,
    PREFIX_BYTES,
    RECEIPT,
    RECEIPT_BYTES,
    RECEIPT_FIELDS,
    RECEIPT_KEY,
    RECORD,
    RECORD_OVERHEAD,
    key_prefix,
)
from kremap.wire import batch as batches
from kremap.wire.batch import HEADER_BYTES, LOG_APPEND_TIME, NO_TIMESTAMP, Header, Stamp
from kremap.wire.output import Output
from kremap.wire.primitives import Buffer, varint_size
from kremap.wire.walk import MalformedRecords, RecordCursor


class RunBatch:
    """Receipts and marks are stamped with its time, by which `min.compaction.lag.ms` holds for all of it.

    Each `number` is a virtual offset if it `is_absolute`, and else that less the physical offset.
    """

    def __init__(self, now_ms: int, codec: int, *, is_absolute: bool) -> None:
        self.codec = codec
        self.count = 0
        self.size = HEADER_BYTES  # uncompressed
        self._now_ms = now_ms
        self._form = FORM + IS_ABSOLUTE * is_absolute
        self._latest = 0
        self._parts: list[Buffer] = []

    def add_receipt(self, lane: int, number: int, batch: Header, slot: int, unique: int) -> None:
        """`number` is for the batch's first record, as if that were in the receipt's place."""
        key = key_prefix(RECEIPT, lane) + RECEIPT_KEY.pack(batch.producer_id, slot)
        fields = RECEIPT_FIELDS.pack(
            batch.producer_epoch,
            batch.base_sequence,
            batch.last_offset_delta + 1,
            batch.max_timestamp,
            unique,
        )
        self._add_own(key, -1, number, fields)

    def add_mark(self, lane: int, number: int) -> None:
        self._add_own(key_prefix(MARK, lane), 0, number, b"")

    def add_records(
        self, lane: int, shift: int, records: memoryview, batch: Header, span: range, room: int
    ) -> int:
        """Those at some of the batch's offsets, until `room` is taken. Returns the offset that is next.

        Raises `MalformedRecords` for one that the cleaner couldn't take.
        """
        cursor, prefix = RecordCursor(records), key_prefix(RECORD, lane)
        out = Output(len(records) + batch.record_count * RECORD_OVERHEAD)
        first, until, is_stamped = span.start, span.stop, batch.attributes & LOG_APPEND_TIME != 0
        form = self._form + (IS_STAMPED if is_stamped else 0)
        for _ in range(batch.record_count):
            began = cursor.at
            cursor.next_record()
            offset = batch.base_offset + cursor.offset_delta
            if offset < first:
                continue
            is_full = self.count > 0 and self.size + out.at + cursor.at - began + RECORD_OVERHEAD > room
            if is_full or offset >= until:
                until = min(offset, until)
                break
            if cursor.key_length < 0:
                raise MalformedRecords(f"the record at offset {offset} has no key")
            time = (
                _time(batch.max_timestamp, 0)
                if is_stamped
                else _time(batch.base_timestamp, cursor.timestamp_delta)
            )
            self._put_record(
                out, cursor, prefix, time, form, offset if (form - FORM) & IS_ABSOLUTE else shift
            )
        self._keep(out)
        return until

    def encode(self, stamp: Stamp) -> bytes:
        stamp = stamp._replace(attributes=stamp.attributes | self.codec)
        latest = self._now_ms + self._latest
        return batches.assemble(
            b"".join(self._parts), stamp, 0, self.count - 1, self._now_ms, latest, self.count
        )

    def _put_record(
        self, out: Output, cursor: RecordCursor, prefix: bytes, time: int, form: int, number: int
    ) -> int:
        end, cursor.at = cursor.at, cursor.value_end
        headers, key_at = cursor.varint(32) + 1, cursor.key_end - cursor.key_length
        delta, key_length = time - self._now_ms, PREFIX_BYTES + cursor.key_length
        self._latest = max(self._latest, delta) if self.count else delta
        rest = varint_size(key_length) + PREFIX_BYTES + cursor.value_end - key_at + end - cursor.at
        self._put_start(out, delta, rest + varint_size(headers) + 3 + varint_size(number))
        out.put_varint(key_length)
        out.put_bytes(prefix)
        out.put_from(cursor, key_at, cursor.value_end)
        _put_first_header(out, headers, form, number)
        out.put_from(cursor, cursor.at, end)
        cursor.at = end
        return 0

    def _add_own(self, key: bytes, value_length: int, number: int, fields: bytes) -> None:
        """`fields` go into a second header, under an empty key."""
        out, second = Output(RECEIPT_BYTES), 2 + len(fields) if fields else 0
        self._latest = max(self._latest, 0)
        self._put_start(out, 0, 1 + len(key) + 2 + 3 + varint_size(number) + second)
        out.put_varint(len(key))
        out.put_bytes(key)
        out.put_varint(value_length)
        _put_first_header(out, 2 if fields else 1, self._form, number)
        if fields:
            out.put_varint(0)
            out.put_varint(len(fields))
            out.put_bytes(fields)
        self._keep(out)

    def _put_start(self, out: Output, time_delta: int, rest: int) -> int:
        out.put_varint(1 + varint_size(time_delta) + varint_size(self.count) + rest)
        out.put_byte(0)
        out.put_varint(time_delta)
        out.put_varint(self.count)
        self.count += 1
        return 0

    def _keep(self, out: Output) -> None:
        self.size += out.at
        self._parts.append(out.take())


def _put_first_header(out: Output, headers: int, form: int, number: int) -> int:
    out.put_varint(headers)
    out.put_varint(1)
    out.put_byte(form)
    out.put_varint(varint_size(number))
    return out.put_varint(number)


def _time(base: int, delta: int) -> int:
    """The cleaner gives a partition up at a negative one."""
    are_small = -LARGEST_NUMBER < base < LARGEST_NUMBER and -LARGEST_NUMBER < delta < LARGEST_NUMBER
    if not are_small or base + delta < NO_TIMESTAMP:
        raise MalformedRecords("a record's timestamp is negative, or far too large")
    return base + delta
