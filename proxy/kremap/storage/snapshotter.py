"""Saves ledgers as snapshots, so that counters outlive retention and a restart replays little."""

import asyncio

from kremap.log.saved import Record
from kremap.storage.lanes import LaneLog
from kremap.storage.services import Services
from kremap.storage.topics import Storage
from kremap.upstream import requests

TICK_SECONDS = 1
SWEEP_SECONDS = 15


class Snapshotter:
    def __init__(self, storage: Storage, services: Services) -> None:
        self._storage = storage
        self._store = services.store
        self._cluster = services.tailer.cluster
        self._ends: dict[LaneLog, int] = {}  # at the last sweep

    async def save_snapshots(self, *, everything: bool = False) -> None:
        records: list[Record] = []
        for log in self._logs(in_use=True):
            if snapshot := log.snapshot(self._saved(log), stopping=everything):
                records += self._store.state.snapshot_records(log.place[1:], snapshot)
            await asyncio.sleep(0)
        if records:
            await self._store.write(records)

    async def sweep(self) -> None:
        """Catches up the logs whose writer didn't save them since the last sweep: it has crashed."""
        unused = self._logs(in_use=False)
        for log in unused:
            if self._saved(log) < self._ends.get(log, 0):
                log.use()
        await self._cluster.describe({log.place.topic for log in unused})
        led = [log for log in unused if self._cluster.leader(log.place).broker_id >= 0]
        ends = await requests.offsets(self._cluster, [log.place for log in led], requests.LATEST)
        self._ends = {log: ends[log.place] for log in led}

    def _logs(self, *, in_use: bool) -> list[LaneLog]:
        return [log for topic in self._storage.topics.values() for log in topic.logs if log.in_use == in_use]

    def _saved(self, log: LaneLog) -> int:
        return max(self._store.state.saved_position(log.place[1:]), 0)
