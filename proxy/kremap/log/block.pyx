"""Blocks as flat arrays. `block.py` is its twin, and explains each method."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc

from kremap.wire.native cimport Span, span_of

from kremap.log.entry import Checkpoint

BYTES_PER_COUNTER = 50

cdef enum:  # roughly, with the room that an array has to grow
    BYTES_PER_BATCH = 120
    BYTES_PER_LANE = 120
    BYTES_PER_OWNER = 60


cdef void* _grown(void* items, Py_ssize_t* capacity, size_t item_bytes) except NULL:
    cdef Py_ssize_t wanted = capacity[0] + capacity[0] // 2 + 4
    items = PyMem_Realloc(items, wanted * item_bytes)
    if not items:
        raise MemoryError
    capacity[0] = wanted
    return items


@cython.final
@cython.no_gc
cdef class Lane:
    def __dealloc__(self):
        PyMem_Free(self.slots)


@cython.final
@cython.no_gc
cdef class Block:
    def __init__(self, start, *, provisional=False, is_tail=False, read_at=0):
        self.start, self.end, self.read_at = start, start.position, read_at
        self.provisional, self.is_tail = provisional, is_tail
        self.lanes, self.owners = {}, []
        self.size = 6 * BYTES_PER_LANE + BYTES_PER_COUNTER * len(start.counters)

    def __dealloc__(self):
        PyMem_Free(self.slots)

    cdef int keep(self, owner) except -1:
        """The batches that are appended next lie in this object."""
        if not self.owners or self.owners[-1] is not owner:
            self.owners.append(owner)
            self.size += BYTES_PER_OWNER
        return 0

    cdef Slot* append(self, lane, const uint8_t* data, int32_t size, int64_t transaction) except NULL:
        """The caller fills in the rest of the slot, which may move at the next call."""
        cdef Lane its = self.lanes.get(lane)
        if self.count == self.capacity:
            self.slots = <Slot*>_grown(self.slots, &self.capacity, sizeof(Slot))
        if its is None:
            its = Lane.__new__(Lane)
            its.number = lane
        if its.count == its.capacity:
            its.slots = <int32_t*>_grown(its.slots, &its.capacity, sizeof(int32_t))
        if not its.count:
            self.lanes[lane] = its
            self.size += BYTES_PER_LANE
        cdef Slot* slot = &self.slots[self.count]
        its.slots[its.count] = self.count
        its.count += 1
        self.count += 1
        self.size += size + BYTES_PER_BATCH
        self.payload += size
        self.has_transactions |= transaction >= 0
        slot.lane, slot.data, slot.size, slot.owner = <void*>its, data, size, len(self.owners) - 1
        slot.transaction, slot.unused, slot.is_aborted, slot.is_served = transaction, 0, False, False
        return slot

    cpdef add(self, Placed placed):
        cdef Span data = span_of(placed.data)
        self.keep(placed.data)
        cdef Slot* slot = self.append(placed.lane, data.start, data.size, placed.transaction)
        slot.offset, slot.end, slot.unused = placed.offset, placed.end, placed.unused
        slot.timestamp, slot.position, slot.unique = placed.timestamp, placed.position, placed.unique or 0
        slot.is_aborted, slot.is_served = placed.aborted, placed.served

    cpdef list take(self, list events):
        others = []
        for event in events:
            if isinstance(event, Placed):
                self.add(event)
            else:
                others.append(event)
        return others

    def mark(self, aborts):
        cdef int64_t producer_id, first, marker
        cdef Py_ssize_t low, high, middle
        for producer_id, first, marker in aborts if self.has_transactions else ():
            low, high = 0, self.count
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if self.slots[middle].position < first else (low, middle)
            while low < self.count and self.slots[low].position < marker:
                self.slots[low].is_aborted |= self.slots[low].transaction == producer_id >= 0
                low += 1

    cpdef bint holds(self, lane, int64_t offset) except -1:
        cdef Lane its = self.lanes.get(lane)
        if its is None:
            return False
        return self.slots[its.slots[0]].offset <= offset < self.slots[its.slots[its.count - 1]].end

    cpdef int64_t end_of(self, lane) except? -1:
        cdef Lane its = self.lanes.get(lane)
        return 0 if its is None else self.slots[its.slots[its.count - 1]].end

    cdef Py_ssize_t find(self, Lane lane, int64_t offset) noexcept:
        """How many of the lane's batches end at an offset or before."""
        cdef Py_ssize_t low = 0, high = lane.count, middle
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.slots[lane.slots[middle]].end <= offset else (low, middle)
        return low

    cpdef Row row_at(self, lane, int64_t offset):
        cdef Lane its = self.lanes[lane]
        cdef Py_ssize_t index = self.find(its, offset)
        cdef Row row = Row.__new__(Row)
        if index == its.count:
            raise IndexError
        self.describe(&self.slots[its.slots[index]], row)
        return row

    cpdef read_row(self, Py_ssize_t index, Row row):
        if not 0 <= index < self.count:
            raise IndexError
        self.describe(&self.slots[index], row)

    cdef int describe(self, Slot* slot, Row row) except -1:
        row.lane, row.offset, row.timestamp = (<Lane>slot.lane).number, slot.offset, slot.timestamp
        row.position, row.unique = slot.position, slot.unique
        row.size, row.records = slot.size, slot.end - slot.offset - slot.unused
        return 0

    cdef view_of(self, Slot* slot):
        owner = self.owners[slot.owner]
        cdef Span whole = span_of(owner)
        cdef Py_ssize_t start = slot.data - whole.start
        if slot.size == whole.size:
            return owner
        return (owner if type(owner) is memoryview else memoryview(owner))[start : start + slot.size]

    def batches_from(self, lane, int64_t offset):
        cdef Lane its = self.lanes[lane]
        cdef Slot* slot
        batches = []
        for index in range(self.find(its, offset), its.count):
            slot = &self.slots[its.slots[index]]
            place = lane, slot.offset, slot.end, slot.timestamp, self.view_of(slot), slot.position
            fate = slot.transaction, slot.unique or None, slot.is_aborted, slot.is_served, slot.unused
            batches.append(Placed(*place, *fate))
        return batches

    def end_checkpoint(self):
        return Checkpoint(self.end, self.start.counters | {lane: self.end_of(lane) for lane in self.lanes})
