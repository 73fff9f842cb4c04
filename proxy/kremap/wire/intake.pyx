"""Validates the batches of a request in one call. `intake.py` is its twin, and says what it must give."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t

from kremap.wire.batch cimport Header
from kremap.wire.native cimport *
from kremap.wire.validation cimport Limits

from kremap.wire import validation

cdef int64_t MAX_RECORDS = validation.MAX_RECORDS
cdef int64_t MAX_UNPACKED_BYTES = validation.MAX_UNPACKED_BYTES
cdef int64_t UNPACKED_RECORD_BYTES = validation.UNPACKED_RECORD_BYTES
cdef int64_t LARGEST_TIME = validation.LARGEST_TIME
cdef int64_t QUICK_BYTES = validation.QUICK_BYTES
cdef int64_t NO_TIMESTAMP = -1


cdef struct Rules:
    int64_t max_bytes
    int64_t earliest
    int64_t latest
    int64_t max_unpacked  # 0 unless the topic is compacted
    bint walks


cpdef list pass_usual(list batches, Limits limits, int64_t room):
    cdef Py_ssize_t index, count = 0
    cdef int64_t size = 0
    cdef list headers = [None] * len(batches)
    if limits.append_time is not None:
        return headers
    cdef Rules rules = _rules_of(limits)
    cdef Span* spans = <Span*>PyMem_Malloc(len(batches) * sizeof(Span))
    if not spans:
        raise MemoryError
    try:
        for batch in batches:
            spans[count] = span_of(batch)
            if size + spans[count].size > room:
                break
            size += spans[count].size
            count += 1
        state = let_go(size)
        for index in range(count):
            if not _passes(spans[index], &rules):
                spans[index].start = NULL
        take_back(state)
        for index in range(count):
            if spans[index].start:
                headers[index] = read_header(spans[index].start, Header.__new__(Header))
    finally:
        PyMem_Free(spans)
    return headers


cdef Rules _rules_of(Limits limits) except *:
    cdef Rules rules
    rules.max_bytes = min(limits.max_bytes, QUICK_BYTES) if limits.is_quick else limits.max_bytes
    rules.earliest = INT64_MIN if limits.earliest_timestamp is None else limits.earliest_timestamp
    rules.latest = INT64_MAX
    if limits.latest_timestamp is not None and limits.latest_timestamp < INT64_MAX:
        rules.latest = limits.latest_timestamp
    rules.max_unpacked = max(MAX_UNPACKED_BYTES, limits.max_bytes) if limits.is_compacted else 0
    rules.walks = limits.walk or limits.is_compacted
    return rules


cdef bint _passes(Span batch, Rules* rules) noexcept nogil:
    if not is_whole_batch(batch) or batch.size > rules.max_bytes or int64_at(batch.start):
        return False
    cdef int64_t count = int32_at(batch.start + COUNT_AT)
    cdef int attributes = int16_at(batch.start + ATTRIBUTES_AT)
    if attributes & UNUSUAL:
        return False
    if not 0 < count <= MAX_RECORDS or count - 1 != int32_at(batch.start + LAST_DELTA_AT):
        return False
    if int64_at(batch.start + PRODUCER_AT) < 0:
        if attributes & TRANSACTIONAL:
            return False
    elif int32_at(batch.start + SEQUENCE_AT) < 0:
        return False
    if int64_at(batch.start + MAX_TIME_AT) > rules.latest or not has_valid_crc(batch):
        return False
    return not rules.walks or _records_pass(batch, count, rules)


cdef bint _records_pass(Span batch, int64_t count, Rules* rules) noexcept nogil:
    cdef Cursor cursor = records_of(batch)
    cdef Record record
    cdef int64_t base = int64_at(batch.start + BASE_TIME_AT), lowest = INT64_MAX, highest = INT64_MIN, index
    for index in range(count):
        if not next_record(&cursor, &record) or record.offset_delta != index:
            return False
        if rules.max_unpacked and record.key.size < 0:
            return False
        highest = max(highest, record.timestamp_delta)
        if record.timestamp_delta != NO_TIMESTAMP - base:
            lowest = min(lowest, record.timestamp_delta)
    if cursor.at != cursor.end:
        return False
    if lowest <= highest and rules.earliest > INT64_MIN and _sum_is_below(base, lowest, rules.earliest):
        return False
    if rules.max_unpacked and (
        count * UNPACKED_RECORD_BYTES > rules.max_unpacked
        or not (-LARGEST_TIME <= base <= LARGEST_TIME and -LARGEST_TIME <= highest <= LARGEST_TIME)
        or _sum_is_below(base, min(lowest, highest), NO_TIMESTAMP)
    ):
        return False
    cdef int64_t latest = wrapping_sum(base, highest)
    return max(latest, NO_TIMESTAMP) == int64_at(batch.start + MAX_TIME_AT)


cdef inline bint _sum_is_below(int64_t base, int64_t delta, int64_t bound) noexcept nogil:
    if delta > 0:
        return base <= INT64_MAX - delta and base + delta < bound
    return base < INT64_MIN - delta or base + delta < bound
