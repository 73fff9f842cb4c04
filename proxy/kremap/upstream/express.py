"""Reads a small write back by a Fetch that sets out together with it.

A long poll that has news is away from the broker for a round trip. So under steady traffic to a distant
broker, a write waits half of one to be read. This Fetch is there when the write lands. The poll reads the
same bytes again, and so nothing depends on it: whatever goes wrong here is ignored.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from kremap.telemetry import metrics
from kremap.upstream import client_ids
from kremap.upstream.cluster import Cluster
from kremap.upstream.poll import Subscriber
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import CLUSTER_FAULTS, now, spawn
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame
from kremap.wire.fetch import FIRST_WITH_TOPIC_IDS, FetchPartition, FetchRequest

FAR_SECONDS = 0.0015  # of a round trip

_MOST_BYTES = 16 * 1024
_MOST_AT_ONCE = 8
_WAIT_MS = 25  # for the replicas
_BUSY_ROUND_TRIPS = 3  # after so long without a write, the poll is back at the broker


class Express:
    """For one broker."""

    def __init__(self, cluster: Cluster, broker_id: int, is_followed: Callable[[Subscriber], bool]) -> None:
        self._cluster = cluster
        self._broker_id = broker_id
        self._is_followed = is_followed
        self._under_way = 0
        self._written_at = float("-inf")

    def expect(self, subscribers: Sequence[Subscriber], size: int, round_trip: float) -> None:
        """So many bytes are being sent to these partitions."""
        is_busy, self._written_at = now() - self._written_at < _BUSY_ROUND_TRIPS * round_trip, now()
        is_cheap = size <= _MOST_BYTES and not self._cluster.quotas[self._broker_id].pace(now())
        if is_busy and is_cheap and self._under_way < _MOST_AT_ONCE:
            self._under_way += 1
            spawn(self._read(subscribers, size))

    async def _read(self, subscribers: Sequence[Subscriber], size: int) -> None:
        try:
            with suppress(BadFrame, *CLUSTER_FAULTS):
                await self._fetch(subscribers, size)
        finally:
            self._under_way -= 1

    async def _fetch(self, subscribers: Sequence[Subscriber], size: int) -> None:
        connection = await self._cluster.connection(self._broker_id, "express", client_ids.READ_BACK)
        version = connection.best_version(Api.FETCH)
        asked = {
            (each.place.key(by_id=version >= FIRST_WITH_TOPIC_IDS), each.place.partition): (
                each,
                self._row(each),
            )
            for each in filter(self._is_followed, subscribers)
        }
        topics = list(grouped((key, row) for (key, _), (_, row) in asked.items()).items())
        response = await connection.fetch(version, FetchRequest(topics, _WAIT_MS, size, 2 * _MOST_BYTES))
        for key, rows in response.topics:
            for fetched in rows:
                subscriber, row = asked[key, fetched.partition]
                metrics.fetched_bytes.value += len(fetched.view())
                is_news = fetched.records and not (fetched.error or fetched.diverging)
                if is_news and self._is_followed(subscriber) and self._row(subscriber) == row:
                    subscriber.receive(fetched)

    def _row(self, subscriber: Subscriber) -> FetchPartition:
        place = subscriber.place
        epoch = self._cluster.leader(place).epoch
        return FetchPartition(
            place.partition, epoch, subscriber.position, subscriber.last_epoch, 2 * _MOST_BYTES
        )
