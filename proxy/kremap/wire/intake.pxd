from libc.stdint cimport int64_t

from kremap.wire.validation cimport Limits


cpdef list pass_usual(list batches, Limits limits, int64_t room)
