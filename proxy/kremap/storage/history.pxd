cimport cython

from kremap.storage.cache cimport Cache
from kremap.log.block cimport Block
from kremap.log.fold cimport fold
from kremap.log.ledger cimport Ledger

cdef Py_ssize_t LARGE_BYTES


cdef class History:
    cdef readonly Ledger ledger
    cdef readonly object aborts, _scanner
    cdef public object origin, log_start
    cdef object _marks, _reading
    cdef readonly Cache _cache
    cdef readonly list _blocks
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
    cpdef Py_ssize_t _blocks_before(self, lane, offset) except -1
