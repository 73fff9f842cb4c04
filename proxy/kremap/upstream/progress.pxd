cimport cython


@cython.final
cdef class Progress:
    cdef list _waiters

    cpdef advance(self, position)
    cdef list _unfinished(self)
