"""Physical logs in memory, for the tests of the pure code."""

from uuid import UUID

from kremap.log import entry
from kremap.log.events import Placed
from kremap.log.ledger import Ledger
from kremap.log.registration import Registration
from kremap.log.scope import Scope
from kremap.wire.batch import (
    ANONYMOUS,
    CONTROL,
    TRANSACTIONAL,
    NewRecord,
    Stamp,
    at_offset,
    build_batch,
    read_header,
)

# The ledger under test is that of physical partition 1, whose lanes are 1, 3 and 5.
REGISTRATION = Registration(
    topic_id=UUID(int=7), name="t", physical_topic="t", virtual_partitions=6, physical_partitions=2
)
SCOPE = Scope(REGISTRATION, 1)
LANES = (1, 3, 5)


def data_entry(lane, value, **fields):
    return NewRecord(0, entry.encode_key(entry.Kind.DATA, lane, entry.new_unique(), **fields), value)


def waypoint_entry(checkpoint, kind=entry.Kind.WAYPOINT, registration=REGISTRATION):
    value = entry.encode_waypoint(entry.Waypoint(registration, 1, checkpoint))
    return NewRecord(0, entry.encode_key(kind, 1, entry.new_unique()), value)


class Log:
    def __init__(self):
        self.batches = []
        self.end = 0

    def append(self, *records, stamp=ANONYMOUS):
        """Returns the offset."""
        return self.store(b"".join(build_batch(records, stamp)))

    def store(self, batch):
        offset, self.end = self.end, self.end + read_header(batch).record_count
        self.batches.append(memoryview(at_offset(batch, offset)))
        return offset

    def mark(self, producer_id, epoch, *, commit):
        self.append(
            NewRecord(0, bytes([0, 0, 0, commit]), bytes(6)),
            stamp=Stamp(producer_id, epoch, -1, TRANSACTIONAL | CONTROL),
        )

    def feed(self, ledger, until=None):
        """The events up to a position, or the end."""
        until = self.end if until is None else until
        due = (each for each in self.batches if read_header(each).base_offset < until)
        return [
            event
            for each in due
            if read_header(each).next_offset > ledger.position
            for event in ledger.apply(each, until)
        ]

    def placed(self):
        return [event for event in self.feed(Ledger(SCOPE, 0)) if isinstance(event, Placed)]
