cimport cython

from kremap.wire.fetch cimport Fetched, Wanted


@cython.final
cdef class _Seat:
    cdef readonly object follower, place, topic, leader_epoch
    cdef public object position
    cdef public bint is_taken


@cython.final
cdef class Poll:
    cdef object _tailer, _broker_id, _task
    cdef dict _seats, _asked
    cdef list _changed
    cdef bint _removed
    cdef double _eager_until
    cdef tuple _session

    @cython.locals(seat=_Seat, by_topic=dict)
    cdef _next_request(self, bint by_id)
    @cython.locals(seat=_Seat, asked=dict)
    cdef tuple _ask_for(self, list seats, bint by_id)
    @cython.locals(seat=_Seat, fetched=Fetched, counted=Py_ssize_t)
    cdef _hand_out(self, dict asked, list partitions)
    cdef _deliver(self, _Seat seat, Fetched fetched)
