cimport cython

cimport kremap.wire.batch as batches
from kremap.wire.batch cimport Header
from kremap.wire.walk cimport check_records

cdef long long CODEC_BITS, CONTROL, HEADER_BYTES, LENGTH_END, LOG_APPEND_TIME, MAGIC, TRANSACTIONAL
cdef long long _FIRST_WITH_ZSTD, _ZSTD


@cython.final
cdef class Limits:
    cdef public long long produce_version, max_bytes
    cdef public bint walk
    cdef public object earliest_timestamp
    cdef public bint log_append_time, is_quick
    cdef public long long inflated
    cdef public object latest_timestamp, append_time
    cdef public bint is_compacted


@cython.locals(header=Header)
cpdef tuple validate(records, Limits limits)
@cython.locals(length=cython.longlong, size=cython.longlong)
cdef _only_batch(records)
cdef _check_header(Header header)
@cython.locals(base=object)
cdef _walk(batch, Header header, Limits limits)
cdef _inflate(codec, body, Limits limits)
