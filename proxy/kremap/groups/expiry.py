"""Removes lanes' offsets when Kafka would have removed them.

The broker applies its own rules to the fences, so lanes' offsets go when their fence or their group has gone.
But under a `physical_topic` the broker doesn't know that a classic member subscribes, and drops the fence too
soon. There the proxy keeps the offsets for a whole retention period after it last saw a subscriber, or
started.
"""

from collections.abc import Mapping
from time import time
from uuid import UUID

from kremap.control.registry import StateStore
from kremap.groups.members import describe_classic, may_subscribe
from kremap.groups.offsets import FENCE_SECONDS, OffsetStore
from kremap.log.commits import Commit, Slot
from kremap.log.registration import Registration
from kremap.telemetry.logs import log
from kremap.upstream import coordinators, requests
from kremap.upstream.tasks import now
from kremap.wire.errors import KafkaError

_KAFKA_RETENTION_MINUTES = 7 * 24 * 60


class Expiry:
    def __init__(self, store: StateStore, offsets: OffsetStore, sweep_seconds: int) -> None:
        self._store = store
        self._cluster = store.cluster
        self._offsets = offsets
        self._sweep_seconds = sweep_seconds
        self._started_at = time()
        self._subscribed_at: dict[tuple[str, UUID], float] = {}  # by group and topic

    async def expire_offsets(self) -> None:
        groups, retention = await self._offsets.read_all(), None
        self._subscribed_at = {key: at for key, at in self._subscribed_at.items() if key[0] in groups}
        for group, commits in groups.items():
            slots = dict(commits)
            if not slots or _age(min(each.time_ms for each in slots.values())) < self._sweep_seconds:
                continue
            retention = retention or await self._retention_seconds()
            try:
                await self._expire(group, slots, retention)
            except KafkaError as error:
                log.warning(
                    "can't tell whether a group's offsets have expired; keeping them",
                    group=group,
                    cause=str(error),
                )

    async def _expire(self, group: str, slots: dict[Slot, Commit], retention: float) -> None:
        asked_at, expired = now(), []
        exists = await coordinators.group_exists(self._cluster, group)
        for topic_id, its in requests.grouped((slot[0], slot) for slot in slots).items():
            topic = self._store.state.registrations.get(topic_id)
            if (
                topic
                and topic.name != topic.physical_topic
                and await self._is_wanted(group, topic, exists, retention)
            ):
                continue
            if not exists:
                # A commit may be newer than its group: a migration or an adoption copied it.
                expired += (
                    its if _age(max(each.time_ms for each in slots.values())) > self._sweep_seconds else []
                )
            elif topic:
                expired += await self._unfenced(group, topic, {slot: slots[slot] for slot in its}, retention)
        held = (await self._offsets.read(group)).groups.get(group, {}) if expired else {}
        if expired := [slot for slot in expired if held.get(slot) == slots[slot]]:
            await self._offsets.write(group, dict.fromkeys(expired), not_after=asked_at + FENCE_SECONDS)
            log.info("removed offsets that have expired on the broker", group=group, partitions=len(expired))

    async def _is_wanted(self, group: str, topic: Registration, exists: bool, retention: float) -> bool:
        if exists:
            coordinator = await coordinators.coordinator(self._cluster, group, coordinators.GROUP)
            if may_subscribe(await describe_classic(coordinator, group), topic.name):
                self._subscribed_at[group, topic.topic_id] = time()
        return time() - self._subscribed_at.get((group, topic.topic_id), self._started_at) < retention

    async def _unfenced(
        self, group: str, topic: Registration, commits: Mapping[Slot, Commit], retention: float
    ) -> list[Slot]:
        """A fence also goes when a neighbour's offset is deleted, so the commit must be old too."""
        if not (old := [slot for slot, commit in commits.items() if _age(commit.time_ms) > retention]):
            return []
        coordinator = await coordinators.coordinator(self._cluster, group, coordinators.GROUP)
        if may_subscribe(await describe_classic(coordinator, group), topic.name):
            return []
        fences, remapper = (
            await coordinators.real_offsets(self._cluster, group, topic.physical_topic),
            topic.remapper(),
        )
        lanes = range(remapper.virtual_partitions)
        return [
            slot for slot in old if slot[1] in lanes and remapper.virtual_to_physical(slot[1]) not in fences
        ]

    async def _retention_seconds(self) -> float:
        try:
            settings = await requests.settings(
                self._cluster, str(self._cluster.live[0]), requests.BROKER_RESOURCE
            )
        except KafkaError:  # it takes a right that is optional
            settings = {}
        return 60 * int(settings.get("offsets.retention.minutes", _KAFKA_RETENTION_MINUTES))


def _age(time_ms: int) -> float:
    return time() - time_ms / 1000
