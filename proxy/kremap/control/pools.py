"""Creates, changes and deletes pooled topics. Any replica or command may, and at the same time as others."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from kremap.config.rules import FENCE_TOPIC
from kremap.control.homes import home_name, pool_name
from kremap.control.registry import StateStore
from kremap.log.bounds import Bounded, bounds_entry
from kremap.log.directory import CLAIM_MS, LANES_PER_PARTITION, Listing, lanes_of
from kremap.log.extents import Extent
from kremap.log.headroom import KAFKA_DEFAULT, MAX_MESSAGE_BYTES
from kremap.log.levels import POOL_LEVEL
from kremap.log.registration import Registration
from kremap.log.tenant_configs import Offer, misfit
from kremap.mapping import MAX_PARTITIONS, VirtualPartition
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicGone, TopicPartition, topic_fault
from kremap.upstream.tasks import now, wall_ms
from kremap.wire.batch import NewRecord, build_gzipped_batch
from kremap.wire.errors import ErrorCode, KafkaError, error_name

MOST_EXTENTS = 1000  # each growth adds one


class NoPool(KafkaError):
    """Nothing was changed, and trying again won't help."""

    def __init__(self, cause: str) -> None:
        super().__init__(ErrorCode.policy_violation, f"kremap: {cause}")


class Wanted(NamedTuple):
    """A topic that is to be made."""

    name: str
    partitions: int
    configs: Mapping[str, str]
    replicas: int = -1


class Chooser:
    """Finds pools for the topics of one request, and counts the lanes that it has given away."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._offers: dict[UUID | None, Offer] = {}
        self._defaults: dict[str, str] | None = None
        self._valid: set[frozenset[tuple[str, str]]] = set()
        self.taken: dict[UUID, int] = {}

    async def choose(self, pools: Sequence[str], topic: Wanted) -> Registration:
        """The first of these pools that fits. Raises `NoPool`."""
        state, causes = self._store.state, []
        if state.levels.active < POOL_LEVEL:
            raise NoPool(f"pools need the format level {POOL_LEVEL}; run `kremap upgrade`")
        known = {name: pool for name in pools if (pool := state.pool(name))}
        if missing := [name for name in pools if name not in known]:  # it may hold a topic of this name
            raise NoPool(f"the pool {missing[0]} isn't registered; run `kremap provision`")
        for name, pool in known.items():
            if not (cause := await self.misfit(pool, topic) or self.lack_of_room(pool, topic.partitions)):
                self.taken[pool.topic_id] = self.taken.get(pool.topic_id, 0) + topic.partitions
                return pool
            causes.append(f"{name}: {cause}")
        raise NoPool(
            f"{topic.name} fits no pool ({'; '.join(causes)}); change its configs, add a pool to its rule, "
            "or give it a rule without pools"
        )

    async def misfit(self, pool: Registration, topic: Wanted) -> str | None:
        return misfit(await self.offer(pool), topic.configs, await self.defaults(), topic.replicas)

    async def require_valid(self, pool: Registration, configs: Mapping[str, str]) -> None:
        """For configs that no client's dry run has checked. The broker rehearses them on the pool."""
        if configs and (key := frozenset(configs.items())) not in self._valid:
            result = await requests.alter_configs(
                self._store.cluster, pool.log_topic, configs, validate_only=True
            )
            if result.error_code:
                cause = result.error_message or error_name(result.error_code)
                raise KafkaError(ErrorCode.invalid_config, f"Kafka refuses its configs: {cause}")
            self._valid.add(key)

    def lack_of_room(self, pool: Registration, lanes: int) -> str | None:
        directory, most = self._store.state.directory, LANES_PER_PARTITION * pool.physical_partitions
        taken = self.taken.get(pool.topic_id, 0)
        if directory.next_lane(pool.topic_id) + taken + lanes > MAX_PARTITIONS:
            return "it has used up its lanes' numbers"
        free = max(most - directory.live_lanes[pool.topic_id] - taken, 0)
        return f"it is too full for {lanes} partitions: {free} of {most} are free" if lanes > free else None

    async def offer(self, pool: Registration) -> Offer:
        if pool.topic_id not in self._offers:
            cluster, name = self._store.cluster, pool.physical_topic
            topic = (await cluster.describe([name]))[name]
            if fault := topic_fault(topic, pool.topic_id):
                raise _unusable(name, fault)
            settings = await _settings(cluster, name)
            on_broker = int(settings.get(MAX_MESSAGE_BYTES, KAFKA_DEFAULT))
            limit = self._store.state.size_limit(pool.topic_id, on_broker).for_clients
            replicas = min(len(row.replica_nodes) for row in topic.partitions)
            self._offers[pool.topic_id] = Offer(settings | {MAX_MESSAGE_BYTES: str(limit)}, replicas)
        return self._offers[pool.topic_id]

    async def defaults(self) -> dict[str, str]:
        """The broker's, which are all that the fence topic has."""
        if self._defaults is None:
            self._defaults = await _settings(self._store.cluster, FENCE_TOPIC)
        return self._defaults


