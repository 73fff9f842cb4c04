cimport cython

from kremap.log.events cimport Folded, Row
from kremap.log.ledger cimport Ledger


@cython.final
@cython.no_gc
cdef class _Lane:
    cdef readonly long long size, count, last_position
    cdef readonly object rows


@cython.final
cdef class Indexer:
    cdef Ledger _ledger
    cdef dict _lanes
    cdef object _start
    cdef Py_ssize_t _bytes, _batches, _rows
    cdef bint _is_sent

    cpdef observe(self, Folded folded)

    @cython.locals(lane=_Lane)
    cpdef note(self, Row row)

    cpdef bint is_due(self) except -1

    cdef _begin(self)
