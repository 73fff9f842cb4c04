"""Copies into a real topic that close up the gaps in offsets, and what groups' positions become there."""

from collections.abc import Iterable
from dataclasses import dataclass

from kremap.mapping import VirtualPartition
from kremap.upstream import coordinators
from kremap.upstream.cluster import Cluster
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.migration.groups import Positions, have_moved
from kremap_pipeline.migration.task import Destination
from kremap_pipeline.migration.unpacking import Cursor, Unpacking
from kremap_pipeline.offset_ranges import OffsetRange

RENUMBERS = (
    "leaving a compacted pool renumbers the records. Groups' positions are translated, but every client must "
    "be stopped first, and Kafka Streams must drop its local state"
)


@dataclass(frozen=True)
class Renumbering:
    """The way out of a compacted pool. Only the positions that were known at its start can be translated."""

    name: str
    positions: Positions

    async def require_stopped(self, cluster: Cluster, now: Positions) -> None:
        running = have_moved(self.positions, now) or [
            each for each in now if await coordinators.has_members(cluster, each)
        ]
        if running:
            raise JobFailed(
                f"the group {running[0]} still reads {self.name}, whose offsets will change; stop it"
            )


def first_cursors(
    offset_range: OffsetRange, positions: Positions, most_padding: int
) -> dict[VirtualPartition, Cursor]:
    return {
        lane: Cursor(
            read=span.start,
            written=0,
            first=span.start if span.start <= most_padding else 0,
            positions=tuple(sorted({each[lane].offset for each in positions.values() if lane in each})),
        )
        for lane, span in offset_range.spans.items()
    }


def last_cursors(destinations: Iterable[Destination]) -> dict[int, Cursor]:
    reached = (each for each in destinations if isinstance(each, Unpacking))
    return {lane: cursor for each in reached for lane, cursor in each.cursors.items()}


def ends_of(cursors: dict[int, Cursor]) -> list[int]:
    return [cursors[lane].written for lane in sorted(cursors)]


def translated(positions: Positions, cursors: dict[int, Cursor]) -> Positions:
    """Each becomes the offset of the first record that the group has yet to read."""

    def translate(cursor: Cursor, offset: int) -> int:
        passed = dict(zip(cursor.positions, cursor.translated, strict=False))
        return offset if offset < 0 else passed.get(offset, cursor.written)

    return {
        group: {
            lane: each._replace(offset=translate(cursors[lane], each.offset))
            for lane, each in commits.items()
        }
        for group, commits in positions.items()
    }
