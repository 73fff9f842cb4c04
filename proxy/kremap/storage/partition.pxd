cimport cython

cimport kremap.storage.lane_reads as lane_reads
from kremap.log.appender cimport PackedAppender
from kremap.log.block cimport Block
from kremap.log.events cimport Folded, Row
from kremap.log.fold cimport fold
from kremap.log.ledger cimport Ledger
from kremap.storage.cursors cimport Cursor, Traffic
from kremap.storage.history cimport History
from kremap.upstream.progress cimport Progress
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
    @cython.locals(size=Py_ssize_t, folded=Py_ssize_t)
    cpdef receive(self, Fetched fetched)
    @cython.locals(history=History, ledger=Ledger, tail=Block, row=Row, folded=Folded, index=Py_ssize_t)
    cdef Py_ssize_t _fold(self, records, Py_ssize_t at) except -1
    @cython.locals(traffic=Traffic, cursor=Cursor)
    cdef _announce(self, Row row)
    cdef History _loaded(self)
