cimport cython

from kremap.log.indexer cimport Indexer
from kremap.log.judge cimport Plan, Verdict, Write, plan_writes
from kremap.log.block cimport Block
from kremap.log.events cimport Folded, Row
from kremap.log.ledger cimport Ledger
from kremap.log.wrap cimport wrap
from kremap.wire.batch cimport NewRecord

cdef long long ENTRY_OVERHEAD, HEADER_BYTES, LOG_APPEND_TIME, _SPACING_PER_COUNTER


@cython.final
@cython.no_gc
cdef class PhysicalBatch:
    cdef public object stamp
    cdef public list writes
    cdef public NewRecord lead
    cdef public bytes runs

    cpdef list encode(self)


cpdef Py_ssize_t waypoint_spacing(Ledger ledger) except -1


cdef class PackedAppender:
    cdef public object registration, log_start
    cdef public Ledger ledger
    cdef public Indexer indexer
    cdef public dict at_log_start
    cdef dict _awaited
    cdef Row _row
    cdef object _last_waypoint
    cdef Py_ssize_t _bytes_since_waypoint

    @cython.locals(row=Row, indexer=Indexer, write=Write, index=Py_ssize_t)
    cpdef observe(self, Folded folded, Block block, Py_ssize_t first)
    @cython.locals(ledger=Ledger)
    cpdef earliest(self, lane)
    @cython.locals(head=Write, waypoint=NewRecord, room=Py_ssize_t, plan=Plan)
    cpdef tuple plan(self, writes, stalls, Py_ssize_t max_bytes)
    cpdef bint needs_waypoint(self, Py_ssize_t spacing) except -1

    @cython.locals(plan=Plan, write=Write)
    cpdef Plan judge(self, writes, stalls, Py_ssize_t room)

    @cython.locals(write=Write)
    cpdef expect(self, PhysicalBatch batch)
    @cython.locals(write=Write)
    cpdef forget(self, PhysicalBatch batch)
    @cython.locals(write=Write, verdicts=list, position=cython.longlong)
    cpdef list read_back(self, PhysicalBatch batch, base_offset, bint is_stamped)
