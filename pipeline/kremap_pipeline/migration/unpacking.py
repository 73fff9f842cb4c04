"""Writes lanes' batches into the partitions of a real topic, where the broker gives out the offsets.

Every attempt sends the same batches under the same producer ids and sequence numbers, so the broker drops
what a rival has sent already. What a partition holds beyond the known point is compared, not taken on trust.

A rollback keeps every offset: an aborted batch is written and aborted again, less one record to make room for
the marker. It also keeps each batch's producer, so the broker knows what that may send next, or send again.
The way out does the same, and puts a marker at each offset that the origin has no batch for.
An export closes gaps up instead, and works out what the groups' positions become.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kremap.log.entry import Counters
from kremap.log.events import Placed
from kremap.log.producers import sequence_after
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.wire import batch as batches
from kremap.wire import produce
from kremap.wire.api import Api
from kremap.wire.batch import CONTROL, TRANSACTIONAL, Stamp
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.primitives import Buffer
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.logs import CHUNK_BYTES
from kremap_pipeline.migration import rebuilding
from kremap_pipeline.migration.packing import too_large
from kremap_pipeline.migration.producer import Producer, check
from kremap_pipeline.migration.task import Spans
from kremap_pipeline.topics import Topic

_PADDING_RECORD_BYTES = 10
_MOST_MARKERS = 1_000_000  # for one skip. Each takes a transaction.
_NOT_NEXT = (
    ErrorCode.out_of_order_sequence_number,
    ErrorCode.duplicate_sequence_number,
    ErrorCode.unknown_producer_id,
    ErrorCode.invalid_producer_epoch,
    ErrorCode.invalid_txn_state,
)


class Cursor(NamedTuple):
    read: int  # the next offset in the origin
    written: int  # and in the target
    sequence: int = 0  # of the job's own producer
    first: int = 0  # the target is padded up to this offset
    positions: tuple[int, ...] = ()  # groups' offsets in the origin, in order
    translated: tuple[int, ...] = ()  # those of them that have been passed, in the target


@dataclass(frozen=True)
class Unpacking:
    """A `Destination`."""

    topic: Topic
    max_bytes: int
    producer_id: int
    cursors: dict[VirtualPartition, Cursor]
    gap_filler: str | None = None  # a transactional id, if every offset is to be kept
    epoch: int = 0
    fills_skips: bool = False

    @property
    def lanes(self) -> Sequence[int]:
        return list(self.cursors)

    @property
    def offsets(self) -> Counters:
        return {lane: VirtualOffset(cursor.read) for lane, cursor in self.cursors.items()}

    def lacks(self, spans: Spans) -> bool:
        return any(
            each.read < spans[lane].stop or each.written < each.first for lane, each in self.cursors.items()
        )

    async def open(self, cluster: Cluster) -> "Unpacker":
        unpacker = Unpacker(self, cluster)
        await unpacker.begin()
        return unpacker


class _Outgoing(NamedTuple):
    offset: int
    count: int  # type: ignore[assignment]
    batch: memoryview
    stamp: Stamp | None  # None for the job's own


@dataclass(eq=False)
class _Lane:
    place: TopicPartition
    cursor: Cursor  # with what is queued, but for its sequence
    end: int = 0  # of the target, as last seen
    aborted: int = 0  # records that this attempt wrote to fill gaps
    queue: deque[_Outgoing] = field(default_factory=deque)
    stored: deque[memoryview] = field(default_factory=deque)  # fetched from the target, to compare

    def enqueue(self, batch: memoryview, count: int, stamp: Stamp | None) -> None:
        self.queue.append(_Outgoing(self.cursor.written, count, batch, stamp))
        self.cursor = self.cursor._replace(written=self.cursor.written + count)

    def pass_over(self, offsets: Sequence[int], end: int) -> None:
        """Moves on in the origin. `offsets` are those of the records that are about to be queued."""
        cursor = self.cursor
        passed = cursor.positions[len(cursor.translated) : bisect_left(cursor.positions, end)]
        translated = tuple(cursor.written + bisect_left(offsets, position) for position in passed)
        self.cursor = cursor._replace(read=end, translated=cursor.translated + translated)

    def landed(self, *, as_own: bool) -> None:
        done = self.queue.popleft()
        self.end = max(self.end, done.offset + done.count)
        if as_own:
            self.cursor = self.cursor._replace(sequence=sequence_after(self.cursor.sequence, done.count))


class Unpacker:
    """A `Sink`."""

    def __init__(self, unpacking: Unpacking, cluster: Cluster) -> None:
        self._plan = unpacking
        self._cluster = cluster
        self._lanes = {
            lane: _Lane(unpacking.topic.place(lane), each) for lane, each in unpacking.cursors.items()
        }
        self._queued_bytes = 0
        self._filler: Producer | None = None

    def destination(self) -> Unpacking:
        return self._plan

    async def begin(self) -> None:
        await self._find_ends()
        most = max(min(self._plan.max_bytes, CHUNK_BYTES // 2) // _PADDING_RECORD_BYTES - 10, 1)
        for lane in self._lanes.values():
            while (count := min(lane.cursor.first - lane.cursor.written, most)) > 0:
                lane.enqueue(rebuilding.padding(count), count, None)
        await self.flush()

    async def add(self, placed: Placed) -> None:
        lane = self._lanes[placed.lane]
        await self._fill_skip(lane, placed.offset)
        if placed.aborted:
            await self.flush()
            await self._fill_gap(lane, placed)
            return
        batch, offsets = rebuilding.as_produced(placed, placed.end)
        header = batches.read_header(placed.data)
        is_kept = self._plan.gap_filler and min(header.producer_id, header.base_sequence) >= 0
        stamp = Stamp(header.producer_id, header.producer_epoch, header.base_sequence) if is_kept else None
        lane.pass_over(offsets, placed.end)
        if offsets:
            lane.enqueue(batch, len(offsets), stamp)
            self._queued_bytes += len(batch)
        if self._queued_bytes > CHUNK_BYTES:
            await self.flush()

    async def finish(self, spans: Spans) -> None:
        for index, span in spans.items():
            await self._fill_skip(self._lanes[index], span.stop)
            self._lanes[index].pass_over((), max(span.stop, self._lanes[index].cursor.read))
        await self.flush()

    async def flush(self) -> None:
        places = [lane.place for lane in self._lanes.values()]
        while any(lane.queue for lane in self._lanes.values()):
            await requests.retrying(self._cluster, places, self._send_heads)
        self._queued_bytes = 0
        self._plan = replace(self._plan, cursors={index: lane.cursor for index, lane in self._lanes.items()})

    async def _send_heads(self) -> None:
        """A request takes one batch per partition."""
        for lane in self._lanes.values():
            while lane.queue and lane.queue[0].offset < lane.end:
                await self._compare_head(lane)
        waiting = (lane for lane in self._lanes.values() if lane.queue)
        for leader, lanes in requests.grouped(
            (self._cluster.leader(each.place).broker_id, each) for each in waiting
        ).items():
            connection = await self._cluster.connection(leader, "write")
            version = connection.best_version(Api.PRODUCE)
            key = lanes[0].place.key(by_id=version >= produce.FIRST_WITH_TOPIC_IDS)
            rows = [(lane.place.partition, self._stamped_head(lane)) for lane in lanes]
            request = produce.ProduceRequest(None, -1, self._cluster.config.request_timeout_ms, [(key, rows)])
            for outcome in (await connection.produce(version, request)).topics[0][1]:
                await self._settle(self._lanes[VirtualPartition(outcome.partition)], outcome)

    def _stamped_head(self, lane: _Lane) -> Sequence[Buffer]:
        head = lane.queue[0]
        return [
            batches.with_stamp(
                head.batch,
                head.stamp or Stamp(self._plan.producer_id, self._plan.epoch, lane.cursor.sequence),
            )
        ]

    async def _settle(self, lane: _Lane, outcome: produce.Outcome) -> None:
        head, place = lane.queue[0], lane.place
        if outcome.error in (ErrorCode.message_too_large, ErrorCode.record_list_too_large):
            raise too_large(len(head.batch), place.partition, head.offset, place.topic)
        if outcome.error not in _NOT_NEXT:
            requests.check(outcome.error, f"writing to {place.topic}", outcome.message)
        if not outcome.error and outcome.base_offset == head.offset:
            lane.landed(as_own=head.stamp is None)
            return
        await self._find_ends()
        if lane.end > head.offset:
            return  # a rival was quicker, or someone else: the comparison will tell
        if head.stamp is None:
            raise self._other_data(lane, head.offset)
        lane.queue[0] = head._replace(stamp=None)  # its producer's sequence numbers have a gap

    async def _compare_head(self, lane: _Lane) -> None:
        head = lane.queue[0]
        stored = await self._stored(lane, head.offset)
        if stored is None:
            lane.landed(as_own=head.stamp is None)
            return
        header = batches.read_header(stored)
        # An earlier run may have written a batch whole that the origin's earliest offset has cut since.
        is_cut = self._plan.fills_skips and header.base_offset < head.offset
        if not (is_cut or header.base_offset == head.offset) or not rebuilding.ends_with(
            stored, head.offset, head.batch
        ):
            raise self._other_data(lane, head.offset)
        lane.landed(
            as_own=(header.producer_id, header.producer_epoch) == (self._plan.producer_id, self._plan.epoch)
        )

    async def _fill_gap(self, lane: _Lane, placed: Placed) -> None:
        if filler := await self._filler_for(lane, placed.end):
            await filler.add_partition(lane.place)
            if (count := placed.end - lane.end) > 1:
                await self._write_doomed(filler, lane, placed, count - 1)
            await filler.end(commit=False)
            await self._find_ends()
        await self._pass_markers(lane, range(placed.end - 1, placed.end))

    async def _fill_skip(self, lane: _Lane, until: int) -> None:
        """With markers alone, which no reader is shown at any isolation level."""
        skipped = range(lane.cursor.read, until)
        if not (self._plan.gap_filler and skipped):
            return
        if not self._plan.fills_skips or len(skipped) > _MOST_MARKERS:
            raise JobFailed(
                f"offsets {skipped.start} to {until - 1} of partition {lane.place.partition} expired "
                f"or were skipped, and {lane.place.topic} can't leave them unused"
            )
        await self.flush()
        if filler := await self._filler_for(lane, until):
            for _ in range(until - lane.end):
                await filler.add_partition(lane.place)
                await filler.end(commit=False)
            await self._find_ends()
        await self._pass_markers(lane, skipped)

    async def _filler_for(self, lane: _Lane, until: int) -> Producer | None:
        """None if the target has got that far. Claiming it ends a transaction that a rival left open."""
        if lane.end < until and self._filler is None:
            self._filler = await Producer.claim(self._cluster, str(self._plan.gap_filler))
            await self._find_ends()
        return self._filler if lane.end < until else None

    async def _pass_markers(self, lane: _Lane, offsets: range) -> None:
        for offset in offsets:
            stored = await self._stored(lane, offset)
            if stored is not None and not batches.read_header(stored).attributes & CONTROL:
                raise self._other_data(lane, offset)
        lane.cursor = lane.cursor._replace(read=offsets.stop, written=offsets.stop)

    async def _write_doomed(self, filler: Producer, lane: _Lane, placed: Placed, count: int) -> None:
        batch, _ = rebuilding.as_produced(placed, placed.offset + count)
        stamped = batches.with_stamp(batch, Stamp(filler.id, filler.epoch, lane.aborted, TRANSACTIONAL))
        cluster, transaction = self._cluster, (filler.name, produce.FIRST_WITH_IMPLICIT_TRANSACTIONS - 1)
        try:
            await requests.retrying(
                cluster,
                [lane.place],
                lambda: requests.write(cluster, lane.place, [stamped], transaction=transaction),
            )
        except KafkaError as error:
            check(error.code, f"writing to {lane.place.topic}")
        lane.aborted = sequence_after(lane.aborted, count)

    async def _stored(self, lane: _Lane, offset: int) -> memoryview | None:
        """The target's batch that holds an offset, or None if that has been deleted."""
        while lane.stored and batches.read_header(lane.stored[0]).next_offset <= offset:
            lane.stored.popleft()
        if not lane.stored:
            try:
                fetched = await requests.read(
                    self._cluster, lane.place, offset, CHUNK_BYTES // len(self._lanes)
                )
            except KafkaError as error:
                if error.code == ErrorCode.offset_out_of_range and offset < lane.end:
                    return None
                raise
            lane.stored.extend(batches.split_batches(b"".join(fetched.records)))
        if not lane.stored:
            raise KafkaError(
                ErrorCode.offset_not_available, f"{lane.place.topic} has nothing at offset {offset}"
            )
        return lane.stored[0]

    async def _find_ends(self) -> None:
        ends = await requests.offsets(
            self._cluster, [lane.place for lane in self._lanes.values()], requests.LATEST
        )
        for lane in self._lanes.values():
            lane.end = ends[lane.place]

    def _other_data(self, lane: _Lane, offset: int) -> JobFailed:
        return JobFailed(
            f"{lane.place.topic} holds other data, at offset {offset} of partition {lane.place.partition}"
        )
