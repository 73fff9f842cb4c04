cimport cython

from kremap.wire.fetch cimport Fetched, FetchPartition


cdef class Cursor:
    cdef public FetchPartition wanted
    cdef public object lane
    cdef public object expected

    cpdef wake(self)


@cython.final
cdef class Traffic:
    cdef public long long records, bytes

    cpdef count(self, long long records, long long size)


@cython.final
cdef class FetchResult:
    cdef readonly bint committed
    cdef readonly Py_ssize_t enough_bytes, max_bytes
    cdef public Py_ssize_t size, available, cache_hits
    cdef public bint has_errors, is_replay
    cdef public object crowded_out, passed_over, client_id, throttle_ms
    cdef readonly dict answers
    cdef readonly list caught_up, served

    cpdef bint is_full(self) except -1
