cimport cython


@cython.final
@cython.no_gc
cdef class Placed:
    cdef public object lane, offset, end, timestamp, data, position, transaction, unique
    cdef public bint aborted, served
    cdef public long long unused


@cython.final
@cython.no_gc
cdef class Row:
    cdef public object lane
    cdef public long long offset, timestamp, position, size, records
    cdef public unsigned long long unique


@cython.final
@cython.no_gc
cdef class Folded:
    cdef public Py_ssize_t size, batches, last_size
    cdef public list events
