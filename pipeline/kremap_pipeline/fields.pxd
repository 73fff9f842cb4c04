# C types for fields.py.
cimport cython
from libc.stdint cimport int64_t

from kremap.wire.walk cimport RecordCursor


@cython.final
cdef class Numbers:
    cdef readonly object store
    cdef readonly long long count
    cdef long long capacity
    cdef long long[::1] items

    cdef int add(self, long long number) except -1


@cython.final
cdef class Fields:
    cdef readonly bint with_headers
    cdef readonly bytearray data
    cdef readonly Numbers bounds, batches, offset_deltas, timestamp_deltas, keys, values
    cdef readonly Numbers first_headers, header_keys, header_values

    @cython.locals(cursor=RecordCursor, base=cython.longlong, _=cython.longlong)
    cpdef add(self, long long batch, records, long long count, long long first, long long end)

    @cython.locals(count=cython.longlong, length=cython.longlong, _=cython.longlong)
    cdef int add_headers(self, RecordCursor cursor, long long base) except -1

    cdef int64_t piece(self, long long end, long long length) except? -2
