cimport cython

from kremap.storage.history cimport History
from kremap.upstream.progress cimport Progress
from kremap.log.block cimport Block
from kremap.log.ledger cimport Ledger, Placed
from kremap.wire.batch cimport split_batches
from kremap.wire.fetch cimport Fetched


@cython.final
cdef class Traffic:
    cdef public long long records, bytes

    cpdef count(self, Placed placed)


@cython.final
cdef class Partition:
    cdef readonly object topic, index, place, scope, halt, generation, high_watermark, written, served
    cdef readonly History history
    cdef public object last_used
    cdef readonly dict watchers, awaited
    cdef object _services, _scanner, _loading, _log_start, _behind_until, _last_waypoint
    cdef object _leader_epoch, _leader_is_new_until
    cdef Progress _progress
    cdef Py_ssize_t _bytes_since_waypoint

    cpdef note_log_start(self, log_start)
    @cython.locals(history=History)
    cpdef earliest(self, lane)
    @cython.locals(ledger=Ledger)
    cpdef end(self, lane, bint committed=*)
    cpdef bint waypoint_is_due(self) except -1
    cpdef receive(self, Fetched fetched)
    @cython.locals(history=History, ledger=Ledger, tail=Block)
    cdef _apply(self, batch)
    @cython.locals(traffic=Traffic)
    cdef _announce(self, Placed placed)
