cimport cython

cdef Py_ssize_t _VERSION_AT, _KEY_BYTES
cdef dict _VERSIONS


@cython.final
@cython.no_gc
cdef class Key:
    cdef public object kind, partition, unique, skip, floor


cpdef new_unique()
cpdef entry_timestamp(batch_timestamp, now_ms)
cpdef bytes encode_key(kind, partition, unique, skip=*, floor=*)
cpdef bint is_entry(key) except -1
@cython.locals(key=bytes)
cpdef Key decode_key(encoded)
