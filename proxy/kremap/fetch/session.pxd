cimport cython

from kremap.storage.cursors cimport Cursor
from kremap.wire.fetch cimport Fetched, FetchPartition


cdef class SessionCursor(Cursor):
    cdef readonly Session session
    cdef readonly object key, log
    cdef readonly Fetched reported

    @cython.locals(last=Fetched)
    cpdef bint would_be_news(self, Fetched fetched) except -1
    cpdef bint is_news(self, Fetched fetched) except -1
    @cython.locals(last=Fetched)
    cpdef Fetched without_news(self, bint committed)
    cpdef wake(self)


@cython.final
cdef class Session:
    cdef readonly object id
    cdef readonly dict topics, routes, dirty, unattached, checked
    cdef public dict barriers
    cdef public object starved
    cdef public bint has_news
    cdef object _on_news, _epoch
    cdef bint _read_committed, _is_by_id

    cpdef barrier_of(self, log)
    @cython.locals(lanes=dict)
    cpdef mark_clean(self, SessionCursor cursor)
    @cython.locals(lanes=dict)
    cpdef put_last(self, SessionCursor cursor)
    cpdef notify(self)
    @cython.locals(cursor=SessionCursor, listed=list)
    cpdef list report(self, dict answers, full)
    @cython.locals(
        cursor=SessionCursor, wanted=FetchPartition, fetched=Fetched, listed=list, cursors=dict, named=dict, last=dict
    )
    cdef list _in_order(self, dict answers, request)
    @cython.locals(cursors=dict, wanted=FetchPartition, cursor=SessionCursor)
    cdef _want(self, key, list rows)
