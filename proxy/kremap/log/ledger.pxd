cimport cython

cimport kremap.log.entry as entry
cimport kremap.wire.batch as batches
from kremap.log.entry cimport Key
from kremap.log.events cimport Placed
from kremap.log.producers cimport Producer, sequence_after
from kremap.log.run_items cimport Receipt
from kremap.log.runs cimport split_runs
from kremap.wire.batch cimport Header

cdef long long CODEC_BITS, CONTROL, HEADER_BYTES, LENGTH_END, LOG_APPEND_TIME, MAGIC, TRANSACTIONAL
cdef Key _NO_ENTRY


@cython.final
cdef class Ledger:
    cdef public object scope, position
    cdef public dict counters
    cdef public object leader_epoch
    cdef public dict producers, transactions, floors, skipped, touched, unstable
    cdef public list aborts, closed, contents
    cdef public object reset_at, malformed, whole_since
    cdef public bint is_replay, is_exact
    cdef public object gap_at, litter_at

    cpdef checkpoint(self)

    cpdef bint is_closed(self, lane) except -1
    @cython.locals(header=Header)
    cpdef list apply(self, batch, until=*)
    @cython.locals(header=Header)
    cdef Header _check(self, batch)
    @cython.locals(records=list, keys=list, key=Key, producer=Producer, index=Py_ssize_t)
    cdef _apply_records(self, batch, Header header, until, list events)
    @cython.locals(items=list, keys=dict, key=Key, producer=Producer, view=dict)
    cdef _apply_runs(self, batch, Header header, until, list events)

    cdef _take_receipt(self, Receipt receipt, Header outer, Producer producer)
    cdef open_transaction(self, Header header)

    cdef touch(self, producer_id, lane, offset)
    @cython.locals(producer=Producer)
    cdef Producer advance_producer(self, Header header)
    @cython.locals(inner=Header, may_borrow=bint, is_here=bint, view=dict)
    cdef _apply_data(self, Key key, value, Header outer, position, Producer producer, list events)
    cdef Placed _place(self, lane, offset, data, Header header, position, transaction, unique=*)


@cython.locals(key=bytes)
cdef Key _key_of(encoded)
@cython.locals(header=Header)
cdef Header _inner_header(value)
