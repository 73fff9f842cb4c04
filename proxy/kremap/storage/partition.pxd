cimport cython

cimport kremap.storage.lane_reads as lane_reads
from kremap.log.appender cimport PackedAppender
from kremap.log.block cimport Block
from kremap.log.events cimport Placed
from kremap.log.ledger cimport Ledger
from kremap.storage.cursors cimport Cursor, Traffic
from kremap.storage.history cimport History
from kremap.upstream.progress cimport Progress
from kremap.wire.batch cimport split_batches
from kremap.wire.fetch cimport Fetched


@cython.final
cdef class PartitionLog:
    cdef readonly object place, is_pool, halt, generation, leader_is_new_until, written, served, space
    cdef public double cache_seconds
    cdef readonly PackedAppender appender
    cdef History _history
    cdef Progress _progress
    cdef dict _watchers
    cdef object _state, _services, _on_gone, _scanner, _loader, _loading, _saver, _start, _quiet, _lanes, _last_used
    cdef object _high_watermark, _behind_until, _leader_epoch, _leapt_to

    cpdef note_log_start(self, log_start)
    cpdef receive(self, Fetched fetched)
    @cython.locals(history=History, ledger=Ledger, tail=Block, events=list, others=list)
    cdef _apply(self, batch)
    @cython.locals(traffic=Traffic, cursor=Cursor)
    cdef _announce(self, Placed placed)
    cdef History _loaded(self)
