cimport cython

from kremap.wire.fetch cimport Fetched, FetchPartition


@cython.final
cdef class _Subscription:
    cdef readonly object subscriber, place, topic, leader_epoch
    cdef public object position
    cdef public bint is_active


@cython.final
cdef class Poll:
    cdef object _cluster, _reassign, _unfollow, _broker_id, _task
    cdef dict _subscriptions, _asked
    cdef list _changed
    cdef bint _removed
    cdef double _eager_until
    cdef tuple _session

    @cython.locals(subscription=_Subscription, by_topic=dict)
    cdef _next_request(self, bint by_id)
    @cython.locals(subscription=_Subscription, asked=dict)
    cdef tuple _ask_for(self, list subscriptions, bint by_id)
    @cython.locals(subscription=_Subscription, fetched=Fetched, counted=Py_ssize_t)
    cdef _hand_out(self, dict asked, list partitions)
    cdef _deliver(self, _Subscription subscription, Fetched fetched)
