"""What a topic's name stands for: a topic that passes through, a remapped one, or a refusal."""

from dataclasses import dataclass, field
from time import time
from uuid import UUID

from kremap.config import Rule
from kremap.config.rules import is_compacted
from kremap.log.registration import HEADROOM, LONG_LEASE_SECONDS, SHORT_LEASE_SECONDS, Registration
from kremap.mapping import PhysicalPartition
from kremap.storage.packed import Partition, Services
from kremap.telemetry.logs import log
from kremap.upstream import requests
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.primitives import INT64_MAX, TopicKey
from kremap.wire.validation import Limits

DEFAULT_MAX_MESSAGE_BYTES = 1_048_588

_SETTINGS_SECONDS = 60
_FRESH_SETTINGS_SECONDS = 0.5
_ANSWER_SECONDS = 1  # the least that is left of a lease as a request goes to the broker


@dataclass(frozen=True)
class Refusal:
    """The answer for a topic that can't be used. It is never kept."""

    error: int
    message: str | None = None
    name: str | None = None


class _Movable:
    """What a route knows of a migration that is taking its clients elsewhere."""

    migration: Registration | None = None  # the copy's
    is_frozen = False
    has_moved = False  # clients may have known another topic under this name
    draining_since: float | None = None  # by the wall clock
    trusted_seconds = LONG_LEASE_SECONDS - _ANSWER_SECONDS  # after a barrier on the state topic

    def follow(self, migration: Registration | None) -> None:
        phase = migration and migration.phase
        lease = SHORT_LEASE_SECONDS if migration else LONG_LEASE_SECONDS
        self.migration, self.is_frozen = migration, phase == "frozen"
        self.draining_since = (self.draining_since or time()) if phase == "draining" else None
        self.trusted_seconds = 0 if self.is_frozen else lease - _ANSWER_SECONDS


@dataclass(eq=False)
class PassThrough(_Movable):
    name: str
    id: UUID
    is_current: bool = True  # connections hold on to a route for as long as this is true
    since: float = field(default_factory=now)

    @property
    def stored_name(self) -> str:
        return self.name

    def retire(self) -> None:
        self.is_current = False


class Remapped(_Movable):
    def __init__(self, registration: Registration, rule: Rule | None, services: Services) -> None:
        self.name = registration.name
        self.stored_name = registration.physical_topic
        self.id = registration.topic_id
        self.is_current = True
        self.since = now()
        self.registration = registration
        self.remapper = registration.remapper()
        self.settings: dict[str, str] = {}
        self.physical_max_bytes = DEFAULT_MAX_MESSAGE_BYTES
        self._settings_read_at = self._settings_expire_at = 0.0
        self._walks = rule is None or rule.validation == "full"
        self._services = services
        self.homes: dict[int, Partition] = {}  # of the lanes that were asked for; none moves when V grows
        self.partitions = [
            Partition(self, PhysicalPartition(index), services)
            for index in range(registration.physical_partitions)
        ]

    def retire(self) -> None:
        self.is_current = False
        for partition in self.partitions:
            partition.release()

    def update(self, registration: Registration) -> None:
        self.registration, self.remapper = registration, registration.remapper()

    def stored_key(self, key: TopicKey) -> TopicKey:
        """How the broker knows the topic that a client named by this key."""
        return self.stored_name if isinstance(key, str) else key

    def partition_of(self, virtual: int) -> Partition | None:
        """The physical partition that holds a virtual one, or None if there is no such."""
        if (partition := self.homes.get(virtual)) is None and 0 <= virtual < self.remapper.virtual_partitions:
            partition = self.homes[virtual] = self.partitions[self.remapper.virtual_to_physical(virtual)]
        return partition

    def settings_changed(self) -> None:
        """The brokers learn of a change a moment after it is acknowledged."""
        self._settings_expire_at = now() + _FRESH_SETTINGS_SECONDS

    def settings_are_stale(self, largest_batch: int) -> bool:
        """A batch near either size limit is judged by fresh settings, as they may have changed since."""
        limit = min(self.max_bytes, self._services.store.state.limits.get(self.id, INT64_MAX))
        is_doubtful = largest_batch > limit and now() > self._settings_read_at + _FRESH_SETTINGS_SECONDS
        return is_doubtful or now() > self._settings_expire_at

    async def read_settings(self) -> None:
        try:
            self.settings = await requests.settings(self._services.tailer.cluster, self.stored_name)
        except KafkaError as error:
            if error.code != ErrorCode.topic_authorization_failed:
                raise
            log.warning("can't read a topic's configs; assuming Kafka's defaults", topic=self.name)
        self._settings_read_at, self._settings_expire_at = now(), now() + _SETTINGS_SECONDS
        self.physical_max_bytes = int(self.settings.get("max.message.bytes", DEFAULT_MAX_MESSAGE_BYTES))
        if is_compacted(self.settings):
            log.error("a remapped topic is compacted; set cleanup.policy=delete", topic=self.name)
        if self.settings.get("unclean.leader.election.enable") == "true":
            log.warning("unclean leader election can make kremap refuse a partition", topic=self.name)

    @property
    def max_bytes(self) -> int:
        """The `max.message.bytes` that clients have. It is the broker's, unless that was given headroom."""
        promised = self._services.store.state.limits.get(self.id)
        return (
            promised
            if promised and promised + HEADROOM == self.physical_max_bytes
            else self.physical_max_bytes
        )

    def limits(self, produce_version: int) -> Limits:
        max_age = int(self.settings.get("message.timestamp.before.max.ms", INT64_MAX))
        is_stamped = self.settings.get("message.timestamp.type") == "LogAppendTime"
        earliest = int(time() * 1000) - max_age if max_age < INT64_MAX and not is_stamped else None
        return Limits(produce_version, self.max_bytes, self._walks, earliest, is_stamped)


Route = PassThrough | Remapped | Refusal
