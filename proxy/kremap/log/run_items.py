"""What a physical batch of a compacted pool holds, beside runs of clients' records."""

from dataclasses import dataclass
from typing import NamedTuple

from kremap.log.events import Placed
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.wire.batch import Header


@dataclass
class Receipt:
    """It tells of a client's batch for as long as its producer may send that again."""

    lane: VirtualPartition
    offset: VirtualOffset
    position: int
    slot: int
    unique: int
    batch: Header


class Mark(NamedTuple):
    """A lane ends here at least. The cleaner keeps each lane's last mark."""

    lane: VirtualPartition
    end: VirtualOffset
    position: int


class Other(NamedTuple):
    key: memoryview
    value: memoryview | None
    position: int


Item = Placed | Receipt | Mark | Other