async def _settings(cluster: Cluster, name: str) -> dict[str, str]:
    if (await cluster.describe([name]))[name].error_code == ErrorCode.unknown_topic_or_partition:
        raise _unusable(name, TopicGone(name))
    try:
        return await requests.settings(cluster, name)
    except KafkaError as error:
        raise _unusable(name, error) from None


def _unusable(name: str, fault: KafkaError) -> KafkaError:
    if fault.code == ErrorCode.topic_authorization_failed:
        return NoPool(f"the proxy's principal lacks a right to {name}; `kremap doctor` names it")
    return NoPool(f"{name} doesn't exist; run `kremap provision`") if isinstance(fault, TopicGone) else fault


async def allocate(store: StateStore, pool_id: UUID, count: int) -> int:
    """The first of so many lanes that nobody else has, or has ever had. A crash only wastes them."""
    deadline = now() + store.cluster.config.request_timeout_ms / 1000
    async with store.allocating:
        while now() < deadline:
            directory = store.state.directory
            first = directory.next_lane(pool_id)
            if all(await store.swap([directory.lane_records(pool_id, first + count)])):
                return first
    raise KafkaError(ErrorCode.request_timed_out, "other replicas kept taking the pool's next lanes")


async def new_homes(
    store: StateStore, placed: Sequence[tuple[Wanted, Registration]], **more: Any
) -> dict[str, Registration]:
    """For topics and their pools, with lanes of their own. They are not listed yet."""
    homes = {}
    for pool, topics in requests.grouped((pool, topic) for topic, pool in placed).items():
        first = await allocate(store, pool.topic_id, sum(each.partitions for each in topics))
        for topic in topics:
            homes[topic.name] = Registration(
                topic_id=_new_id(),
                name=topic.name,
                physical_topic=home_name(pool_name(pool), topic.name),
                virtual_partitions=topic.partitions,
                physical_partitions=pool.physical_partitions,
                layout="pooled",
                pool_id=pool.topic_id,
                extents=((first, topic.partitions),),
                configs=tuple(sorted(topic.configs.items())),
                **more,
            )
            first += topic.partitions
    return homes


def _new_id() -> UUID:
    """Kafka's own never begin with a dash, which its tools would take for an option."""
    while (topic_id := uuid4()).bytes[0] >> 2 == 62:
        pass
    return topic_id


async def create(
    store: StateStore, homes: Mapping[str, Registration], revisions: Mapping[str, int]
) -> set[str]:
    """Returns the names that it has won. Each must still be at the revision at which it was found free."""

    def listed(name: str, listing: Listing) -> Listing | None:
        is_unchanged = store.state.directory.revision(name) == revisions[name]
        return listing.having(homes[name]) if is_unchanged else None

    return await store.relist(homes, listed) if homes else set()


async def change(
    store: StateStore, home: Registration, revise: Callable[[Registration], Registration]
) -> None:
    """`revise` gets the topic as it is now, and again after each lost swap. It may raise."""

    def changed(name: str, listing: Listing) -> Listing | None:
        held = next((each for each in listing.homes if each.topic_id == home.topic_id), None)
        if held is None:
            raise KafkaError(ErrorCode.unknown_topic_or_partition, f"{name} was deleted meanwhile")
        return None if (revised := revise(held)) == held else listing.having(revised)

    await store.relist([home.name], changed)


async def configure(
    store: StateStore,
    chooser: Chooser,
    home: Registration,
    revise: Callable[[dict[str, str]], Mapping[str, str]],
    *,
    validate_only: bool = False,
) -> None:
    """`revise` gets the topic's own configs as they are now. Raises `NoPool` if the new ones don't fit."""
    offer, defaults = await chooser.offer(_pool_of(store, home)), await chooser.defaults()

    def revised(held: Registration) -> Registration:
        configs = revise(dict(held.configs))
        if cause := misfit(offer, configs, defaults):
            raise NoPool(
                f"{held.name} would no longer fit the pool {pool_name(held)}: {cause}; "
                "migrate it to a pool that fits, or to a topic of its own"
            )
        return replace(held, configs=tuple(sorted(configs.items())))

    if validate_only:
        revised(home)
    else:
        await change(store, home, revised)


