"""Keeps `_kremap_offsets` short: it packs commits of format level 1, and removes records that win no lane."""

import asyncio
from collections import deque
from contextlib import suppress

from kremap.groups.journal import OffsetsJournal
from kremap.groups.offsets import OffsetStore
from kremap.log.commit_pages import Commits
from kremap.log.commit_plans import REMOVAL_SECONDS, removals
from kremap.log.commits import PageId, Unreadable
from kremap.upstream.tasks import now


class Tidier:
    """A record's age is how long this replica has known it, so that no two clocks are compared."""

    def __init__(self, offsets: OffsetStore, journal: OffsetsJournal) -> None:
        self._offsets = offsets
        self._journal = journal
        self._fold: Commits | None = None
        self._marks: deque[tuple[float, int]] = deque()  # when the fold was where

    async def tidy_offsets(self) -> None:
        journal, began = self._journal, now()
        await journal.barrier()
        if self._fold is not (fold := journal.commits):
            self._fold, self._marks = fold, deque()
        old_before = 0
        while self._marks and began - self._marks[0][0] > REMOVAL_SECONDS:
            _, old_before = self._marks.popleft()
        self._marks.append((now(), journal.position))
        journal.planner.forget_old(self._offsets.context(journal))
        for page_id in [each for group in fold.groups.values() for each in group.pages]:
            await asyncio.sleep(0)
            with suppress(Unreadable):
                await self._tidy(fold, page_id, old_before)

    async def _tidy(self, fold: Commits, page_id: PageId, old_before: int) -> None:
        journal, page = self._journal, fold.page(page_id)
        if fold is journal.commits:
            tombstones = removals(page_id, page, old_before)
            await journal.write(journal.planner.repack(page_id, page, self._offsets.context(journal)))
            await journal.append(tombstones)
