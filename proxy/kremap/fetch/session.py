"""What one connection is fetching, and which of those partitions may have news.

This serves as an incremental fetch session (KIP-227) for clients that ask for one. For those that don't, it
still lasts from one Fetch to the next, so that an idle partition that is asked for again costs little.
"""

import asyncio
import random
from collections.abc import Iterator

from kremap.control.routes import Remapped, Route
from kremap.mapping import VirtualPartition
from kremap.storage.packed import Partition
from kremap.wire import fetch
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.fetch import Fetched, FetchPartition, FetchRequest
from kremap.wire.primitives import TopicKey

Topics = list[tuple[TopicKey, list[Fetched]]]


class Cursor:
    """A client's place in one partition, as the client knows it."""

    def __init__(self, session: "Session", key: TopicKey, wanted: FetchPartition) -> None:
        self.session = session
        self.key = key
        self.wanted = wanted
        self.lane = VirtualPartition(wanted.partition)
        self.partition: Partition | None = None  # if it is a lane of a remapped topic
        self.expected = wanted.offset  # the offset that it will likely ask for next
        self.reported: Fetched | None = None  # the last answer, without its records

    def is_news(self, fetched: Fetched) -> bool:
        """Whether an answer tells the client anything. From now on it counts as told."""
        last = self.reported
        self.reported = Fetched(
            fetched.partition, fetched.error, fetched.high_watermark, fetched.last_stable, fetched.log_start
        )
        if fetched.records or fetched.error or fetched.diverging or fetched.preferred_replica >= 0:
            return True
        return last != self.reported

    def without_news(self) -> Fetched:
        return self.reported if self.reported and not self.reported.error else Fetched(self.lane)

    def wake(self) -> None:
        if self.partition:
            self.session.stirred.setdefault(self.partition, {})[self] = None
            self.session.stir()

    def attach(self, partition: Partition | None) -> None:
        if old := self.partition:
            old.unwatch(self.lane, self)
            self.session.calm(self)
            self.session.checked.pop(old, None)
        self.partition, self.reported = partition, None
        if partition:
            self.session.checked.pop(partition, None)
            self.session.others.pop(self, None)
            partition.watch(self.lane, self)
            self.wake()
        else:
            self.session.others[self] = None


