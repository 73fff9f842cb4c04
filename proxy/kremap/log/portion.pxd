cimport cython
from libc.stdint cimport int64_t

from kremap.log.block cimport Block, Lane, Slot


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Portion:
    cdef readonly int64_t offset, size, records, payload, hidden, unserved
    cdef readonly list parts
    cdef readonly bint is_full
    cdef object lane
    cdef int64_t limit, room, last_position, last_base
    cdef bint committed, is_first, follows_aborted
    cdef list taken

    cpdef gather(self, Block block)
    cpdef note_served(self)
    cdef bint admits(self, int64_t size) noexcept
    cdef int copy(self, Block block, Lane lane, Py_ssize_t first, Py_ssize_t stop) except -1
