"""`kremap migrate`: takes topics through the copy, the switch and the drop of their sources, all together.

A *wave* is the topics whose targets the cluster has room for. Dropping their sources makes room for the next.
"""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import uvloop

from kremap.admin.freeze import lists_transactions
from kremap.backend import Backend
from kremap.config import Config
from kremap.log.registration import LONG_LEASE_SECONDS, SHORT_LEASE_SECONDS
from kremap.upstream.tasks import now
from kremap_pipeline.errors import JobFailed, Stages, plain_errors
from kremap_pipeline.migration.abilities import UNSEEN_TRANSACTIONS, require_copying
from kremap_pipeline.migration.aborting import abort
from kremap_pipeline.migration.dropping import drop_sources
from kremap_pipeline.migration.freeze import Switch, in_pauses
from kremap_pipeline.migration.lifecycle import NoRoom
from kremap_pipeline.migration.move import copy_once
from kremap_pipeline.migration.preparing import prepare
from kremap_pipeline.migration.run import Outcome, Run, gather_each
from kremap_pipeline.migration.transfer import Transfer
from kremap_pipeline.migration.ways import Plan, find_plan
from kremap_pipeline.offset_ranges import ranges_of
from kremap_pipeline.targets import Target
from kremap_pipeline.topics import Directory

T = TypeVar("T")

# With the wait that follows the freeze, this outlasts the lease of a replica that has heard of no migration.
NOTICE_SECONDS = LONG_LEASE_SECONDS - SHORT_LEASE_SECONDS

COPIED = "copied {} of {} offsets"
_SWITCHED = "switched {} of {} topics"
_VERIFIED = "verified {} of {} topics"


def with_backend(config: Config, work: Callable[[Backend, Directory], Awaitable[T]]) -> T:
    async def connected() -> T:
        if (task := asyncio.current_task()) and threading.current_thread() is threading.main_thread():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)  # which ends a pause
        async with Backend(config, serves=False) as backend:
            return await work(backend, Directory(backend.cluster, backend.store))

    try:
        with plain_errors():
            return uvloop.run(connected())
    except asyncio.CancelledError:
        raise JobFailed("stopped by SIGTERM; run the command again to go on") from None


async def migrate(run: Run, targets: Sequence[Target], progress: Stages) -> list[Outcome]:
    """Raises only what holds for the whole cluster. A topic's own failure is in its outcome."""
    outcomes = [Outcome(each, each.rule.physical_topic) for each in targets]
    if run.options.action == "abort":
        await gather_each((each, abort(run, each)) for each in outcomes)
        return outcomes
    plans = await gather_each((each, find_plan(run, each)) for each in outcomes if run.options.action)
    if plans:
        await require_copying(run.cluster)
        if run.options.switches and not await lists_transactions(run.cluster):
            run.note(UNSEEN_TRANSACTIONS)
        if run.options.switches:  # or a pause would wait while their topic is created, or read from its start
            await asyncio.gather(*(journal.barrier() for journal in run.backend.offsets.journals))
    await _Waves(run, progress, outcomes, plans).carry_out()
    return outcomes


class _Waves:
    def __init__(self, run: Run, progress: Stages, outcomes: list[Outcome], plans: list[Plan]) -> None:
        self._run, self._progress = run, progress
        self._waiting = sorted(plans, key=_partitions_taken)
        self._undropped = [each for each in outcomes if not each.failure] if run.options.drops_source else []
        self._outcomes = outcomes
        self._waiting_offsets = 0
        self._transfer = Transfer(
            run.executors, run.backend.store, self._show_copied, run.options.bytes_per_second
        )

    async def carry_out(self) -> None:
        self._show_copied(0, 0)
        self._show_switched(len(self._waiting))
        self._show_verified()
        while True:
            await self._move()
            if not await self._drop() or not self._waiting:
                return
            for plan in self._waiting:
                plan.outcome.failure = None

    async def _move(self) -> None:
        run, plans = self._run, self._waiting
        moves = await gather_each((plan.outcome, prepare(run, plan)) for plan in plans)
        self._waiting = [plan for plan in plans if isinstance(plan.outcome.failure, NoRoom)]
        later = await gather_each(
            (plan.outcome, ranges_of(run.directory, plan.origin)) for plan in self._waiting
        )
        self._waiting_offsets = sum(each.size for ranges in later for each in ranges)
        moves = await copy_once(run, self._transfer, moves)
        if not (moves and run.options.switches):
            return
        await asyncio.sleep(max(move.told_at for move in moves) + NOTICE_SECONDS - now())
        left = len(moves) + len(self._waiting)
        for shared in in_pauses(moves):
            await Switch(run, self._transfer, shared).carry_out()
            self._show_switched(left := left - len(shared))

    async def _drop(self) -> bool:
        """Whether that has made room."""
        due = [each for each in self._undropped if not each.failure]
        self._undropped = [plan.outcome for plan in self._waiting if plan.outcome in self._undropped]
        await drop_sources(self._run, due, lambda done, total: self._show_verified(len(due), done / total))
        self._show_verified()
        return any(each.dropped for each in due)

    def _show_copied(self, done: int, total: int) -> None:
        self._progress(COPIED, done, total + self._waiting_offsets)

    def _show_switched(self, left: int) -> None:
        done = sum(bool(each.paused_seconds) for each in self._outcomes)
        self._progress(_SWITCHED, done, done + left if self._run.options.switches else 0)

    def _show_verified(self, under_way: int = 0, share: float = 0) -> None:
        done = sum(bool(each.dropped) for each in self._outcomes)
        self._progress(_VERIFIED, done + share * under_way, done + under_way + len(self._undropped))


def _partitions_taken(plan: Plan) -> float:
    """For each one that the topic frees. Where room is short, those that make the most of it go first."""
    wanted = plan.outcome.target
    return (
        0
        if wanted.is_pooled
        else (wanted.rule.physical_partitions or 1) / plan.origin.remapper.physical_partitions
    )
