"""Writes batches into a physical partition as entries, each at the virtual offset that it had.

The transactional id only fences: nothing is written in a transaction, since an aborted entry would still take
its offsets. A waypoint under the new epoch shuts every forerunner out, and the ledger, once it has reached
that waypoint, says where to go on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kremap.log import entry, producers
from kremap.log.appender import WAYPOINT_SPACING, waypoint_of, waypoint_spacing
from kremap.log.entry import ENTRY_OVERHEAD, Counters, Kind
from kremap.log.events import Placed
from kremap.log.forgetting import MAX_PRODUCERS, prune
from kremap.log.ledger import Ledger
from kremap.log.saved import Snapshots
from kremap.log.scope import Scope
from kremap.log.snapshot import decode_snapshot, encode_snapshot
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.tasks import wall_ms
from kremap.wire import batch as batches
from kremap.wire.batch import CONTROL, HEADER_BYTES, NO_TIMESTAMP, TRANSACTIONAL, NewRecord, Stamp
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.logs import CHUNK_BYTES, Log
from kremap_pipeline.migration.producer import Producer, transactional_id, write_fenced
from kremap_pipeline.migration.task import Spans, lacks_any
from kremap_pipeline.topics import Topic

_FIELD_BYTES = 20  # a skip and a floor


def too_large(size: int, lane: int, offset: int, topic: str) -> JobFailed:
    return JobFailed(
        f"the batch of {size} bytes at offset {offset} of partition {lane} is too large for {topic}; "
        "it needs a higher max.message.bytes"
    )


@dataclass(frozen=True)
class Packing:
    """A `Destination`."""

    topic: Topic
    partition: int
    max_bytes: int  # of a physical batch
    snapshot: bytes | None
    offsets: Counters
    floors: Counters
    own_from: Counters  # from these offsets on, nobody else may have written
    pool: Topic | None = None  # then the snapshot is the pool's, since its waypoints tell of all lanes

    @property
    def lanes(self) -> Sequence[int]:
        return self.topic.remapper.lanes(self.partition)

    def lacks(self, spans: Spans) -> bool:
        return lacks_any(spans, self.offsets, self.floors)

    async def open(self, cluster: Cluster) -> "Packer":
        log = Log(cluster, self.pool or self.topic, self.partition)
        producer = await Producer.claim(cluster, transactional_id(self.topic.id, self.partition))
        if self.pool and self.snapshot and (known := decode_snapshot(log.scope, self.snapshot)):
            ledger = await log.skip_ahead(known, await requests.offset(cluster, log.place, requests.LATEST))
        else:
            with log.explaining():
                ledger, _ = await log.scanner.restore(Snapshots([self.snapshot] if self.snapshot else []))
        packer = Packer(self, log, ledger, producer)
        await packer.fence()
        return packer


class Packer:
    """A `Sink`."""

    def __init__(self, packing: Packing, log: Log, ledger: Ledger, producer: Producer) -> None:
        self._packing = packing
        self._log = log
        self._ledger = ledger
        self._stamp = Stamp(producer.id, producer.epoch, 0)
        self._cluster = producer.cluster
        self._own = Scope(packing.topic.registration, log.scope.partition)
        # The log's number for each of the topic's partitions here. All else goes by the latter.
        numbered = self._own.view or {each: each for each in map(VirtualPartition, packing.lanes)}
        self._lanes = {index: lane for lane, index in numbered.items()}
        self._offsets: Counters = {}  # with what is still to be written
        self._entries: list[NewRecord] = []
        self._aborted: set[tuple[int, VirtualPartition]] = set()  # by whom, and where
        self._size = HEADER_BYTES
        self._since_waypoint = 0

    def destination(self) -> Packing:
        ledger = self._ledger
        snapshot = encode_snapshot(ledger)
        return replace(
            self._packing,
            snapshot=snapshot,
            offsets=self._own.seen(ledger.counters),
            floors=self._own.seen(ledger.floors),
        )

    async def fence(self) -> None:
        await self._catch_up(await requests.offset(self._cluster, self._log.place, requests.LATEST))
        await self._write([self._waypoint(NO_TIMESTAMP)])
        self._offsets = dict(self._own.seen(self._ledger.counters))

    async def add(self, placed: Placed) -> None:
        lane, batch = placed.lane, memoryview(placed.data)
        header = batches.read_header(batch)
        if placed.aborted:
            self._aborted.add((header.producer_id, lane))
            return
        if header.attributes & TRANSACTIONAL:  # no marker will follow it here
            batch = batches.with_stamp(batch, Stamp(header.producer_id, header.producer_epoch))
        if len(batch) + entry.LONE_ENTRY_OVERHEAD + _FIELD_BYTES > self._packing.max_bytes:
            raise too_large(len(batch), lane, header.base_offset, self._log.place.topic)
        skip = header.base_offset - self._offsets.get(lane, 0)
        if skip < 0:
            raise self._other_data(lane)
        key = entry.encode_key(Kind.DATA, self._lanes[lane], entry.new_unique(), skip=skip)
        await self._queue(NewRecord(entry.entry_timestamp(header.max_timestamp, wall_ms()), key, batch))
        self._offsets[lane] = VirtualOffset(header.next_offset)

    async def finish(self, spans: Spans) -> None:
        for lane, span in spans.items():
            skip = max(span.stop - self._offsets.get(lane, 0), 0)
            floor = span.start if span.start > self._ledger.floors.get(self._lanes[lane], 0) else 0
            if skip or floor:
                key = entry.encode_key(
                    Kind.DATA, self._lanes[lane], entry.new_unique(), skip=skip, floor=floor
                )
                await self._queue(NewRecord(NO_TIMESTAMP, key, None))
                self._offsets[lane] = VirtualOffset(self._offsets.get(lane, 0) + skip)
        # The broker forgets a producer, and with it the fence, a day after its last batch's timestamp.
        await self._queue(self._waypoint(wall_ms()))
        await self.flush()

    async def flush(self) -> None:
        if self._entries:
            entries, self._entries, self._size = self._entries, [], HEADER_BYTES
            await self._write(entries)
            for lane, offset in self._own.seen(self._ledger.counters).items():
                if offset != self._offsets.get(lane, 0):
                    raise self._other_data(lane)
        while self._aborted:
            self._forget(*self._aborted.pop())

    async def _queue(self, record: NewRecord) -> None:
        size = len(record.value or b"") + ENTRY_OVERHEAD + _FIELD_BYTES
        if self._size + size > min(self._packing.max_bytes, WAYPOINT_SPACING):
            await self.flush()
        if not self._entries and self._since_waypoint + size >= waypoint_spacing(self._ledger) // 2:
            self._since_waypoint = 0
            self._entries = [self._waypoint(record.timestamp)]
            self._size += len(self._entries[0].value or b"") + ENTRY_OVERHEAD
            if self._size + size > self._packing.max_bytes:
                await self.flush()
        self._entries.append(record)
        self._size += size
        self._since_waypoint += size

    def _waypoint(self, timestamp: int) -> NewRecord:
        return waypoint_of(self._log.topic.registration, self._ledger, timestamp)

    async def _write(self, entries: list[NewRecord]) -> None:
        cluster, place = self._cluster, self._log.place
        batch = b"".join(batches.build_batch(entries, self._stamp))
        offset = await write_fenced(cluster, place, batch)
        self._stamp = self._stamp._replace(
            sequence=producers.sequence_after(self._stamp.sequence, len(entries))
        )
        if self._packing.pool:  # a tenant may have taken this sequence number, so only the log is believed
            await self._catch_up(offset + len(entries))
        else:
            await self._catch_up(offset)
            self._fold(memoryview(batches.at_offset(batch, offset)))

    async def _catch_up(self, position: int) -> None:
        while self._ledger.position < position:
            with self._log.explaining():
                fetched, _ = await self._log.scanner.read(self._ledger.position, CHUNK_BYTES)
                for batch in fetched:
                    self._fold(batch)

    def _fold(self, batch: memoryview) -> None:
        """By the snapshot, a proxy will know a batch if its producer sends it again after the switch.

        A pool's ledgers learn that from the log itself, and no client can reach the lanes of a copy in it.
        """
        writer, events = batches.read_header(batch).producer_id, self._ledger.apply(batch)
        if self._packing.pool:
            self._ledger.producers.clear()
            return
        for event in events:
            if type(event) is Placed and not (inner := batches.read_header(event.data)).attributes & CONTROL:
                if event.unique is not None and inner.producer_id != writer:
                    self._ledger.remember_copied(event.lane, inner, event.offset, event.position)
                elif event.end > self._packing.own_from.get(event.lane, 0):
                    raise self._other_data(event.lane)
        if len(self._ledger.producers) > 2 * MAX_PRODUCERS:
            prune(self._ledger)

    def _forget(self, producer_id: int, lane: VirtualPartition) -> None:
        """For transactions. None spans a switch, and those left out took sequence numbers too."""
        if producer := self._ledger.producers.get(producer_id):
            producer.lanes.pop(lane, None)

    def _other_data(self, lane: int) -> JobFailed:
        return JobFailed(
            f"{self._log.place.topic} holds other data: someone else wrote to its partition {lane}"
        )
