cimport cython

from kremap.log.block cimport Block
from kremap.storage.room cimport Room

cdef long long _BYTES_PER_WATCHER, _MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES, _MIN_RESPONSE_BYTES, _MAX_RESPONSE_BYTES


@cython.final
cdef class Cache:
    cdef readonly long long max_bytes, size, yielded
    cdef readonly Room buffers, large_buffers
    cdef public long long loading, remembered, partitions, watchers
    cdef object _blocks

    cpdef add(self, Block block, list home, Py_ssize_t index)
    cpdef touch(self, Block block)
    cpdef grew(self, Block block, long long added)
    cdef long long _room(self)
    cpdef evict(self)
    cpdef remove(self, Block block)
