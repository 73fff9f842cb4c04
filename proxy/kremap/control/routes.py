"""What a topic's name stands for: a topic that passes through, a remapped one, or a refusal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from time import time
from types import MappingProxyType
from typing import NamedTuple
from uuid import UUID

from kremap.config import Rule
from kremap.config.policies import is_compacted
from kremap.config.rules import FENCE_TOPIC
from kremap.control.registry import StateStore
from kremap.control.size_limits import read_limit
from kremap.log.extents import Extents
from kremap.log.headroom import KAFKA_DEFAULT, MAX_MESSAGE_BYTES, SizeLimit
from kremap.log.keyed_configs import cache_seconds
from kremap.log.registration import LONG_LEASE_SECONDS, SHORT_LEASE_SECONDS, Origin, Registration
from kremap.log.safeguards import LATEST_AHEAD, UNCLEAN_ELECTION
from kremap.log.tenant_configs import EITHER_WAY
from kremap.mapping import MAX_PARTITIONS
from kremap.storage.lanes import LaneLog
from kremap.storage.topics import PhysicalTopic
from kremap.telemetry.logs import log
from kremap.upstream import requests
from kremap.upstream.cluster import NO_ID
from kremap.upstream.creation import configs_of
from kremap.upstream.tasks import now, wall_ms
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message
from kremap.wire.primitives import INT64_MAX, TopicKey
from kremap.wire.validation import Limits

_AGE_LIMITS = ("message.timestamp.before.max.ms", "message.timestamp.difference.max.ms")
_WATCHED = [MAX_MESSAGE_BYTES, "cleanup.policy", UNCLEAN_ELECTION, "message.timestamp.type", *_AGE_LIMITS]
_ENFORCED = [MAX_MESSAGE_BYTES, "message.timestamp.type", LATEST_AHEAD, *_AGE_LIMITS]  # for a pooled topic
_TOPICS_AT_ONCE = 100
_SETTINGS_SECONDS = 60
_FRESH_SETTINGS_SECONDS = 0.5
_ANSWER_SECONDS = 1  # the least that is left of a lease as a request goes to the broker

TRUSTED_SECONDS = LONG_LEASE_SECONDS - _ANSWER_SECONDS


@dataclass(frozen=True)
class Refusal:
    """The answer for a topic that can't be used. It is never kept."""

    error: int
    message: str | None = None
    name: str | None = None
    stored_name: str | None = None  # if the error is the broker's own, the topic that it was asked about

    @property
    def is_missing(self) -> bool:
        """To most APIs, a name that no topic can have is just one that none has."""
        is_illegal = self.error == ErrorCode.invalid_topic_exception and self.stored_name is not None
        return is_illegal or self.error == ErrorCode.unknown_topic_or_partition

    @property
    def partition_error(self) -> int:
        return ErrorCode.unknown_topic_or_partition if self.is_missing else self.error

    def stored_key(self, key: TopicKey) -> TopicKey:
        return key if self.stored_name is None or not isinstance(key, str) else self.stored_name


UNKNOWN = Refusal(ErrorCode.unknown_topic_or_partition)
UNKNOWN_ID = Refusal(ErrorCode.unknown_topic_id)
UNDECIDED = Refusal(ErrorCode.leader_not_available, "kremap can't read its state topic at the moment")


class _Movable:
    """What a route knows of a migration that is taking its clients elsewhere."""

    migration: Registration | None = None  # the copy's
    is_frozen = False
    has_moved = False  # clients may have known another topic under this name
    draining_since: float | None = None  # by the wall clock
    trusted_seconds = TRUSTED_SECONDS  # after a barrier on the state topic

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
    has_rule: bool = False  # that would remap it, so it may be adopted or registered
    since: float = field(default_factory=now)

    @property
    def stored_name(self) -> str:
        return self.name

    def retire(self) -> None:
        self.is_current = False


