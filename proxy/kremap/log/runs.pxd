from libc.stdint cimport int64_t

from kremap.wire.batch cimport Header


cpdef list split_runs(batch, Header header, int64_t start, int64_t until)
