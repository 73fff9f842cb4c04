cimport cython

from kremap.wire.batch cimport Header


@cython.final
@cython.no_gc
cdef class Receipt:
    cdef public object lane, offset, position, slot, unique
    cdef public Header batch
