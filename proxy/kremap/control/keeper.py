"""The chores of pools, and of hidden records. Any replica may repeat one, or cut it short."""

import random
from collections.abc import Mapping
from functools import partial
from math import inf

from kremap.config.policies import COMPACT
from kremap.control import pools
from kremap.control.catalog import Catalog
from kremap.control.registry import StateStore
from kremap.control.routes import Pool, Remapped
from kremap.log import roster
from kremap.log.bounds import Bounded, bounds_entry
from kremap.log.directory import lanes_of
from kremap.log.entry import Counters
from kremap.log.keyed_configs import RETENTION_MS
from kremap.log.levels import POOL_LEVEL
from kremap.log.safeguards import RETENTION_BYTES
from kremap.log.state import Roster, roster_record
from kremap.log.tenant_configs import limit_of
from kremap.mapping import VirtualPartition
from kremap.storage.entries import write_entries
from kremap.storage.lanes import LaneLog
from kremap.telemetry.logs import log as logger
from kremap.upstream import requests
from kremap.upstream.tasks import CLUSTER_FAULTS, now, wall_ms
from kremap.wire.api import Api

KEEP_SECONDS = 5
RECLAIM_SECONDS = 30

_ROSTER_MS = 20_000  # after the last, at the earliest
_WHOLE_ROSTER_MS = 3_600_000
_SKEW_MS = 120_000  # between replicas' clocks. What a larger one hides is in the next whole roster.
_SWEEPS_PER_WEIGHING = 6  # which reads every index
_PATIENCE_SECONDS = 60

_Limits = dict[VirtualPartition, float]


