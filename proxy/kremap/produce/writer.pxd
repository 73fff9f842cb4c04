cimport cython

from kremap.log.appender cimport PhysicalBatch
from kremap.produce.machine cimport ProduceMachine
from kremap.produce.submission cimport Submission
from kremap.storage.cache cimport Cache


@cython.final
cdef class Writer:
    cdef ProduceMachine _machine
    cdef Cache _cache
    cdef dict _waiting
    cdef object _cluster, _upstream, _second, _rights, _task

    cpdef submit(self, Submission submission)
