"""The tailer's fetch session with one broker. Only what changed is sent, once the broker has granted one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from kremap.telemetry import metrics
from kremap.telemetry.logs import log
from kremap.upstream import client_ids
from kremap.upstream.cluster import Cluster, Purpose, TopicPartition
from kremap.upstream.connection import Connection, Unreachable
from kremap.upstream.quotas import Quota
from kremap.upstream.tasks import now, spawn
from kremap.wire import fetch
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, ErrorCode, KafkaError, error_name, is_retriable
from kremap.wire.fetch import Fetched, FetchPartition, FetchRequest
from kremap.wire.primitives import TopicKey

_PARTITION_BYTES = 2**20
_RESPONSE_BYTES = 6 * 2**20  # all that one producer has in flight
_THROTTLED_RESPONSE_SECONDS = 0.25  # a broker sends nothing of a response that is over the quota


class Subscriber(Protocol):
    @property
    def is_remapped(self) -> bool:
        """Or else it is one of the proxy's own topics."""

    @property
    def place(self) -> TopicPartition: ...

    @property
    def position(self) -> int: ...

    @property
    def last_epoch(self) -> int:
        """The leader epoch of the last batch received, by which the broker detects truncation."""

    def receive(self, fetched: Fetched) -> None:
        """Takes what is new to it, which may be nothing. Raises `BadFrame` to have it read again."""

    def interrupted(self) -> None:
        """The leader changed or can't be reached. The tailer will carry on by itself."""

    def lost_place(self) -> None:
        """The log has no such position, or not the same records before it. The tailer has let go."""

    def topic_gone(self) -> None:
        """The tailer has let go."""


class _Subscription:
    """A subscriber in a poll. Its place stays the same for as long as it is there."""

    def __init__(self, subscriber: Subscriber, leader_epoch: int) -> None:
        self.subscriber = subscriber
        self.place = subscriber.place
        self.topic = self.place.topic_id.int  # which is quicker to hash than the id
        self.leader_epoch = leader_epoch  # under which it was assigned
        self.position = -1  # that was last asked for
        self.is_active = True


