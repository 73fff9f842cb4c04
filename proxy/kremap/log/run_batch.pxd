cimport cython

cimport kremap.wire.batch as batches
from kremap.wire.batch cimport Header
from kremap.wire.output cimport Output
from kremap.wire.primitives cimport varint_size
from kremap.wire.walk cimport RecordCursor

cdef long long FORM, IS_ABSOLUTE, IS_STAMPED, LARGEST_NUMBER, PREFIX_BYTES, RECORD_OVERHEAD
cdef long long LOG_APPEND_TIME, NO_TIMESTAMP


@cython.final
cdef class RunBatch:
    cdef readonly long long codec, count, size
    cdef long long _now_ms, _form, _latest
    cdef list _parts

    @cython.locals(
        cursor=RecordCursor, prefix=bytes, out=Output, is_stamped=bint, is_full=bint, first=cython.longlong,
        until=cython.longlong, form=cython.longlong, began=cython.longlong, offset=cython.longlong,
        time=cython.longlong, _=cython.longlong,
    )
    cpdef add_records(self, lane, long long shift, records, Header batch, span, long long room)

    @cython.locals(
        end=cython.longlong, headers=cython.longlong, key_at=cython.longlong, delta=cython.longlong,
        key_length=cython.longlong, rest=cython.longlong,
    )
    cdef int _put_record(
        self, Output out, RecordCursor cursor, bytes prefix, long long time, long long form, long long number
    ) except -1

    @cython.locals(out=Output)
    cdef _add_own(self, bytes key, long long value_length, long long number, bytes fields)

    cdef int _put_start(self, Output out, long long time_delta, long long rest) except -1
    cdef _keep(self, Output out)


cdef int _put_first_header(Output out, long long headers, long long form, long long number) except -1

@cython.locals(are_small=bint)
cdef long long _time(long long base, long long delta) except? -2
