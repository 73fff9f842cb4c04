cimport cython

from kremap.log.appender cimport PackedAppender
from kremap.log.block cimport Block
from kremap.log.ledger cimport Ledger
from kremap.log.portion cimport Portion
from kremap.storage.cursors cimport Cursor, FetchResult
from kremap.storage.history cimport History
from kremap.wire.fetch cimport Fetched


@cython.locals(
    ledger=Ledger, cursor=Cursor, committed=bint, has_room=bint, may_load=bint, missing=list, unstable=dict,
    portion=Portion,
)
cpdef list read_lanes(
    History history, PackedAppender appender, list cursors, FetchResult into, Block loaded, served
)
@cython.locals(block=Block, portion=Portion, room=Py_ssize_t, lane_bytes=Py_ssize_t)
cdef Portion _collect(History history, Cursor cursor, limit, FetchResult into, Block loaded)
@cython.locals(cursor=Cursor, counters=dict)
cpdef bint is_beyond_end(History history, cursors) except -1
@cython.locals(cursor=Cursor, ends=dict, share=double, least=double)
cpdef furthest_behind(History history, cursors)
