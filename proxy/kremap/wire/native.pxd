"""What the native modules share: batches and records in C buffers. Nothing here reads past a given end."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t

from kremap.wire.batch cimport Header


cdef extern from "kremap/wire/crc32c.h" nogil:
    uint32_t crc_extend(uint32_t earlier, const uint8_t* at, uint32_t size)
    uint32_t crc_join(uint32_t first, uint32_t second, uint32_t second_size)


cdef extern from "Python.h" nogil:
    void* PyEval_SaveThread()
    void PyEval_RestoreThread(void*)


cdef enum:  # where the fields of a batch's header begin
    LENGTH_AT = 8
    LEADER_EPOCH_AT = 12
    MAGIC_AT = 16
    CRC_AT = 17
    ATTRIBUTES_AT = 21
    LAST_DELTA_AT = 23
    BASE_TIME_AT = 27
    MAX_TIME_AT = 35
    PRODUCER_AT = 43
    EPOCH_AT = 51
    SEQUENCE_AT = 53
    COUNT_AT = 57
    RECORDS_AT = 61

cdef enum:  # its attributes
    CODEC_BITS = 0x07
    LOG_APPEND_TIME = 0x08
    TRANSACTIONAL = 0x10
    CONTROL = 0x20
    UNUSUAL = CODEC_BITS | LOG_APPEND_TIME | CONTROL

cdef enum:
    MAGIC = 2
    LONG_WORK_BYTES = 64 * 1024


cdef struct Span:
    const uint8_t* start
    int64_t size  # negative for null


cdef struct Cursor:
    const uint8_t* at
    const uint8_t* end
    bint has_failed


cdef struct Record:
    int64_t timestamp_delta
    int64_t offset_delta
    Span key
    Span value
    Span headers  # as they are encoded


cdef inline Span span_of(data) except *:
    """It holds for as long as the object lives."""
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    cdef Span span = Span(<const uint8_t*>view.buf, view.len)
    PyBuffer_Release(&view)
    return span


cdef inline void* let_go(int64_t work_bytes) noexcept:
    """Lets other threads run until `take_back`, unless the work is too short to be worth a wait for them."""
    return PyEval_SaveThread() if work_bytes >= LONG_WORK_BYTES else NULL


cdef inline void take_back(void* state) noexcept nogil:
    if state:
        PyEval_RestoreThread(state)


cdef inline int16_t int16_at(const uint8_t* at) noexcept nogil:
    return <int16_t>(at[0] << 8 | at[1])


cdef inline int32_t int32_at(const uint8_t* at) noexcept nogil:
    return <int32_t>(<uint32_t>at[0] << 24 | <uint32_t>at[1] << 16 | <uint32_t>at[2] << 8 | at[3])


cdef inline int64_t int64_at(const uint8_t* at) noexcept nogil:
    return <int64_t>(<uint64_t><uint32_t>int32_at(at) << 32 | <uint32_t>int32_at(at + 4))


cdef inline uint8_t* put_integer(uint8_t* at, uint64_t value, int width) noexcept nogil:
    """Returns the place after it, as `put_varint` does."""
    cdef int index
    for index in range(width):
        at[index] = <uint8_t>(value >> 8 * (width - 1 - index))
    return at + width


cdef inline int64_t wrapping_sum(int64_t left, int64_t right) noexcept nogil:
    """It overflows as Java's does."""
    return <int64_t>(<uint64_t>left + <uint64_t>right)


cdef inline uint64_t zigzag(int64_t value) noexcept nogil:
    return <uint64_t>value << 1 ^ <uint64_t>(value >> 63)


cdef inline int varint_size(int64_t value) noexcept nogil:
    cdef uint64_t rest = zigzag(value) >> 7
    cdef int size = 1
    while rest:
        rest >>= 7
        size += 1
    return size


cdef inline uint8_t* put_varint(uint8_t* at, int64_t value) noexcept nogil:
    cdef uint64_t rest = zigzag(value)
    while rest >= 0x80:
        at[0] = <uint8_t>(rest | 0x80)
        at += 1
        rest >>= 7
    at[0] = <uint8_t>rest
    return at + 1


cdef inline int64_t next_varint(Cursor* cursor, int bits) noexcept nogil:
    cdef uint64_t raw = 0, byte
    cdef int shift = 0
    while cursor.at < cursor.end:
        byte = cursor.at[0]
        cursor.at += 1
        if shift + 7 > bits and byte >> (bits - shift):
            break
        raw |= (byte & 0x7F) << shift
        if byte < 0x80:
            return <int64_t>(raw >> 1) ^ -<int64_t>(raw & 1)
        shift += 7
    cursor.has_failed = True
    return 0


