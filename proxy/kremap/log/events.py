"""What a ledger tells of the batches that it folds."""

from dataclasses import dataclass
from typing import NamedTuple

from kremap.log.bounds import Bounded
from kremap.log.entry import Checkpoint
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.wire.batch import NO_PRODUCER


class Halt(Exception):
    """The ledger can't go on. `reason` is one word, for metrics; the message is for people."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass
class Placed:
    """A batch at its virtual offsets, ready to serve."""

    lane: VirtualPartition
    offset: VirtualOffset
    end: VirtualOffset  # the offset after its last
    timestamp: int  # its largest
    data: bytes | memoryview
    position: int  # the physical offset that holds it
    transaction: int = NO_PRODUCER  # the producer's id, if it was written in a transaction
    unique: int | None = None  # its entry's
    aborted: bool = False  # set by whoever holds it when the marker comes
    served: bool = False
    unused: int = 0  # of its offsets, those that have no record


class Row:
    """All of a placed batch but its bytes. A block fills one in again and again, and so makes no object."""

    def __init__(self) -> None:
        self.lane = VirtualPartition(0)
        self.offset = self.timestamp = self.position = self.size = self.records = 0
        self.unique = 0  # of its entry, if it has one


class Passed(NamedTuple):
    """A waypoint went by."""

    checkpoint: Checkpoint


class Reset(NamedTuple):
    """The counters were set. Offsets before this count backwards from it."""

    checkpoint: Checkpoint


UNHEARD = -2  # in the place of a producer id: aborts before this marker may be unknown to the ledger


class Aborted(NamedTuple):
    producer_id: int
    first: int  # physical offsets
    marker: int


Event = Placed | Passed | Reset | Aborted | Bounded


@dataclass
class Folded:
    """What one step of a fold has done, beside placing batches in a block."""

    size: int  # of the physical batches; 0 if there was no whole one
    batches: int
    last_size: int  # of the last of them
    events: list[Event]
