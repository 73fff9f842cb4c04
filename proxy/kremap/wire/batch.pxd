cimport cython
from libc.stdint cimport int64_t

from kremap.wire.primitives cimport Reader, Writer, as_bytes, integer_at, varint_size
from kremap.wire.walk cimport split_records

cdef long long _CRC_BITS, _LENGTH_AT


@cython.final
@cython.freelist(512)
cdef class Header:
    cdef public long long base_offset, length, leader_epoch, magic, crc, attributes, last_offset_delta
    cdef public long long base_timestamp, max_timestamp, producer_id, producer_epoch, base_sequence, record_count


@cython.final
@cython.no_gc
cdef class NewRecord:
    cdef public object timestamp, key, value, headers


@cython.locals(data=bytes, header=Header)
cpdef Header read_header(batch)
cpdef bint has_valid_crc(batch, Header header) except -1
@cython.locals(size=Py_ssize_t)
cpdef Py_ssize_t size_of_batch(records, Py_ssize_t at) except -1
@cython.locals(reader=Reader, size=int64_t, largest=int64_t, last=int64_t, its=int64_t)
cpdef tuple measure_batches(records)
@cython.locals(start=Py_ssize_t, size=Py_ssize_t)
cpdef list split_batches(records)
cpdef inflate_records(batch, Header header, limit=*)
cpdef list read_records(batch, Header header, limit=*)
cpdef wrap_int64(value)
@cython.locals(record=NewRecord, writer=Writer, parts=list, index=Py_ssize_t, count=Py_ssize_t)
cpdef list build_batch(records, stamp=*)
@cython.locals(key_size=Py_ssize_t, value_size=Py_ssize_t, size=Py_ssize_t)
cdef _put_record(Writer writer, NewRecord record, Py_ssize_t offset_delta, int64_t timestamp_delta)
cpdef bytes assemble(records, stamp, offset, last_delta, base_time, latest, count)
cpdef bytes at_offset(batch, offset)
cpdef move_to_offset(batch, offset)
