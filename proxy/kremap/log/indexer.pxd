cimport cython

from kremap.log.events cimport Folded, Row
from kremap.log.ledger cimport Ledger

cdef Py_ssize_t _FULL


@cython.final
cdef class Indexer:
    cdef Ledger _ledger
    cdef dict _table
    cdef object _start
    cdef Py_ssize_t _bytes, _batches, _rows
    cdef bint _is_sent

    cpdef observe(self, Folded folded)

    cpdef note(self, Row row)

    cpdef bint is_due(self) except -1

    cdef _begin(self)
