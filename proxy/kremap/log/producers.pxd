cimport cython

from kremap.wire.batch cimport Header
from kremap.wire.primitives cimport integer_at

cdef Py_ssize_t _LANDED_BYTES, _OFFSET_AT, _KEPT_BYTES


@cython.final
@cython.no_gc
cdef class Landed:
    cdef public object epoch, first_sequence, next_sequence, offset, timestamp


@cython.final
@cython.no_gc
cdef class Producer:
    cdef public object epoch, next_sequence
    cdef public dict lanes
    cdef public object last_position
    cdef public dict slots

    @cython.locals(landed=bytes, earlier=bytes)
    cpdef remember(self, lane, Header batch, offset)
    @cython.locals(packed=bytes, at=Py_ssize_t, first=cython.longlong)
    cpdef dict batches_from(self, firsts)
    @cython.locals(packed=bytes, at=Py_ssize_t)
    cpdef bint continues(self, lane, Header batch) except -1
    cpdef Landed last(self, lane)


cpdef long long sequence_after(long long sequence, long long count) noexcept
