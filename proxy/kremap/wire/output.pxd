cimport cython
from libc.stdint cimport int64_t, uint64_t

from kremap.wire.walk cimport RecordCursor


@cython.final
@cython.no_gc
cdef class Output:
    cdef object _whole
    cdef unsigned char[::1] _data
    cdef Py_ssize_t at

    cdef int put_byte(self, unsigned char value) except -1

    @cython.locals(magnitude=uint64_t)
    cdef int put_varint(self, int64_t value) except -1

    @cython.locals(byte=cython.uchar)
    cdef int put_bytes(self, bytes few) except -1

    cdef int put_from(self, RecordCursor source, Py_ssize_t start, Py_ssize_t stop) except -1
    cdef take(self)