class Remapped(_Movable):
    """A virtual topic: its name, lanes and limits. Its data is in a physical topic, which storage owns."""

    def __init__(
        self,
        registration: Registration,
        rule: Rule | None,
        physical: PhysicalTopic,
        store: StateStore,
        *,
        mends: bool,
    ) -> None:
        self.name = registration.name
        self.stored_name = physical.name
        self.id = registration.topic_id
        self.logs = physical.logs
        self.since = now()
        self.registration = registration
        self.remapper = registration.remapper()
        self.lanes: Sequence[int] = range(MAX_PARTITIONS)  # the log's number for each partition
        self.origins: Sequence[Origin] = ()  # for each partition of a compacted topic
        self.settings: dict[str, str] = {}
        self.physical_max_bytes = KAFKA_DEFAULT
        self.homes: dict[int, LaneLog] = {}  # of the lanes that were asked for; none moves when V grows
        self.physical = physical
        self._store = store
        self._mends = mends
        self.max_bytes = KAFKA_DEFAULT  # as clients have it, when the settings were last read
        self._default_max_bytes: int | None = None
        self._settings_read_at = self._settings_expire_at = 0.0
        self._glimpse: object = None
        self._limited_by: object = None  # the settings that `_max_age` is from
        self._max_age = INT64_MAX
        self._walks = rule is None or rule.validation == "full"
        self._is_retired = False

    @property
    def is_current(self) -> bool:
        return self.physical.is_open and not self._is_retired

    @property
    def policy(self) -> str:
        return self.registration.policy

    def retire(self) -> None:
        """Connections look the name up again."""
        self._is_retired = True

    def update(self, registration: Registration) -> None:
        self.registration, self.remapper = registration, registration.remapper()

    def stored_key(self, key: TopicKey) -> TopicKey:
        """How the broker knows the topic that a client named by this key."""
        return self.stored_name if isinstance(key, str) else key

    def log_of(self, lane: int) -> LaneLog | None:
        """The log that holds a virtual partition, or None if there is no such partition."""
        if (found := self.homes.get(lane)) is None and 0 <= lane < self.remapper.virtual_partitions:
            found = self.homes[lane] = self.logs[self.remapper.virtual_to_physical(lane)]
        return found

    def settings_changed(self) -> None:
        """The brokers learn of a change a moment after it is acknowledged."""
        self._settings_expire_at = now() + _FRESH_SETTINGS_SECONDS

    def settings_are_stale(self, largest_batch: int) -> bool:
        """A batch past the known or the recorded size limit is judged by fresh settings."""
        limit = min(self.max_bytes, self._store.state.limits.get(self.id, INT64_MAX))
        is_doubtful = largest_batch > limit and now() > self._settings_read_at + _FRESH_SETTINGS_SECONDS
        return is_doubtful or now() > self._settings_expire_at

    async def follow_settings(self, described: Message) -> None:
        """Reads them again, unless a glimpse of those that matter shows nothing new."""
        glimpse = described.error_code, described.configs, self.size_limit.recorded
        if not (glimpse == self._glimpse if self._glimpse else self._has_read(described)):
            await self.read_settings()
        elif self._settings_expire_at > now() + _FRESH_SETTINGS_SECONDS:
            self._settings_expire_at = now() + _SETTINGS_SECONDS
        self._glimpse = glimpse

    def _has_read(self, described: Message) -> bool:
        is_same = not described.error_code and configs_of(described).items() <= self.settings.items()
        return is_same and self._default_max_bytes in (None, requests.inherited_max_bytes(described))

    async def read_settings(self) -> None:
        try:
            self.settings = await requests.settings(self._store.cluster, self.stored_name)
            on_broker = int(self.settings.get(MAX_MESSAGE_BYTES, KAFKA_DEFAULT))
            limit = await read_limit(self._store, self.registration, on_broker, mends=self._mends)
            self.physical_max_bytes, self._default_max_bytes = limit.on_broker, limit.default
            self.max_bytes = limit.for_clients
        except KafkaError as error:
            if error.code != ErrorCode.topic_authorization_failed:
                raise
            log.warning("can't read a topic's configs; assuming Kafka's defaults", topic=self.name)
        self._settings_read_at, self._settings_expire_at = now(), now() + _SETTINGS_SECONDS
        if self.settings and is_compacted(self.settings) != self.registration.is_keyed:
            cause = "has lost its compaction" if self.registration.is_keyed else "is compacted"
            log.error(f"a remapped topic {cause}; set cleanup.policy={self.policy}", topic=self.name)
        if self.settings.get(UNCLEAN_ELECTION) == "true":
            log.warning("unclean leader election can make kremap refuse a partition", topic=self.name)

    @property
    def size_limit(self) -> SizeLimit:
        return self._store.state.size_limit(self.id, self.physical_max_bytes, self._default_max_bytes)

    def limits(self, produce_version: int) -> Limits:
        if self._limited_by is not self.settings:
            self._limited_by = self.settings
            self._max_age = min([int(self.settings.get(key, INT64_MAX)) for key in _AGE_LIMITS])
        max_age = self._max_age
        is_stamped = self.settings.get("message.timestamp.type") == "LogAppendTime"
        earliest = wall_ms() - max_age if max_age < INT64_MAX and not is_stamped else None
        return Limits(produce_version, self.max_bytes, self._walks, earliest, is_stamped)


