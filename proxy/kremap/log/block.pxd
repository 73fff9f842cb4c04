cimport cython

from kremap.log.events cimport Placed

cdef Py_ssize_t _BYTES_PER_BATCH, _BYTES_PER_LANE


@cython.final
@cython.no_gc
cdef class Block:
    cdef public object start, end
    cdef readonly dict lanes
    cdef readonly double read_at
    cdef readonly Py_ssize_t payload
    cdef public Py_ssize_t size
    cdef readonly bint provisional, is_tail
    cdef object __weakref__
    cdef dict _transactional

    @cython.locals(batches=list)
    cpdef add(self, Placed placed)
    @cython.locals(batches=list)
    cpdef bint holds(self, lane, offset) except -1
    @cython.locals(batches=list)
    cpdef list batches_from(self, lane, offset)
