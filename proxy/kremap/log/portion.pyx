"""Gathers a lane's batches out of flat blocks. `portion.py` is its twin, and explains each attribute."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.weakref cimport PyWeakref_NewRef
from libc.string cimport memcpy

from kremap.wire.native cimport int64_at, let_go, take_back

from kremap.wire.batch import filler_at

cdef int64_t FILLER_BYTES = len(filler_at(0))

cdef enum:
    LENT_BYTES = 4096  # a smaller batch costs less to copy than to send as a part of its own
    KEPT_PER_LENT = 2  # else a slow client would keep its neighbours' bytes alive, outside the budget


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Portion:
    def __init__(self, lane, int64_t offset, int64_t limit, int64_t room, bint committed, bint is_first):
        self.lane, self.offset, self.limit, self.room = lane, offset, limit, room
        self.committed, self.is_first = committed, is_first
        self.parts, self.taken, self.last_position = [], [], -1

    cpdef gather(self, Block block):
        cdef Lane lane = block.lanes[self.lane]
        cdef Py_ssize_t first = block.find(lane, self.offset), index = first, uncopied = first
        cdef bint is_aborted, is_repeated, is_cut = False
        cdef Slot* slot
        while index < lane.count and (index == first or self.offset < self.limit):
            slot = &block.slots[lane.slots[index]]
            if slot.offset >= self.limit:
                is_cut = True
                break
            is_aborted = self.committed and slot.is_aborted
            is_repeated = slot.position == self.last_position and int64_at(slot.data) == self.last_base
            is_repeated &= not (is_aborted or self.follows_aborted)
            if is_aborted and self.follows_aborted:
                self.parts.pop()
            elif not (is_repeated or self.admits(FILLER_BYTES if is_aborted else slot.size)):
                break
            if is_aborted or is_repeated or _is_lent(block, slot):
                self.copy(block, lane, uncopied, index)
                uncopied = index + 1
                if not is_repeated:
                    self.parts.append(filler_at(slot.end - 1) if is_aborted else block.view_of(slot))
            if is_aborted:
                self.hidden += slot.size
            else:
                self.records += slot.end - slot.offset - slot.unused
                self.payload += 0 if is_repeated else slot.size
                self.unserved += 0 if is_repeated or slot.is_served else slot.size
            self.offset, self.follows_aborted = slot.end, is_aborted
            self.last_position, self.last_base = slot.position, int64_at(slot.data)
            index += 1
        self.copy(block, lane, uncopied, index)
        if self.unserved or self.hidden:  # a Fetch may wait, and must not keep the block alive meanwhile
            self.taken.append((PyWeakref_NewRef(block, None), first, index))
        if is_cut:
            self.parts.append(filler_at(self.limit - 1))
            self.offset = self.limit

    cpdef note_served(self):
        cdef Block block
        cdef Lane lane
        cdef Py_ssize_t first, stop, index
        for reference, first, stop in self.taken:
            if (block := reference()) is not None:
                lane = block.lanes[self.lane]
                for index in range(first, stop):
                    block.slots[lane.slots[index]].is_served = True

    cdef bint admits(self, int64_t size) noexcept:
        self.is_full = self.size + size > self.room and not (self.is_first and not self.size)
        self.size += 0 if self.is_full else size
        return not self.is_full

    cdef int copy(self, Block block, Lane lane, Py_ssize_t first, Py_ssize_t stop) except -1:
        """Some of the lane's batches, into one part."""
        cdef Py_ssize_t index, size = 0
        cdef Slot* slot
        for index in range(first, stop):
            size += block.slots[lane.slots[index]].size
        if not size:
            return 0
        part = PyBytes_FromStringAndSize(NULL, size)
        cdef char* at = PyBytes_AS_STRING(part)
        state = let_go(size)
        for index in range(first, stop):
            slot = &block.slots[lane.slots[index]]
            memcpy(at, slot.data, slot.size)
            at += slot.size
        take_back(state)
        self.parts.append(part)
        return 0


cdef bint _is_lent(Block block, Slot* slot) except -1:
    if slot.size < LENT_BYTES:
        return False
    return block.is_borrowed or KEPT_PER_LENT * <int64_t>slot.size >= len(block.owners[slot.owner])
