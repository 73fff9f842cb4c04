cimport cython

from kremap.wire.primitives cimport Reader, Writer, size_of


@cython.final
@cython.no_gc
@cython.freelist(512)
cdef class Outcome:
    cdef public object partition
    cdef public long long error, base_offset, append_time, log_start
    cdef public object record_errors, message, leader


@cython.locals(_=Py_ssize_t)
cdef list _decode_records(Reader reader)
@cython.locals(writer=Writer)
cpdef list encode_request(int version, request)
@cython.locals(outcome=Outcome, _=Py_ssize_t)
cdef Outcome _decode_outcome(int version, Reader reader)
@cython.locals(writer=Writer)
cpdef list encode_response(int version, response)
cdef _encode_outcome(int version, Writer writer, Outcome outcome)
