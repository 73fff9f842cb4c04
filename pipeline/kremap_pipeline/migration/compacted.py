"""What a move into a compacted pool needs beyond any other."""

import asyncio
from dataclasses import replace
from functools import partial
from math import inf

from kremap.config.policies import is_compacted
from kremap.control import pools
from kremap.control.registry import StateStore
from kremap.log.directory import lanes_of
from kremap.log.keyed_configs import TOMBSTONE_MS
from kremap.log.tenant_configs import limit_of
from kremap.storage.entries import raise_ends
from kremap.upstream.cluster import Cluster
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import wall_ms
from kremap.wire.primitives import INT64_MAX
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.extents import end_offsets
from kremap_pipeline.migration.settings import Settings
from kremap_pipeline.topics import Topic

PRICE = (
    "a compacted topic keeps its offsets in a pool, and later ones have gaps. So its lag is exact only at "
    "zero. There is no rollback, and leaving for a plain topic renumbers its records"
)
_NOTES_PER_LIMIT = 10
_POLL_SECONDS = 0.05


class Tombstones:
    """A copy that lags its source for longer than tombstones last there may keep a key that was deleted."""

    def __init__(self, store: StateStore, origin: Topic, found: Settings, target: Topic) -> None:
        self._store, self._origin, self._target = store, origin, target
        self._limit_ms = limit_of(found.effective, TOMBSTONE_MS) if is_compacted(found.effective) else inf
        self._current_ms = self._noted_ms = target.registration.current_ms or wall_ms()
        self._noted_limit_ms = target.registration.lag_limit_ms or inf

    async def require_seen(self) -> None:
        """A limit that is raised later brings no tombstone back, so the lowest one is kept with the copy."""
        if self._limit_ms < self._noted_limit_ms:
            await self._note(self._noted_ms)
        if wall_ms() - self._current_ms > (limit_ms := self._noted_limit_ms):
            raise JobFailed(
                f"the copy has lagged {self._origin.stored_name} for longer than its {TOMBSTONE_MS}="
                f"{limit_ms:.0f}, and may have missed a tombstone; raise that, delete the copy with "
                "--abort, and begin again"
            )

    async def note_pass(self, began_ms: int) -> None:
        """The copy has all that the source had when the pass began."""
        await self.require_seen()
        self._current_ms = began_ms
        if began_ms - self._noted_ms > self._noted_limit_ms / _NOTES_PER_LIMIT:
            await self._note(began_ms)

    async def _note(self, current_ms: int) -> None:
        self._noted_ms, self._noted_limit_ms = current_ms, self._limit_ms
        if self._target.is_keyed:
            noted = {"current_ms": current_ms, "lag_limit_ms": max(int(min(self._limit_ms, INT64_MAX)), 1)}
            await pools.change(self._store, self._target.registration, partial(replace, **noted))


async def settle_ends(cluster: Cluster, topic: Topic) -> None:
    """Of a frozen topic. If the cleaner had overtaken the job, it might see them lower than clients have.

    The job reads only what is committed, so this waits for the neighbours' transactions that began earlier.
    """
    held = topic.registration
    lanes = zip(lanes_of(held), held.origins, strict=True)
    for index, its in grouped((each[0] % held.physical_partitions, each) for each in lanes).items():
        await raise_ends(cluster, topic.place(index), dict(its))
    ends = await end_offsets(cluster, topic.places, committed=False)
    while any(
        end < ends[place] for place, end in (await end_offsets(cluster, topic.places, committed=True)).items()
    ):
        await asyncio.sleep(_POLL_SECONDS)
