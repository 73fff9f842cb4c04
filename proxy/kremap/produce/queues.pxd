cimport cython

from kremap.storage.history cimport History
from kremap.storage.packed cimport Partition
from kremap.log.judge cimport Plan, Verdict, Write, plan_writes
from kremap.wire.batch cimport Header, NewRecord
from kremap.wire.produce cimport Outcome
from kremap.wire.validation cimport Limits, validate

cdef long long FIRST_WITH_IMPLICIT_TRANSACTIONS, TRANSACTIONAL


@cython.final
cdef class Submission:
    cdef public double deadline
    cdef readonly int version
    cdef readonly object transaction, done
    cdef readonly list writes
    cdef readonly dict unsettled
    cdef public object throttle_ms

    @cython.locals(outcome=Outcome, header=Header, write=Write, limits=Limits, homes=dict)
    cpdef list admit(self, topic, rows)


@cython.final
cdef class Queue:
    cdef readonly Partition partition
    cdef readonly dict writes
    cdef public object lost_with
    cdef public bint needs_barrier
    cdef object _stalls
    cdef readonly NewRecord waypoint
    cdef readonly Py_ssize_t room

    cpdef Write head(self)
    @cython.locals(owner=Submission)
    cpdef expire(self, double moment)
    @cython.locals(plan=Plan, history=History)
    cpdef Plan plan(self)
    cpdef fail(self, list writes, fault)
    @cython.locals(submission=Submission, outcome=Outcome)
    cpdef Outcome settle(self, Write write, Verdict verdict)


@cython.locals(queue=Queue)
cpdef enqueue(dict queues, Submission submission, stalls)
@cython.locals(queue=Queue)
cpdef list drop_empty(dict queues)
