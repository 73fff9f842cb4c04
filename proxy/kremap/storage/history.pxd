cimport cython

from kremap.storage.cache cimport Cache
from kremap.log.block cimport Block
from kremap.log.events cimport Placed
from kremap.log.ledger cimport Ledger

cdef Py_ssize_t LARGE_BYTES


@cython.final
cdef class History:
    cdef readonly Ledger ledger
    cdef readonly object origin, aborts
    cdef public object log_start
    cdef object _scanner, _marks, _reading
    cdef Cache _cache
    cdef list _blocks
    cdef readonly Py_ssize_t large_batch
    cdef Py_ssize_t _tail_size, _wary_reads
    cdef readonly bint is_closed
    cdef bint _reading_ahead

    @cython.locals(tail=Block)
    cpdef Block open_tail(self)
    cpdef seal_tail(self, Block tail)
    @cython.locals(block=Block)
    cpdef Block cached(self, lane, offset, bint committed)
    cpdef bint may_be_deleted(self, Block block, lane, offset) except -1
    @cython.locals(low=Py_ssize_t, high=Py_ssize_t, middle=Py_ssize_t, block=Block)
    cdef Py_ssize_t _blocks_before(self, lane, offset) except -1


cdef list _fill(Block block, Ledger ledger, list batches, limit)
