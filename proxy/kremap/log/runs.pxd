cimport cython

cimport kremap.wire.batch as batches
from kremap.log.events cimport Placed
from kremap.wire.batch cimport Header
from kremap.wire.output cimport Output
from kremap.wire.primitives cimport varint_size
from kremap.wire.walk cimport RecordCursor

cdef long long CODEC_BITS, LOG_APPEND_TIME, TRANSACTIONAL, _KIND_AT, PREFIX_BYTES, _LARGEST_DELTA
cdef long long RECORD, MARK, FORM, IS_ABSOLUTE, IS_STAMPED, LARGEST_NUMBER
cdef long long _RECEIPT_KEY_BYTES, _FIELDS_BYTES
cdef bytes START


@cython.final
@cython.no_gc
cdef class Receipt:
    cdef public object lane, offset, position, slot, unique
    cdef public Header batch


cpdef list split_runs(batch, Header header, long long start, long long until)


@cython.final
cdef class _Splitter:
    cdef object _records
    cdef Header _header
    cdef RecordCursor _cursor
    cdef Output _out
    cdef list _items
    cdef Receipt _receipt
    cdef long long _lane, _form, _offset, _headers, _headers_at
    cdef long long _run_lane, _run_form, _position, _first, _end, _count, _latest

    @cython.locals(cursor=RecordCursor, position=cython.longlong, kind=int, _=cython.longlong)
    cdef list split(self, long long start, long long until)

    @cython.locals(cursor=RecordCursor, at=Py_ssize_t, index=Py_ssize_t, kind=int)
    cdef int _read_key(self) except -1

    @cython.locals(cursor=RecordCursor, end=cython.longlong, size=cython.longlong, number=cython.longlong)
    cdef bint _read_offset(self, long long position) except -1

    @cython.locals(
        cursor=RecordCursor, out=Output, delta=cython.longlong, key_length=cython.longlong, size=cython.longlong
    )
    cdef int _add_record(self, long long position) except -1

    cdef bint _continues_run(self) except -1

    @cython.locals(header=Header, sent=Header, receipt=Receipt, placed=Placed, width=cython.longlong)
    cdef _end_run(self)

    @cython.locals(cursor=RecordCursor)
    cdef _add_other(self, int kind, long long position)

    @cython.locals(cursor=RecordCursor)
    cdef Receipt _read_receipt(self, long long position)
