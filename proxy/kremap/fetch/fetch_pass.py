"""One look at the lanes of a fetch session that may have news."""

import asyncio
from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice

from kremap.access.gate import Fault, Gate
from kremap.fetch.session import Cursor, Session
from kremap.log.block import Block
from kremap.log.ledger import Halt, Placed
from kremap.storage.cache import Cache
from kremap.storage.history import History
from kremap.storage.packed import Partition
from kremap.telemetry import metrics
from kremap.telemetry.logs import log
from kremap.upstream.requests import EARLIEST, grouped, offset
from kremap.upstream.tasks import CLUSTER_FAULTS, now
from kremap.wire.batch import filler_at
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.fetch import OPEN_SESSION, Fetched, FetchRequest
from kremap.wire.primitives import Buffer

_ENOUGH_BYTES = 3_500_000  # the socket takes that at once, so it goes out while the next is read
_LOADS_AT_ONCE = 16
_LOADING_SECONDS = 0.25  # after this, what is at hand goes out without the lanes that are still missing
_NOT_READY = Fault(ErrorCode.not_leader_or_follower)

Lanes = dict[Partition, Collection[Cursor]]


class Reading:
    def __init__(self, gate: Gate, session: Session, request: FetchRequest, cache: Cache) -> None:
        """A response takes no further physical partition once it has enough bytes, and never twice that.

        Small responses keep a replay's blocks in the cache, and let the client work while more are read.
        """
        self.answers: dict[Cursor, Fetched] = {}
        self.size = 0
        self.has_errors = False
        self._served: list[tuple[Cursor, list[Placed]]] = []  # what the answers hold
        self._gate = gate
        self._cache = cache
        self._is_replay = False  # a lane has more than the cache holds
        self._session = session
        self._request = request
        self._committed = request.read_committed
        self._hits = 0
        enough = min(cache.response_bytes, _ENOUGH_BYTES)
        self._max_bytes = min(request.max_bytes, max(2 * enough, request.min_bytes))
        self._enough = min(self._max_bytes, max(enough, request.min_bytes))

    async def run(self) -> None:
        lanes = await self._admit()
        if self._request.session_epoch <= OPEN_SESSION and self._request.max_bytes <= self._enough:
            lanes = self._in_request_order(lanes)
        line, began = deque(lanes.items()), now()
        missing = self._serve(line, {})
        while missing and not self._is_full() and not (self.size and now() - began > _LOADING_SECONDS):
            chosen = dict(islice(missing.items(), self._loads_that_fit(missing)))
            held = self.size + sum([self._block_bytes(each, len(chosen[each])) for each in chosen])
            self._cache.loading += held
            try:
                loaded = await asyncio.gather(*(self._load(*item) for item in chosen.items()))
            finally:
                self._cache.loading -= held
            line.extendleft(reversed(missing.items()))
            missing = self._serve(
                line, {each: block for each, block in zip(chosen, loaded, strict=True) if block}
            )

    def account(self) -> None:
        """The answers are going out."""
        first_served = 0
        for cursor, batches in self._served:
            if cursor.partition and self.answers[cursor].records:
                self._session.put_last(cursor)
                traffic = cursor.partition.served[cursor.lane]
                for placed in batches:
                    traffic.count(placed)
                    first_served += 0 if placed.served else len(placed.data)
                    placed.served = True
        if self._served:
            metrics.cache_hits.value += self._hits
            metrics.wanted_bytes.value += first_served
            metrics.partitions_remapped.value += len(self._served)
            metrics.offsets_translated.value += len(self._served)

    def read_ahead(self) -> None:
        """While the client works on this response, loads the blocks for the next two.

        A response ends only past its limit, so blocks for one would leave it waiting for its last.
        """
        room = 2 * self._enough if self._is_replay else 0
        smallest = room // _LOADS_AT_ONCE
        for partition, cursors in self._session.stirred.items():
            if room <= 0:
                break
            block_bytes = self._block_bytes(partition, len(cursors))
            room -= max(block_bytes, smallest)
            if partition.history is None or not self._cache.can_read_ahead(block_bytes):
                continue
            cursor = _furthest_behind(partition, cursors)
            if cursor.expected < partition.end(cursor.lane, True):
                partition.history.read_ahead(cursor.lane, cursor.expected, block_bytes)

    def _loads_that_fit(self, missing: Lanes) -> int:
        partition, cursors = next(iter(missing.items()))
        room = min(self._enough - self.size, self._cache.response_bytes)
        blocks = room // self._block_bytes(partition, len(cursors))
        return min(max(blocks, 0) + 1, _LOADS_AT_ONCE)

    def _block_bytes(self, partition: Partition, lanes: int) -> int:
        has_all = lanes == partition.topic.remapper.compression_ratio
        return self._cache.unshared_block_bytes if has_all else self._cache.block_bytes

    def _is_full(self) -> bool:
        return self.size > 0 and self.size >= self._enough

    async def _admit(self) -> Lanes:
        """Answers the lanes that this client can't read here and now, and returns the others."""
        gate, session = self._gate, self._session
        unproven = [
            cursor.partition
            for cursors in session.topics.values()
            if (cursor := next((each for each in cursors.values() if each.partition), None))
            and cursor.partition
            and not gate.may_read(cursor.partition.topic)
        ]
        denied = await gate.prove_read(unproven) if unproven else {}
        for cursor in session.cursors() if denied else ():
            if cursor.partition and cursor.partition.topic in denied:
                cursor.wake()
        lanes: Lanes = dict(session.stirred)
        faults = {each: denied[each.topic] for each in lanes if each.topic in denied} if denied else {}
        if doubtful := self._doubtful(lanes, faults):
            faults |= await gate.barrier(doubtful)
            for partition in lanes.keys() - doubtful - faults.keys():
                if not gate.is_open(partition):  # it was when asked: the next look runs a barrier
                    del lanes[partition]
                    session.stir()
        for partition, fault in faults.items():
            for cursor in lanes.pop(partition):
                self._fail(cursor, fault)
        return lanes

    def _in_request_order(self, lanes: Lanes) -> Lanes:
        """A client that names every partition and limits the response itself chooses which come first."""
        topics = self._session.topics
        listed = (topics[key][wanted.partition] for key, rows in self._request.topics for wanted in rows)
        stirred = {cursor for cursors in lanes.values() for cursor in cursors}
        pairs = [
            (each.partition, each) for each in dict.fromkeys(listed) if each in stirred and each.partition
        ]
        return dict(grouped(sorted(pairs, key=lambda pair: not _has_more(*pair))))

    def _doubtful(self, lanes: Lanes, faults: dict[Partition, Fault]) -> list[Partition]:
        return [
            each for each, cursors in lanes.items() if each not in faults and self._in_doubt(each, cursors)
        ]

    def _in_doubt(self, partition: Partition, cursors: Collection[Cursor]) -> bool:
        """Whether the client may know more than the ledger does."""
        if not self._gate.is_open(partition):
            return True
        if self._session.checked.get(partition) == partition.generation:
            return False
        epoch, counters = self._gate.leader_epoch(partition), partition.loaded.ledger.counters
        for cursor in cursors:  # as a loop, it compiles to far less
            if cursor.wanted.leader_epoch > epoch or cursor.wanted.offset > counters.get(cursor.lane, 0):
                return True
        self._session.checked[partition] = partition.generation
        return False

    def _serve(
        self, line: deque[tuple[Partition, Collection[Cursor]]], loaded: dict[Partition, Block]
    ) -> Lanes:
        """Answers the lanes that it can from memory, and returns those whose next batch is not there.

        An incremental response needn't name every lane. So once it is full, or the missing blocks are as
        many as will be loaded at once, the rest stay in the line.
        """
        missing: Lanes = {}
        while line:
            has_room = not self._is_full()
            if self._request.session_epoch > OPEN_SESSION and (
                not has_room or (missing and len(missing) >= self._loads_that_fit(missing))
            ):
                break
            partition, cursors = line.popleft()
            is_open = self._gate.is_open(partition)
            epoch, block = self._gate.leader_epoch(partition) if is_open else -1, loaded.get(partition)
            unserved = []
            for cursor in list(cursors):  # a lane that is calmed leaves them
                if self.has_errors and cursor in self.answers and self.answers[cursor].error:
                    continue
                if not is_open:
                    self._fail(cursor, _NOT_READY)
                elif cursor.wanted.leader_epoch != epoch and (
                    fault := self._gate.check_epoch(partition, cursor.wanted.leader_epoch)
                ):
                    self._fail(cursor, fault)
                elif not self._answer(cursor, partition, block, has_room):
                    unserved.append(cursor)
            if unserved:
                missing[partition] = unserved
        return missing

    def _answer(self, cursor: Cursor, partition: Partition, loaded: Block | None, has_room: bool) -> bool:
        lane, wanted, committed = cursor.lane, cursor.wanted, self._committed
        earliest, end, stable = partition.earliest(lane), partition.end(lane), partition.end(lane, True)
        if not earliest <= wanted.offset <= end:
            self._fail(cursor, Fault(ErrorCode.offset_out_of_range))
            return True
        limit = stable if committed else end
        records: list[Buffer] | None = []
        if wanted.offset >= limit:
            self._session.calm(cursor)
        elif has_room:
            records = self._collect(cursor, partition.loaded, limit, loaded)
        self.answers[cursor] = Fetched(
            lane, 0, end, stable, earliest, records or (), () if committed else None
        )
        return records is not None

    def _collect(
        self, cursor: Cursor, history: History, limit: int, loaded: Block | None
    ) -> list[Buffer] | None:
        """The lane's next batches, as far as they fit and are in memory. None if the first is not."""
        lane, position, committed = cursor.lane, cursor.wanted.offset, self._committed
        room = min(cursor.wanted.max_bytes, self._max_bytes - self.size)
        records: list[Buffer] = []
        taken: list[Placed] = []
        follows_aborted = False
        while position < limit:
            block = history.cached(lane, position, committed)
            if block is None and loaded and loaded.holds(lane, position):
                block = loaded
            if block is None:
                self._is_replay = True
                if position == cursor.wanted.offset:
                    return None
                break
            self._hits += block is not loaded
            for placed in block.batches_from(lane, position):
                is_aborted = committed and placed.aborted
                data = filler_at(placed.end - 1) if is_aborted else placed.data
                if is_aborted and follows_aborted:  # one filler stands for the whole run
                    records[-1] = data
                elif placed.offset < limit and (len(data) <= room or not self.size):  # the first always goes
                    records.append(data)
                    room -= len(data)
                    self.size += len(data)
                else:
                    limit = position
                    break
                if not is_aborted:
                    taken.append(placed)
                position, follows_aborted = placed.end, is_aborted
                if position >= limit:
                    break
        if records:
            cursor.expected = position
            self._served.append((cursor, taken))
        return records

    async def _load(self, partition: Partition, cursors: Collection[Cursor]) -> Block | None:
        """Reads the block for the lane that is furthest behind, which the others will likely need too."""
        cursor, block_bytes = _furthest_behind(partition, cursors), self._block_bytes(partition, len(cursors))
        try:
            try:
                return await partition.loaded.load(
                    cursor.lane, cursor.wanted.offset, committed=self._committed, block_bytes=block_bytes
                )
            except KafkaError as error:
                if error.code == ErrorCode.offset_out_of_range:  # retention was quicker
                    partition.note_log_start(await offset(self._gate.cluster, partition.place, EARLIEST))
                raise
        except Halt as halt:
            log.error(
                "can't read an old offset",
                topic=partition.topic.name,
                physical_partition=partition.place.partition,
                cause=str(halt),
            )
            self._fail(cursor, Fault(ErrorCode.kafka_storage_error))
        except CLUSTER_FAULTS:
            self._fail(cursor, _NOT_READY)
        return None

    def _fail(self, cursor: Cursor, fault: Fault) -> None:
        self.answers[cursor] = Fetched(cursor.lane, fault.error, leader=fault.leader)
        self.has_errors = True


def _furthest_behind(partition: Partition, cursors: Iterable[Cursor]) -> Cursor:
    return min(cursors, key=lambda each: each.expected / max(partition.end(each.lane), 1))


def _has_more(partition: Partition, cursor: Cursor) -> bool:
    return partition.history is not None and cursor.wanted.offset < partition.end(cursor.lane)
