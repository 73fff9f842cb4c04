cimport cython

from kremap.access.gate cimport Gate
from kremap.produce.queues cimport Queue, Submission
from kremap.log.judge cimport Plan, Verdict, Write
from kremap.log.ledger cimport Placed
from kremap.wire.batch cimport NewRecord, build_batch
from kremap.wire.produce cimport Outcome


@cython.final
cdef class Flight:
    cdef public Queue queue
    cdef public Submission owner
    cdef public object stamp
    cdef public list writes, records

    @cython.locals(queue=Queue, is_stamped=bint, missing=list, write=Write, placed=Placed)
    cpdef settle(self, Outcome outcome)


@cython.locals(first=Write, write=Write)
cpdef Flight flight_for(Queue queue, Plan plan)
@cython.locals(queue=Queue)
cpdef list in_need_of_barrier(list queues, Gate gate)
@cython.locals(queue=Queue, plan=Plan, flights=list, unready=list)
cpdef tuple plan_round(list queues, Gate gate)


@cython.final
cdef class Departure:
    cdef readonly object transaction
    cdef readonly double deadline
    cdef readonly list flights
    cdef dict _by_topic

    @cython.locals(flight=Flight)
    cdef _board(self, list flights, double moment)
    @cython.locals(flight=Flight, flights=list, write=Write)
    cpdef take_off(self, version)
    @cython.locals(flight=Flight, flights=list, outcome=Outcome, outcomes=dict, paired=list)
    cpdef list outcomes(self, version, response, Gate gate)
    @cython.locals(flight=Flight, write=Write)
    cpdef end(self)


@cython.locals(flight=Flight, outcome=Outcome)
cpdef tuple settle_shown(answered)
