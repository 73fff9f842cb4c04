cimport cython

from kremap.log.block cimport Block

cdef long long _BYTES_PER_WATCHER, _MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES, _MIN_RESPONSE_BYTES, _MAX_RESPONSE_BYTES


@cython.final
cdef class Cache:
    cdef readonly long long max_bytes, size, buffered, yielded
    cdef public long long remembered
    cdef public long long loading, partitions, watchers
    cdef long long _max_buffered
    cdef dict _reservations
    cdef object _blocks

    cpdef hold(self, long long amount)
    cpdef add(self, Block block, list home, Py_ssize_t index)
    cpdef touch(self, Block block)
    cpdef grew(self, Block block, long long added)
    cdef long long _room(self)
    cdef _evict(self)
    cpdef remove(self, Block block)
