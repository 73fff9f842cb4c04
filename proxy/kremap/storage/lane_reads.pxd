cimport cython

from kremap.log.appender cimport PackedAppender
from kremap.log.block cimport Block
from kremap.log.events cimport Placed
from kremap.log.ledger cimport Ledger
from kremap.storage.cursors cimport Cursor, FetchResult
from kremap.storage.history cimport History
from kremap.wire.fetch cimport Fetched


@cython.locals(
    ledger=Ledger, cursor=Cursor, committed=bint, has_room=bint, may_load=bint, missing=list, unstable=dict
)
cpdef list read_lanes(
    History history, PackedAppender appender, list cursors, FetchResult into, Block loaded, served
)
@cython.locals(
    block=Block, placed=Placed, room=Py_ssize_t, lane_bytes=Py_ssize_t, size_before=Py_ssize_t,
    committed=bint, is_aborted=bint, follows_aborted=bint, has_more=bint
)
cdef list _collect(History history, Cursor cursor, limit, FetchResult into, Block loaded, list taken)
@cython.locals(cursor=Cursor, counters=dict)
cpdef bint is_beyond_end(History history, cursors) except -1
