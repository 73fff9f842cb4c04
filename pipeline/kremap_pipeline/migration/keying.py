"""Writes records into a compacted pool's partition, each with the virtual offset that it had.

Every physical batch ends with a mark for each of its lanes. So the log says where to go on, whatever the
cleaner has taken. As in `packing`, the transactional id only fences.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from kremap.log.bounds import Bounded, bounds_entry
from kremap.log.entry import Checkpoint, Counters, new_unique
from kremap.log.events import Placed
from kremap.log.ledger import Ledger
from kremap.log.producers import REMEMBERED_BATCHES, sequence_after
from kremap.log.run_batch import RunBatch
from kremap.log.run_format import RECEIPT_BYTES
from kremap.mapping import PhysicalOffset, VirtualOffset, VirtualPartition
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.tasks import wall_ms
from kremap.wire import batch as batches
from kremap.wire.batch import CODEC_BITS, TRANSACTIONAL, Header, Stamp
from kremap.wire.errors import ErrorCode, KafkaError
from kremap_pipeline.errors import Expired, JobFailed
from kremap_pipeline.logs import Log
from kremap_pipeline.migration.producer import Producer, transactional_id, write_fenced
from kremap_pipeline.migration.task import Spans, lacks_any
from kremap_pipeline.records import MAX_INFLATED_BYTES, unreadable
from kremap_pipeline.topics import Topic

_BATCH_BYTES = 512 * 1024


@dataclass(frozen=True)
class Keying:
    """A `Destination`."""

    topic: Topic
    partition: int
    max_bytes: int  # of a physical batch
    reached: Checkpoint
    floors: Counters

    @property
    def lanes(self) -> Sequence[int]:
        return self.topic.remapper.lanes(self.partition)

    @property
    def offsets(self) -> Counters:
        return self.reached.counters

    def lacks(self, spans: Spans) -> bool:
        return lacks_any(spans, self.offsets, self.floors)

    async def open(self, cluster: Cluster) -> "Keyer":
        producer = await Producer.claim(cluster, transactional_id(self.topic.id, self.partition))
        keyer = Keyer(self, Log(cluster, self.topic, self.partition), producer)
        await keyer.fence()
        return keyer


class Keyer:
    """A `Sink`. Its ledger sees the topic's own lanes, numbered as partitions."""

    def __init__(self, keying: Keying, log: Log, producer: Producer) -> None:
        self._keying, self._log = keying, log
        self._ledger = replace(Ledger.at(log.scope, keying.reached), floors=dict(keying.floors))
        self._stamp = Stamp(producer.id, producer.epoch, 0)
        self._lanes = {index: lane for lane, index in (log.scope.view or {}).items()}
        self._room = min(keying.max_bytes, _BATCH_BYTES) - (len(self._lanes) + 1) * RECEIPT_BYTES
        self._batch = RunBatch(wall_ms(), 0, is_absolute=True)
        self._ends: Counters = {}  # of the lanes in that
        self._slots: dict[tuple[int, int], int] = {}  # by producer and lane

    def destination(self) -> Keying:
        return replace(self._keying, reached=self._ledger.checkpoint(), floors=dict(self._ledger.floors))

    async def fence(self) -> None:
        """Whatever a forerunner wrote lies before this."""
        end = await self._write_floors({}) + 1
        while self._ledger.position < end:  # the neighbours' purges may cut the log, up to the copy's records
            start = await requests.offset(self._log.scanner.cluster, self._log.place, requests.EARLIEST)
            self._ledger.position = max(self._ledger.position, start)
            with suppress(Expired):
                await self._count_to(end)

    async def add(self, placed: Placed) -> None:
        header, lane = batches.read_header(placed.data), placed.lane
        if placed.aborted or not header.record_count:
            return
        if header.attributes & CODEC_BITS != self._batch.codec:
            await self.flush(header.attributes & CODEC_BITS)
        try:
            records, offset = (
                batches.inflate_records(memoryview(placed.data), header, MAX_INFLATED_BYTES),
                placed.offset,
            )
            while offset < placed.end:
                span = range(offset, placed.end)
                offset = VirtualOffset(
                    self._batch.add_records(self._lanes[lane], 0, records, header, span, self._room)
                )
                self._ends[lane] = offset
                if offset < placed.end:
                    await self.flush(self._batch.codec)
        except ValueError as error:
            raise unreadable(self._keying.topic.name, placed, error) from None
        self._add_receipt(lane, header)

    async def finish(self, spans: Spans) -> None:
        ledger = self._ledger
        self._ends |= {
            lane: VirtualOffset(span.stop)
            for lane, span in spans.items()
            if span.stop > ledger.counters.get(lane, 0)
        }
        await self.flush()
        if floors := {
            lane: VirtualOffset(span.start)
            for lane, span in spans.items()
            if span.start > ledger.floors.get(lane, 0)
        }:
            await self._read_back(await self._write_floors(floors), 1)

    async def flush(self, next_codec: int = 0) -> None:
        batch, ends = self._batch, self._ends
        self._batch, self._ends = RunBatch(wall_ms(), next_codec, is_absolute=True), {}
        for lane, end in ends.items():
            batch.add_mark(self._lanes[lane], end)
        if batch.count:
            await self._read_back(await self._write(batch.encode(self._stamp), batch.count), batch.count)
        if any(self._ledger.counters.get(lane, 0) != end for lane, end in ends.items()):
            raise JobFailed(f"{self._log.place.topic} lacks what was written; run the command again")

    def _add_receipt(self, lane: VirtualPartition, header: Header) -> None:
        """Its producer may send the batch again after the switch. No transaction spans one."""
        if min(header.producer_id, header.base_sequence) >= 0 and not header.attributes & TRANSACTIONAL:
            key = header.producer_id, lane
            slot = self._slots[key] = (self._slots.get(key, -1) + 1) % REMEMBERED_BATCHES
            self._batch.add_receipt(self._lanes[lane], header.base_offset, header, slot, new_unique())

    async def _write_floors(self, floors: Counters) -> int:
        bounded = Bounded({self._lanes[lane]: floor for lane, floor in floors.items()})
        entry = bounds_entry(bounded, self._keying.partition, wall_ms())
        return await self._write(b"".join(batches.build_batch([entry], self._stamp)), 1)

    async def _write(self, batch: bytes, count: int) -> int:
        try:
            offset = await write_fenced(self._log.scanner.cluster, self._log.place, batch)
        except KafkaError as error:
            if error.code != ErrorCode.message_too_large:
                raise
            raise JobFailed(
                f"a record is too large for {self._log.place.topic}; it needs a higher max.message.bytes"
            ) from None
        self._stamp = self._stamp._replace(sequence=sequence_after(self._stamp.sequence, count))
        return offset

    async def _read_back(self, offset: int, count: int) -> None:
        """A tenant may have taken the sequence number. Behind the fence, nobody else writes these lanes."""
        self._ledger.position = PhysicalOffset(offset)
        await self._count_to(offset + count)

    async def _count_to(self, position: int) -> None:
        with self._log.explaining():
            async for _ in self._log.scanner.events(self._ledger, position):
                pass
        self._ledger.producers.clear()