class Keeper:
    def __init__(self, catalog: Catalog, store: StateStore) -> None:
        self._catalog = catalog
        self._store = store
        self._unfinished: set[str] = set()
        self._sweeps = 0

    async def finish_deletions(self) -> None:
        """Those that were under way at the last look too: their replica has probably died."""
        closing = self._store.state.directory.closing
        abandoned, self._unfinished = self._unfinished & closing, set(closing)
        await pools.finish_deletions(self._store, abandoned)

    async def follow_migrations(self) -> None:
        """A job saves no ledger of a pool. So replicas keep up, and have nothing to read at its switch."""
        directory = self._store.state.directory
        for pool in await self._pools():
            if any(each.is_moving for each in directory.tenants(pool.id)):
                for log in pool.logs:
                    log.use()

    async def write_rosters(self) -> None:
        open_pools, state, now_ms = await self._pools(), self._store.state, wall_ms()
        directory, last = state.directory, state.roster
        kept_ms = min((limit_of(pool.settings, RETENTION_MS) for pool in open_pools), default=inf)
        is_whole = now_ms - last.whole_ms > min(_WHOLE_ROSTER_MS, kept_ms / 4)
        is_due = now_ms - last.time_ms > _ROSTER_MS * random.uniform(1, 2)
        if not (
            open_pools and directory.changes and is_due and (is_whole or directory.changes != last.changes)
        ):
            return
        written = Roster(directory.changes, now_ms, now_ms if is_whole else last.whole_ms)
        for pool in open_pools:
            await self._write_roster(pool, is_whole=is_whole or pool.registration.is_keyed)
        await self._store.write([roster_record(written)])

    async def _write_roster(self, pool: Pool, *, is_whole: bool) -> None:
        state, log = self._store.state, pool.logs[roster.PARTITION]
        listed = {
            name: (state.directory.revision(name), each)
            for name, each in state.directory.listings.items()
            if each.time_ms > state.roster.time_ms - _SKEW_MS
            or (is_whole and any(home.pool_id == pool.id for home in each.homes))
        }
        for entry in roster.roster_entries(listed, wall_ms(), replaces=pool.registration.is_keyed):
            log.use()  # an entry that nobody counts would later have to be read from cold storage
            await write_entries(self._store.cluster, log.place, entry)

    async def reclaim_space(self) -> None:
        """Also in topics of their own. A waypoint would look to a migration like a write past the proxy."""
        if self._store.state.levels.active < POOL_LEVEL:
            return
        for topic in (each for each in self._catalog.remapped if not each.migration):
            is_kept = topic.registration.is_keyed or limit_of(topic.settings, RETENTION_MS) == inf
            for log in (each for each in topic.logs if each.space.has_work(looks_back=is_kept)):
                try:
                    await log.reach(
                        await requests.offset(self._store.cluster, log.place, requests.LATEST),
                        now() + _PATIENCE_SECONDS,
                    )
                    await log.space.reclaim(
                        None if topic.policy == COMPACT else partial(self._cut, topic, log)
                    )
                except CLUSTER_FAULTS as error:
                    logger.warning(
                        "can't give the space of hidden records back", topic=topic.name, cause=str(error)
                    )

    async def _cut(self, topic: Remapped, log: LaneLog, position: int) -> None:
        cluster = self._store.cluster
        if Api.DELETE_RECORDS in (await cluster.any_connection()).versions:
            if isinstance(topic, Pool) and log.place.partition == roster.PARTITION:
                await self._write_roster(topic, is_whole=True)
            await requests.delete_records(cluster, {log.place: position})

    async def raise_floors(self) -> None:
        """Hides what topics with a shorter retention than their pool's no longer keep."""
        weighs, self._sweeps = self._sweeps % _SWEEPS_PER_WEIGHING == 0, self._sweeps + 1
        for pool in [each for each in await self._pools() if each.policy != COMPACT]:
            await self._store.barrier()
            ages, sizes = (
                self._limits(pool, RETENTION_MS),
                self._limits(pool, RETENTION_BYTES) if weighs else {},
            )
            for index in ages.keys() | sizes.keys():
                try:
                    await self._raise(pool.logs[index], ages.get(index, {}), sizes.get(index, {}))
                except CLUSTER_FAULTS as error:
                    logger.warning("can't apply retention in a pool", topic=pool.name, cause=str(error))

    async def _pools(self) -> list[Pool]:
        """A replica opens a new pool once a client needs it, or here."""
        is_open = {each.id: each for each in self._catalog.remapped if isinstance(each, Pool)}
        routes = [
            is_open.get(each.topic_id) or (await self._catalog.open_pool(each.physical_topic)).route
            for each in self._store.state.pools
        ]
        return list({each.id: each for each in routes if isinstance(each, Pool)}.values())

    def _limits(self, pool: Pool, key: str) -> Mapping[int, _Limits]:
        """By physical partition. A migration sets the floors of what it is moving."""
        state, limits = self._store.state, dict[int, _Limits]()
        of_pool = limit_of(pool.settings, key) if key == RETENTION_MS else inf
        for home in state.directory.tenants(pool.id):
            limit = limit_of(own if key in (own := dict(home.configs)) else pool.defaults, key)
            if limit < of_pool and not any(each.is_moving for each in state.named(home.name)):
                for lane in lanes_of(home):
                    limits.setdefault(lane % len(pool.logs), {})[VirtualPartition(lane)] = limit
        return limits

    async def _raise(self, log: LaneLog, ages: _Limits, sizes: _Limits) -> None:
        """All records before the first one that is young enough are too old, whichever lane that is in."""
        cluster, place, now_ms = self._store.cluster, log.place, wall_ms()
        end = await requests.offset(cluster, place, requests.LATEST)
        if not end:
            return
        await log.reach(end, now() + _PATIENCE_SECONDS)
        await log.find_start()
        floors: Counters = await log.floors_by_size(sizes) if sizes else {}
        for age, lanes in requests.grouped((age, lane) for lane, age in ages.items()).items():
            young = await requests.offset(cluster, place, max(int(now_ms - age), 0))
            for lane, offset in (await log.offsets_at(lanes, min(young, end) if young >= 0 else end)).items():
                floors[lane] = max(offset, floors.get(lane, offset))
        ends = log.known_ends()
        if risen := {
            lane: at for lane, at in floors.items() if lane in ends and at > log.bounds(lane).earliest
        }:
            await write_entries(cluster, place, bounds_entry(Bounded(risen), place.partition, now_ms))
