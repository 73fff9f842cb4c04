"""The tailer: one long poll per broker, which feeds each followed partition up to its high watermark.

A Fetch can't be called back, and the first write to a partition waits until that is followed. So a partition
that comes into use is read by a second, short poll, until the long one turns around.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from kremap.telemetry.logs import log
from kremap.upstream import client_ids
from kremap.upstream.cluster import Cluster, Purpose, TopicGone, topic_fault
from kremap.upstream.express import Express
from kremap.upstream.poll import Poll, Subscriber
from kremap.upstream.tasks import CLUSTER_FAULTS, now, spawn

_REASSIGN_SECONDS = 0.1
# A broker ends no Fetch when retention moves the log start, and a ledger that isn't saved yet must know soon.
_IDLE_POLL_MS, _POLL_MS, _UNSAVED_SECONDS = 5000, 1000, 15
# The short poll is shorter still after a partition has joined: a producer that moves on will bring the next.
_JOIN_POLL_MS, _EAGER_POLL_MS, _EAGER_SECONDS = 100, 10, 1


class _Polls(NamedTuple):
    long: Poll
    short: Poll
    express: Express


class Tailer:
    def __init__(self, cluster: Cluster, client_id: str = client_ids.READ_BACK) -> None:
        self.cluster = cluster
        self._client_id = client_id
        self._polls: dict[int, _Polls] = {}
        self._assigned: dict[Subscriber, Poll] = {}
        self._unassigned: set[Subscriber] = set()
        self._assigning: asyncio.Task[None] | None = None
        self._rest_seconds = 0.0
        self._hurried = asyncio.Event()

    def rest(self, seconds: float) -> None:
        """Asks for no more news for so long, unless it is hurried."""
        self._rest_seconds = seconds
        self._hurried.clear()

    def hurry(self) -> None:
        self._hurried.set()

    def expect(self, subscribers: Sequence[Subscriber], size: int, round_trip: float) -> None:
        """So many bytes are being sent to these partitions, which one broker leads."""
        if polls := self._polls.get(self.cluster.leader(subscribers[0].place).broker_id):
            polls.express.expect(subscribers, size, round_trip)

    def follow(self, subscriber: Subscriber) -> None:
        self.unfollow(subscriber)
        if not self._assign(subscriber):
            self._assign_later(subscriber)

    def unfollow(self, subscriber: Subscriber) -> None:
        self._unassigned.discard(subscriber)
        if poll := self._assigned.pop(subscriber, None):
            poll.remove(subscriber)

    def reassign(self, subscriber: Subscriber) -> None:
        self.unfollow(subscriber)
        self._assign_later(subscriber)
        subscriber.interrupted()

    def close(self) -> None:
        for subscriber in [*self._assigned, *self._unassigned]:
            self.unfollow(subscriber)

    def _assign(self, subscriber: Subscriber) -> bool:
        broker_id, epoch = self.cluster.leader(subscriber.place)
        if broker_id < 0:
            return False
        if broker_id not in self._polls:
            self._polls[broker_id] = _Polls(
                self._new_poll(broker_id, "tail", self._long_turn),
                self._new_poll(broker_id, "join", self._short_turn),
                Express(self.cluster, broker_id, self._assigned.__contains__),
            )
        long, short, _ = self._polls[broker_id]
        self._unassigned.discard(subscriber)
        self._assigned[subscriber] = short if long.is_waiting else long
        self._assigned[subscriber].add(subscriber, epoch)
        self.hurry()
        return True

    def _new_poll(self, broker_id: int, purpose: Purpose, turn: Callable[[int], Awaitable[int]]) -> Poll:
        key = broker_id, purpose, self._client_id
        return Poll(self.cluster, key, partial(turn, broker_id), self.reassign, self.unfollow)

    async def _long_turn(self, broker_id: int) -> int:
        if not self._hurried.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hurried.wait(), self._rest_seconds)
            self.hurry()
        self._hand_over(polls := self._polls[broker_id])
        has_ledgers = self._client_id == client_ids.READ_BACK
        return _POLL_MS if has_ledgers and now() - polls.long.news_at < _UNSAVED_SECONDS else _IDLE_POLL_MS

    async def _short_turn(self, broker_id: int) -> int:
        if not (polls := self._polls[broker_id]).long.is_waiting:
            self._hand_over(polls)
        return _EAGER_POLL_MS if now() - polls.short.joined_at < _EAGER_SECONDS else _JOIN_POLL_MS

    def _hand_over(self, polls: _Polls) -> None:
        for subscriber, epoch in polls.short.subscribers():
            polls.short.remove(subscriber)
            self._assigned[subscriber] = polls.long
            polls.long.add(subscriber, epoch)

    def _assign_later(self, subscriber: Subscriber) -> None:
        self._unassigned.add(subscriber)
        if self._assigning is None or self._assigning.done():
            self._assigning = spawn(self._assign_all())

    async def _assign_all(self) -> None:
        while waiting := list(self._unassigned):
            try:
                topics = await self.cluster.describe({subscriber.place.topic for subscriber in waiting})
            except CLUSTER_FAULTS as error:
                log.warning("can't reach Kafka; retrying", cause=str(error))
                waiting = []
            for subscriber in waiting:
                if subscriber not in self._unassigned:
                    continue
                fault = topic_fault(topics[subscriber.place.topic], subscriber.place.topic_id)
                if isinstance(fault, TopicGone):
                    self.unfollow(subscriber)
                    subscriber.topic_gone()
                else:
                    self._assign(subscriber)
            await asyncio.sleep(_REASSIGN_SECONDS)
