"""Reads a physical batch of a compacted pool, and makes a batch for clients of each run in it.

This is the plain twin of `runs.pyx`.
"""

from kremap.log.events import Placed
from kremap.log.run_format import (
    FORM,
    IS_ABSOLUTE,
    IS_STAMPED,
    LARGEST_NUMBER,
    MARK,
    PREFIX_BYTES,
    RECEIPT_FIELDS,
    RECEIPT_KEY,
    RECORD,
    START,
)
from kremap.log.run_items import Item, Mark, Other, Receipt
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.wire import batch as batches
from kremap.wire.batch import CODEC_BITS, LOG_APPEND_TIME, NO_PRODUCER, TRANSACTIONAL, Header
from kremap.wire.output import Output
from kremap.wire.primitives import varint_size
from kremap.wire.walk import RecordCursor

_KIND_AT = len(START)
_RECEIPT_KEY_BYTES, _FIELDS_BYTES = PREFIX_BYTES + RECEIPT_KEY.size, RECEIPT_FIELDS.size
_LARGEST_DELTA = 2**31 - 1
_ANY_SIZE = 2**31


def split_runs(batch: memoryview, header: Header, start: int, until: int) -> list[Item]:
    """What a physical batch has between two physical offsets, each run as a batch. Raises `ValueError`."""
    if not header.record_count:
        return []
    return _Splitter(batches.inflate_records(batch, header, _ANY_SIZE), header).split(start, until)


