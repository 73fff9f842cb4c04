cimport cython


@cython.final
cdef class Room:
    cdef public long long max_bytes
    cdef readonly long long taken
    cdef object _on_granted
    cdef dict _line

    cpdef hold(self, long long amount)
