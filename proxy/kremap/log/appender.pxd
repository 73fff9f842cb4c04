cimport cython

from kremap.log.indexer cimport Indexer
from kremap.log.judge cimport Plan, Verdict, Write, plan_writes
from kremap.log.events cimport Placed
from kremap.log.ledger cimport Ledger
from kremap.wire.batch cimport NewRecord, build_batch


@cython.final
@cython.no_gc
cdef class PhysicalBatch:
    cdef public object stamp
    cdef public list writes, records
    cdef public bytes runs

    cpdef list encode(self)


cdef class PackedAppender:
    cdef public object registration, log_start
    cdef public Ledger ledger
    cdef public Indexer indexer
    cdef public dict at_log_start
    cdef dict _awaited
    cdef object _last_waypoint
    cdef Py_ssize_t _bytes_since_waypoint

    cpdef observe(self, Py_ssize_t size, list events)
    @cython.locals(ledger=Ledger)
    cpdef earliest(self, lane)
    @cython.locals(head=Write, waypoint=NewRecord, room=Py_ssize_t, plan=Plan, write=Write, records=list)
    cpdef tuple plan(self, writes, stalls, Py_ssize_t max_bytes)
    cpdef bint needs_waypoint(self, Py_ssize_t spacing) except -1

    @cython.locals(plan=Plan, write=Write)
    cpdef Plan judge(self, writes, stalls, Py_ssize_t room)

    @cython.locals(write=Write)
    cpdef expect(self, PhysicalBatch batch)
    @cython.locals(write=Write)
    cpdef forget(self, PhysicalBatch batch)
    @cython.locals(write=Write, placed=Placed, verdicts=list)
    cpdef list read_back(self, PhysicalBatch batch, base_offset, bint is_stamped)
