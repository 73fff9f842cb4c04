"""A physical partition in use: its ledger, fed by the tailer, and those who wait on it."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from kremap.control.registry import StateStore
from kremap.log import entry
from kremap.log.ledger import Aborted, Event, Halt, Passed, Placed, Scope
from kremap.log.snapshot import encode_snapshot, snapshot_position
from kremap.log.state import snapshot_record
from kremap.mapping import PhysicalOffset, PhysicalPartition, VirtualOffset, VirtualPartition
from kremap.storage.cache import Cache
from kremap.storage.history import History
from kremap.storage.scan import Scanner
from kremap.telemetry.logs import log
from kremap.upstream import requests
from kremap.upstream.cluster import TopicGone, TopicPartition
from kremap.upstream.progress import Progress
from kremap.upstream.tailer import Tailer
from kremap.upstream.tasks import CLUSTER_FAULTS, now, spawn
from kremap.wire.batch import NewRecord, split_batches
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.fetch import Fetched

if TYPE_CHECKING:
    from kremap.control.routes import Remapped

WAYPOINT_SPACING = 256 * 1024
_RETRY_SECONDS = 1
_HALTED_POLL_SECONDS = 0.2
_NEW_LEADER_SECONDS = 120  # twice as long as librdkafka waits for the old one's answer
_ZERO = VirtualOffset(0)


class Services(NamedTuple):
    tailer: Tailer
    store: StateStore
    cache: Cache


class Watcher(Protocol):
    def wake(self) -> None: ...


@dataclass
class Traffic:
    records: int = 0
    bytes: int = 0

    def count(self, placed: Placed) -> None:
        self.records += placed.end - placed.offset
        self.bytes += len(placed.data)


class Partition:
    def __init__(self, topic: "Remapped", index: PhysicalPartition, services: Services) -> None:
        self.topic = topic
        self.index = index
        self.place = TopicPartition(topic.stored_name, topic.id, index)
        self.scope = Scope(topic.registration, index)
        self.history: History | None = None  # with the ledger; None while unused, loading or halted
        self.halt: Halt | None = None
        self.generation = 0  # a barrier holds for as long as this stays the same
        self.high_watermark = -1
        self.last_used = now()
        self.watchers: dict[VirtualPartition, tuple[Watcher, ...]] = {}
        # Entries in flight by their unique number, and where they landed.
        self.awaited: dict[int, Placed | None] = {}
        self.written: defaultdict[VirtualPartition, Traffic] = defaultdict(Traffic)  # as the tailer saw it
        self.served: defaultdict[VirtualPartition, Traffic] = defaultdict(Traffic)
        self._services = services
        self._scanner = Scanner(services.tailer.cluster, self.place, self.scope)
        self._progress = Progress()
        self._loading: asyncio.Task[None] | None = None
        self._log_start = PhysicalOffset(0)
        self._behind_until = -1  # a barrier timed out waiting for this position
        self._last_waypoint = -1  # the position that it told of
        self._bytes_since_waypoint = 0
        self._leader_epoch = 0
        self._leader_is_new_until = 0.0

    @property
    def in_use(self) -> bool:
        return self._loading is not None

    @property
    def loaded(self) -> History:
        if self.history is None:
            raise self._unavailable()
        return self.history

    @property
    def has_new_leader(self) -> bool:
        """Whether a client may still have batches in flight to the leader before."""
        return now() < self._leader_is_new_until

    def note_leader_epoch(self, epoch: int) -> None:
        if epoch > self._leader_epoch:
            self._leader_epoch, self._leader_is_new_until = epoch, now() + _NEW_LEADER_SECONDS

    def use(self) -> None:
        self.last_used = now()
        if self._loading is None and self.topic.is_current:
            self._services.cache.partitions += 1
            self._loading = spawn(self._load())

    def release(self) -> None:
        """Drops all that is held of the partition. The next use starts from its snapshot."""
        if self._loading:
            self._loading.cancel()
            self._services.cache.partitions -= 1
        self._loading = None
        self._drop_ledger()

    async def reach(self, position: int, deadline: float) -> History:
        """Waits until the ledger is at a position and knows each lane's earliest offset."""
        self.use()
        try:
            while (history := self.history) is None or history.ledger.position < position:
                # Don't hold every request up for a ledger that is known to be far behind.
                if self.halt or not self.in_use or self.position < self._behind_until:
                    raise self._unavailable()
                await self._progress.wait_until(position, deadline)
            if history.origin.position < self._log_start:
                async with asyncio.timeout(deadline - now()):
                    await asyncio.shield(spawn(self._move_origin(history)))
        except TimeoutError:
            self._behind_until = position
            raise self._unavailable() from None
        if history is not self.history:
            raise self._unavailable()
        return history

    def watch(self, lane: VirtualPartition, watcher: Watcher) -> None:
        self.watchers[lane] = (*self.watchers.get(lane, ()), watcher)
        self._services.cache.watchers += 1

    def unwatch(self, lane: VirtualPartition, watcher: Watcher) -> None:
        if others := tuple([each for each in self.watchers.pop(lane) if each is not watcher]):
            self.watchers[lane] = others
        self._services.cache.watchers -= 1

    def note_log_start(self, log_start: int) -> None:
        if log_start > self._log_start:
            self._log_start = PhysicalOffset(log_start)
            self.interrupted()

    def earliest(self, lane: VirtualPartition) -> VirtualOffset:
        history = self.loaded
        start = history.origin.counters.get(lane, _ZERO)
        return max(start, history.ledger.floors.get(lane, _ZERO)) if history.ledger.floors else start

    def end(self, lane: VirtualPartition, committed: bool = False) -> VirtualOffset:
        ledger = self.loaded.ledger
        if committed and ledger.transactions:
            return max(ledger.stable_counters.get(lane, _ZERO), self.earliest(lane))
        return ledger.counters.get(lane, _ZERO)

    def waypoint_is_due(self) -> bool:
        return self._bytes_since_waypoint >= WAYPOINT_SPACING or self._last_waypoint < self._log_start

    def waypoint(self, timestamp: int) -> NewRecord:
        ledger = self.loaded.ledger
        value = entry.encode_waypoint(
            entry.Waypoint(self.topic.registration, self.place.partition, ledger.checkpoint())
        )
        key = entry.encode_key(entry.Kind.WAYPOINT, self.scope.first_lane, entry.new_unique())
        return NewRecord(timestamp, key, value)

    # What the tailer calls.

    is_remapped = True

    @property
    def position(self) -> int:
        return self.history.ledger.position if self.history else -1

    @property
    def last_epoch(self) -> int:
        return self.loaded.ledger.leader_epoch

    def receive(self, fetched: Fetched) -> None:
        self.high_watermark = fetched.high_watermark
        self.note_log_start(fetched.log_start)
        try:
            for records in fetched.records:
                for batch in split_batches(records):
                    self._apply(batch)
        except Halt as halt:
            self._refuse(halt)
            self._drop_ledger()
            self._loading = spawn(self._load())
        self._progress.advance(self.position)

    def interrupted(self) -> None:
        self.generation += 1
        self._wake_all()

    def lost_place(self) -> None:
        """What was counted is saved first, so that every replica, and a repair, finds the same fault."""
        snapshot = encode_snapshot(self.loaded.ledger)
        self._drop_ledger()
        self._loading = spawn(self._load(snapshot))

    def topic_gone(self) -> None:
        self.topic.retire()

    def _apply(self, batch: memoryview) -> None:
        history = self.loaded
        ledger, tail = history.ledger, history.open_tail()
        oldest_transaction = next(iter(ledger.transactions)) if ledger.transactions else None
        self._bytes_since_waypoint += len(batch)
        others: list[Event] = []
        for event in ledger.apply(batch):
            if isinstance(event, Placed):
                tail.add(event)
                self._announce(event)
            else:
                others.append(event)
        history.seal_tail(tail)
        for event in others:
            if isinstance(event, Aborted):
                history.mark(event)
            elif isinstance(event, Passed):
                self._last_waypoint, self._bytes_since_waypoint = event.checkpoint.position, len(batch)
            else:  # a reset: all that is known of earlier offsets is void
                history.close()
                self.history = History(ledger, self._scanner, self._services.cache)
                self.interrupted()
        if oldest_transaction is not None and oldest_transaction not in ledger.transactions:
            self._wake_all()

    def _announce(self, placed: Placed) -> None:
        traffic = self.written[placed.lane]
        traffic.count(placed)
        if placed.unique in self.awaited:
            self.awaited[placed.unique] = placed
        for watcher in self.watchers.get(placed.lane, ()):
            watcher.wake()

    def _wake_all(self) -> None:
        for watchers in self.watchers.values():
            for watcher in watchers:
                watcher.wake()

    async def _move_origin(self, history: History) -> None:
        while history.origin.position < self._log_start <= history.ledger.position:
            try:
                await history.move_origin(self._log_start)
            except Halt as halt:
                raise KafkaError(ErrorCode.kafka_storage_error, str(halt)) from None
            except KafkaError as error:
                if error.code != ErrorCode.offset_out_of_range:
                    raise
                self.note_log_start(
                    await requests.offset(self._scanner.cluster, self.place, requests.EARLIEST)
                )

    def _unavailable(self) -> KafkaError:
        if self.halt:
            return KafkaError(ErrorCode.kafka_storage_error, f"kremap refuses this partition: {self.halt}")
        return KafkaError(ErrorCode.not_leader_or_follower, "the proxy is catching up with this partition")

    def _drop_ledger(self) -> None:
        self._services.tailer.unfollow(self)
        if self.history:
            self.history.close()
        self.history, self._behind_until = None, -1
        self._progress.interrupt()
        self.interrupted()

    def _refuse(self, halt: Halt) -> None:
        self.halt = halt
        self._progress.interrupt()
        log.error(
            "refusing a partition; see `kremap repair`",
            topic=self.topic.name,
            physical_partition=self.place.partition,
            reason=halt.reason,
            cause=str(halt),
        )

    def _snapshot(self) -> bytes | None:
        return self._services.store.state.snapshots.get((self.place.topic_id, self.place.partition))

    async def _load(self, unsaved: bytes | None = None) -> None:
        """Starts the ledger from its snapshot. After a halt that takes a new one, such as a repair writes."""
        tried = self._snapshot()
        while True:
            if self.halt and self._snapshot() == tried:
                await asyncio.sleep(_HALTED_POLL_SECONDS)
                continue
            try:
                if snapshot_position(unsaved) > snapshot_position(self._snapshot()):
                    await self._services.store.write([snapshot_record(*self.place[1:], unsaved)])
                unsaved, tried = None, self._snapshot()
                ledger, self._log_start = await self._scanner.restore(tried)
            except Halt as halt:
                self._refuse(halt)
            except TopicGone:
                self.topic.retire()
                return
            except CLUSTER_FAULTS as error:
                log.warning("can't load a ledger; retrying", topic=self.topic.name, cause=str(error))
                await asyncio.sleep(_RETRY_SECONDS)
                tried = b""
            else:
                self.history, self.halt = History(ledger, self._scanner, self._services.cache), None
                self._services.tailer.follow(self)
                self._progress.interrupt()
                return
