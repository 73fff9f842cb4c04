"""A physical partition: its ledger, fed by the tailer, and those who wait on it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from math import inf

from kremap.log.block import Block
from kremap.log.bounds import Bounded
from kremap.log.entry import Counters
from kremap.log.events import Aborted, Halt, Reset, Row
from kremap.log.fold import fold
from kremap.log.indexer import Indexer
from kremap.log.ledger import Ledger
from kremap.log.levels import POOL_LEVEL
from kremap.log.producers import Landed
from kremap.log.registration import Registration
from kremap.log.scope import Scope
from kremap.mapping import PhysicalOffset, PhysicalPartition, VirtualOffset, VirtualPartition
from kremap.storage import lane_reads
from kremap.storage.cursors import AnyCursor, Cursor, FetchResult, Traffic, retire
from kremap.storage.history import History
from kremap.storage.lanes import Bounds, TimeSearch
from kremap.storage.layouts import new_appender, new_history
from kremap.storage.loader import Loader
from kremap.storage.log_start import LogStart
from kremap.storage.quiet import MOST_LANES, QuietReads
from kremap.storage.saving import Save, Saver
from kremap.storage.scan import Scanner
from kremap.storage.services import Services
from kremap.storage.space import Space
from kremap.storage.states import NEXT, State, halt_as_error
from kremap.storage.times import find_times
from kremap.telemetry.logs import log
from kremap.upstream.cluster import TopicGone, TopicPartition
from kremap.upstream.connection import Connection
from kremap.upstream.progress import Progress
from kremap.upstream.quotas import Throttled, charged_to
from kremap.upstream.tasks import CLUSTER_FAULTS, now, spawn
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.fetch import Fetched
from kremap.wire.primitives import INT64_MAX

_IDLE_SECONDS = 60
_LEAP_BYTES = 32 * 2**20
_LOG_BYTES_PER_SAVED_BYTE = 10  # what costs as much to count as to load
_NEW_LEADER_SECONDS = 120  # twice as long as librdkafka waits for the old one's answer
_ZERO = VirtualOffset(0)


class PartitionLog:
    """A `LaneLog`, and the tailer's `Subscriber`. It has a history and a ledger only while following."""

    def __init__(
        self,
        registration: Registration,
        index: PhysicalPartition,
        services: Services,
        on_gone: Callable[[], None],
    ) -> None:
        self.place = TopicPartition(registration.physical_topic, registration.topic_id, index)
        self.appender = new_appender(registration)
        self.is_pool = registration.is_pool
        self.cache_seconds = inf
        self.halt: Halt | None = None
        self.generation = 0
        self.leader_is_new_until = 0.0
        self.written: defaultdict[VirtualPartition, Traffic] = defaultdict(Traffic)  # as the tailer saw it
        self.served: defaultdict[VirtualPartition, Traffic] = defaultdict(Traffic)
        self._state: State = "unused"
        self._history: History | None = None
        self._quiet: QuietReads | None = None  # of that history
        self._services = services
        self._on_gone = on_gone
        self._scanner = Scanner(services.tailer.cluster, self.place, Scope(registration, index))
        self.space = Space(self._scanner, self.appender, services.store)
        self._loader = Loader(self._scanner, services, self._halted)
        self._start = LogStart(self._scanner, self.appender, self.note_log_start)
        self._loading: asyncio.Task[None] | None = None
        self._saver = Saver(self.place, services.store)
        self._progress = Progress()
        self._watchers: dict[VirtualPartition, tuple[Cursor, ...]] = {}
        self._lanes = len(registration.remapper().lanes(index))
        self._last_used = now()
        self._high_watermark = -1
        self._behind_until = -1  # a barrier timed out waiting for this position
        self._leader_epoch = 0
        self._leapt_to = -1

    # Its life.

    @property
    def in_use(self) -> bool:
        return self._state not in ("unused", "closed")

    @property
    def lag(self) -> int | None:
        return None if self._history is None else max(self._high_watermark - self.position, 0)

    @property
    def remembered_bytes(self) -> int:
        return 0 if self._history is None else self._saver.remembered_bytes

    def use(self) -> None:
        self._last_used = now()
        if self._state == "unused":
            self._start_loading(None)

    async def reach(self, position: int, deadline: float) -> None:
        self.use()
        try:
            while (history := self._history) is None or history.ledger.position < position:
                # Don't hold every request up for a ledger that is known to be far behind.
                if self._state not in ("loading", "following") or self.position < self._behind_until:
                    raise self._unavailable()
                await self._progress.wait_until(position, deadline)
        except TimeoutError:
            self._behind_until = position
            raise self._unavailable() from None

    async def find_start(self) -> None:
        with halt_as_error():
            await self._start.find(self._loaded())

    def start_finding(self) -> asyncio.Task[Halt | None] | None:
        return None if self._history is None else self._start.begin(self._history)

    async def recover(self, writer: Connection) -> None:
        if self._state == "halted" and await self._loader.recover(writer) and self._state == "halted":
            self._start_loading(None)

    def note_leader_epoch(self, epoch: int) -> None:
        if epoch > self._leader_epoch:
            self._leader_epoch, self.leader_is_new_until = epoch, now() + _NEW_LEADER_SECONDS

    def note_log_start(self, log_start: int) -> None:
        if log_start > self.appender.log_start:
            self.appender.log_start = log_start
            if self._history is not None:
                self._history.log_start = log_start
            self.interrupted()

    def note_saved(self) -> None:
        """If that is ahead, the next write waits at a barrier, so that no read-back keeps it from a leap."""
        if self._history is not None and self._saver.saved.position > self.position:
            self.generation += 1

    def update(self, registration: Registration) -> None:
        self.appender.registration, self._lanes = registration, len(registration.remapper().lanes(0))

    def tend(self, producer_expiry_seconds: float, *, stopping: bool) -> bool:
        if self._history is None:
            return False
        ledger, is_busy = self._history.ledger, self.appender.has_batches_in_flight or self.lag
        if self._is_idle() and not is_busy and ledger.position <= max(self._saver.saved.whole_position, 0):
            self._enter("unused")
            return False
        self._saver.prune(ledger, producer_expiry_seconds, self.appender.log_start)
        self._begin_indexing(ledger)
        if self.cache_seconds < inf:
            self._history.drop_older_than(self.cache_seconds)
        return self._saver.is_due(ledger, is_urgent=stopping or self._must_be_saved())

    def plan_save(self, *, stopping: bool, may_draft: bool) -> Save | None:
        if self._history is None:
            return None
        is_urgent = stopping or self._must_be_saved()
        return self._saver.plan(self._history.ledger, is_urgent=is_urgent, may_draft=may_draft)

    def known_ends(self) -> Counters:
        if self._history is not None:
            return self._history.ledger.counters
        with suppress(Halt):
            return self._saver.saved.snapshots().last_counted(self._scanner.scope).counters
        return {}

    def close(self) -> None:
        if self._state != "closed":
            self._enter("closed")

    def watch(self, cursor: Cursor) -> None:
        self._watchers[cursor.lane] = (*self._watchers.get(cursor.lane, ()), cursor)
        self._services.cache.watchers += 1

    def unwatch(self, cursor: Cursor) -> None:
        if others := tuple([each for each in self._watchers.pop(cursor.lane) if each is not cursor]):
            self._watchers[cursor.lane] = others
        self._services.cache.watchers -= 1

    # Reading.

    def bounds(self, lane: VirtualPartition) -> Bounds:
        ledger, earliest = self._loaded().ledger, self.appender.earliest(lane)
        if ledger.is_closed(lane):
            raise KafkaError(ErrorCode.unknown_topic_or_partition, "the topic has been deleted")
        end = ledger.counters.get(lane, _ZERO)
        return Bounds(earliest, min(max(ledger.unstable.get(lane, end), earliest), end), end)

    def is_behind(self, cursors: Collection[Cursor]) -> bool:
        return lane_reads.is_beyond_end(self._loaded(), cursors)

    def read(self, cursors: list[AnyCursor], into: FetchResult, loaded: object) -> list[AnyCursor]:
        block = loaded if isinstance(loaded, Block) else None
        return lane_reads.read_lanes(self._loaded(), self.appender, cursors, into, block, self.served)

    async def load(self, cursors: Collection[Cursor], into: FetchResult) -> Block | None:
        cursor = next(iter(cursors))
        try:
            history = self._loaded()
            cursor, size = lane_reads.furthest_behind(history, cursors), self.load_bytes(len(cursors))
            try:
                with charged_to(into.client_id):
                    lane, offset, committed = cursor.lane, cursor.wanted.offset, into.committed
                    return await self._quiet_reads().load(
                        lane,
                        offset,
                        committed=committed,
                        lanes=len(cursors),
                        max_bytes=cursor.wanted.max_bytes,
                    ) or await history.load(lane, offset, committed=committed, block_bytes=size)
            except KafkaError as error:
                if error.code != ErrorCode.offset_out_of_range:
                    raise
                if not await self._start.mend(history):  # else the next read knows whether it was deleted
                    raise
        except Throttled as throttled:
            into.throttle_ms = max(into.throttle_ms, throttled.throttle_ms)
        except Halt as halt:
            log.error(
                "can't read an old offset",
                topic=self.place.topic,
                physical_partition=self.place.partition,
                cause=str(halt),
            )
            into.fail(cursor, ErrorCode.kafka_storage_error)
        except CLUSTER_FAULTS:
            into.fail(cursor, ErrorCode.not_leader_or_follower)
        return None

    def load_bytes(self, lanes: int) -> int:
        cache = self._services.cache
        return int(cache.unshared_block_bytes if lanes >= self._all_lanes() else cache.block_bytes)

    def read_ahead(self, cursors: Collection[Cursor], client_id: str | None) -> None:
        history, size = self._history, self.load_bytes(len(cursors))
        if history is not None and self._services.cache.can_read_ahead(size):
            cursor = lane_reads.furthest_behind(history, cursors)
            is_quiet = self._quiet_reads().may_help(cursor.lane, cursor.expected, len(cursors))
            if not is_quiet and cursor.expected < history.ledger.counters.get(cursor.lane, 0):
                history.read_ahead(cursor.lane, cursor.expected, size, client_id)

    async def offsets_at(
        self, lanes: Collection[VirtualPartition], position: int
    ) -> dict[VirtualPartition, VirtualOffset]:
        history = self._loaded()
        with halt_as_error():
            async with history.turn_to_read():
                found = await history.counters_at(PhysicalOffset(max(position, history.origin.position)))
        return {lane: max(found.counters.get(lane, _ZERO), self.appender.earliest(lane)) for lane in lanes}

    async def find_times(self, searches: Collection[TimeSearch]) -> None:
        with halt_as_error():
            await find_times(self._quiet_reads(), searches)

    async def floors_by_size(self, limits: dict[VirtualPartition, float]) -> Counters:
        return await self._quiet_reads().floors_by_size(limits)

    def lanes_touched(self, producer_id: int) -> Collection[VirtualPartition]:
        return self._loaded().ledger.touched.get(producer_id, ())

    def has_open_transaction(self) -> bool:
        return self._history is not None and bool(self._history.ledger.unstable)

    def last_batch(self, lane: VirtualPartition, producer_id: int) -> tuple[Landed, int] | None:
        ledger = self._loaded().ledger
        producer = ledger.producers.get(producer_id)
        if (last := producer.last(lane) if producer else None) is None:
            return None
        return last, ledger.touched.get(producer_id, {}).get(lane, -1)

    # What the tailer calls.

    is_remapped = True

    @property
    def position(self) -> int:
        return -1 if self._history is None else self._history.ledger.position

    @property
    def last_epoch(self) -> int:
        return self._loaded().ledger.leader_epoch

    def receive(self, fetched: Fetched) -> None:
        self._high_watermark = fetched.high_watermark
        self.note_log_start(fetched.log_start)
        began_at, size, records = self.position, 0, fetched.view()
        try:
            while size < len(records) and (folded := self._fold(records, size)):
                size += folded
        except Halt as halt:  # the loader reads the batch again, and halts only if it is still bad
            log.warning("can't count a batch; reading it again", topic=self.place.topic, cause=str(halt))
            self.lost_place()
        self._progress.advance(self.position)
        self._saver.folded_bytes += size
        if began_at < self.position < self._high_watermark and not self.appender.has_batches_in_flight:
            self._leap(size / (self.position - began_at))

    def interrupted(self) -> None:
        self.generation += 1
        self._wake(self._watchers)

    def lost_place(self) -> None:
        """What was counted is saved first, so that every replica, and a repair, finds the same fault."""
        self._start_loading(self._loaded().ledger)

    def topic_gone(self) -> None:
        self._on_gone()

    def _fold(self, records: memoryview, at: int) -> int:
        """Returns how many bytes it has taken."""
        history = self._loaded()
        ledger, tail, row = history.ledger, history.open_tail(), Row()
        unstable, known = ledger.unstable, tail.count
        folded = fold(ledger, records, at, tail, INT64_MAX)
        self.appender.observe(folded, tail, known)
        for index in range(known, tail.count):
            tail.read_row(index, row)
            self._announce(row)
        history.seal_tail(tail)
        for event in folded.events:
            if isinstance(event, Aborted):
                history.mark(event)
            elif isinstance(event, Reset):  # all that is known of earlier offsets is void
                self._take(ledger)
            elif isinstance(event, Bounded):
                self._wake([*event.floors, *event.closed])
                for traffic in (self.written, self.served):
                    retire(traffic, event.closed)
        if ledger.unstable is not unstable:
            self._wake([lane for lane, first in unstable.items() if ledger.unstable.get(lane) != first])
        return folded.size

    def _leap(self, bytes_per_record: float) -> None:
        """A ledger that lags far behind what another replica has saved is loaded anew, once for each save.

        At format level 1, the first release may have saved it without some producers.
        """
        if not self._services.store.state.is_packed:
            return
        saved = self._saver.saved
        behind = (saved.whole_position - max(self.position, self._leapt_to)) * bytes_per_record
        if behind > _LEAP_BYTES and behind > _LOG_BYTES_PER_SAVED_BYTE * saved.size:
            self._leapt_to = saved.whole_position
            self._start_loading(None)

    def _is_idle(self) -> bool:
        return now() - self._last_used > _IDLE_SECONDS and not self._watchers

    def _must_be_saved(self) -> bool:
        """Once retention has passed what is saved, this ledger may be all that knows."""
        return self._is_idle() or max(self._saver.saved.whole_position, 0) < self.appender.log_start

    def _announce(self, row: Row) -> None:
        traffic = self.written[row.lane]
        traffic.count(row.records, row.size)
        for cursor in self._watchers.get(row.lane, ()):
            cursor.wake()

    def _wake(self, lanes: Iterable[VirtualPartition]) -> None:
        for lane in lanes:
            for cursor in self._watchers.get(lane, ()):
                cursor.wake()

    def _all_lanes(self) -> int:
        """A pool's lanes that were never written to don't count."""
        is_counted = self.is_pool and self._history is not None
        return max(len(self._loaded().ledger.counters), MOST_LANES + 1) if is_counted else self._lanes

    def _begin_indexing(self, ledger: Ledger) -> None:
        is_allowed = self._services.store.state.levels.active >= POOL_LEVEL and not ledger.scope.is_keyed
        if self.appender.indexer is None and is_allowed and (self.is_pool or self._lanes > 1):
            self.appender.indexer = Indexer(ledger)

    def _quiet_reads(self) -> QuietReads:
        self._quiet = self._quiet or QuietReads(self._loaded(), self._scanner)
        return self._quiet

    def _loaded(self) -> History:
        if self._history is None:
            raise self._unavailable()
        return self._history

    def _unavailable(self) -> KafkaError:
        if self.halt:
            return KafkaError(ErrorCode.kafka_storage_error, f"kremap refuses this partition: {self.halt}")
        return KafkaError(ErrorCode.not_leader_or_follower, "the proxy is catching up with this partition")

    # Changes of state.

    def _enter(self, state: State, ledger: Ledger | None = None, halt: Halt | None = None) -> None:
        assert state in NEXT[self._state], (self._state, state)
        was_in_use, self._state, self.halt = self.in_use, state, halt
        self._services.cache.partitions += self.in_use - was_in_use
        if self._loading and state not in ("following", "halted"):
            self._loading.cancel()
        self._behind_until = -1
        self._take(ledger)
        if ledger is None:
            self._services.tailer.unfollow(self)
        else:
            self._services.tailer.follow(self)
        self._progress.interrupt()

    def _take(self, ledger: Ledger | None) -> None:
        if self._history is not None:
            self._history.close()
            self.interrupted()
        self._history = None if ledger is None else new_history(ledger, self._scanner, self._services)
        self.appender.ledger, self.appender.at_log_start = ledger, {}
        self._quiet = self.appender.indexer = None
        if self._history is not None:
            self._history.log_start = self.appender.log_start
            self._begin_indexing(self._history.ledger)

    def _start_loading(self, unsaved: Ledger | None) -> None:
        self._enter("loading")
        self._loading = spawn(self._load(unsaved))

    async def _load(self, unsaved: Ledger | None) -> None:
        try:
            ledger, self.appender.log_start = await self._loader.load(unsaved)
        except TopicGone:
            self._on_gone()
        else:
            self._enter("following", ledger)

    def _halted(self, halt: Halt) -> None:
        self._enter("halted", halt=halt)
