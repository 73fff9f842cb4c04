"""One topic on its way from the *origin*, which clients get, to the *target*, which they will get."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from kremap.admin.freeze import Phases
from kremap.config.streams import is_repartition
from kremap.log.registration import Phase
from kremap.upstream import requests
from kremap.upstream.tasks import now, wall_ms
from kremap.wire.api import Api
from kremap_pipeline.extents import measure
from kremap_pipeline.migration import lifecycle
from kremap_pipeline.migration.abilities import offers
from kremap_pipeline.migration.compacted import Tombstones
from kremap_pipeline.migration.renumbering import Renumbering
from kremap_pipeline.migration.run import Outcome, Run, failing, for_each, unharmed
from kremap_pipeline.migration.settings import Inheritance
from kremap_pipeline.migration.transfer import Copying, Transfer
from kremap_pipeline.offset_ranges import OffsetRange
from kremap_pipeline.topics import Topic

# Into a copy; back into that copy's source; or out of it, into a new plain topic.
Way = Literal["in", "back", "out"]


@dataclass(eq=False)
class Move:
    """Its checks have passed, and the replicas have been told."""

    outcome: Outcome
    way: Way
    origin: Topic
    target: Topic
    phases: Phases  # of the copy
    copying: Copying
    inheritance: Callable[[], Awaitable[Inheritance]]  # the target's configs, by the origin's of the moment
    tombstones: Tombstones | None = None  # if the target is compacted
    renumbering: Renumbering | None = None
    told_at: float = field(default_factory=now)
    ranges: list[OffsetRange] = field(default_factory=list)  # of the last pass
    trimmed_to: dict[int, int] = field(default_factory=dict)

    @property
    def last_phase(self) -> Phase:
        return "live" if self.way == "in" else "retired"


async def copy_once(run: Run, transfer: Transfer, moves: list[Move], *, hurried: bool = False) -> list[Move]:
    """One pass for all. Returns those that came through."""
    began_ms = wall_ms()
    moves = await for_each(moves, lambda move: _measure(run, move))
    with failing(move.outcome for move in moves):
        failures = await transfer.run({move.copying: move.ranges for move in moves}, hurried=hurried)
        for move in moves:
            outcome, copying = move.outcome, move.copying
            outcome.offsets, outcome.bytes, outcome.seconds = copying.offsets, copying.bytes, copying.seconds
            if copying in failures:
                outcome.fail(failures[copying])
    return await for_each(unharmed(moves), lambda move: _end_pass(run, move, began_ms))


async def _measure(run: Run, move: Move) -> None:
    earlier = [each.extent for each in move.ranges]
    extents = await measure(run.directory, move.origin, committed=True, earlier=earlier)
    whole = (OffsetRange.whole(move.origin, extent, committed=True) for extent in extents)
    # Streams purges what it has read, and a compacted copy has gaps anyway.
    expects_gaps = move.target.is_keyed or is_repartition(move.origin.name)
    skips = run.options.skips_expired or (move.way == "in" and expects_gaps)
    move.ranges = [replace(each, keeps_aborted=not move.renumbering, skips_expired=skips) for each in whole]


async def _end_pass(run: Run, move: Move, began_ms: int) -> None:
    if move.tombstones:
        await move.tombstones.note_pass(began_ms)
    if not (move.target.is_remapped or move.renumbering) and await offers(run.cluster, Api.DELETE_RECORDS):
        await _trim(run, move)


async def _trim(run: Run, move: Move) -> None:
    """A new plain topic begins where its origin does. A source loses what was deleted in its copy."""
    if move.way == "out":
        starts = {int(lane): span.start for each in move.ranges for lane, span in each.spans.items()}
    else:
        starts = {int(lane): floor for each in move.ranges for lane, floor in each.extent.floors.items()}
    if any(start > move.trimmed_to.get(lane, 0) for lane, start in starts.items()):
        held = await requests.offsets(run.cluster, move.target.places, requests.EARLIEST)
        moved = {lane: start for lane, start in starts.items() if start > held[move.target.place(lane)]}
        await lifecycle.trim(run.cluster, move.target, moved)
        move.trimmed_to = starts
