"""Wraps clients' batches as the entries of one physical batch. `wrap.py` is its twin."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from kremap.log.judge cimport Write
from kremap.log.native_entry cimport *
from kremap.wire.batch cimport Header, NewRecord
from kremap.wire.native cimport *

from kremap.log import entry

cdef bytes DATA_KEY = entry.encode_key(entry.Kind.DATA, 0, 0)

cdef enum:
    LENT_BYTES = 4096  # a smaller batch costs less to copy than to send as a part of its own
    FIELDS_BYTES = 32  # the most that a record has beside its key and its value


cpdef list wrap(stamp, NewRecord lead, list writes):
    cdef Write write
    cdef uint8_t[KEY_BYTES] key
    cdef int64_t room = RECORDS_AT + (0 if lead is None else FIELDS_BYTES + len(lead.key) + len(lead.value))
    for write in writes:
        room += FIELDS_BYTES + KEY_BYTES + (len(write.batch) if len(write.batch) < LENT_BYTES else 0)
    cdef _Wrapping wrapping = _Wrapping.__new__(_Wrapping)
    wrapping.begin(room, (<Write>writes[0]).timestamp if lead is None else lead.timestamp)
    if lead is not None:
        wrapping.put(lead.timestamp, span_of(lead.key), span_of(lead.value), None)
    memcpy(key, PyBytes_AS_STRING(DATA_KEY), KEY_BYTES)
    for write in writes:
        put_integer(key + LANE_AT, write.lane, 4)
        put_integer(key + UNIQUE_AT, write.unique, 8)
        value = span_of(write.batch)
        lent = None if value.size < LENT_BYTES else write.batch
        wrapping.put(write.timestamp, Span(&key[0], KEY_BYTES), value, lent)
    return wrapping.finish(stamp)


@cython.final
cdef class _Wrapping:
    cdef bytes scratch  # with room for the header, and then the records but for the batches that are lent
    cdef uint8_t* start
    cdef uint8_t* taken  # what lies before this is among the parts, and in the CRC
    cdef uint8_t* at
    cdef list parts
    cdef uint32_t crc  # of the records
    cdef int64_t size, count, first_time, latest_time

    cdef int begin(self, int64_t room, int64_t first_time) except -1:
        self.scratch, self.parts = PyBytes_FromStringAndSize(NULL, room), []
        self.start = <uint8_t*>PyBytes_AS_STRING(self.scratch)
        self.at = self.taken = self.start + RECORDS_AT
        self.first_time = self.latest_time = first_time
        return 0

    cdef int put(self, int64_t timestamp, Span key, Span value, lent) except -1:
        cdef int64_t delta = <int64_t>(<uint64_t>timestamp - <uint64_t>self.first_time)
        cdef int64_t size = 2 + varint_size(delta) + varint_size(self.count)
        size += varint_size(key.size) + key.size + varint_size(value.size) + value.size
        self.at = put_varint(put_varint(put_integer(put_varint(self.at, size), 0, 1), delta), self.count)
        self.copy(key)
        if lent is None:
            self.copy(value)
        else:
            self.lend(value, lent)
        self.at = put_varint(self.at, 0)  # headers
        self.count, self.latest_time = self.count + 1, max(self.latest_time, timestamp)
        return 0

    cdef void copy(self, Span field) noexcept:
        self.at = put_varint(self.at, field.size)
        memcpy(self.at, field.start, field.size)
        self.at += field.size

    cdef int lend(self, Span batch, lent) except -1:
        """The batch's own CRC has been checked, and spares a pass over it."""
        self.at = put_varint(self.at, batch.size)
        self.take()
        self.crc = crc_extend(self.crc, batch.start, ATTRIBUTES_AT)
        self.crc = crc_join(self.crc, int32_at(batch.start + CRC_AT), batch.size - ATTRIBUTES_AT)
        self.size += batch.size
        self.parts.append(lent)
        return 0

    cdef int take(self) except -1:
        """The first part has the header's place too."""
        cdef uint8_t* first = self.taken if self.parts else self.start
        self.crc = crc_extend(self.crc, self.taken, self.at - self.taken)
        self.size += self.at - self.taken
        self.parts.append(PyBytes_FromStringAndSize(<char*>first, self.at - first))
        self.taken = self.at
        return 0

    cdef list finish(self, stamp):
        cdef Header header = Header.__new__(Header)
        header.producer_id, header.producer_epoch, header.base_sequence, header.attributes = stamp
        header.base_timestamp, header.max_timestamp = self.first_time, self.latest_time
        header.last_offset_delta, header.record_count = self.count - 1, self.count
        self.take()
        cdef char* first = PyBytes_AS_STRING(self.parts[0])  # which nobody has seen yet
        put_header(<uint8_t*>first, header, self.size, self.crc)
        return self.parts
