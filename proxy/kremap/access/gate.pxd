cimport cython

from kremap.storage.packed cimport Partition


@cython.final
cdef class Gate:
    cdef readonly object upstream, cluster
    cdef dict _passed, _may_read_until, _may_write_until

    @cython.locals(passed=tuple)
    cpdef bint is_open(self, Partition partition) except -1
    cpdef leader_epoch(self, Partition partition)
    cpdef bint may_read(self, topic) except -1
    cpdef wrote(self, topic)
