"""Saves ledgers, so that counters outlive retention and a restart replays little."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kremap.log.fields import Record
from kremap.log.snapshot import seal
from kremap.storage.bases import save_base
from kremap.storage.lanes import LaneLog
from kremap.storage.services import Services
from kremap.storage.topics import Storage
from kremap.telemetry import metrics
from kremap.telemetry.logs import log as logger
from kremap.upstream import requests
from kremap.upstream.tasks import CLUSTER_FAULTS, now, spawn
from kremap.wire.errors import KafkaError, is_retriable

TICK_SECONDS = 1
SWEEP_SECONDS = 15
EXPIRY_READ_SECONDS = 600

_KAFKA_EXPIRY_SECONDS = 24 * 3600
_ROUND_SECONDS = 0.02  # of planning, behind one barrier
_QUEUED_BYTES = 32 * 2**20
_SMALL_DRAFT_BYTES = 64 * 1024


class Snapshotter:
    """Counters, deltas and small bases go out together. Large bases follow in the background."""

    def __init__(self, storage: Storage, services: Services) -> None:
        self._storage = storage
        self._store = services.store
        self._cluster = services.tailer.cluster
        self._expiry_seconds: float = _KAFKA_EXPIRY_SECONDS
        self._ends: dict[LaneLog, int] = {}  # at the last sweep
        self._drafts: dict[LaneLog, tuple[int, bytes]] = {}  # of large bases, oldest first
        self._writing: asyncio.Task[None] | None = None

    @property
    def remembered_bytes(self) -> int:
        saved = sum(each.size for each in self._store.state.ledgers.values())
        return saved + sum(log.remembered_bytes for log in self._logs(in_use=True))

    async def save_snapshots(self, *, everything: bool = False) -> None:
        due = deque[LaneLog]()
        for log in self._logs(in_use=True):
            if log.tend(self._expiry_seconds, stopping=everything):
                due.append(log)
            await asyncio.sleep(0)
        while due:
            if everything and self._writing:
                await self._writing
            await self._store.barrier()
            known_at = self._store.known_at
            await self._write(self._plan_round(due, stopping=everything), known_at)
            if self._drafts and (self._writing is None or self._writing.done()):
                self._writing = spawn(self._write_drafts())
        if everything and self._writing:
            await self._writing

    async def read_producer_expiry(self) -> None:
        """It takes a right that is optional."""
        with suppress(KafkaError):
            broker = await requests.settings(
                self._cluster, str(self._cluster.live[0]), requests.BROKER_RESOURCE
            )
            seconds = int(broker.get("producer.id.expiration.ms", 0)) / 1000
            self._expiry_seconds = max(seconds, _KAFKA_EXPIRY_SECONDS)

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

    def _plan_round(self, due: deque[LaneLog], *, stopping: bool) -> list[tuple[LaneLog, Record]]:
        planned: list[tuple[LaneLog, Record]] = []
        ends_at = now() + _ROUND_SECONDS
        while due and now() < ends_at:
            log = due.popleft()
            has_room = sum(len(each) for _, each in self._drafts.values()) < _QUEUED_BYTES
            save = log.plan_save(
                stopping=stopping, may_draft=stopping or (has_room and log not in self._drafts)
            )
            if save is None:
                continue
            records = save.records
            if save.draft and len(save.draft) > _SMALL_DRAFT_BYTES:
                self._drafts[log] = save.position, save.draft
            elif save.draft:
                records += self._store.state.snapshot_records(log.place[1:], seal(save.position, save.draft))
            planned += [(log, record) for record in records]
        return planned

    async def _write(self, planned: list[tuple[LaneLog, Record]], known_at: float) -> None:
        """If the broker refuses them together, each gets its own try."""
        try:
            await self._store.write_at_once((record for _, record in planned), known_at)
        except CLUSTER_FAULTS as error:
            if not isinstance(error, KafkaError) or is_retriable(error.code):
                metrics.failed_saves.value += len({log for log, _ in planned})
                raise
            for log, records in requests.grouped(planned).items():
                with _reporting(log):
                    for record in records:
                        await self._store.write_at_once([record], known_at)

    async def _write_drafts(self) -> None:
        while self._drafts:
            log = next(iter(self._drafts))
            try:
                with _reporting(log):
                    await save_base(self._store, log.place[1:], *self._drafts[log])
            finally:
                del self._drafts[log]

    def _logs(self, *, in_use: bool) -> list[LaneLog]:
        return [log for topic in self._storage.topics.values() for log in topic.logs if log.in_use == in_use]

    def _saved(self, log: LaneLog) -> int:
        return max(self._store.state.saved(log.place[1:]).position, 0)


@contextmanager
def _reporting(log: LaneLog) -> Iterator[None]:
    try:
        yield
    except CLUSTER_FAULTS as error:
        metrics.failed_saves.value += 1
        logger.warning(
            "can't save a ledger; it will be retried",
            topic=log.place.topic,
            physical_partition=log.place.partition,
            cause=str(error),
        )