class Poll:
    def __init__(
        self,
        cluster: Cluster,
        connection_key: tuple[int, Purpose, str],
        turn: Callable[[], Awaitable[int]],
        reassign: Callable[[Subscriber], None],
        unfollow: Callable[[Subscriber], None],
    ) -> None:
        """`turn` comes before each request, and gives its wait in milliseconds.

        The other callbacks remove a subscriber from this poll, and the first finds it another.
        """
        self.is_waiting = False  # for the broker, so a new subscriber would have to wait too
        self.joined_at = self.news_at = now()  # when it last got a subscriber; and that, or records
        self._cluster = cluster
        self._connection_key = connection_key
        self._turn = turn
        self._reassign = reassign
        self._unfollow = unfollow
        broker_id, _, client_id = connection_key
        self._quota = cluster.quotas[broker_id] if client_id == client_ids.READ_BACK else Quota()
        self._subscriptions: dict[Subscriber, _Subscription] = {}
        self._changed: list[_Subscription] = []
        self._asked: dict[TopicKey, dict[int, _Subscription]] = {}  # the broker's view
        self._removed = False
        self._session = 0, fetch.OPEN_SESSION
        self._task: asyncio.Task[None] | None = None

    def subscribers(self) -> list[tuple[Subscriber, int]]:
        """Each with the leader epoch under which it was assigned."""
        return [(subscriber, its.leader_epoch) for subscriber, its in self._subscriptions.items()]

    def add(self, subscriber: Subscriber, leader_epoch: int) -> None:
        subscription = self._subscriptions[subscriber] = _Subscription(subscriber, leader_epoch)
        self._changed.append(subscription)
        self.joined_at = self.news_at = now()
        if self._task is None or self._task.done():
            self._task = spawn(self._run())

    def remove(self, subscriber: Subscriber) -> None:
        self._subscriptions.pop(subscriber).is_active = False
        self._removed = True

    async def _run(self) -> None:
        self._session = self._session[0], fetch.OPEN_SESSION
        try:
            connection = await self._cluster.connection(*self._connection_key)
            while True:
                wait_ms = await self._turn()
                if not self._subscriptions:
                    return
                await self._poll(connection, wait_ms)
        except (Unreachable, KafkaError, BadFrame) as error:
            if self._subscriptions:
                broker_id = self._connection_key[0]
                log.warning("lost the tail of a broker; reconnecting", broker=broker_id, cause=str(error))
        finally:
            self.is_waiting = False
            for subscriber in list(self._subscriptions):
                self._reassign(subscriber)

    async def _poll(self, connection: Connection, wait_ms: int) -> None:
        version = connection.best_version(Api.FETCH)
        request = self._next_request(version >= fetch.FIRST_WITH_TOPIC_IDS, wait_ms)
        self.is_waiting = True
        response = await connection.fetch(version, request)
        self.is_waiting = False
        if response.error or not response.session_id:
            self._session = 0, fetch.OPEN_SESSION
        else:
            self._session = response.session_id, request.session_epoch % (2**31 - 1) + 1
        counted = 0
        for key, partitions in response.topics:
            counted += self._hand_out(self._asked.get(key, {}), partitions)
        if self._changed:
            self.news_at = now()
        metrics.fetched_bytes.value += counted
        self._quota.note_read_back(counted, response.throttle_ms, now())
        # Even with no throttle: the clients that this has woken are served before the broker is asked again.
        await asyncio.sleep(response.throttle_ms / 1000)

    def _next_request(self, by_id: bool, wait_ms: int) -> FetchRequest:
        session_id, epoch = self._session
        if epoch == fetch.OPEN_SESSION:
            self._asked, self._changed = {}, list(self._subscriptions.values())
        by_topic: dict[int, list[_Subscription]] = {}
        for subscription in self._changed:
            if subscription.is_active:
                by_topic.setdefault(subscription.topic, []).append(subscription)
        topics = [self._ask_for(subscriptions, by_id) for subscriptions in by_topic.values()]
        forgotten = self._forget_removed() if self._removed else []
        self._changed, self._removed = [], False
        pace = self._quota.pace(now())
        max_bytes = min(int(pace * _THROTTLED_RESPONSE_SECONDS), _RESPONSE_BYTES) if pace else _RESPONSE_BYTES
        return FetchRequest(topics, wait_ms, 1, max_bytes, False, session_id, epoch, forgotten)

    def _ask_for(
        self, subscriptions: list[_Subscription], by_id: bool
    ) -> tuple[TopicKey, list[FetchPartition]]:
        key, rows = subscriptions[0].place.key(by_id=by_id), []
        asked = self._asked.setdefault(key, {})
        for subscription in subscriptions:
            index, subscription.position = subscription.place.partition, subscription.subscriber.position
            asked[index] = subscription
            rows.append(
                FetchPartition(
                    index,
                    subscription.leader_epoch,
                    subscription.position,
                    subscription.subscriber.last_epoch,
                    _PARTITION_BYTES,
                )
            )
        return key, rows

    def _forget_removed(self) -> list[tuple[TopicKey, list[int]]]:
        forgotten = []
        for key, asked in list(self._asked.items()):
            if gone := [index for index, subscription in asked.items() if not subscription.is_active]:
                forgotten.append((key, gone))
            for index in gone:
                del asked[index]
            if not asked:
                del self._asked[key]
        return forgotten

    def _hand_out(self, asked: dict[int, _Subscription], partitions: list[Fetched]) -> int:
        """Returns the bytes of remapped topics."""
        counted = 0
        for fetched in partitions:
            subscription = asked.get(fetched.partition)
            if (
                subscription is not None
                and subscription.is_active
                and subscription.subscriber.position >= subscription.position
            ):
                counted += (
                    len(fetched.records[0]) if fetched.records and subscription.subscriber.is_remapped else 0
                )
                self._deliver(subscription, fetched)
        return counted

    def _deliver(self, subscription: _Subscription, fetched: Fetched) -> None:
        subscriber = subscription.subscriber
        if not (fetched.error or fetched.diverging):
            if fetched.records:
                self._changed.append(subscription)
            try:
                subscriber.receive(fetched)
            except BadFrame as error:
                log.error("can't read a topic", topic=subscription.place.topic, cause=str(error))
                self._reassign(subscriber)
        elif fetched.diverging or fetched.error == ErrorCode.offset_out_of_range:
            self._unfollow(subscriber)
            subscriber.lost_place()
        else:
            if not is_retriable(fetched.error):
                log.error(
                    "can't read a topic", topic=subscription.place.topic, error=error_name(fetched.error)
                )
            self._reassign(subscriber)
