cimport cython

from kremap.storage.packed cimport Partition
from kremap.wire.fetch cimport Fetched, FetchPartition


@cython.final
cdef class Cursor:
    cdef readonly Session session
    cdef readonly object key, lane
    cdef public object expected
    cdef readonly FetchPartition wanted
    cdef readonly Partition partition
    cdef readonly Fetched reported

    cpdef bint is_news(self, Fetched fetched) except -1
    cpdef Fetched without_news(self)
    cpdef wake(self)


@cython.final
cdef class Session:
    cdef readonly object id
    cdef readonly dict topics, routes, stirred, others, checked
    cdef public bint has_news
    cdef readonly bint is_ending
    cdef object _waiter, _epoch
    cdef bint _read_committed

    @cython.locals(lanes=dict)
    cpdef calm(self, Cursor cursor)
    @cython.locals(lanes=dict)
    cpdef put_last(self, Cursor cursor)
    cpdef stir(self)
    @cython.locals(cursor=Cursor, wanted=FetchPartition, listed=list, cursors=dict, its=dict)
    cpdef list report(self, dict answers, full)
    @cython.locals(cursors=dict, wanted=FetchPartition, cursor=Cursor)
    cdef _want(self, key, list rows)
