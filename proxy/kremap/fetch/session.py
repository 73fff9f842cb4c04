"""What one connection is fetching, and which of those partitions may have news. It does no I/O.

This serves as an incremental fetch session (KIP-227) for clients that ask for one. For those that don't, it
still lasts from one Fetch to the next, so that an idle partition that is asked for again costs little.
"""

import random
from collections.abc import Callable, Iterator

from kremap.control.routes import Remapped, Route
from kremap.mapping import VirtualPartition
from kremap.storage.cursors import Cursor
from kremap.storage.lanes import Barrier, LaneLog
from kremap.wire import fetch
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.fetch import Fetched, FetchPartition, FetchRequest
from kremap.wire.primitives import TopicKey

Topics = list[tuple[TopicKey, list[Fetched]]]

# A broker finds these before it reads. It lists them last, and still waits for the other partitions.
UNREADABLE = frozenset(
    (ErrorCode.unknown_topic_or_partition, ErrorCode.unknown_topic_id, ErrorCode.topic_authorization_failed)
)


class SessionCursor(Cursor):
    def __init__(self, session: "Session", key: TopicKey, wanted: FetchPartition) -> None:
        super().__init__(wanted)
        self.session = session
        self.key = key
        self.log: LaneLog | None = None  # if it is a lane of a remapped topic
        self.reported: Fetched | None = None  # the last answer, without its records

    def would_be_news(self, fetched: Fetched) -> bool:
        """Whether an answer tells the client anything."""
        last = self.reported
        if (
            last is None
            or fetched.records
            or fetched.error
            or fetched.diverging
            or fetched.preferred_replica >= 0
        ):
            return True
        return bool(
            last.error
            or last.high_watermark != fetched.high_watermark
            or last.last_stable != fetched.last_stable
            or last.log_start != fetched.log_start
        )

    def is_news(self, fetched: Fetched) -> bool:
        """From now on it counts as told."""
        if is_news := self.would_be_news(fetched):
            self.reported = Fetched(
                fetched.partition,
                fetched.error,
                fetched.high_watermark,
                fetched.last_stable,
                fetched.log_start,
            )
        return is_news

    def without_news(self, committed: bool) -> Fetched:
        """The row for a response that must name it. A lane is never shown with unknown offsets."""
        last = self.reported
        if last is None or last.error:
            return Fetched(self.wanted.partition, 0 if self.log is None else ErrorCode.not_leader_or_follower)
        return Fetched(
            self.wanted.partition,
            0,
            last.high_watermark,
            last.last_stable,
            last.log_start,
            (),
            () if committed else None,
        )

    def wake(self) -> None:
        if self.log is not None:
            self.session.dirty.setdefault(self.log, {})[self] = None
            self.session.notify()

    def attach(self, log: LaneLog | None) -> None:
        if (old := self.log) is not None:
            old.unwatch(self)
            self.session.mark_clean(self)
            self.session.checked.pop(old, None)
        self.log, self.reported = log, None
        if log is None:
            self.session.unattached[self] = None
        else:
            self.session.checked.pop(log, None)
            self.session.unattached.pop(self, None)
            log.watch(self)
            self.wake()


