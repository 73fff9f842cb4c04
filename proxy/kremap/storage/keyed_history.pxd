cimport cython

from kremap.log.block cimport Block
from kremap.log.events cimport Placed
from kremap.log.ledger cimport Ledger
from kremap.storage.history cimport History


cdef class KeyedHistory(History):
    cdef object _origin_of, _trails

    cpdef Block cached(self, lane, offset, bint committed)
    cpdef bint may_be_deleted(self, Block block, lane, offset) except -1

    @cython.locals(known=list, index=Py_ssize_t, block=Block)
    cpdef _position_of(self, lane, offset)

    @cython.locals(ledger=Ledger, block=Block)
    cpdef tuple _walk(self, lane, offset, position, bint committed, Block fresh)

    @cython.locals(index=Py_ssize_t, block=Block)
    cdef Block _block_with(self, position, bint committed, Block fresh)
