"""The tailer: one short poll per broker, which feeds each followed partition up to its high watermark."""

import asyncio

from kremap.broker.cluster import Cluster, TopicGone, topic_fault
from kremap.broker.poll import Follower, Poll
from kremap.broker.tasks import CLUSTER_FAULTS, spawn
from kremap.telemetry.logs import log

_REASSIGN_SECONDS = 0.1


class Tailer:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._polls: dict[int, Poll] = {}
        self._assigned: dict[Follower, Poll] = {}
        self._unassigned: set[Follower] = set()
        self._assigning: asyncio.Task[None] | None = None

    def follow(self, follower: Follower) -> None:
        self.unfollow(follower)
        if not self._assign(follower):
            self._assign_later(follower)

    def unfollow(self, follower: Follower) -> None:
        self._unassigned.discard(follower)
        if poll := self._assigned.pop(follower, None):
            poll.remove(follower)

    def reassign(self, follower: Follower) -> None:
        self.unfollow(follower)
        self._assign_later(follower)
        follower.interrupted()

    def close(self) -> None:
        for follower in [*self._assigned, *self._unassigned]:
            self.unfollow(follower)

    def _assign(self, follower: Follower) -> bool:
        broker_id, epoch = self.cluster.leader(follower.place)
        if broker_id < 0:
            return False
        if broker_id not in self._polls:
            self._polls[broker_id] = Poll(self, broker_id)
        self._unassigned.discard(follower)
        self._assigned[follower] = self._polls[broker_id]
        self._polls[broker_id].add(follower, epoch)
        return True

    def _assign_later(self, follower: Follower) -> None:
        self._unassigned.add(follower)
        if self._assigning is None or self._assigning.done():
            self._assigning = spawn(self._assign_all())

    async def _assign_all(self) -> None:
        while waiting := list(self._unassigned):
            try:
                topics = await self.cluster.describe({follower.place.topic for follower in waiting})
            except CLUSTER_FAULTS as error:
                log.warning("can't reach Kafka; retrying", cause=str(error))
                waiting = []
            for follower in waiting:
                if follower not in self._unassigned:
                    continue
                fault = topic_fault(topics[follower.place.topic], follower.place.topic_id)
                if isinstance(fault, TopicGone):
                    self.unfollow(follower)
                    follower.topic_gone()
                else:
                    self._assign(follower)
            await asyncio.sleep(_REASSIGN_SECONDS)
