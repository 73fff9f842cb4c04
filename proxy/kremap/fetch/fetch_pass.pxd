cimport cython

from kremap.storage.cache cimport Cache
from kremap.access.gate cimport Gate
from kremap.storage.history cimport History
from kremap.storage.packed cimport Partition, Traffic
from kremap.fetch.session cimport Cursor, Session
from kremap.log.block cimport Block
from kremap.log.ledger cimport Placed
from kremap.wire.fetch cimport Fetched


@cython.final
cdef class Reading:
    cdef readonly dict answers
    cdef readonly Py_ssize_t size
    cdef readonly bint has_errors
    cdef list _served
    cdef object _request
    cdef Gate _gate
    cdef Cache _cache
    cdef Session _session
    cdef bint _committed, _is_replay
    cdef Py_ssize_t _hits, _max_bytes, _enough

    @cython.locals(cursor=Cursor, batches=list, traffic=Traffic, placed=Placed, first_served=Py_ssize_t)
    cpdef account(self)
    cdef bint _is_full(self) except -1
    cdef list _doubtful(self, dict lanes, dict faults)
    @cython.locals(cursor=Cursor, counters=dict)
    cdef bint _in_doubt(self, Partition partition, cursors) except -1
    @cython.locals(partition=Partition, cursor=Cursor, has_room=bint, is_open=bint)
    cdef dict _serve(self, line, dict loaded)
    cdef bint _answer(self, Cursor cursor, Partition partition, Block loaded, bint has_room) except -1
    @cython.locals(
        block=Block, placed=Placed, room=Py_ssize_t, is_aborted=bint, follows_aborted=bint
    )
    cdef list _collect(self, Cursor cursor, History history, limit, Block loaded)
