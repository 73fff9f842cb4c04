cimport cython


@cython.final
cdef class Room:
    cdef readonly long long max_bytes, taken
    cdef object _on_granted
    cdef dict _line

    cpdef hold(self, long long amount)
