cimport cython

from kremap.wire.primitives cimport Reader, Writer, size_of


@cython.final
cdef class FrameReader:
    cdef public Py_ssize_t max_size
    cdef readonly Py_ssize_t unfinished
    cdef object _scratch, _frame
    cdef Py_ssize_t _filled


@cython.final
@cython.no_gc
cdef class Request:
    cdef public object api, version, correlation_id, client_id, body


@cython.locals(head=Writer, name=bytes)
cpdef list encode_request_frame(api, version, correlation_id, client_id, body)
@cython.locals(head=Writer)
cpdef list encode_response_frame(Request request, body)
cdef list _framed(Writer head, body)
