"""Makes a batch for clients of each run in a physical batch of a compacted pool. `runs.py` is its twin."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport INT32_MAX, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from kremap.log.events cimport Placed
from kremap.log.native_entry cimport KIND_AT, LANE_AT
from kremap.log.run_items cimport Receipt
from kremap.wire.batch cimport assemble, inflate_records
from kremap.wire.native cimport *

from kremap.log import run_format
from kremap.log.run_items import Mark, Other
from kremap.wire.walk import MalformedRecords

cdef bytes START = run_format.START
cdef int RECORD = run_format.RECORD, MARK = run_format.MARK, PREFIX_BYTES = run_format.PREFIX_BYTES
cdef int FORM = run_format.FORM, IS_ABSOLUTE = run_format.IS_ABSOLUTE, IS_STAMPED = run_format.IS_STAMPED
cdef int RECEIPT_KEY_BYTES = PREFIX_BYTES + run_format.RECEIPT_KEY.size
cdef int FIELDS_BYTES = run_format.RECEIPT_FIELDS.size
cdef int64_t LARGEST_NUMBER = run_format.LARGEST_NUMBER


cdef struct Stored:  # a record, with what its key and its first header say
    Record record
    int64_t position
    int64_t lane
    int64_t offset
    int form
    int64_t headers  # how many more it has
    Span rest  # those


cdef struct Run:
    int64_t count
    int64_t lane
    int64_t position
    int64_t first
    int64_t end
    int64_t latest  # of its timestamps' deltas
    int form


cpdef list split_runs(batch, Header header, int64_t start, int64_t until):
    if not header.record_count:
        return []
    return _Splitter(inflate_records(batch, header, 2**31), header).split(start, until)


@cython.final
cdef class _Splitter:
    cdef object records
    cdef Span whole
    cdef Header header
    cdef list items
    cdef Receipt receipt  # the last one
    cdef Run run
    cdef bytes scratch  # for the run's batch. No record grows, as its key and its headers shrink.
    cdef uint8_t* start
    cdef uint8_t* at

    def __init__(self, records, Header header):
        self.records, self.whole, self.header, self.items = records, span_of(records), header, []
        self.scratch = PyBytes_FromStringAndSize(NULL, RECORDS_AT + self.whole.size)
        self.start = <uint8_t*>PyBytes_AS_STRING(self.scratch)

    cdef list split(self, int64_t start, int64_t until):
        cdef Cursor cursor = Cursor(self.whole.start, self.whole.start + self.whole.size, False)
        cdef Stored stored
        cdef int kind
        cdef int64_t _
        for _ in range(self.header.record_count):
            if not next_record(&cursor, &stored.record):
                raise MalformedRecords("a record is malformed")
            stored.position = wrapping_sum(self.header.base_offset, stored.record.offset_delta)
            if not start <= stored.position < until:
                continue
            kind = _read_key(&stored)
            if kind == RECORD and _read_offset(&stored, cursor.end):
                self.add_record(&stored)
                continue
            self.end_run()
            if not kind:
                value = self.view_of(stored.record.value) or None
                self.items.append(Other(self.view_of(stored.record.key), value, stored.position))
            elif kind != RECORD and _read_offset(&stored, cursor.end):
                self.add_own(kind, &stored)
        self.end_run()
        return self.items

    cdef view_of(self, Span field):
        cdef int64_t start = field.start - self.whole.start
        return self.records[start : start + max(field.size, 0)]

    cdef int add_record(self, Stored* stored) except -1:
        cdef Run* run = &self.run
        cdef Record* record = &stored.record
        cdef int64_t time = record.timestamp_delta
        if run.count and not _continues(run, stored):
            self.end_run()
        if not run.count:
            run[0] = Run(0, stored.lane, stored.position, stored.offset, 0, time, stored.form)
            self.at = self.start + RECORDS_AT
        run.count, run.end, run.latest = run.count + 1, stored.offset + 1, max(run.latest, time)

        cdef const uint8_t* key = record.key.start + PREFIX_BYTES
        cdef int64_t delta = stored.offset - run.first, key_size = record.key.size - PREFIX_BYTES
        cdef int64_t copied = record.headers.start - key  # the key and the value
        cdef int64_t size = 1 + varint_size(time) + varint_size(delta) + varint_size(key_size)
        cdef uint8_t* at = put_varint(self.at, size + copied + varint_size(stored.headers) + stored.rest.size)
        at = put_varint(put_varint(put_varint(put_integer(at, 0, 1), time), delta), key_size)
        at = put_varint(<uint8_t*>memcpy(at, key, copied) + copied, stored.headers)
        self.at = <uint8_t*>memcpy(at, stored.rest.start, stored.rest.size) + stored.rest.size
        return 0

    cdef int end_run(self) except -1:
        cdef Run run = self.run
        if not run.count:
            return 0
        self.run.count = 0
        cdef Header outer = self.header, header = Header.__new__(Header)
        cdef Receipt receipt = self.receipt
        cdef bint is_transactional = outer.attributes & TRANSACTIONAL
        if receipt is not None and (receipt.lane != run.lane or receipt.offset != run.first):
            receipt = None
        header.base_offset, header.last_offset_delta = run.first, run.end - run.first - 1
        header.record_count = run.count
        header.attributes = outer.attributes & CODEC_BITS | (LOG_APPEND_TIME if run.form & IS_STAMPED else 0)
        header.base_timestamp = outer.base_timestamp
        header.max_timestamp = wrapping_sum(outer.base_timestamp, run.latest)
        header.producer_id = header.producer_epoch = header.base_sequence = -1
        if receipt is not None and receipt.batch.record_count == run.end - run.first and not is_transactional:
            header.producer_id = receipt.batch.producer_id
            header.producer_epoch = receipt.batch.producer_epoch
            header.base_sequence = receipt.batch.base_sequence

        cdef Placed placed = Placed.__new__(Placed)
        placed.lane, placed.offset, placed.end = run.lane, run.first, run.end
        placed.timestamp = header.max_timestamp
        placed.data, placed.unused = self.seal(header), run.end - run.first - run.count
        placed.position = run.position if receipt is None else min(receipt.position, run.position)
        placed.transaction = outer.producer_id if is_transactional else -1
        placed.unique = None if receipt is None else receipt.unique
        self.items.append(placed)
        return 0

    cdef bytes seal(self, Header header):
        cdef int64_t size = self.at - self.start - RECORDS_AT
        if header.attributes & CODEC_BITS:
            stamp = header.producer_id, header.producer_epoch, header.base_sequence, header.attributes
            return assemble(
                memoryview(self.scratch)[RECORDS_AT : RECORDS_AT + size],
                stamp,
                header.base_offset,
                header.last_offset_delta,
                header.base_timestamp,
                header.max_timestamp,
                header.record_count,
            )
        put_header(self.start, header, size, crc_extend(0, self.start + RECORDS_AT, size))
        return PyBytes_FromStringAndSize(<char*>self.start, RECORDS_AT + size)

    cdef int add_own(self, int kind, Stored* stored) except -1:
        if kind == MARK:
            self.items.append(Mark(stored.lane, stored.offset, stored.position))
        elif stored.record.key.size == RECEIPT_KEY_BYTES and stored.rest.size >= FIELDS_BYTES:
            self.receipt = _read_receipt(stored)
            self.items.append(self.receipt)
        return 0


cdef int _read_key(Stored* stored) noexcept:
    """The kind, or 0 for any but the three."""
    cdef const uint8_t* key = stored.record.key.start
    if stored.record.key.size < PREFIX_BYTES or memcmp(key, PyBytes_AS_STRING(START), KIND_AT):
        return 0
    stored.lane = <uint32_t>int32_at(key + LANE_AT)
    return key[KIND_AT] if RECORD <= key[KIND_AT] <= MARK else 0


cdef bint _read_offset(Stored* stored, const uint8_t* end) except -1:
    """False where the first header is missing, as in the tombstones of a deleted topic."""
    cdef Span headers = stored.record.headers
    cdef Cursor cursor = Cursor(headers.start, end, False)
    stored.headers = next_varint(&cursor, 32) - 1
    if stored.headers < 0 or next_varint(&cursor, 32) != 1:
        return False
    stored.form = cursor.at[0] - FORM
    cursor.at += 1
    cdef int64_t size = next_varint(&cursor, 32)
    if size <= 0:
        return False
    stored.rest = Span(cursor.at + size, headers.start + headers.size - cursor.at - size)
    cdef int64_t number = next_varint(&cursor, 64)
    if cursor.has_failed:
        raise MalformedRecords("a record's offset is malformed")
    if not -LARGEST_NUMBER < number < LARGEST_NUMBER or cursor.at != stored.rest.start:
        return False
    stored.offset = number if stored.form & IS_ABSOLUTE else wrapping_sum(number, stored.position)
    return stored.offset >= 0


cdef inline bint _continues(Run* run, Stored* stored) noexcept:
    return (
        stored.lane == run.lane
        and stored.form == run.form
        and run.end <= stored.offset
        and stored.offset - run.first <= INT32_MAX
        and not (stored.form & IS_STAMPED and stored.record.timestamp_delta != run.latest)
    )


cdef Receipt _read_receipt(Stored* stored):
    """By `RECEIPT_KEY` and `RECEIPT_FIELDS`."""
    cdef const uint8_t* key = stored.record.key.start + PREFIX_BYTES
    cdef const uint8_t* fields = stored.rest.start + stored.rest.size - FIELDS_BYTES
    cdef Header batch = Header.__new__(Header)
    batch.leader_epoch, batch.producer_id = -1, int64_at(key)
    batch.producer_epoch, batch.base_sequence = int16_at(fields), int32_at(fields + 2)
    batch.record_count = int32_at(fields + 6)
    batch.last_offset_delta = batch.record_count - 1
    batch.base_timestamp = batch.max_timestamp = int64_at(fields + 10)
    cdef Receipt receipt = Receipt.__new__(Receipt)
    receipt.lane, receipt.offset, receipt.position = stored.lane, stored.offset, stored.position
    receipt.slot, receipt.unique, receipt.batch = key[8], <uint64_t>int64_at(fields + 18), batch
    return receipt
