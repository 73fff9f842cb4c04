# C types for walk.py.
cimport cython
from libc.stdint cimport int64_t


@cython.final
@cython.no_gc
cdef class RecordCursor:
    cdef const unsigned char[::1] data
    cdef long long size, at, switch_at
    cdef long long timestamp_delta, offset_delta, key_length, key_end, value_length, value_end

    @cython.locals(raw=cython.ulonglong, byte=cython.ulonglong, shift=int, half=cython.longlong)
    cdef int64_t varint(self, int bits) except? -1

    @cython.locals(length=cython.longlong)
    cdef int64_t skip_field(self) except? -2

    @cython.locals(length=cython.longlong, end=cython.longlong, headers=cython.longlong)
    cdef int next_record(self) except -1

    @cython.locals(length=cython.longlong)
    cdef bint has_key(self, bytes prefix) except -1

    @cython.locals(index=Py_ssize_t)
    cdef bint has_bytes(self, Py_ssize_t at, bytes expected) except -1


cdef long long _BATCH_HEADER_BYTES, _CODEC_AT, _SWITCH_BYTES

@cython.locals(cursor=RecordCursor, start=cython.longlong, length=cython.longlong, index=cython.longlong)
cpdef bint any_batch_begins_with_key(data, bytes prefix, bint if_compressed) except -1


@cython.locals(
    cursor=RecordCursor, lowest=cython.longlong, highest=cython.longlong, delta=cython.longlong, index=cython.longlong
)
cpdef tuple check_records(data, long long count, long long untimed, bint needs_keys=*)

@cython.locals(cursor=RecordCursor)
cpdef first_record(data, long long count, matches)

@cython.locals(cursor=RecordCursor, records=list)
cpdef list split_records(data, long long count)
