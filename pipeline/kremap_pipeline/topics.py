"""What a name stands for, worked out from the brokers and the state topic, with no proxy running."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar
from uuid import UUID

from kremap.config.rules import is_hidden
from kremap.control import homes
from kremap.control.registry import PulledStore, StateStore
from kremap.control.survey import survey
from kremap.log.extents import Remapper
from kremap.log.registration import Registration
from kremap.log.state import State
from kremap.mapping import PartitionRemapper
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message
from kremap.wire.primitives import INT64_MAX
from kremap_pipeline.errors import JobFailed, NoSuchTopic

T = TypeVar("T")

_FROZEN_SECONDS = 120
_FROZEN_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Topic:
    """A topic on the broker, or in a pool. A real one reads as if it were adopted at its far end."""

    registration: Registration
    is_remapped: bool

    @classmethod
    def real(cls, name: str, topic_id: UUID, partitions: int) -> "Topic":
        remapper = PartitionRemapper(partitions, partitions)
        return cls(Registration.of(topic_id, name, remapper, adopted_at=(INT64_MAX,) * partitions), False)

    def __reduce__(self) -> tuple[Callable[..., "Topic"], tuple[object, ...]]:
        """Keeps a task small, however many partitions a real topic has."""
        if self.is_remapped:
            return Topic, (self.registration, True)
        return Topic.real, (self.name, self.id, self.registration.physical_partitions)

    @property
    def name(self) -> str:
        """As clients know it."""
        return self.registration.name

    @property
    def stored_name(self) -> str:
        return self.registration.physical_topic

    @property
    def id(self) -> UUID:
        return self.registration.topic_id

    @property
    def log_name(self) -> str:
        """Of the broker's topic that has the records, which may be a pool."""
        return self.registration.log_topic

    @property
    def acl_name(self) -> str:
        """By which the broker judges its clients."""
        return self.name if self.is_pooled else self.stored_name

    @property
    def is_pooled(self) -> bool:
        return self.registration.pool_id is not None

    @property
    def is_keyed(self) -> bool:
        """Whether it is in a compacted pool."""
        return self.registration.is_keyed

    def position_of(self, partition: int, offset: int) -> int:
        """In a compacted pool: from where to read, for the records from an offset on and their receipts."""
        held = self.registration
        origin, has_served = held.origins[partition], held.is_serving or held.returning
        return (
            max(origin.position_of(offset) - 1, origin.position)
            if has_served and offset >= origin.base
            else origin.first
        )

    @property
    def is_packed(self) -> bool:
        return self.is_remapped and not self.is_pooled

    @property
    def width(self) -> int:
        """The partitions that each have a `retention.bytes`."""
        return (
            self.registration.virtual_partitions if self.is_pooled else self.registration.physical_partitions
        )

    @property
    def remapper(self) -> Remapper:
        return self.registration.remapper()

    @property
    def places(self) -> list[TopicPartition]:
        return [self.place(index) for index in range(self.registration.physical_partitions)]

    def place(self, partition: int) -> TopicPartition:
        return TopicPartition(self.log_name, self.registration.log_id, partition)


