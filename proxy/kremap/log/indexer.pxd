cimport cython

from kremap.log.events cimport Placed
from kremap.log.ledger cimport Ledger

cdef Py_ssize_t _FULL


@cython.final
cdef class Indexer:
    cdef Ledger _ledger
    cdef dict _table
    cdef object _start
    cdef Py_ssize_t _bytes, _batches, _rows
    cdef bint _is_sent

    cpdef observe(self, Py_ssize_t size, list events)

    cpdef bint is_due(self) except -1

    cdef _begin(self)

    cdef _note(self, Placed placed)
