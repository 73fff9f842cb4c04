"""Everything that stands behind the proxy's listeners, assembled."""

import asyncio
from typing import Self

from kremap.config import Config
from kremap.control.catalog import Catalog
from kremap.control.keeper import KEEP_SECONDS, RECLAIM_SECONDS, Keeper
from kremap.control.registry import StateStore
from kremap.control.replicas import HEARTBEAT_SECONDS, Replicas
from kremap.groups.expiry import Expiry
from kremap.groups.lag import LAG_SECONDS, Lag
from kremap.groups.offsets import OffsetStore
from kremap.groups.owner_store import OwnerStore
from kremap.groups.tidying import Tidier
from kremap.storage.cache import Cache
from kremap.storage.services import Services
from kremap.storage.snapshotter import EXPIRY_READ_SECONDS, SWEEP_SECONDS, TICK_SECONDS, Snapshotter
from kremap.storage.topics import Storage
from kremap.telemetry.logs import log
from kremap.upstream.client_ids import OFFSETS, READ_BACK, STATE
from kremap.upstream.cluster import Cluster
from kremap.upstream.tailer import Tailer
from kremap.upstream.tasks import every, spawn, wall_ms

_CONTACT_SECONDS = 1
_COUNT_SECONDS = 5


class Backend:
    def __init__(self, config: Config, *, serves: bool = True, creates: bool = True) -> None:
        """Unless it `serves`, it mends nothing unasked. Unless it `creates`, the state topic must exist."""
        self.config = config
        self.cluster = Cluster(config.kafka)
        self._tailers = [Tailer(self.cluster, each) for each in (STATE, OFFSETS, READ_BACK)]
        of_state, of_offsets, of_logs = self._tailers
        self.tailer = of_logs
        self.store = StateStore(of_state)
        self.offsets = OffsetStore(of_offsets, self.store)
        self.owners = OwnerStore(self.offsets, self.store)
        self.cache = Cache(config.cache.max_bytes)
        services = Services(of_logs, self.store, self.cache, recovers=serves)
        storage = Storage(services)
        self.store.on_saved.append(storage.note_saved)
        self.catalog = Catalog(config.mapping, self.store, storage, serves=serves)
        self.snapshotter = Snapshotter(storage, services)
        self.lag = Lag(self.catalog, self.store, self.offsets)
        self.replicas = Replicas(config, self.store)
        self._creates = creates
        self._chores: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        try:
            await self.cluster.describe([])
            await self.store.open(create=self._creates)
            await self.store.barrier()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for chore in self._chores:
            chore.cancel()
        self.catalog.close()
        for tailer in self._tailers:
            tailer.close()
        self.cluster.close()

    async def thaw_abandoned(self) -> None:
        """Gives up for a cut-over that has outlived its time limit. If that was only slow, it loses."""
        for registration in list(self.store.state.registrations.values()):
            if registration.phase in ("draining", "frozen") and registration.expires_ms < wall_ms():
                log.warning("ending a freeze that a migration left behind", topic=registration.name)
                await self.store.register(registration.moved_to("copying"))

    async def count_memory(self) -> None:
        """The cache gives way to what can't be dropped."""
        self.cache.remembered = await self.offsets.size() + self.snapshotter.remembered_bytes

    async def start_serving(self) -> None:
        """Finds the topics, and starts the timed work of a proxy that serves."""
        await self.offsets.journals[0].open()
        await self.catalog.refresh()
        sweep_seconds, keeper = self.config.kafka.group_sweep_interval_secs, Keeper(self.catalog, self.store)
        chores = [
            every(_CONTACT_SECONDS, self.catalog.contact.keep_in_touch),
            every(_CONTACT_SECONDS, self.thaw_abandoned),
            every(HEARTBEAT_SECONDS, self.replicas.send_heartbeat),
            every(TICK_SECONDS, self.snapshotter.save_snapshots),
            every(EXPIRY_READ_SECONDS, self.snapshotter.read_producer_expiry),
            every(_COUNT_SECONDS, self.count_memory),
            every(_COUNT_SECONDS, self.cluster.close_idle_connections),
            every(KEEP_SECONDS, keeper.finish_deletions),
            every(KEEP_SECONDS, keeper.follow_migrations),
            every(KEEP_SECONDS, keeper.write_rosters),
            every(sweep_seconds, keeper.raise_floors),
            every(min(sweep_seconds, RECLAIM_SECONDS), keeper.reclaim_space),
            every(SWEEP_SECONDS, self.snapshotter.sweep),
            every(sweep_seconds, Expiry(self.store, self.offsets, sweep_seconds).expire_offsets),
            every(sweep_seconds, self.owners.sweep_owners),
            *(
                every(sweep_seconds, Tidier(self.offsets, each).tidy_offsets)
                for each in self.offsets.journals
            ),
        ]
        if self.config.metrics.enabled:
            chores.append(every(LAG_SECONDS, self.lag.measure_lag))
        if interval := self.config.kafka.metadata_refresh_interval_secs:
            chores.append(every(interval, self.catalog.refresh))
        self._chores = [spawn(chore) for chore in chores]