class Session:
    """Every lane whose last answer may be out of date is in `dirty`."""

    def __init__(self, on_news: Callable[[], None]) -> None:
        self.id = 0  # none has been granted
        self.topics: dict[TopicKey, dict[int, SessionCursor]] = {}
        self.routes: dict[TopicKey, Route] = {}
        # Both are ordered sets. Lanes are kept by physical partition, to be served from the same blocks.
        self.dirty: dict[LaneLog, dict[SessionCursor, None]] = {}  # next first
        self.unattached: dict[SessionCursor, None] = {}  # pass-through partitions, and those that are errors
        self.barriers: dict[LaneLog, Barrier] = {}
        # Where no lane asks for more than the ledger knows, with the generation in which that was seen.
        self.checked: dict[LaneLog, int] = {}
        self.starved: tuple[LaneLog, int] | None = None  # a lane that the last response had no place for
        self.has_news = False  # since the last fetch pass
        self._on_news = on_news
        self._epoch = 0
        self._read_committed = self._is_by_id = False

    def cursors(self) -> Iterator[SessionCursor]:
        return (cursor for cursors in self.topics.values() for cursor in cursors.values())

    def update(self, request: FetchRequest, is_by_id: bool) -> bool:
        """Takes in a request. Returns whether it is a full one, whose response names every partition."""
        is_full = request.session_epoch in (fetch.OPEN_SESSION, fetch.NO_SESSION)
        if is_full:
            self.id = random.randrange(1, 2**31) if request.session_epoch == fetch.OPEN_SESSION else 0
            self._epoch, self._is_by_id = 1, is_by_id
            dropped = self._unlisted(request)
        else:
            if not self.id or request.session_id != self.id:
                raise KafkaError(ErrorCode.fetch_session_id_not_found)
            if request.session_epoch != self._epoch:
                raise KafkaError(ErrorCode.invalid_fetch_session_epoch)
            if is_by_id != self._is_by_id:
                raise KafkaError(ErrorCode.fetch_session_topic_id_error)
            self._epoch = self._epoch % (2**31 - 1) + 1
            dropped = [(key, index) for key, indexes in request.forgotten for index in indexes]
        for key, rows in request.topics:
            self._want(key, rows)
        for key, index in dropped:
            self._drop(key, index)
        if not is_full and not self.topics:  # a session ends with its last partition
            return self.update(request._replace(session_epoch=fetch.NO_SESSION), is_by_id)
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
        for cursor in list(self.unattached):
            if isinstance(route := routes[cursor.key], Remapped):
                if log := route.log_of(index := cursor.wanted.partition):
                    cursor.lane = VirtualPartition(route.lanes[index])
                cursor.attach(log)

    def barrier_of(self, log: LaneLog) -> Barrier | None:
        """The log's last barrier, if that still holds."""
        barrier = self.barriers.get(log)
        return barrier if barrier is not None and barrier.generation == log.generation else None

    def mark_clean(self, cursor: SessionCursor) -> None:
        """There is nothing to say of this lane until something wakes it."""
        if cursor.log is not None and (lanes := self.dirty.get(cursor.log)):
            lanes.pop(cursor, None)
            if not lanes:
                del self.dirty[cursor.log]

    def put_last(self, cursor: SessionCursor) -> None:
        """It was served, so the others come first if the next response is full too."""
        if cursor.log is not None and cursor in (lanes := self.dirty.get(cursor.log, {})):
            lanes[cursor] = lanes.pop(cursor)
            self.dirty[cursor.log] = self.dirty.pop(cursor.log)

    def notify(self) -> None:
        if not self.has_news:
            self.has_news = True
            self._on_news()

    def report(self, answers: dict[SessionCursor, Fetched], full: FetchRequest | None) -> Topics:
        """The response to a `full` request names every partition, and an incremental one those with news."""
        news: dict[TopicKey, list[Fetched]] = {}
        key: TopicKey | None = None
        for cursor, fetched in answers.items():
            if cursor.is_news(fetched) and full is None:
                if cursor.key is not key:  # hashing a topic's id is slow
                    key = cursor.key
                    listed = news.setdefault(key, [])
                listed.append(fetched)
        return list(news.items()) if full is None else self._in_order(answers, full)

    def _in_order(self, answers: dict[SessionCursor, Fetched], request: FetchRequest) -> Topics:
        """Each partition where the request first names it. A topic is listed again if others come between."""
        named: dict[SessionCursor, Fetched] = {}
        last: dict[SessionCursor, Fetched] = {}
        for key, rows in request.topics:
            cursors = self.topics.get(key, {})
            for wanted in rows:
                cursor = cursors[wanted.partition]
                fetched = answers.get(cursor) or cursor.without_news(self._read_committed)
                (last if fetched.error and fetched.error in UNREADABLE else named)[cursor] = fetched
        named.update(sorted(last.items(), key=_has_known_id))
        topics: Topics = []
        previous: TopicKey | None = None
        for cursor, fetched in named.items():
            if cursor.key is not previous:
                previous = cursor.key
                listed: list[Fetched] = []
                topics.append((cursor.key, listed))
            listed.append(fetched)
        return topics

    def clear(self) -> None:
        for cursor in list(self.cursors()):
            self._drop(cursor.key, cursor.wanted.partition)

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
                cursor = cursors[wanted.partition] = SessionCursor(self, key, wanted)
                self.unattached[cursor] = None
            elif cursor.wanted != wanted:
                cursor.wanted, cursor.expected = wanted, wanted.offset
                if cursor.log is not None:
                    self.checked.pop(cursor.log, None)
                cursor.wake()

    def _drop(self, key: TopicKey, index: int) -> None:
        if cursor := self.topics.get(key, {}).pop(index, None):
            cursor.attach(None)
            del self.unattached[cursor]
            if not self.topics[key]:
                del self.topics[key]


def _has_known_id(answer: tuple[SessionCursor, Fetched]) -> bool:
    return answer[1].error != ErrorCode.unknown_topic_id
