"""The tailer: one short poll per broker, which feeds each followed partition up to its high watermark."""

import asyncio

from kremap.telemetry.logs import log
from kremap.upstream.cluster import Cluster, TopicGone, topic_fault
from kremap.upstream.poll import Poll, Subscriber
from kremap.upstream.tasks import CLUSTER_FAULTS, spawn

_REASSIGN_SECONDS = 0.1


class Tailer:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._polls: dict[int, Poll] = {}
        self._assigned: dict[Subscriber, Poll] = {}
        self._unassigned: set[Subscriber] = set()
        self._assigning: asyncio.Task[None] | None = None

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
            self._polls[broker_id] = Poll(self.cluster, broker_id, self.reassign, self.unfollow)
        self._unassigned.discard(subscriber)
        self._assigned[subscriber] = self._polls[broker_id]
        self._polls[broker_id].add(subscriber, epoch)
        return True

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
