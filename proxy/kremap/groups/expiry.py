"""Removes lanes' offsets when Kafka would have removed them.

The broker applies its own rules to the fences, so lanes' offsets go when their fence or their group has gone.
But in a pool or under a `physical_topic` the broker doesn't know that a member subscribes, and drops
the fence too soon. There the proxy keeps the offsets for a whole retention period after it last saw a
subscriber, or started.
"""

from collections.abc import Mapping
from operator import attrgetter
from time import time
from uuid import UUID

from kremap.config.rules import FENCE_TOPIC
from kremap.control.registry import StateStore
from kremap.groups.members import describe_classic, may_subscribe
from kremap.groups.offsets import FENCE_SECONDS, OffsetStore
from kremap.log.commits import Commit
from kremap.log.registration import Registration
from kremap.telemetry.logs import log
from kremap.upstream import coordinators, requests
from kremap.upstream.tasks import now
from kremap.wire.errors import KafkaError

_KAFKA_RETENTION_MINUTES = 7 * 24 * 60
_TIME = attrgetter("time_ms")


class Expiry:
    def __init__(self, store: StateStore, offsets: OffsetStore, sweep_seconds: int) -> None:
        self._store = store
        self._cluster = store.cluster
        self._offsets = offsets
        self._sweep_seconds = sweep_seconds
        self._started_at = time()
        self._subscribed_at: dict[tuple[str, UUID], float] = {}  # by group and topic

    async def expire_offsets(self) -> None:
        names, retention = set(), None
        async for name, group in self._offsets.read_all():
            names.add(name)
            try:
                commits = {topic_id: its for topic_id in group.topic_ids if (its := group.in_topic(topic_id))}
                if (
                    commits
                    and _age(min(min(map(_TIME, its.values())) for its in commits.values()))
                    > self._sweep_seconds
                ):
                    retention = retention or await self._retention_seconds()
                    await self._expire(name, commits, retention)
            except KafkaError as error:
                log.warning(
                    "can't tell whether a group's offsets have expired; keeping them",
                    group=name,
                    cause=str(error),
                )
        self._subscribed_at = {key: at for key, at in self._subscribed_at.items() if key[0] in names}

    async def _expire(self, group: str, commits: dict[UUID, dict[int, Commit]], retention: float) -> None:
        asked_at, expired = now(), dict[UUID, list[int]]()
        exists = await coordinators.group_exists(self._cluster, group)
        for topic_id, its in commits.items():
            topic = self._store.state.registrations.get(topic_id)
            if (
                topic
                and topic.name != topic.physical_topic
                and await self._is_wanted(group, topic, exists, retention)
            ):
                continue
            if not exists:
                # A commit may be newer than its group: a migration or an adoption copied it.
                newest = max(max(map(_TIME, each.values())) for each in commits.values())
                expired[topic_id] = list(its) if _age(newest) > self._sweep_seconds else []
            elif topic:
                expired[topic_id] = await self._unfenced(group, topic, its, retention)
        if any(expired.values()):
            await self._remove(group, expired, commits, asked_at)

    async def _remove(
        self,
        group: str,
        expired: dict[UUID, list[int]],
        judged: dict[UUID, dict[int, Commit]],
        asked_at: float,
    ) -> None:
        """Spares the lanes that were committed again meanwhile."""
        current, changes = await self._offsets.read(group), {}
        for topic_id, lanes in expired.items():
            held = current.in_topic(topic_id)
            changes[topic_id] = {lane: None for lane in lanes if held.get(lane) == judged[topic_id][lane]}
        await self._offsets.commit(group, changes, asked_at + FENCE_SECONDS)
        if count := sum(map(len, changes.values())):
            log.info("removed offsets that have expired on the broker", group=group, partitions=count)

    async def _is_wanted(self, group: str, topic: Registration, exists: bool, retention: float) -> bool:
        if exists and await self._may_subscribe(group, topic):
            self._subscribed_at[group, topic.topic_id] = time()
        return time() - self._subscribed_at.get((group, topic.topic_id), self._started_at) < retention

    async def _unfenced(
        self, group: str, topic: Registration, commits: Mapping[int, Commit], retention: float
    ) -> list[int]:
        """Any fence keeps a whole topic's offsets, since a migration leaves a live group with only one."""
        old_ms = (time() - max(retention, self._sweep_seconds)) * 1000
        if not (old := [lane for lane, commit in commits.items() if commit.time_ms < old_ms]):
            return []
        if await self._may_subscribe(group, topic):
            return []
        fenced = FENCE_TOPIC if topic.pool_id else topic.physical_topic
        return [] if await coordinators.real_offsets(self._cluster, group, fenced) else old

    async def _may_subscribe(self, group: str, topic: Registration) -> bool:
        if self._offsets.folded_owners(group).reads(topic.name):
            return True
        coordinator = await coordinators.coordinator(self._cluster, group, coordinators.GROUP)
        return may_subscribe(await describe_classic(coordinator, group), topic.name)

    async def _retention_seconds(self) -> float:
        try:
            settings = await requests.broker_settings(self._cluster)
        except KafkaError:  # it takes a right that is optional
            settings = {}
        return 60 * int(settings.get("offsets.retention.minutes", _KAFKA_RETENTION_MINUTES))


def _age(time_ms: int) -> float:
    return time() - time_ms / 1000
