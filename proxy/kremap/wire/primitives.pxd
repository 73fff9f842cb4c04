cimport cython
from libc.stdint cimport int64_t, uint64_t


@cython.locals(value=int64_t, index=Py_ssize_t)
cpdef int64_t integer_at(bytes data, Py_ssize_t at, int width) except? -2
cpdef bytes as_bytes(data)
cpdef str text_of(data)


@cython.final
@cython.no_gc
cdef class Reader:
    cdef readonly object data
    cdef const unsigned char[::1] _bytes
    cdef public bint flexible
    cdef public Py_ssize_t at
    cdef readonly int64_t max_rows
    cdef int64_t _rows

    cpdef tuple unpack(self, layout)
    @cython.locals(value=int64_t, index=Py_ssize_t)
    cpdef int64_t integer(self, int width) except? -2
    @cython.locals(value=int64_t, byte=int64_t, shift=int)
    cpdef int64_t uvarint(self) except -1
    cpdef int64_t length(self, int legacy_width=*) except? -2
    @cython.locals(count=int64_t)
    cpdef int64_t count(self) except -1
    cpdef int64_t note_rows(self, int64_t count) except -1
    cpdef int64_t outermost(self, int64_t count) except -1
    cpdef take(self, Py_ssize_t size)
    cpdef blob(self)
    cpdef string(self)
    cpdef rest(self)
    cpdef dict tags(self)


@cython.final
@cython.no_gc
cdef class Writer:
    cdef readonly bint flexible
    cdef readonly bytes end
    cdef readonly Py_ssize_t size
    cdef list _parts
    cdef bytearray _fields
    cdef Py_ssize_t _filled

    cdef int _put_byte(self, unsigned char value) except -1
    @cython.locals(byte=cython.uchar)
    cpdef put_bytes(self, bytes encoded)
    cpdef put_integer(self, int64_t value, int width)
    cpdef put_uvarint(self, uint64_t value)
    @cython.locals(magnitude=uint64_t)
    cpdef put_varint(self, int64_t value)
    cpdef put_length(self, int64_t value, int legacy_width=*)
    cpdef put_string(self, text)
    cpdef put_topic(self, key)
    cpdef put_end(self)
    cpdef put_payload(self, payload)
    cpdef list parts(self)
    cpdef bytes joined(self)


@cython.locals(size=Py_ssize_t)
cpdef Py_ssize_t size_of(parts) except -1
@cython.locals(magnitude=uint64_t, size=int)
cpdef int varint_size(int64_t value) noexcept
