"""The tailer's fetch session with one broker. Only what changed is sent, once the broker has granted one."""

import asyncio
from typing import TYPE_CHECKING, Protocol

from kremap.broker.cluster import Place
from kremap.broker.connection import Connection, Unreachable
from kremap.broker.tasks import now, spawn
from kremap.telemetry import metrics
from kremap.telemetry.logs import log
from kremap.wire import fetch
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, ErrorCode, KafkaError, error_name, is_retriable
from kremap.wire.fetch import Fetched, FetchRequest, Wanted
from kremap.wire.primitives import TopicKey

if TYPE_CHECKING:
    from kremap.broker.tailer import Tailer

# A partition that comes into use joins when the poll turns around, and its first write waits for that. So
# the poll is short, and shorter still after one has joined: a producer that moves on will bring the next.
_POLL_MS, _EAGER_POLL_MS = 100, 5
_EAGER_SECONDS = 1
_PARTITION_BYTES = 2**20
_RESPONSE_BYTES = 6 * 2**20  # all that one producer has in flight


class Follower(Protocol):
    @property
    def is_remapped(self) -> bool:
        """Or else it is one of the proxy's own topics."""

    @property
    def place(self) -> Place: ...

    @property
    def position(self) -> int: ...

    @property
    def last_epoch(self) -> int:
        """The leader epoch of the last batch received, by which the broker detects truncation."""

    def receive(self, fetched: Fetched) -> None:
        """Takes what follows `position`, which may be nothing."""

    def interrupted(self) -> None:
        """The leader changed or can't be reached. The tailer will carry on by itself."""

    def lost_place(self) -> None:
        """The log has no such position, or not the same records before it. The tailer has let go."""

    def topic_gone(self) -> None:
        """The tailer has let go."""


class _Seat:
    """A follower in a poll. Its place stays the same for as long as it is there."""

    def __init__(self, follower: Follower, leader_epoch: int) -> None:
        self.follower = follower
        self.place = follower.place
        self.topic = self.place.topic_id.int  # which is quicker to hash than the id
        self.leader_epoch = leader_epoch  # under which it was assigned
        self.position = -1  # that was last asked for
        self.is_taken = True


class Poll:
    def __init__(self, tailer: "Tailer", broker_id: int) -> None:
        self._tailer = tailer
        self._broker_id = broker_id
        self._seats: dict[Follower, _Seat] = {}
        self._changed: list[_Seat] = []
        self._asked: dict[TopicKey, dict[int, _Seat]] = {}  # the broker's view
        self._removed = False
        self._eager_until = 0.0
        self._session = 0, fetch.OPEN_SESSION
        self._task: asyncio.Task[None] | None = None

    def add(self, follower: Follower, leader_epoch: int) -> None:
        seat = self._seats[follower] = _Seat(follower, leader_epoch)
        self._changed.append(seat)
        self._eager_until = now() + _EAGER_SECONDS
        if self._task is None or self._task.done():
            self._task = spawn(self._run())

    def remove(self, follower: Follower) -> None:
        self._seats.pop(follower).is_taken = False
        self._removed = True

    async def _run(self) -> None:
        self._session = self._session[0], fetch.OPEN_SESSION
        try:
            connection = await self._tailer.cluster.connection(self._broker_id, "tail")
            while self._seats:
                await self._poll(connection)
        except (Unreachable, KafkaError, BadFrame) as error:
            if self._seats:
                log.warning(
                    "lost the tail of a broker; reconnecting", broker=self._broker_id, cause=str(error)
                )
        finally:
            for follower in list(self._seats):
                self._tailer.reassign(follower)

    async def _poll(self, connection: Connection) -> None:
        version = connection.best_version(Api.FETCH)
        request = self._next_request(version >= fetch.FIRST_WITH_TOPIC_IDS)
        response = await connection.fetch(version, request)
        if response.error or not response.session_id:
            self._session = 0, fetch.OPEN_SESSION
        else:
            self._session = response.session_id, request.session_epoch % (2**31 - 1) + 1
        for key, partitions in response.topics:
            self._hand_out(self._asked.get(key, {}), partitions)
        # Even with no throttle: the clients that this has woken are served before the broker is asked again.
        await asyncio.sleep(response.throttle_ms / 1000)

    def _next_request(self, by_id: bool) -> FetchRequest:
        session_id, epoch = self._session
        if epoch == fetch.OPEN_SESSION:
            self._asked, self._changed = {}, list(self._seats.values())
        by_topic: dict[int, list[_Seat]] = {}
        for seat in self._changed:
            if seat.is_taken:
                by_topic.setdefault(seat.topic, []).append(seat)
        topics = [self._ask_for(seats, by_id) for seats in by_topic.values()]
        forgotten = self._forget_removed() if self._removed else []
        self._changed, self._removed = [], False
        wait_ms = _EAGER_POLL_MS if now() < self._eager_until else _POLL_MS
        return FetchRequest(topics, wait_ms, 1, _RESPONSE_BYTES, False, session_id, epoch, forgotten)

    def _ask_for(self, seats: list[_Seat], by_id: bool) -> tuple[TopicKey, list[Wanted]]:
        key, rows = seats[0].place.key(by_id=by_id), []
        asked = self._asked.setdefault(key, {})
        for seat in seats:
            index, seat.position = seat.place.partition, seat.follower.position
            asked[index] = seat
            rows.append(
                Wanted(index, seat.leader_epoch, seat.position, seat.follower.last_epoch, _PARTITION_BYTES)
            )
        return key, rows

    def _forget_removed(self) -> list[tuple[TopicKey, list[int]]]:
        forgotten = []
        for key, asked in list(self._asked.items()):
            if gone := [index for index, seat in asked.items() if not seat.is_taken]:
                forgotten.append((key, gone))
            for index in gone:
                del asked[index]
            if not asked:
                del self._asked[key]
        return forgotten

    def _hand_out(self, asked: dict[int, _Seat], partitions: list[Fetched]) -> None:
        counted = 0
        for fetched in partitions:
            seat = asked.get(fetched.partition)
            if seat is not None and seat.is_taken and seat.follower.position == seat.position:
                counted += len(fetched.records[0]) if fetched.records and seat.follower.is_remapped else 0
                self._deliver(seat, fetched)
        metrics.fetched_bytes.value += counted

    def _deliver(self, seat: _Seat, fetched: Fetched) -> None:
        follower = seat.follower
        if not (fetched.error or fetched.diverging):
            if fetched.records:
                self._changed.append(seat)
            follower.receive(fetched)
        elif fetched.diverging or fetched.error == ErrorCode.offset_out_of_range:
            self._tailer.unfollow(follower)
            follower.lost_place()
        else:
            if not is_retriable(fetched.error):
                log.error("can't read a topic", topic=seat.place.topic, error=error_name(fetched.error))
            self._tailer.reassign(follower)
