"""Folds a broker's response into a ledger and a flat block. `fold.py` is its twin.

A physical batch is *usual* if it is uncompressed and sound, follows the last one, and holds only data entries
with no optional fields, perhaps behind a waypoint. One pass finds how many of those come next, and changes
nothing. A second places their entries. Any other batch is left to `Ledger.apply`.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport INT64_MAX, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

from kremap.log.block cimport Slot
from kremap.log.native_entry cimport *
from kremap.log.producers cimport Producer
from kremap.wire.batch cimport Header, size_of_batch
from kremap.wire.native cimport *

from kremap.log import entry

cdef object WAYPOINT = entry.Key(entry.Kind.WAYPOINT, 0, 0)
cdef uint8_t[KEY_BYTES] DATA_KEY, WAYPOINT_KEY
memcpy(DATA_KEY, PyBytes_AS_STRING(entry.encode_key(entry.Kind.DATA, 0, 0)), KEY_BYTES)
memcpy(WAYPOINT_KEY, PyBytes_AS_STRING(entry.encode_key(entry.Kind.WAYPOINT, 0, 0)), KEY_BYTES)

cdef enum:
    STEP_BYTES = 256 * 1024  # a step takes no further batch after so many
    LANDED_BYTES = 26  # as `producers.py` packs a batch that is remembered
    KEPT_BYTES = 4 * LANDED_BYTES


cdef struct Survey:
    # What is looked for.
    int64_t position
    int64_t until
    int64_t first_lane
    int64_t lanes_end
    int64_t lanes_step
    bint ends_at_waypoint
    # What was found.
    int64_t size
    int64_t batches
    int64_t last_size
    int64_t payload


cpdef Folded fold(Ledger ledger, records, Py_ssize_t at, Block block, int64_t until):
    cdef Span whole = span_of(records)
    if not 0 <= at <= whole.size:
        raise IndexError
    cdef Survey survey = _survey(ledger, _after(whole, at), until)
    cdef Folded folded = Folded.__new__(Folded)
    cdef _Placer placer
    folded.size, folded.batches, folded.last_size = survey.size, survey.batches, survey.last_size
    folded.events = []
    if survey.size:
        placer = _Placer.__new__(_Placer)
        placer.begin(ledger, records, block, survey.payload, folded.events)
        placer.place_all(Span(whole.start + at, survey.size))
    elif size := size_of_batch(records, at):
        folded.size, folded.batches, folded.last_size = size, 1, size
        folded.events = block.take(ledger.apply(records[at : at + size], until))
    return folded


cdef Survey _survey(Ledger ledger, Span rest, int64_t until) except *:
    cdef Survey survey = Survey(ledger.position, until, 0, 0, 1, not ledger.is_replay, 0, 0, 0, 0)
    scope = ledger.scope
    if scope.is_keyed or scope.view is not None or survey.position < scope.adopted_at:
        return survey
    lanes = scope.lanes
    survey.first_lane, survey.lanes_end, survey.lanes_step = lanes.start, lanes.stop, lanes.step
    state = let_go(rest.size if _begins_as_usual(rest) else 0)
    while survey.size < STEP_BYTES and _survey_next(_after(rest, survey.size), &survey):
        pass
    take_back(state)
    return survey


cdef inline bint _begins_as_usual(Span rest) noexcept nogil:
    return rest.size >= RECORDS_AT and not int16_at(rest.start + ATTRIBUTES_AT) & UNUSUAL


cdef inline Span _after(Span whole, int64_t size) noexcept nogil:
    return Span(whole.start + size, whole.size - size)


cdef inline Span _first_batch(Span rest) noexcept nogil:
    return Span(rest.start, LEADER_EPOCH_AT + <int64_t>int32_at(rest.start + LENGTH_AT))


cdef bint _survey_next(Span rest, Survey* survey) noexcept nogil:
    """Counts the next batch if it is usual. Returns whether to go on."""
    if not _begins_as_usual(rest):
        return False
    cdef Span batch = _first_batch(rest)
    cdef int64_t count = int32_at(rest.start + COUNT_AT), payload = 0, index
    if batch.size > rest.size or not is_whole_batch(batch) or int64_at(batch.start) != survey.position:
        return False
    if not 0 < count <= survey.until - survey.position or count - 1 != int32_at(batch.start + LAST_DELTA_AT):
        return False
    if not has_valid_crc(batch):
        return False
    cdef Cursor cursor = records_of(batch)
    cdef Record record
    cdef bint has_waypoint = False
    for index in range(count):
        if not next_record(&cursor, &record) or record.key.size != KEY_BYTES:
            return False
        if index == 0 and record.value.size > 0 and _is_waypoint(&record):
            has_waypoint = True
        elif _is_data(&record, survey):
            payload += record.value.size
        else:
            return False
    survey.position += count
    survey.size += batch.size
    survey.batches += 1
    survey.last_size = batch.size
    survey.payload += payload
    return not (has_waypoint and survey.ends_at_waypoint)


cdef inline bint _is_waypoint(Record* record) noexcept nogil:
    return not memcmp(record.key.start, WAYPOINT_KEY, LANE_AT)


cdef inline bint _is_data(Record* record, Survey* survey) noexcept nogil:
    cdef int64_t lane = int32_at(record.key.start + LANE_AT)
    return (
        not memcmp(record.key.start, DATA_KEY, LANE_AT)
        and survey.first_lane <= lane < survey.lanes_end
        and not (lane - survey.first_lane) % survey.lanes_step
        and is_whole_batch(record.value)
        and int32_at(record.value.start + LAST_DELTA_AT) >= 0
        and not int16_at(record.value.start + ATTRIBUTES_AT) & CONTROL
    )


@cython.final
cdef class _Placer:
    """The second pass, which does to a ledger what `Ledger._apply_records` does."""

    cdef Ledger ledger
    cdef Block block
    cdef object records
    cdef list events
    cdef uint8_t* copy_to  # NULL if batches stay where they are
    # Of the physical batch.
    cdef Header outer
    cdef Producer producer
    cdef object transaction

    cdef int begin(self, Ledger ledger, records, Block block, int64_t payload, list events) except -1:
        self.ledger, self.records, self.block, self.events = ledger, records, block, events
        self.outer = Header.__new__(Header)
        if ledger.is_replay and not records.readonly:
            block.is_borrowed = True
            return block.keep(records)
        copies = PyBytes_FromStringAndSize(NULL, payload)
        self.copy_to = <uint8_t*>PyBytes_AS_STRING(copies)
        return block.keep(copies)

    cdef int place_all(self, Span rest) except -1:
        cdef Ledger ledger = self.ledger
        cdef Header outer = self.outer
        cdef Span batch
        cdef Cursor cursor
        cdef Record record
        cdef int64_t position
        while rest.size:
            batch = _first_batch(rest)
            read_header(batch.start, outer)
            self.transaction, self.producer = ledger.open_transaction(outer), ledger.advance_producer(outer)
            cursor = records_of(batch)
            for position in range(outer.base_offset, outer.base_offset + outer.record_count):
                next_record(&cursor, &record)
                if not _is_waypoint(&record):
                    self.place(&record, position)
                elif not ledger.is_replay:
                    value = memoryview(record.value.start[: record.value.size])
                    ledger.apply_other(WAYPOINT, value, position, self.events)
            ledger.position = outer.base_offset + outer.record_count
            rest = _after(rest, batch.size)
        ledger.leader_epoch = outer.leader_epoch
        return 0

    cdef int place(self, Record* record, int64_t position) except -1:
        cdef Ledger ledger = self.ledger
        cdef uint8_t* data = <uint8_t*>record.value.start
        cdef int64_t width = 1 + <int64_t>int32_at(data + LAST_DELTA_AT)
        cdef object lane = int32_at(record.key.start + LANE_AT)
        if ledger.closed and ledger.is_closed(lane):
            return self.leave_out(record)
        counter = ledger.counters.get(lane, 0)
        cdef int64_t offset = counter
        if offset > INT64_MAX - width:
            ledger.malformed += 1
            return self.leave_out(record)
        if self.copy_to:
            data = <uint8_t*>memcpy(self.copy_to, data, record.value.size)
            self.copy_to += record.value.size
        put_integer(data, offset, 8)
        put_integer(data + LEADER_EPOCH_AT, -1, 4)
        cdef Slot* slot = self.block.append(lane, data, record.value.size, self.transaction)
        slot.offset, slot.end, slot.position = offset, offset + width, position
        slot.timestamp, slot.unique = int64_at(data + MAX_TIME_AT), int64_at(record.key.start + UNIQUE_AT)
        ledger.counters[lane] = offset + width
        if slot.transaction != -1:
            ledger.touch(self.transaction, lane, counter)
        if self.producer is None:
            return 0
        if int64_at(data + PRODUCER_AT) == self.outer.producer_id:
            self.producer.lanes[lane] = _remembered(self.producer.lanes.get(lane, b""), data, width)
        elif ledger.scope.is_pool:
            ledger.remember_copied(lane, read_header(data, Header.__new__(Header)), counter, position)
        return 0

    cdef int leave_out(self, Record* record) except -1:
        """Its room among the copies is taken all the same."""
        self.block.size += record.value.size if self.copy_to else 0
        return 0


cdef bytes _remembered(bytes earlier, const uint8_t* batch, int64_t width):
    """As `Producer.remember`, for a batch that is at its offset."""
    cdef const uint8_t* before = <const uint8_t*>PyBytes_AS_STRING(earlier)
    cdef Py_ssize_t kept = min(len(earlier), KEPT_BYTES)
    if kept < LANDED_BYTES or int16_at(before) != int16_at(batch + EPOCH_AT):
        kept = 0
    packed = PyBytes_FromStringAndSize(NULL, kept + LANDED_BYTES)
    cdef uint8_t* at = <uint8_t*>memcpy(PyBytes_AS_STRING(packed), before + len(earlier) - kept, kept) + kept
    cdef int64_t sequence = int32_at(batch + SEQUENCE_AT)
    at = put_integer(put_integer(at, int16_at(batch + EPOCH_AT), 2), sequence, 4)
    at = put_integer(at, (sequence + width) & 0x7FFF_FFFF, 4)
    put_integer(put_integer(at, int64_at(batch), 8), int64_at(batch + MAX_TIME_AT), 8)
    return packed