class Directory:
    """Looks topics up. It writes nothing, and works on a cluster that has no state topic."""

    def __init__(self, cluster: Cluster, store: StateStore | None = None) -> None:
        """Without a `store` that follows the state topic, nothing runs in the background."""
        self.cluster = cluster
        self.store = store or PulledStore(cluster)
        self._known_real: set[UUID] = set()

    @property
    def state(self) -> State:
        """As of the last look-up."""
        return self.store.state

    async def refresh(self) -> None:
        store = self.store
        if not isinstance(store, PulledStore) or await self._patiently(store.find):
            await store.barrier()

    async def names(self) -> list[str]:
        """The topics that clients see, as far as the job may describe them."""
        topics = (await self._patiently(lambda: self.cluster.metadata(None))).topics
        await self.refresh()
        known = self.state.registrations
        names = {known[each.topic_id].name if each.topic_id in known else each.name for each in topics}
        names.update(each.name for each in known.values() if each.pool_id and each.is_serving)
        return sorted(name for name in names if not is_hidden(name))

    async def stored(self, stored_name: str) -> Topic | None:
        """By the broker's name for it, or by `POOL/NAME`."""
        metadata = None if is_hidden(stored_name) else await self._describe(stored_name)
        await self.refresh()
        return await self._identify(metadata) if metadata else self._pooled(stored_name)

    async def holders(self, name: str) -> list[Topic]:
        """All topics that hold a name's data, oldest first: that of the name itself, and then its copies."""
        await self.refresh()
        copies = [each.physical_topic for each in self.state.named(name)]
        newest_first = dict.fromkeys(each for each in reversed(copies) if each != name)
        topics = []
        for each in (name, *reversed(newest_first)):
            metadata = None if is_hidden(each) else await self._describe(each)
            topics.append(await self._identify(metadata) if metadata else self._pooled(each))
        return [topic for topic in topics if topic and topic.name == name]

    def pool_of(self, topic: Topic) -> Topic:
        if (pool := self.state.registrations.get(topic.registration.log_id)) is None:
            raise JobFailed(f"the pool of {topic.name} has no mapping; run `kremap repair {topic.log_name}`")
        return Topic(pool, True)

    def _pooled(self, stored_name: str) -> Topic | None:
        listing = self.state.directory.listing(name := stored_name.partition("/")[2])
        if listing.fault:
            raise JobFailed(f"can't read {name}: {listing.fault}")
        return next((Topic(each, True) for each in listing.homes if each.physical_topic == stored_name), None)

    async def serving(self, name: str) -> Topic:
        """The topic that a proxy's clients get under a name. It waits for a cut-over or a rollback to end."""
        deadline = now() + _FROZEN_SECONDS
        while holders := await self.holders(name):
            if all(topic.registration.phase != "frozen" for topic in holders):
                return self._home(name, holders)
            if now() > deadline:
                raise JobFailed(f"{name} is frozen by a cut-over or a rollback that hasn't finished")
            await asyncio.sleep(_FROZEN_POLL_SECONDS)
        if copy := await self.stored(name):
            raise JobFailed(f"{name} holds the data of {copy.name}; ask for it by that name")
        raise NoSuchTopic(f"there is no topic {name}")

    def _home(self, name: str, holders: list[Topic]) -> Topic:
        known = self.state.named(name)
        stored = homes.locate(name, known, None, {topic.stored_name: topic.id for topic in holders})
        home = next((topic for topic in holders if topic.stored_name == stored), None)
        if home is None:
            raise NoSuchTopic(f"there is no topic {name}, only a copy that has not taken over")
        if copy := homes.successor(home.id, known):
            raise JobFailed(
                f"{stored} is the stale source of {copy.physical_topic}, which is gone; see `kremap repair`"
            )
        return home

    async def _describe(self, name: str) -> Message | None:
        async def attempt() -> Message | None:
            metadata = (await self.cluster.describe([name]))[name]
            if metadata.error_code == ErrorCode.unknown_topic_or_partition:
                return None
            requests.check(metadata.error_code, f"describing {name}")
            return metadata

        return await self._patiently(attempt)

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        if not self.cluster.brokers:  # a first contact that fails is a wrong address or password: don't wait
            await self.cluster.describe([])
        return await requests.retrying(self.cluster, [], attempt)

    async def _identify(self, metadata: Message) -> Topic:
        name, topic_id, partitions = metadata.name, metadata.topic_id, len(metadata.partitions)
        holds_entries = False
        if topic_id not in self.state.registrations and topic_id not in self._known_real:
            written, holds_entries, _ = await survey(self.cluster, metadata)
            if holds_entries:
                await self.refresh()  # it may have been registered just now
            elif written:
                self._known_real.add(topic_id)
        if reason := self.state.unreadable.get(topic_id):
            raise JobFailed(f"can't read {name}: {reason}")
        registration = self.state.registrations.get(topic_id)
        if registration is None:
            if holds_entries:
                raise JobFailed(f"{name} holds kremap's entries, and has no mapping; run `kremap repair`")
            return Topic.real(name, topic_id, partitions)
        if partitions > registration.broker_partitions or name != registration.physical_topic:
            raise JobFailed(
                f"{name} has {partitions} partitions, and was registered with "
                f"{registration.broker_partitions}: connect to the brokers and not to a proxy, "
                "or run `kremap repair`"
            )
        return Topic(registration, True)
