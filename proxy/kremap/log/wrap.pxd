from kremap.wire.batch cimport NewRecord


cpdef list wrap(stamp, NewRecord lead, list writes)
