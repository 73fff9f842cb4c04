cimport cython

from kremap.log.appender cimport PhysicalBatch
from kremap.log.judge cimport Plan, Verdict, Write
from kremap.produce.queue cimport Queue
from kremap.produce.submission cimport Submission
from kremap.wire.produce cimport Outcome


@cython.final
cdef class Round:
    cdef readonly object agenda, send
    cdef readonly double deadline


@cython.final
cdef class ProduceMachine:
    cdef readonly list finished
    cdef public long long lost_swaps
    cdef object _stalls, _current
    cdef dict _queues, _free, _passed, _topics
    cdef bint _has_moved

    @cython.locals(queue=Queue, write=Write)
    cpdef submit(self, Submission submission)
    cpdef bint can_begin(self) except -1
    @cython.locals(begun=Round)
    cpdef Round begin_round(self, double moment)
    @cython.locals(queue=Queue)
    cpdef next_action(self, Round within)
    @cython.locals(queue=Queue, outcome=Outcome, owner=Submission, index=Py_ssize_t)
    cpdef answered(self, action, list outcomes, throttle_ms)
    @cython.locals(queue=Queue, batch=PhysicalBatch, owner=Submission, deadline=double, room=Py_ssize_t)
    cdef _fill(self, Round begun, double moment)
    @cython.locals(owner=Submission, write=Write)
    cdef bint _tidy(self, Queue queue, double moment) except -1
    cdef bint _is_current(self, topic) except -1
    @cython.locals(plan=Plan, batch=PhysicalBatch, may_answer=bint)
    cdef PhysicalBatch _plan(self, Queue queue, double moment)
    @cython.locals(batch=PhysicalBatch, verdicts=list, index=Py_ssize_t)
    cdef _read_back(self, Queue queue, Outcome outcome)
    cdef PhysicalBatch _take_batch(self, Queue queue)
    @cython.locals(submission=Submission, outcome=Outcome)
    cdef Outcome _settle(self, Queue queue, Write write, Verdict verdict)
