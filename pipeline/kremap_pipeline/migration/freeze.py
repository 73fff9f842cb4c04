"""The switch: several topics share one pause, in which the rest is copied and clients are moved over."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing
from time import time

from kremap.admin.freeze import Phases, frozen_in_turns, give_up, move_all
from kremap.control import pools
from kremap.log.state import cutover_record
from kremap.upstream.cluster import TopicPartition
from kremap.upstream.tasks import now
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.migration import acls, groups, pair, replication, settings
from kremap_pipeline.migration.busy import find_busy
from kremap_pipeline.migration.compacted import settle_ends
from kremap_pipeline.migration.groups import Positions
from kremap_pipeline.migration.move import Move, copy_once
from kremap_pipeline.migration.oldest import require_oldest
from kremap_pipeline.migration.renumbering import ends_of, last_cursors, translated
from kremap_pipeline.migration.run import Run, failing, for_each, unharmed
from kremap_pipeline.migration.transfer import Transfer
from kremap_pipeline.offset_ranges import ends_by_lane, lane_ends

# What one pause takes on, so that it stays a few seconds long.
_MOST_TOPICS = 24
_MOST_PARTITIONS = 1000

# A pass this short, or this small, has caught up.
_CLOSE_SECONDS = 1
_CLOSE_BYTES = 2**20
_LONG_PASSES = 5  # if so many haven't, more won't
_WATCH_SECONDS = 1  # for someone who still writes directly


def in_pauses(moves: list[Move]) -> Iterator[list[Move]]:
    shared: list[Move] = []
    for move in moves:
        partitions = sum(each.origin.remapper.virtual_partitions for each in (*shared, move))
        if shared and (len(shared) == _MOST_TOPICS or partitions > _MOST_PARTITIONS):
            yield shared
            shared = []
        shared.append(move)
    if shared:
        yield shared


class Switch:
    """A topic that fails on the way is let go, with its clients where they were."""

    def __init__(self, run: Run, transfer: Transfer, moves: list[Move]) -> None:
        self._run, self._transfer = run, transfer
        self._left = {move.phases: move for move in moves}  # those that have not switched
        self._expires_ms = 0

    async def carry_out(self) -> None:
        moves = list(self._left.values())
        with failing(move.outcome for move in moves if move.phases in self._left):
            if ready := await self._catch_up(await self._rehearse(moves)):
                await self._pause(ready)
        for move in moves:
            move.outcome.show(move.phases.registration)

    async def _rehearse(self, moves: list[Move]) -> list[Move]:
        backend, moves = self._run.backend, await for_each(moves, self._check_again)
        positions = await groups.read_positions(backend, [move.origin for move in moves])
        return await for_each(
            moves, lambda move: groups.rehearse(backend.cluster, move.target, positions[move.origin.id])
        )

    async def _check_again(self, move: Move) -> None:
        """The copy may have taken hours."""
        await move.phases.confirm()
        await pair.require_served(self._run.directory, move.origin, move.target)
        await acls.see_to(
            self._run, move.origin.acl_name, move.target.acl_name, is_remapped=move.target.is_packed
        )
        if move.target.is_pooled:
            await acls.see_to_pool(self._run, move.target.name, move.target.log_name)
        if move.way != "in" and not (move.renumbering or self._run.options.skips_expired):
            await require_oldest(self._run.directory, move.ranges, move.target)

    async def _catch_up(self, moves: list[Move]) -> list[Move]:
        for _ in range(_LONG_PASSES):
            began, before = now(), {move: move.copying.bytes for move in moves}
            moves = await copy_once(self._run, self._transfer, moves)
            size = sum(move.copying.bytes - before[move] for move in moves)
            if now() - began < _CLOSE_SECONDS or size < _CLOSE_BYTES:
                break
        return moves

    async def _pause(self, moves: list[Move]) -> None:
        backend, seconds = self._run.backend, self._run.options.timeout
        self._expires_ms = int((time() + seconds) * 1000)
        turns = frozen_in_turns(backend, [move.phases for move in moves], self._find_busy, self._expires_ms)
        try:
            async with asyncio.timeout(seconds) as limit, aclosing(turns):
                async for frozen in turns:
                    complete = await self._complete([self._left[each] for each in frozen])
                    deadline = limit.when()
                    limit.reschedule(None)  # so that no topic switches and is reported as failed
                    await self._flip(complete)
                    if failed := [each for each in frozen if each in self._left]:
                        await give_up(backend.store, failed, self._expires_ms)
                    limit.reschedule(deadline)
        except TimeoutError:
            pass
        finally:
            if self._left:
                await give_up(backend.store, self._left, self._expires_ms)
        for phases, move in self._left.items():
            move.outcome.fail(
                JobFailed(phases.overtaken or f"gave up after {seconds:g} s: {phases.obstacle}")
            )

    async def _find_busy(self, topics: list[Phases]) -> list[Phases]:
        return [move.phases for move in await find_busy(self._run, [self._left[each] for each in topics])]

    async def _complete(self, moves: list[Move]) -> list[Move]:
        """Returns the frozen topics whose targets have all that their origins hold."""
        run, began = self._run, now()
        written: dict[Move, dict[TopicPartition, int]] = {}

        async def note_ends(move: Move) -> None:
            if move.origin.is_keyed and move.target.is_keyed:
                move.phases.obstacle = f"another topic's transaction is open in {move.origin.log_name}"
                await settle_ends(run.cluster, move.origin)
            move.phases.obstacle = "the rest was not copied yet; raise --timeout"
            await pair.require_served(run.directory, move.origin, move.target)
            written[move] = await replication.log_ends(run.cluster, move.origin)

        moves = await for_each(moves, note_ends)
        both = [topic for move in moves for topic in (move.origin, move.target)]
        before = await groups.read_positions(run.backend, both)
        moves = await copy_once(run, self._transfer, moves, hurried=True)
        moves = await for_each(
            moves, lambda move: self._hand_over(move, before[move.origin.id], before[move.target.id])
        )
        await asyncio.sleep(began + _WATCH_SECONDS - now())
        after = await groups.read_positions(run.backend, [move.origin for move in moves])
        for move in moves:
            if moved := groups.have_moved(before[move.origin.id], after[move.origin.id]):
                name = move.origin.stored_name
                move.outcome.fail(_past_the_proxy(f"the group {moved[0]} still commits to {name}"))
        return await for_each(unharmed(moves), lambda move: self._require_unwritten(move, written[move]))

    async def _hand_over(self, move: Move, positions: Positions, stale: Positions) -> None:
        """Had another command switched the topic meanwhile, each of these writes would undo a newer one."""
        backend, target = self._run.backend, move.target
        ends = new_ends = ends_by_lane(move.ranges)
        records = [cutover_record(target.id, ends)]
        if move.renumbering:
            await move.renumbering.require_stopped(backend.cluster, positions)
            cursors = last_cursors(move.copying.destinations)
            positions, new_ends = translated(positions, cursors), ends_of(cursors)
            records.append(cutover_record(move.origin.id, new_ends))
        else:
            positions = groups.past_skips(positions, [each.extent for each in move.ranges])
        await move.phases.confirm()
        await groups.write_positions(backend, target, positions, stale)
        await settings.change_settings(self._run.directory, target, (await move.inheritance()).afterwards)
        await self._require_ends(move, new_ends)
        await move.phases.confirm()
        if target.is_keyed:
            await pools.move_origins(backend.store, move.phases.registration, dict(enumerate(ends)))
        if move.way == "in" or not target.is_remapped:  # a source that is a copy keeps its own record
            await backend.store.write(records)
        move.outcome.groups = len(positions)

    async def _require_ends(self, move: Move, ends: list[int]) -> None:
        """The last word is the target's, read as a proxy will read it."""
        directory, phases = self._run.directory, move.phases
        pair.require_partitions(await directory.stored(move.origin.stored_name) or move.origin, len(ends))
        before, phases.obstacle = phases.obstacle, replication.unreplicated(move.target)
        await replication.await_replication(directory.cluster, move.target)
        phases.obstacle = before
        reached = await lane_ends(directory, move.target)
        for lane, (end, actual) in enumerate(zip(ends, reached, strict=True)):
            if actual != end:
                raise JobFailed(
                    f"{move.target.stored_name} holds other data: its partition {lane} ends at {actual}, "
                    f"not at {end}"
                )

    async def _require_unwritten(self, move: Move, written: dict[TopicPartition, int]) -> None:
        if move.origin.is_pooled:  # its neighbours go on writing
            if await lane_ends(self._run.directory, move.origin) != ends_by_lane(move.ranges):
                raise JobFailed(f"gave up: {move.origin.name} was written to during the pause; try again")
            return
        for place, end in (await replication.log_ends(self._run.cluster, move.origin)).items():
            if not end == written[place] == move.ranges[place.partition].extent.end.position:
                raise _past_the_proxy(f"someone still writes to partition {place.partition} of {place.topic}")

    async def _flip(self, moves: list[Move]) -> None:
        for phases in await move_all(
            self._run.backend.store, {move.phases: move.last_phase for move in moves}
        ):
            self._left.pop(phases).outcome.paused_seconds = now() - phases.frozen_at


def _past_the_proxy(what: str) -> JobFailed:
    return JobFailed(f"gave up: {what} directly; move that client to the proxy")
