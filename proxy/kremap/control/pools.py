"""Creates, changes and deletes pooled topics. Any replica or command may, and at the same time as others."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from kremap.control.choosing import Chooser, NoPool, Wanted
from kremap.control.homes import home_name, pool_name
from kremap.control.registry import StateStore
from kremap.log.bounds import Bounded, bounds_entry
from kremap.log.directory import CLAIM_MS, Listing, lanes_of
from kremap.log.extents import Extent
from kremap.log.registration import Origin, Registration
from kremap.log.tenant_configs import misfit
from kremap.mapping import VirtualPartition
from kremap.storage.entries import write_entries
from kremap.upstream import requests
from kremap.upstream.cluster import TopicGone, TopicPartition
from kremap.upstream.tasks import now, wall_ms
from kremap.wire.errors import ErrorCode, KafkaError

MOST_EXTENTS = 1000  # each growth adds one


async def allocate(store: StateStore, pool_id: UUID, stop: Callable[[int], int]) -> int:
    """Takes the lanes from the one that it returns to `stop` of that. A crash only wastes them."""
    deadline = now() + store.cluster.config.request_timeout_ms / 1000
    async with store.allocating:
        while now() < deadline:
            directory = store.state.directory
            first = directory.next_lane(pool_id)
            if all(await store.swap([directory.lane_records(pool_id, stop(first))])):
                return first
    raise KafkaError(ErrorCode.request_timed_out, "other replicas kept taking the pool's next lanes")


async def new_homes(
    store: StateStore, placed: Sequence[tuple[Wanted, Registration]], **more: Any
) -> dict[str, Registration]:
    """For topics and their pools, with lanes of their own. They are not listed yet."""
    homes = {}
    for pool, topics in requests.grouped((pool, topic) for topic, pool in placed).items():
        step = pool.physical_partitions if pool.is_keyed else 1
        first = await allocate(store, pool.topic_id, partial(_after_all, topics, step))
        ends = await _ends_of(store, pool)
        for topic in topics:
            first = _aligned(first, topic, step)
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
                origins=_origins(ends, first, topic.partitions),
                **more,
            )
            first += topic.partitions
    return homes


def _aligned(first: int, topic: Wanted, step: int) -> int:
    """Partitions of one number then share a physical one, and one scan restores all stores of a task."""
    return first + -first % step if topic.partitions >= step else first


def _after_all(topics: Iterable[Wanted], step: int, first: int) -> int:
    for topic in topics:
        first = _aligned(first, topic, step) + topic.partitions
    return first


async def _ends_of(store: StateStore, pool: Registration) -> list[int]:
    """Of a compacted pool's partitions. Any other has no use for them."""
    indexes = range(pool.physical_partitions if pool.is_keyed else 0)
    places = [TopicPartition(pool.log_topic, pool.log_id, index) for index in indexes]
    ends = await requests.offsets(store.cluster, places, requests.LATEST)
    return [ends[place] for place in places]


def _origins(ends: list[int], first: int, count: int) -> tuple[Origin, ...]:
    positions = (ends[lane % len(ends)] for lane in range(first, first + count) if ends)
    return tuple(Origin(each, each, 0) for each in positions)


async def move_origins(store: StateStore, home: Registration, bases: Mapping[int, int]) -> None:
    """From now on, these partitions of a compacted topic count from there. Nobody may be writing to them."""
    ends = await _ends_of(store, _pool_of(store, home))

    def moved(held: Registration) -> Registration:
        if held.revision != home.revision:
            raise KafkaError(ErrorCode.request_timed_out, f"the phase of {home.name} has changed meanwhile")
        origins = list(held.origins)
        for index, lane in enumerate(lanes_of(held)):
            if index in bases:
                end = ends[lane % len(ends)]
                origins[index] = Origin(min(origins[index].first, end), end, bases[index])
        return replace(held, origins=tuple(origins))

    await change(store, home, moved)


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
        first = await allocate(store, pool.topic_id, lambda lane: lane + most)
        ends = await _ends_of(store, pool)

        def grown(held: Registration) -> Registration:
            extents, origins = (
                _joined(held.extents, (first, missing(held))),
                _origins(ends, first, missing(held)),
            )
            return replace(held, virtual_partitions=count, extents=extents, origins=held.origins + origins)

        await change(store, home, grown)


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
                await write_entries(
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
