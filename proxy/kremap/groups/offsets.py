"""Groups' positions in lanes. A partition of `_kremap_offsets` is followed from its first use."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from math import inf
from time import time
from uuid import UUID

from kremap.control.registry import StateStore
from kremap.groups.journal import OffsetsJournal
from kremap.log import commits
from kremap.log.commit_pages import Group
from kremap.log.commit_plans import Context, Planned
from kremap.log.commits import OFFSETS_PARTITIONS, Changes
from kremap.log.owners import Owners
from kremap.upstream.tailer import Tailer
from kremap.upstream.tasks import CLUSTER_FAULTS, now

# How long the broker's word on a group holds. After that, a change could overwrite a later member's commit.
FENCE_SECONDS = 2

_LONGEST_UNWRITTEN_SECONDS = 300

ByTopic = Mapping[UUID, Changes]


class OffsetStore:
    def __init__(self, tailer: Tailer, store: StateStore) -> None:
        self.journals = [OffsetsJournal(tailer, partition) for partition in range(OFFSETS_PARTITIONS)]
        self.wide_commits = asyncio.Semaphore(2)
        self._store = store
        self._packed_since = inf
        # Expiry spares a commit that is younger than one sweep, and an unchanged one must keep that cover.
        sweep_seconds = store.cluster.config.group_sweep_interval_secs
        self._unwritten_seconds = min(sweep_seconds / 2, _LONGEST_UNWRITTEN_SECONDS)

    def journal_of(self, group: str) -> OffsetsJournal:
        return self.journals[commits.partition_of(group)]

    async def read(self, group: str) -> Group:
        """It holds all of the group's commits that were acknowledged before this call."""
        journal = self.journal_of(group)
        await journal.barrier()
        return journal.commits.groups.get(group) or Group()

    def folded_owners(self, group: str) -> Owners:
        return self.journal_of(group).registers.owners(group)

    async def read_owners(self, group: str, *, may_lag: bool = False) -> Owners:
        """If it `may_lag`, a group that the fold has no owners for doesn't wait long for the topic."""
        journal = self.journal_of(group)
        is_optional = may_lag and journal.known_at > -inf and not self.folded_owners(group).rows
        with suppress(*CLUSTER_FAULTS if is_optional else ()):
            async with asyncio.timeout(1 if is_optional else None):
                await journal.barrier()
        return self.folded_owners(group)

    async def read_all(self, *, may_lag: bool = False) -> AsyncIterator[tuple[str, Group]]:
        """Lets other work run between groups. If it `may_lag`, it asks the brokers only the first time."""
        for journal in self.journals:
            if not may_lag or journal.known_at == -inf:
                await journal.barrier()
            fold = journal.commits
            for name in list(fold.groups):
                await asyncio.sleep(0)
                if fold is journal.commits and (group := fold.groups.get(name)):
                    yield name, group

    async def size(self) -> int:
        """About how much memory the folds take."""
        total = 0
        for journal in self.journals:
            for name in list(journal.commits.groups):
                total += journal.commits.size_of(name)
                await asyncio.sleep(0)
        return total

    async def commit(self, group: str, changes: ByTopic, not_after: float) -> None:
        """Stores what has changed. The caller must have read the group since the client's request came."""
        fresh_ms = int((time() - self._unwritten_seconds) * 1000)
        await self.journal_of(group).write(await self.plan(group, changes, fresh_ms), not_after)

    async def write(self, group: str, changes: ByTopic, *, not_after: float | None = None) -> None:
        if any(changes.values()):
            await self.read(group)
            await self.journal_of(group).write(await self.plan(group, changes), not_after)

    async def drop_topic(self, *topic_ids: UUID) -> None:
        doomed = set(topic_ids)
        async for name, group in self.read_all():
            held = doomed.intersection(group.topic_ids)
            await self.write(name, {each: dict.fromkeys(group.lanes_in(each)) for each in held})

    async def plan(self, group: str, changes: ByTopic, fresh_ms: int | None = None) -> list[Planned]:
        journal, planned = self.journal_of(group), []
        fold = journal.commits
        pages = (each for topic_id, its in changes.items() for each in commits.by_page(group, topic_id, its))
        for done, (page_id, its) in enumerate(pages):
            if done:
                await asyncio.sleep(0)
            planned += journal.planner.plan(page_id, fold.page(page_id), its, self.context(journal), fresh_ms)
        return planned

    def context(self, journal: OffsetsJournal) -> Context:
        if self._store.state.is_packed:
            self._packed_since = min(self._packed_since, now())
        return Context(journal.position, now(), self._packed_since)
