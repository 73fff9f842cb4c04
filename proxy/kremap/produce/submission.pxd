cimport cython

from kremap.log.judge cimport Write
from kremap.wire.batch cimport Header
from kremap.wire.produce cimport Outcome
from kremap.wire.validation cimport Limits, validate

cdef long long FIRST_WITH_IMPLICIT_TRANSACTIONS, TRANSACTIONAL


@cython.final
cdef class Submission:
    cdef public double deadline
    cdef readonly int version
    cdef readonly object transaction
    cdef readonly list writes
    cdef readonly dict unsettled
    cdef public object throttle_ms
    cdef object _now_ms

    @cython.locals(outcome=Outcome, header=Header, write=Write, limits=Limits, homes=dict)
    cpdef list admit(self, topic, rows)
