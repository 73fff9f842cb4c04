cimport cython

from kremap.wire.primitives cimport Reader, Writer, size_of


@cython.final
@cython.no_gc
cdef class FetchPartition:
    cdef public object partition, leader_epoch, offset, last_fetched_epoch, max_bytes


@cython.final
@cython.no_gc
cdef class Fetched:
    cdef public object partition, error, high_watermark, last_stable, log_start, records, aborted
    cdef public object preferred_replica, diverging, leader

    cpdef view(self)


cdef FetchPartition _decode_wanted(int version, Reader reader)
@cython.locals(writer=Writer)
cpdef list encode_request(int version, request)
cdef _encode_wanted(int version, Writer writer, FetchPartition wanted)
@cython.locals(fetched=Fetched, _=Py_ssize_t)
cdef Fetched _decode_fetched(int version, Reader reader)
@cython.locals(writer=Writer)
cpdef list encode_response(int version, response)
cdef _encode_fetched(int version, Writer writer, Fetched fetched)
