"""An *index* entry says where the batches of quiet lanes lie in one stretch of a physical partition.

    topic id (16) | partition (4) | start (8) | position (8) | zstd of a MessagePack map

No offset depends on one. Where it is missing, a reader goes through the neighbours' records too.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import sub
from struct import Struct
from typing import NamedTuple

import cramjam
import msgpack

from kremap.log.entry import Checkpoint, Counters, Kind, are_offsets, encode_key, new_unique
from kremap.log.scope import Scope
from kremap.mapping import PhysicalOffset, VirtualPartition
from kremap.wire.batch import NewRecord

STRETCH_BYTES = 16 * 2**20
STRETCH_ROWS = 32_768
QUIET_ROWS = 64  # a lane with more entries in a stretch is read in blocks, and has no rows

_HEAD = Struct(">16siqq")


class Indexed(NamedTuple):
    """A line of a ledger's contents. All three are physical offsets."""

    start: int
    position: int  # where the stretch ends
    at: int  # of the entry


class Index(NamedTuple):
    end: Checkpoint
    sizes: dict[VirtualPartition, int]  # the bytes that each lane has in the stretch
    batch_bytes: int  # of a physical batch, on average
    steps: dict[VirtualPartition, list[int]]  # the rows, each less the one before

    def rows(self, lane: VirtualPartition) -> list[tuple[int, int]]:
        """The physical offset of each of a lane's entries, and the lane's counter before it."""
        steps = self.steps.get(lane, [])
        return list(zip(accumulate(steps[::2]), accumulate(steps[1::2]), strict=True))


# For each lane: its bytes, and its first rows.
Table = Mapping[VirtualPartition, tuple[int, Sequence[int]]]


def index_entry(
    scope: Scope, start: int, end: Checkpoint, table: Table, batch_bytes: int, timestamp: int
) -> NewRecord:
    fields = {
        "counters": end.counters,
        "sizes": {lane: size for lane, (size, _) in table.items()},
        "batch_bytes": batch_bytes,
        "steps": {lane: _steps(rows) for lane, (_, rows) in table.items() if len(rows) <= 2 * QUIET_ROWS},
    }
    head = _HEAD.pack(scope.registration.log_id.bytes, scope.partition, start, end.position)
    value = head + cramjam.zstd.compress(msgpack.packb(fields), 1)
    return NewRecord(timestamp, encode_key(Kind.INDEX, scope.first_lane, new_unique()), value)


def _steps(rows: Sequence[int]) -> list[int]:
    return list(map(sub, rows, [0, 0, *rows]))


def stretch_of(scope: Scope, value: memoryview | None, at: int) -> Indexed | None:
    """None if the entry is malformed, or names another log."""
    if value is None or len(value) < _HEAD.size:
        return None
    topic_id, partition, start, position = _HEAD.unpack_from(value)
    is_here = (topic_id, partition) == (scope.registration.log_id.bytes, scope.partition)
    return Indexed(start, position, at) if is_here and 0 <= start < position <= at else None


def decode_index(value: bytes) -> Index | None:
    """For one that a ledger has listed. None if it is damaged."""
    try:
        fields = msgpack.unpackb(cramjam.zstd.decompress(value[_HEAD.size :]), strict_map_key=False)
        counters: Counters = fields["counters"]
        end = Checkpoint(PhysicalOffset(_HEAD.unpack_from(value)[3]), counters)
        index = Index(end, dict(fields["sizes"]), int(fields["batch_bytes"]), dict(fields["steps"]))
        return index if are_offsets(counters) else None
    except (cramjam.DecompressionError, ValueError, LookupError, TypeError, AttributeError):
        return None