class Pool(Remapped):
    """No client gets this route. Its topics' routes share its logs and settings."""

    defaults: Mapping[str, str] = MappingProxyType({})  # the broker's
    fence_id = NO_ID

    async def follow_settings(self, described: Message) -> None:
        await self.read_settings()

    async def read_settings(self) -> None:
        try:
            (described,) = await requests.describe_configs(self._store.cluster, [FENCE_TOPIC], None)
            requests.check(described.error_code, f"describing the configs of {FENCE_TOPIC}")
            self.defaults = configs_of(described)
            self.fence_id = (await self._store.cluster.describe([FENCE_TOPIC]))[FENCE_TOPIC].topic_id or NO_ID
        except KafkaError as error:
            log.error("can't read the broker's defaults for topics; see `kremap doctor`", cause=str(error))
        await super().read_settings()
        for each in self.logs if self.registration.is_keyed else ():
            each.cache_seconds = cache_seconds(self.settings)


class Pooled(Remapped):
    """A topic in a pool. The broker has none of its name, and still judges a client's rights to that name."""

    def __init__(self, registration: Registration, rule: Rule | None, pool: Pool, store: StateStore) -> None:
        super().__init__(registration, rule, pool.physical, store, mends=False)
        self.stored_name = registration.name
        self.pool = pool
        self.update(registration)

    @property
    def is_current(self) -> bool:
        return not self._is_retired and self.pool.is_current

    @property
    def policy(self) -> str:
        return self.pool.policy

    def update(self, registration: Registration) -> None:
        self.registration = registration
        self.remapper = self.extents = Extents(registration.extents, registration.physical_partitions)
        self.lanes, self.origins = self.extents.in_pool, registration.origins
        self._take_settings()

    def settings_are_stale(self, largest_batch: int) -> bool:
        if self._pools_settings is not self.pool.settings:
            self._take_settings()
        return self.pool.settings_are_stale(INT64_MAX if largest_batch > self.max_bytes else 0)

    async def read_settings(self) -> None:
        await self.pool.read_settings()
        self._take_settings()

    def limits(self, produce_version: int) -> Limits:
        limits, now_ms = super().limits(produce_version), wall_ms()
        limits.is_compacted = bool(self.origins)
        if limits.log_append_time:
            limits.append_time = now_ms
        else:
            limits.latest_timestamp = now_ms + self._most_ahead_ms
        return limits

    def _take_settings(self) -> None:
        pool, own = self.pool, dict(self.registration.configs)
        self._pools_settings, self.physical_max_bytes = pool.settings, pool.physical_max_bytes
        self.settings = {key: its for key in _ENFORCED if (its := own.get(key) or pool.defaults.get(key))}
        self.max_bytes = min(int(self.settings.get(MAX_MESSAGE_BYTES, KAFKA_DEFAULT)), pool.max_bytes)
        limits = product((self.settings, pool.settings), (LATEST_AHEAD, EITHER_WAY))
        self._most_ahead_ms = min(int(settings.get(key, INT64_MAX)) for settings, key in limits)


Route = PassThrough | Remapped | Refusal


class Found(NamedTuple):
    route: Route
    metadata: Message  # the broker's, of the topic that holds the data


async def refresh_settings(store: StateStore, topics: Sequence[Remapped]) -> None:
    """With one request for many topics, unless something has changed."""
    for first in range(0, len(topics), _TOPICS_AT_ONCE):
        some = {topic.stored_name: topic for topic in topics[first : first + _TOPICS_AT_ONCE]}
        for result in await requests.describe_configs(store.cluster, some, _WATCHED):
            await some[result.resource_name].follow_settings(result)
