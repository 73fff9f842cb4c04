cimport cython

cimport kremap.log.entry as entry
from kremap.log.ledger cimport Ledger
from kremap.log.producers cimport Landed, Producer, sequence_after
from kremap.wire.batch cimport Header
from kremap.wire.produce cimport Outcome

cdef long long ENTRY_OVERHEAD, REMEMBERED_BATCHES, HEADER_BYTES, TRANSACTIONAL


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Verdict:
    cdef public long long error, offset, timestamp, log_start
    cdef public object message


@cython.final
@cython.no_gc
@cython.freelist(512)
cdef class Write:
    cdef public object topic, lane, partition, batch
    cdef public long long timestamp, landed_at, offset, landed_time
    cdef readonly Outcome outcome
    cdef readonly Py_ssize_t size
    cdef public Header header
    cdef public bint starts_at_zero, after_barrier, alone
    cdef public object unique, now_ms, shift, migrated_to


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