def _pool_of(store: StateStore, home: Registration) -> Registration:
    if (pool := store.state.registrations.get(home.log_id)) is None:
        raise NoPool(f"the pool {pool_name(home)} isn't registered; run `kremap repair {home.log_topic}`")
    return pool


async def grow(store: StateStore, home: Registration, count: int, *, validate_only: bool = False) -> None:
    """Raises `KafkaError` if it has that many partitions already, also after a rival's growth."""

    def missing(held: Registration) -> int:
        if count <= held.virtual_partitions:
            message = f"Topic already has {held.virtual_partitions} partition(s)."
            raise KafkaError(ErrorCode.invalid_partitions, message)
        return count - held.virtual_partitions

    most, pool = missing(home), _pool_of(store, home)
    cause = Chooser(store).lack_of_room(pool, most)
    if cause := f"the topic has grown {MOST_EXTENTS} times" if len(home.extents) >= MOST_EXTENTS else cause:
        raise NoPool(f"{home.name} can't grow in the pool {pool_name(pool)}: {cause}; migrate it to another")
    if not validate_only:
        first = await allocate(store, pool.topic_id, most)
        await change(
            store,
            home,
            lambda held: replace(
                held, virtual_partitions=count, extents=_joined(held.extents, (first, missing(held)))
            ),
        )


def _joined(extents: tuple[Extent, ...], more: Extent) -> tuple[Extent, ...]:
    first, count = extents[-1]
    return (*extents[:-1], (first, count + more[1])) if first + count == more[0] else (*extents, more)


async def delete(store: StateStore, homes: Collection[Registration]) -> set[str]:
    """Returns the names of those that were still there. Once it returns, no replica takes a write to them."""
    doomed = {each.name: each.topic_id for each in homes}

    def unlisted(name: str, listing: Listing) -> Listing | None:
        is_there = any(each.topic_id == doomed[name] for each in listing.homes)
        return listing.without(doomed[name]) if is_there else None

    deleted = await store.relist(doomed, unlisted)
    if migrated := [each for each in doomed.values() if each in store.state.cutovers]:
        await store.write(record for each in migrated for record in store.state.tombstones(each))
    await finish_deletions(store, doomed)
    return deleted


async def finish_deletions(store: StateStore, names: Iterable[str]) -> None:
    """Closes the lanes in the log, where even a replica that has heard nothing learns of it."""
    closing = [home for name in names for home in store.state.directory.listing(name).closing]
    by_place = requests.grouped(
        (TopicPartition(home.log_topic, home.log_id, lane % home.physical_partitions), VirtualPartition(lane))
        for home in closing
        for lane in lanes_of(home)
    )
    gone: set[str] = set()
    for place, lanes in by_place.items():
        try:
            if place.topic not in gone:
                await write_entry(
                    store.cluster, place, bounds_entry(Bounded({}, lanes), place.partition, wall_ms())
                )
        except TopicGone:
            gone.add(place.topic)
    closed = {home.topic_id for home in closing}

    def tidied(name: str, listing: Listing) -> Listing | None:
        left = tuple(each for each in listing.closing if each.topic_id not in closed)
        return None if left == listing.closing else replace(listing, closing=left)

    if closing:
        await store.relist({home.name for home in closing}, tidied)


async def write_entry(cluster: Cluster, place: TopicPartition, entry: NewRecord) -> int:
    """As the proxy, and with no producer id: it may safely land twice. Returns its offset."""
    batch = [build_gzipped_batch([entry])]
    return await requests.retrying(cluster, [place], lambda: requests.write(cluster, place, batch))


async def claim(store: StateStore, names: Collection[str]) -> set[str]:
    """For real topics that are about to be made. Returns the names that pooled topics have."""
    if not (names and store.state.pools):
        return set()

    def claimed(name: str, listing: Listing) -> Listing | None:
        is_recent = listing.has_claim(wall_ms() + CLAIM_MS // 2)
        return None if listing.is_taken or is_recent else replace(listing, is_claimed=True)

    await store.relist(names, claimed)
    return {name for name in names if store.state.directory.listing(name).is_taken}


async def release(store: StateStore, names: Iterable[str]) -> None:
    """The broker now has these topics, or won't. Without this, a claim lapses after a minute."""
    if claimed := [name for name in names if store.state.directory.listing(name).is_claimed]:
        await store.relist(
            claimed, lambda _, listing: replace(listing, is_claimed=False) if listing.is_claimed else None
        )
