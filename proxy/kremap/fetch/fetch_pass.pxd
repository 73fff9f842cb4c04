cimport cython

from kremap.fetch.session cimport Session, SessionCursor
from kremap.log.portion cimport Portion
from kremap.storage.cache cimport Cache
from kremap.storage.cursors cimport FetchResult, Traffic


@cython.final
cdef class FetchPass:
    cdef readonly FetchResult result
    cdef object _request, _cluster
    cdef Cache _cache
    cdef Session _session

    @cython.locals(cursor=SessionCursor, traffic=Traffic, portion=Portion, first_served=Py_ssize_t)
    cpdef account(self)
    cdef list _doubtful(self, dict lanes, dict faults)
    @cython.locals(cursor=SessionCursor)
    cdef bint _in_doubt(self, log, cursors) except -1
    @cython.locals(cursor=SessionCursor, result=FetchResult, is_incremental=bint, readable=list, lanes=Py_ssize_t)
    cdef bint _serve_slice(self, line, dict loaded, dict missing) except -1
    @cython.locals(cursor=SessionCursor, result=FetchResult, readable=list)
    cdef list _readable(self, log, cursors)
