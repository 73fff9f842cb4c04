"""Reads and writes groups' owners. The heartbeats that wait for one group share a read and a write."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import NamedTuple

from kremap.control.registry import StateStore
from kremap.groups.descriptions import describe_as_proxy
from kremap.groups.journal import OffsetsJournal
from kremap.groups.offsets import OffsetStore
from kremap.groups.ownership import Beat, Description, Outcome, settle
from kremap.log.owners import Owners, swap_records
from kremap.log.register import Register
from kremap.telemetry import metrics
from kremap.telemetry.logs import log
from kremap.upstream import coordinators
from kremap.upstream.tasks import CLUSTER_FAULTS, now, spawn, wall_ms
from kremap.wire.errors import ErrorCode, KafkaError

# After that, the member may have sent another heartbeat elsewhere, which this one would undo.
WRITE_SECONDS = 2
# Were all groups begun at once, or with less time left, an overloaded replica would finish none.
_GROUPS_AT_ONCE = 8
_ROUND_SECONDS = 0.7
_CLOSED_MS = 10_000  # no write that was based on an earlier revision is under way after that


class _Waiting(NamedTuple):
    beat: Beat
    describe: Callable[[], Awaitable[Description]]
    not_after: float
    settled: asyncio.Future[Outcome]


class _GroupLog:
    def __init__(self, journal: OffsetsJournal, group: str, not_after: float) -> None:
        self._journal, self._group, self._not_after = journal, group, not_after
        self._base = Register()

    async def read(self) -> Owners:
        while True:
            await self._journal.barrier()
            fold = self._journal.registers
            self._base, owners = copy(fold.groups.get(self._group) or Register()), fold.owners(self._group)
            if not owners.closed_ms:
                return owners
            if abs(wall_ms() - owners.closed_ms) < _CLOSED_MS:
                raise KafkaError(
                    ErrorCode.coordinator_load_in_progress, "the group's old owners are being removed"
                )
            await self._journal.append([(key, None) for key in self._base.keys])

    async def swap(self, owners: Owners) -> bool:
        records, fold = swap_records(self._group, self._base, owners), self._journal.registers
        fold.taken[key := records[0][0]] = False
        try:
            await self._journal.append(records, self._not_after)
            metrics.owner_writes.value += 1
            await self._journal.barrier()
            return fold.taken[key]
        finally:
            del fold.taken[key]


class OwnerStore:
    def __init__(self, offsets: OffsetStore, store: StateStore) -> None:
        self._offsets = offsets
        self._store = store
        self._waiting: dict[str, list[_Waiting]] = {}  # for the groups that are being settled
        self._turns = asyncio.Semaphore(_GROUPS_AT_ONCE)
        self._swept: dict[str, int] = {}  # each register's revision at the last sweep

    async def settle(
        self, group: str, beat: Beat, describe: Callable[[], Awaitable[Description]], came_at: float
    ) -> Outcome:
        if group not in self._waiting:
            self._waiting[group] = []
            spawn(self._settle_all(group))
        self._waiting[group].append(
            each := _Waiting(beat, describe, came_at + WRITE_SECONDS, asyncio.Future())
        )
        return await each.settled

    async def _settle_all(self, group: str) -> None:
        try:
            while self._waiting[group]:
                async with self._turns:
                    taken, self._waiting[group] = self._waiting[group], []
                    _fail([each for each in taken if each.not_after < now() + _ROUND_SECONDS], TimeoutError())
                    if taken := [each for each in taken if not each.settled.done()]:
                        await self._settle_together(group, taken)
        finally:
            del self._waiting[group]

    async def _settle_together(self, group: str, taken: list[_Waiting]) -> None:
        not_after = min(each.not_after for each in taken)
        owner_log = _GroupLog(self._offsets.journal_of(group), group, not_after)
        try:
            async with asyncio.timeout(not_after + WRITE_SECONDS - now()):
                outcome = await settle(
                    owner_log, [each.beat for each in taken], partial(_describe, taken), wall_ms()
                )
        except Exception as error:
            _fail(taken, error)
        else:
            for each in (each for each in taken if not each.settled.done()):
                each.settled.set_result(outcome)

    async def sweep_owners(self) -> None:
        """A group's last member has nobody to drop its row. The register goes when the group has gone."""
        before, self._swept = self._swept, {}
        for journal in self._offsets.journals:
            for group, register in list(journal.registers.groups.items()):
                self._swept[group] = register.revision
                try:
                    if before.get(group) == register.revision:
                        await self._sweep(journal, group)
                except CLUSTER_FAULTS as error:
                    log.debug("can't sweep a group's owners yet", group=group, cause=str(error))

    async def _sweep(self, journal: OffsetsJournal, group: str) -> None:
        cluster, owner_log = self._store.cluster, _GroupLog(journal, group, now() + WRITE_SECONDS)
        if journal.registers.owners(group).rows and (await describe_as_proxy(cluster, group)).members:
            return
        owners = await owner_log.read()
        if group not in journal.registers.groups:
            return
        if not await coordinators.group_exists(cluster, group):
            await owner_log.swap(Owners(closed_ms=wall_ms()))
        elif owners.rows and not (await describe_as_proxy(cluster, group)).members:
            await owner_log.swap(Owners())


def _fail(waiting: list[_Waiting], error: Exception) -> None:
    for each in (each for each in waiting if not each.settled.done()):
        each.settled.set_exception(error)


async def _describe(waiting: list[_Waiting]) -> Description:
    """One member's connection or rights must not fail the others."""
    for each in waiting[1:]:
        with suppress(*CLUSTER_FAULTS):
            return await each.describe()
    return await waiting[0].describe()
