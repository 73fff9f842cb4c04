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
    cdef object _tailer, _cluster, _upstream, _second, _dialling, _rights
    cdef set _tasks
    cdef bint _is_starting

    cpdef submit(self, Submission submission)
    cdef _add_driver(self)
    @cython.locals(machine=ProduceMachine)
    cdef _report(self)