cdef inline Span next_field(Cursor* cursor) noexcept nogil:
    cdef Span field
    field.size = next_varint(cursor, 32)
    field.start = cursor.at
    if field.size > cursor.end - cursor.at:
        cursor.has_failed, field.size = True, -1
    elif field.size > 0:
        cursor.at += field.size
    return field


cdef inline bint next_record(Cursor* cursor, Record* record) noexcept nogil:
    """False where `walk.RecordCursor.next_record` raises."""
    cdef int64_t length = next_varint(cursor, 32), headers
    cdef const uint8_t* start = cursor.at
    cursor.at += cursor.at < cursor.end  # attributes, which are unused
    record.timestamp_delta = next_varint(cursor, 64)
    record.offset_delta = next_varint(cursor, 32)
    record.key = next_field(cursor)
    record.value = next_field(cursor)
    record.headers.start = cursor.at
    headers = next_varint(cursor, 32)
    while headers > 0 and not cursor.has_failed:
        if next_field(cursor).size < 0:
            return False
        next_field(cursor)
        headers -= 1
    record.headers.size = cursor.at - record.headers.start
    return not cursor.has_failed and not headers and cursor.at - start == length


cdef inline bint is_whole_batch(Span batch) noexcept nogil:
    """Whether it is one batch of magic 2, by its header."""
    return (
        batch.size >= RECORDS_AT
        and batch.start[MAGIC_AT] == MAGIC
        and int32_at(batch.start + LENGTH_AT) == batch.size - LEADER_EPOCH_AT
    )


# The rest are for whole batches.

cdef inline bint has_valid_crc(Span batch) noexcept nogil:
    cdef uint32_t crc = crc_extend(0, batch.start + ATTRIBUTES_AT, batch.size - ATTRIBUTES_AT)
    return crc == <uint32_t>int32_at(batch.start + CRC_AT)


cdef inline Cursor records_of(Span batch) noexcept nogil:
    return Cursor(batch.start + RECORDS_AT, batch.start + batch.size, False)


cdef inline Header read_header(const uint8_t* batch, Header header):
    header.base_offset = int64_at(batch)
    header.length = int32_at(batch + LENGTH_AT)
    header.leader_epoch = int32_at(batch + LEADER_EPOCH_AT)
    header.magic = MAGIC
    header.crc = <uint32_t>int32_at(batch + CRC_AT)
    header.attributes = int16_at(batch + ATTRIBUTES_AT)
    header.last_offset_delta = int32_at(batch + LAST_DELTA_AT)
    header.base_timestamp = int64_at(batch + BASE_TIME_AT)
    header.max_timestamp = int64_at(batch + MAX_TIME_AT)
    header.producer_id = int64_at(batch + PRODUCER_AT)
    header.producer_epoch = int16_at(batch + EPOCH_AT)
    header.base_sequence = int32_at(batch + SEQUENCE_AT)
    header.record_count = int32_at(batch + COUNT_AT)
    return header


cdef inline void put_header(uint8_t* batch, Header header, int64_t size, uint32_t records_crc) noexcept:
    """For records of this size and CRC. It has no leader epoch."""
    put_integer(batch, header.base_offset, 8)
    put_integer(batch + LENGTH_AT, RECORDS_AT - LEADER_EPOCH_AT + size, 4)
    put_integer(batch + LEADER_EPOCH_AT, -1, 4)
    batch[MAGIC_AT] = MAGIC
    put_integer(batch + ATTRIBUTES_AT, header.attributes, 2)
    put_integer(batch + LAST_DELTA_AT, header.last_offset_delta, 4)
    put_integer(batch + BASE_TIME_AT, header.base_timestamp, 8)
    put_integer(batch + MAX_TIME_AT, header.max_timestamp, 8)
    put_integer(batch + PRODUCER_AT, header.producer_id, 8)
    put_integer(batch + EPOCH_AT, header.producer_epoch, 2)
    put_integer(batch + SEQUENCE_AT, header.base_sequence, 4)
    put_integer(batch + COUNT_AT, header.record_count, 4)
    cdef uint32_t crc = crc_extend(0, batch + ATTRIBUTES_AT, RECORDS_AT - ATTRIBUTES_AT)
    put_integer(batch + CRC_AT, crc_join(crc, records_crc, size), 4)
