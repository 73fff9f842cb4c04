"""What a comparison of two topics is given, and what it finds."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from kremap_pipeline.offset_ranges import OffsetRange


class Difference(NamedTuple):
    offset: int
    kind: Literal["changed", "missing", "extra"]  # what the copy's record is
    field: str | None = None  # the first that changed


class Side(NamedTuple):
    records: int  # in the range that was compared
    digest: str
    later_records: int


class Finding(NamedTuple):
    partition: int
    start: int  # of the range that both sides hold
    end: int
    source: Side
    copy: Side
    difference: Difference | None


@dataclass(frozen=True)
class Pair:
    """The offset ranges that hold the same lanes in the source and in the copy."""

    source: list[OffsetRange]
    copy: list[OffsetRange]
    moved_on: bool  # clients write to the copy by now, so what follows the source's end is theirs
    renumbered_ends: list[int] | None = None  # the copy's, when it had just all of a compacted source
