cimport cython


@cython.final
@cython.no_gc
cdef class Placed:
    cdef public object lane, offset, end, timestamp, data, position, transaction, unique
    cdef public bint aborted, served
    cdef public long long unused