class Session:
    def __init__(self) -> None:
        self.id = 0  # none has been granted
        self.topics: dict[TopicKey, dict[int, Cursor]] = {}
        self.routes: dict[TopicKey, Route] = {}
        # Both are ordered sets. Lanes are kept by physical partition, to be served from the same blocks.
        self.stirred: dict[Partition, dict[Cursor, None]] = {}  # the lanes to look at, next first
        self.others: dict[Cursor, None] = {}  # what is no lane: it passes through, or is an error
        # Where no lane asks for more than the ledger knows, with the generation in which that was seen.
        self.checked: dict[Partition, int] = {}
        self.has_news = False  # since the last look
        self._waiter: asyncio.Future[None] | None = None
        self.is_ending = False  # the connection is, so no fetch should wait
        self._epoch = 0
        self._read_committed = False

    def cursors(self) -> Iterator[Cursor]:
        return (cursor for cursors in self.topics.values() for cursor in cursors.values())

    def update(self, request: FetchRequest) -> bool:
        """Takes in a request. Returns whether it is a full one, whose response names every partition."""
        is_full = request.session_epoch in (fetch.OPEN_SESSION, fetch.NO_SESSION)
        if is_full:
            self.id = random.randrange(1, 2**31) if request.session_epoch == fetch.OPEN_SESSION else 0
            self._epoch = 1
            dropped = self._unlisted(request)
        else:
            if not self.id or request.session_id != self.id:
                raise KafkaError(ErrorCode.fetch_session_id_not_found)
            if request.session_epoch != self._epoch:
                raise KafkaError(ErrorCode.invalid_fetch_session_epoch)
            self._epoch = self._epoch % (2**31 - 1) + 1
            dropped = [(key, index) for key, indexes in request.forgotten for index in indexes]
        for key, rows in request.topics:
            self._want(key, rows)
        for key, index in dropped:
            self._drop(key, index)
        if request.read_committed != self._read_committed:
            self._read_committed = request.read_committed
            for cursor in self.cursors():
                cursor.wake()
        return is_full

    def bind(self, routes: dict[TopicKey, Route]) -> None:
        """Ties cursors to lanes: the new ones, and those whose topic is not what it was."""
        for key, cursors in self.topics.items():
            if self.routes.get(key) is not routes[key]:
                for cursor in cursors.values():
                    cursor.attach(None)
        self.routes = routes
        for cursor in list(self.others):
            if isinstance(route := routes[cursor.key], Remapped):
                cursor.attach(route.partition_of(cursor.lane))

    def calm(self, cursor: Cursor) -> None:
        """There is nothing to say of this lane until something wakes it."""
        if cursor.partition and (lanes := self.stirred.get(cursor.partition)):
            lanes.pop(cursor, None)
            if not lanes:
                del self.stirred[cursor.partition]

    def put_last(self, cursor: Cursor) -> None:
        """It was served, so the others come first if the next response is full too."""
        if cursor.partition and cursor in (lanes := self.stirred.get(cursor.partition, {})):
            lanes[cursor] = lanes.pop(cursor)
            self.stirred[cursor.partition] = self.stirred.pop(cursor.partition)

    def end(self) -> None:
        self.is_ending = True
        self.stir()

    def stir(self) -> None:
        if not self.has_news:
            self.has_news = True
            self._end_wait()

    async def await_news(self, seconds: float) -> None:
        if not self.has_news:
            loop = asyncio.get_running_loop()
            self._waiter, timer = loop.create_future(), loop.call_later(seconds, self._end_wait)
            try:
                await self._waiter
            finally:
                timer.cancel()

    def _end_wait(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def report(self, answers: dict[Cursor, Fetched], full: FetchRequest | None) -> Topics:
        """The response to a `full` request names every partition, and an incremental one those with news."""
        news: dict[TopicKey, list[Fetched]] = {}
        key: TopicKey | None = None
        for cursor, fetched in answers.items():
            if cursor.is_news(fetched) and full is None:
                if cursor.key is not key:  # hashing a topic's id is slow
                    key = cursor.key
                    listed = news.setdefault(key, [])
                listed.append(fetched)
        named: dict[TopicKey, dict[Cursor, Fetched]] = {}
        for key, rows in full.topics if full else ():
            cursors, its = self.topics.get(key, {}), named.setdefault(key, {})
            for wanted in rows:
                cursor = cursors[wanted.partition]
                its[cursor] = answers.get(cursor) or cursor.without_news()
        return [*news.items(), *[(key, list(its.values())) for key, its in named.items() if its]]

    def clear(self) -> None:
        for cursor in list(self.cursors()):
            self._drop(cursor.key, cursor.lane)

    def _unlisted(self, request: FetchRequest) -> list[tuple[TopicKey, int]]:
        unlisted = {key: set(cursors) for key, cursors in self.topics.items()}
        for key, rows in request.topics:
            unlisted.get(key, set()).difference_update([wanted.partition for wanted in rows])
        return [(key, index) for key, indexes in unlisted.items() for index in indexes]

    def _want(self, key: TopicKey, rows: list[FetchPartition]) -> None:
        cursors = self.topics.setdefault(key, {}) if rows else {}
        key = next(iter(cursors.values())).key if cursors else key  # all of a topic's share one object
        for wanted in rows:
            cursor = cursors.get(wanted.partition)
            if cursor is None:
                cursor = cursors[wanted.partition] = Cursor(self, key, wanted)
                self.others[cursor] = None
            elif cursor.wanted != wanted:
                cursor.wanted, cursor.expected = wanted, wanted.offset
                if cursor.partition:
                    self.checked.pop(cursor.partition, None)
                cursor.wake()

    def _drop(self, key: TopicKey, index: int) -> None:
        if cursor := self.topics.get(key, {}).pop(index, None):
            cursor.attach(None)
            del self.others[cursor]
            if not self.topics[key]:
                del self.topics[key]
