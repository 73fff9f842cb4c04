"""Saves ledgers as snapshots, so that counters outlive retention and a restart replays little."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from kremap.control.catalog import Catalog
from kremap.control.registry import StateStore
from kremap.log.ledger import Ledger
from kremap.log.snapshot import encode_snapshot, snapshot_position
from kremap.log.state import snapshot_record
from kremap.storage.packed import Partition
from kremap.upstream import requests
from kremap.upstream.tasks import now

TICK_SECONDS = 1
SWEEP_SECONDS = 15
MAX_PRODUCERS = 2000  # per physical partition

_BUSY_SAVE_SECONDS = 10
_QUIET_SAVE_SECONDS = 2
_IDLE_SECONDS = 60
_PRODUCER_IDLE_HOURS = 24


@dataclass
class _Notes:
    position: int = -1  # at the last tick
    saved_at: float = 0.0
    hourly: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_PRODUCER_IDLE_HOURS + 1))


class Snapshotter:
    def __init__(self, catalog: Catalog, store: StateStore) -> None:
        self._catalog = catalog
        self._store = store
        self._notes: dict[Partition, _Notes] = {}
        self._ends: dict[Partition, int] = {}  # at the last sweep

    async def save_snapshots(self, *, everything: bool = False) -> None:
        """Saves what went quiet or is long due, and releases the partitions that nobody uses."""
        self._notes = {
            partition: self._notes.get(partition) or _Notes() for partition in self._partitions(in_use=True)
        }
        records = []
        for partition, notes in self._notes.items():
            if partition.history is None:
                continue
            ledger = partition.history.ledger
            pause = _QUIET_SAVE_SECONDS if ledger.position == notes.position else _BUSY_SAVE_SECONDS
            notes.position = ledger.position
            is_idle = now() - partition.last_used > _IDLE_SECONDS and not partition.watchers
            if ledger.position > self._saved(partition) and (
                everything or is_idle or now() - notes.saved_at > pause
            ):
                notes.saved_at = now()
                _prune(ledger, notes)
                records.append(
                    snapshot_record(
                        partition.place.topic_id, partition.place.partition, encode_snapshot(ledger)
                    )
                )
            if is_idle and not partition.awaited and ledger.position >= partition.high_watermark:
                partition.release()
            await asyncio.sleep(0)
        if records:
            await self._store.write(records)

    async def sweep(self) -> None:
        """Catches up the partitions whose writer didn't save them since the last sweep: it has crashed."""
        unused = self._partitions(in_use=False)
        for partition in unused:
            if self._saved(partition) < self._ends.get(partition, 0):
                partition.use()
        cluster = self._store.cluster
        await cluster.describe({partition.place.topic for partition in unused})
        led = [partition for partition in unused if cluster.leader(partition.place).broker_id >= 0]
        ends = await requests.offsets(cluster, [partition.place for partition in led], requests.LATEST)
        self._ends = {partition: ends[partition.place] for partition in led}

    def _partitions(self, *, in_use: bool) -> list[Partition]:
        return [
            each for topic in self._catalog.remapped for each in topic.partitions if each.in_use == in_use
        ]

    def _saved(self, partition: Partition) -> int:
        snapshot = self._store.state.snapshots.get((partition.place.topic_id, partition.place.partition))
        return max(snapshot_position(snapshot), 0)


def _prune(ledger: Ledger, notes: _Notes) -> None:
    if not notes.hourly or now() - notes.hourly[-1][0] > 3600:
        notes.hourly.append((now(), ledger.position))
    a_day_ago = notes.hourly[0][1] if len(notes.hourly) > _PRODUCER_IDLE_HOURS else 0
    ledger.prune(before=a_day_ago, keep=MAX_PRODUCERS)
