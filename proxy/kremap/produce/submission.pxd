cimport cython

from kremap.log.judge cimport Write
from kremap.wire.batch cimport Header
from kremap.wire.intake cimport pass_usual
from kremap.wire.produce cimport Outcome
from kremap.wire.validation cimport Limits, validate

cdef long long FIRST_WITH_IMPLICIT_TRANSACTIONS, TRANSACTIONAL, _BYTES_PER_BATCH, _SLICE_BYTES


@cython.final
cdef class Submission:
    cdef public double deadline
    cdef readonly int version
    cdef readonly object transaction
    cdef readonly list writes
    cdef public Py_ssize_t unsettled
    cdef public object throttle_ms
    cdef readonly object unchecked
    cdef object _now_ms
    cdef long long _allowance

    @cython.locals(outcome=Outcome, limits=Limits, last=dict, headers=list, header=Header, number=Py_ssize_t)
    cpdef list admit(self, topic, rows)
    @cython.locals(header=Header)
    cdef bint _check(self, topic, Limits limits, Outcome outcome, data) except -1
    @cython.locals(write=Write)
    cdef _accept(self, topic, log, Outcome outcome, batch, Header header)
