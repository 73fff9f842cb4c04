cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from kremap.log.events cimport Placed, Row


cdef struct Slot:  # a batch in a block
    int64_t offset
    int64_t end
    int64_t timestamp
    int64_t position
    int64_t transaction
    int64_t unused
    uint64_t unique
    const uint8_t* data
    void* lane  # a `Lane` of the block
    int32_t size
    int32_t owner  # the index of the object that holds the data
    uint8_t is_aborted
    uint8_t is_served


@cython.final
@cython.no_gc
cdef class Lane:
    cdef object number
    cdef int32_t* slots  # the indexes of its batches
    cdef Py_ssize_t count, capacity


@cython.final
@cython.no_gc
cdef class Block:
    cdef public object start, end
    cdef readonly dict lanes
    cdef readonly double read_at
    cdef readonly Py_ssize_t count, payload
    cdef public Py_ssize_t size
    cdef readonly bint provisional, is_tail
    cdef object __weakref__
    cdef Slot* slots  # in the log's order
    cdef Py_ssize_t capacity
    cdef list owners
    cdef bint has_transactions
    cdef bint is_borrowed  # its batches lie in the broker's response

    cdef int keep(self, owner) except -1
    cdef Slot* append(self, lane, const uint8_t* data, int32_t size, int64_t transaction) except NULL
    cdef Py_ssize_t find(self, Lane lane, int64_t offset) noexcept
    cdef view_of(self, Slot* slot)
    cdef int describe(self, Slot* slot, Row row) except -1

    cpdef add(self, Placed placed)
    cpdef list take(self, list events)
    cpdef bint holds(self, lane, int64_t offset) except -1
    cpdef int64_t end_of(self, lane) except? -1
    cpdef Row row_at(self, lane, int64_t offset)
    cpdef read_row(self, Py_ssize_t index, Row row)
