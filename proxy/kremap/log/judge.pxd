cimport cython

cimport kremap.log.entry as entry
from kremap.log.ledger cimport Ledger
from kremap.log.producers cimport Landed, Producer, sequence_after
from kremap.wire.batch cimport Header, NewRecord

cdef long long ENTRY_OVERHEAD, HEADER_BYTES, TRANSACTIONAL


@cython.final
@cython.no_gc
cdef class Verdict:
    cdef public object error, offset, timestamp, message, log_start


@cython.final
@cython.no_gc
cdef class Write:
    cdef public object topic, lane, partition, batch, timestamp
    cdef readonly Py_ssize_t size
    cdef public Header header
    cdef public bint starts_at_zero, after_barrier, alone
    cdef public object unique, now_ms, shift, migrated_to

    cpdef NewRecord as_entry(self)


@cython.final
@cython.no_gc
cdef class Plan:
    cdef public list settled, merged
    cdef public object stamp
    cdef public Py_ssize_t size
    cdef public bint needs_barrier


@cython.locals(plan=Plan, write=Write, header=Header, producer=Producer, last_merged=dict, merged_per_lane=dict)
cpdef Plan plan_writes(Ledger ledger, queue, stalls, Py_ssize_t max_bytes)
@cython.locals(header=Header, last=Landed)
cdef Verdict _judge(Write write, Producer producer, stalls, gap_at)
cdef _stamp(Header header, Producer producer, bint is_pool)
@cython.locals(
    header=Header, first=Write, producer_id=cython.longlong, epoch=cython.longlong, attributes=cython.longlong
)
cdef bint _can_join(Plan plan, Write write, Producer producer, Py_ssize_t max_bytes) except -1
cdef bint _continues(Header ahead, Header header) except -1
