"""Timed work on groups' offsets: their lag, and the expiry of those whose group the broker has dropped."""

from time import time
from uuid import UUID

from kremap.control.catalog import Catalog
from kremap.control.registry import OffsetStore, StateStore
from kremap.control.routes import Remapped
from kremap.log.entry import Counters
from kremap.log.ledger import Halt
from kremap.log.snapshot import decode_snapshot
from kremap.telemetry.logs import log
from kremap.upstream import coordinators
from kremap.upstream.tasks import now
from kremap.wire.errors import KafkaError

LAG_SECONDS = 10


class Groups:
    def __init__(
        self, catalog: Catalog, store: StateStore, offsets: OffsetStore, expiry_seconds: int
    ) -> None:
        self.lag: dict[tuple[str, str], int] = {}  # by group and topic
        self._catalog = catalog
        self._store = store
        self._offsets = offsets
        self._expiry_seconds = expiry_seconds

    async def measure_lag(self) -> None:
        groups = await self._offsets.read_all()
        topics = {topic.id: topic for topic in self._catalog.remapped}
        ends: dict[UUID, Counters] = {}
        lag: dict[tuple[str, str], int] = {}
        for group, commits in groups.items():
            for (topic_id, lane), commit in commits.items():
                if topic := topics.get(topic_id):
                    if topic_id not in ends:
                        ends[topic_id] = self._ends(topic)
                    behind = max(ends[topic_id].get(lane, 0) - commit.offset, 0) if commit.offset >= 0 else 0
                    lag[group, topic.name] = lag.get((group, topic.name), 0) + behind
        self.lag = lag

    async def expire_offsets(self) -> None:
        for group, commits in (await self._offsets.read_all()).items():
            slots, asked_at = dict(commits), now()
            if (
                not slots
                or time() - max(each.time_ms for each in slots.values()) / 1000 < self._expiry_seconds
            ):
                continue
            try:
                if await coordinators.group_exists(self._store.cluster, group):
                    continue
            except KafkaError as error:
                log.warning(
                    "can't tell whether a group still exists; keeping its offsets",
                    group=group,
                    cause=str(error),
                )
                continue
            if (await self._offsets.read(group)).groups.get(group) == slots:
                await self._offsets.write(group, dict.fromkeys(slots), not_after=asked_at + 1)
                log.info("removed the offsets of a group that the broker no longer has", group=group)

    def _ends(self, topic: Remapped) -> Counters:
        """From the ledger if there is one, else from the snapshot: lag is no reason to read a log."""
        ends: Counters = {}
        for partition in topic.partitions:
            snapshot = self._store.state.snapshots.get((topic.id, partition.place.partition))
            try:
                ledger = (
                    partition.history.ledger
                    if partition.history
                    else snapshot and decode_snapshot(partition.scope, snapshot)
                )
            except Halt:
                continue
            ends |= ledger.counters if ledger else {}
        return ends
