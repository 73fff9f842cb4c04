"""One partition of `_kremap_offsets`: its fold, and the writes of all clients, which go out together."""

import asyncio
from math import inf
from typing import NamedTuple

from kremap.config.rules import OFFSETS_TOPIC
from kremap.log.commit_pages import Commits
from kremap.log.commit_plans import Planned, Planner
from kremap.log.commits import OFFSETS_PARTITIONS
from kremap.log.fields import Record
from kremap.log.owners import OWNERS_PREFIX, Registers
from kremap.log.producers import Producer, sequence_after
from kremap.telemetry import metrics
from kremap.upstream import requests
from kremap.upstream.journal import Journal, keyed_records
from kremap.upstream.tailer import Tailer
from kremap.upstream.tasks import now, spawn
from kremap.wire import batch as batches
from kremap.wire.errors import ErrorCode, KafkaError

_MAX_PRODUCERS = 10_000
_SPARE_SECONDS = 0.1  # a write with less time left would make those beside it late


class _Waiting(NamedTuple):
    records: list[Record]
    not_after: float
    written: asyncio.Future[list[int]]  # each record's position


class OffsetsJournal(Journal):
    def __init__(self, tailer: Tailer, partition: int) -> None:
        super().__init__(tailer, OFFSETS_TOPIC, partition, OFFSETS_PARTITIONS)
        self.commits = Commits()
        self.planner = Planner()
        self.registers = Registers()
        self.producers: dict[int, Producer] = {}  # those that commit in transactions
        self._waiting: list[_Waiting] = []
        self._writing: asyncio.Task[None] | None = None
        self._barrier: asyncio.Task[None] | None = None  # the last one begun
        self._next_barrier: asyncio.Task[None] | None = None

    def fold(self, batch: memoryview, header: batches.Header) -> None:
        if header.attributes & batches.CONTROL:
            if (committed := batches.marker_commits(batch, header)) is not None:
                self.commits.end_transaction(header.producer_id, committed=committed)
            return
        transaction = header.producer_id if header.attributes & batches.TRANSACTIONAL else None
        if transaction is not None:
            next_sequence = sequence_after(header.base_sequence, header.last_offset_delta + 1)
            self.producers.pop(transaction, None)
            self.producers[transaction] = Producer(header.producer_epoch, next_sequence)
            if len(self.producers) > _MAX_PRODUCERS:
                del self.producers[next(iter(self.producers))]
        for position, key, value in keyed_records(batch, header):
            if not key.startswith(OWNERS_PREFIX):
                self.commits.apply(key, value, position, transaction)
            elif transaction is None:
                self.registers.apply(key, value)

    def forget(self) -> None:
        self.commits, self.planner, self.registers, self.producers = Commits(), Planner(), Registers(), {}

    async def barrier(self) -> None:
        """All who ask while one is under way share the next."""
        self._next_barrier = self._next_barrier or spawn(self._run_next_barrier())
        await asyncio.shield(self._next_barrier)

    async def _run_next_barrier(self) -> None:
        if self._barrier:
            await asyncio.wait([self._barrier])
        self._barrier, self._next_barrier = self._next_barrier, None
        async with asyncio.timeout(
            None if self.known_at == -inf else self.cluster.config.request_timeout_ms / 1000
        ):
            await super().barrier()

    async def write(self, planned: list[Planned], not_after: float | None = None) -> None:
        """Writes once, and not at all if it is too late: a retry could overtake a newer commit."""
        note_positions(planned, await self.append([each for its, _ in planned for each in its], not_after))

    async def append(self, records: list[Record], not_after: float | None = None) -> list[int]:
        if not records:
            return []
        not_after = not_after or now() + self.cluster.config.request_timeout_ms / 1000
        self._waiting.append(waiting := _Waiting(records, not_after, asyncio.Future()))
        if self._writing is None or self._writing.done():
            self._writing = spawn(self._write_all())
        return await waiting.written

    async def _write_all(self) -> None:
        while self._waiting:
            taken, self._waiting, moment = self._waiting, [], now() + _SPARE_SECONDS
            too_late = KafkaError(ErrorCode.request_timed_out, "it is too late to write")
            _fail([each for each in taken if each.not_after < moment], too_late)
            taken = [each for each in taken if not each.written.done()]
            try:
                await self._write_together(taken)
            except Exception as error:
                _fail(taken, error)

    async def _write_together(self, taken: list[_Waiting]) -> None:
        positions: list[int] = []
        for batch in requests.in_batches(record for each in taken for record in each.records):
            parts, not_after = batches.build_batch(batch), min(each.not_after for each in taken)
            first = await requests.write(self.cluster, self.place, parts, not_after=not_after)
            metrics.commit_bytes.value += sum(map(len, parts))
            positions += range(first, first + len(batch))
            while taken and len(positions) >= (count := len(taken[0].records)):
                if not (written := taken.pop(0).written).done():
                    written.set_result(positions[:count])
                del positions[:count]


def note_positions(planned: list[Planned], positions: list[int]) -> None:
    """`positions` are those of their first records, in order."""
    end = 0
    for records, sent in planned:
        if (end := end + len(records)) <= len(positions):
            sent.position = positions[end - 1]


def _fail(waiting: list[_Waiting], error: Exception) -> None:
    for each in waiting:
        if not each.written.done():
            each.written.set_exception(error)