class _Splitter:
    def __init__(self, records: memoryview, header: Header) -> None:
        self._records, self._header = records, header
        self._cursor, self._out = RecordCursor(records), Output(len(records))
        self._items: list[Item] = []
        self._receipt: Receipt | None = None  # the last one
        # Of the cursor's record.
        self._lane = self._form = self._offset = self._headers = self._headers_at = 0
        # Of the run in `_out`.
        self._run_lane = self._run_form = self._position = self._first = self._end = 0
        self._count = self._latest = 0

    def split(self, start: int, until: int) -> list[Item]:
        cursor = self._cursor
        for _ in range(self._header.record_count):
            cursor.next_record()
            position = self._header.base_offset + cursor.offset_delta
            if not start <= position < until:
                continue
            kind = self._read_key()
            if kind == RECORD and self._read_offset(position):
                self._add_record(position)
            else:
                self._end_run()
                self._add_other(kind, position)
        self._end_run()
        return self._items

    def _read_key(self) -> int:
        """The kind, or 0 for any but the three."""
        cursor = self._cursor
        at = cursor.key_end - cursor.key_length
        if cursor.key_length < PREFIX_BYTES or not cursor.has_bytes(at, START):
            return 0
        self._lane = 0
        for index in range(at + _KIND_AT + 1, at + PREFIX_BYTES):
            self._lane = self._lane << 8 | cursor.data[index]
        kind = cursor.data[at + _KIND_AT]
        return kind if RECORD <= kind <= MARK else 0

    def _read_offset(self, position: int) -> bool:
        """False where the first header is missing, as in the tombstones of a deleted topic."""
        cursor = self._cursor
        end, cursor.at = cursor.at, cursor.value_end
        self._headers, self._offset = cursor.varint(32) - 1, -1
        if self._headers >= 0 and cursor.varint(32) == 1:
            self._form = cursor.data[cursor.at] - FORM
            cursor.at += 1
            size = cursor.varint(32)
            self._headers_at = cursor.at + size
            number = cursor.varint(64) if size > 0 else LARGEST_NUMBER
            if -LARGEST_NUMBER < number < LARGEST_NUMBER and cursor.at == self._headers_at:
                self._offset = number if self._form & IS_ABSOLUTE else number + position
        cursor.at = end
        return self._offset >= 0

    def _add_record(self, position: int) -> int:
        cursor, out = self._cursor, self._out
        if self._count and not self._continues_run():
            self._end_run()
        if not self._count:
            self._run_lane, self._run_form, self._position = self._lane, self._form, position
            self._first, self._latest = self._offset, cursor.timestamp_delta
        self._count, self._end = self._count + 1, self._offset + 1
        self._latest = max(self._latest, cursor.timestamp_delta)

        delta, key_length = self._offset - self._first, cursor.key_length - PREFIX_BYTES
        size = 1 + varint_size(cursor.timestamp_delta) + varint_size(delta) + varint_size(key_length)
        size += key_length + cursor.value_end - cursor.key_end
        out.put_varint(size + varint_size(self._headers) + cursor.at - self._headers_at)
        out.put_byte(0)
        out.put_varint(cursor.timestamp_delta)
        out.put_varint(delta)
        out.put_varint(key_length)
        out.put_from(cursor, cursor.key_end - key_length, cursor.value_end)
        out.put_varint(self._headers)
        return out.put_from(cursor, self._headers_at, cursor.at)

    def _continues_run(self) -> bool:
        """Two runs become one where the receipt between them has been cleaned away."""
        return (
            self._lane == self._run_lane
            and self._form == self._run_form
            and self._end <= self._offset <= self._first + _LARGEST_DELTA
            and not (self._form & IS_STAMPED and self._cursor.timestamp_delta != self._latest)
        )

    def _end_run(self) -> None:
        if not self._count:
            return
        header, receipt, count, self._count = self._header, self._receipt, self._count, 0
        if receipt is not None and (receipt.lane, receipt.offset) != (self._run_lane, self._first):
            receipt = None
        attributes = header.attributes & CODEC_BITS | (LOG_APPEND_TIME if self._run_form & IS_STAMPED else 0)
        stamp, width = (NO_PRODUCER, -1, -1, attributes), self._end - self._first
        is_whole = receipt is not None and receipt.batch.record_count == width
        if receipt is not None and is_whole and not header.attributes & TRANSACTIONAL:
            sent = receipt.batch  # so that a migration can tell the next home of its producer
            stamp = sent.producer_id, sent.producer_epoch, sent.base_sequence, attributes
        latest = batches.wrap_int64(int(header.base_timestamp) + int(self._latest))
        data = batches.assemble(
            self._out.take(), stamp, self._first, width - 1, header.base_timestamp, latest, count
        )
        placed = Placed(
            VirtualPartition(self._run_lane),
            VirtualOffset(self._first),
            VirtualOffset(self._end),
            latest,
            data,
            self._position if receipt is None else min(receipt.position, self._position),
            header.producer_id if header.attributes & TRANSACTIONAL else NO_PRODUCER,
            None if receipt is None else receipt.unique,
        )
        placed.unused = width - count
        self._items.append(placed)

    def _add_other(self, kind: int, position: int) -> None:
        cursor = self._cursor
        if not kind:
            key = self._records[cursor.key_end - max(cursor.key_length, 0) : cursor.key_end]
            value = self._records[cursor.value_end - max(cursor.value_length, 0) : cursor.value_end]
            self._items.append(Other(key, value or None, position))
        elif kind != RECORD and self._read_offset(position):
            if kind == MARK:
                self._items.append(Mark(VirtualPartition(self._lane), VirtualOffset(self._offset), position))
            elif cursor.key_length == _RECEIPT_KEY_BYTES and cursor.at - self._headers_at >= _FIELDS_BYTES:
                self._receipt = self._read_receipt(position)
                self._items.append(self._receipt)

    def _read_receipt(self, position: int) -> Receipt:
        records, cursor = self._records, self._cursor
        producer, slot = RECEIPT_KEY.unpack_from(records, cursor.key_end - cursor.key_length + PREFIX_BYTES)
        epoch, sequence, count, time, unique = RECEIPT_FIELDS.unpack_from(records, cursor.at - _FIELDS_BYTES)
        batch = Header(0, 0, -1, 0, 0, 0, count - 1, time, time, producer, epoch, sequence, count)
        lane, offset = VirtualPartition(self._lane), VirtualOffset(self._offset)
        return Receipt(lane, offset, position, slot, unique, batch)
