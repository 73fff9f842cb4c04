"""Repairs listings: lost ones, from the rosters in a pool's own log, and those that lead nowhere."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kio.schema.errors import ErrorCode

from kremap.control import looking
from kremap.control.registry import StateStore
from kremap.log import entry, roster
from kremap.log.directory import Listing, lanes_of
from kremap.log.ledger import Ledger
from kremap.log.registration import Registration
from kremap.log.run_format import key_of_entry
from kremap.mapping import VirtualPartition
from kremap.upstream import requests
from kremap.upstream.cluster import TopicPartition
from kremap.wire import batch as batches
from kremap.wire.errors import KafkaError

_READ_BYTES = 4 * 2**20
_UNHEARD_LANES = 1_000_000  # may have been given out after the last roster, and never written to
_SKEW_MS = 120_000  # between replicas' clocks


@dataclass(frozen=True)
class Lost:
    pool: Registration
    homes: list[Registration]
    next_lane: int
    nameless: int  # lanes that hold records, and that no roster tells of
    taken: list[str]  # names that other topics have got since

    @property
    def description(self) -> str:
        text = f"list the {len(self.homes):,} topic(s) of {self.pool.name} again, from its rosters"
        if self.nameless:
            text += f"; {self.nameless:,} partition(s) with records are in no roster, and stay hidden"
        if self.taken:
            text += f"; {len(self.taken):,} name(s), such as {min(self.taken)}, now belong to other topics"
        return text


async def find_dead_ends(store: StateStore, name: str) -> dict[Registration, str]:
    """A name's pooled topics that can never be served, and why."""
    known, found = store.state.named(name), {}
    real = await looking.describe(store.cluster, {name, *(each.log_topic for each in known)})
    existing = {each.id for each in real.stored.values()}
    existing |= {each.topic_id for each in known if each.pool_id in existing}
    for home in (each for each in known if each.pool_id and not real.unknown):
        if home.pool_id not in existing:
            found[home] = "its pool is gone"
        elif not home.is_serving and existing.isdisjoint((home.source_id, home.heir_id)):
            found[home] = "it is a copy whose source is gone"
    return found


async def find_lost(store: StateStore, pool: Registration, ledgers: Sequence[Ledger]) -> Lost:
    by_partition = {int(ledger.scope.partition): ledger for ledger in ledgers}

    def is_deleted(home: Registration) -> bool:
        """A deletion shows in the log at once, and in a roster only later."""
        lanes = ((lane, by_partition.get(lane % home.physical_partitions)) for lane in lanes_of(home))
        return any(ledger and ledger.is_closed(VirtualPartition(lane)) for lane, ledger in lanes)

    listings = [listing for _, listing in (await _read_rosters(store, pool)).values()]
    ever = [home for each in listings for home in each.homes + each.closing if home.pool_id == pool.topic_id]
    live = [  # with the other side of a migration, or its stale source might be served
        home
        for each in listings
        if any(home.pool_id == pool.topic_id for home in each.homes)
        for home in each.homes
        if not (home.pool_id == pool.topic_id and is_deleted(home))
    ]
    named = {lane for home in ever for lane in lanes_of(home)}
    written = {lane for ledger in ledgers for lane in ledger.counters}
    closed = [ledger.closed[-1] * pool.physical_partitions for ledger in ledgers if ledger.closed]
    homes = [home for home in live if not _is_taken(store, home)]
    taken = sorted({home.name for home in live} - {home.name for home in homes})
    return Lost(
        pool, homes, max([0, *named, *written, *closed]) + _UNHEARD_LANES, len(written - named), taken
    )


async def restore(store: StateStore, lost: Lost) -> None:
    """Before the pool is registered again, so that nobody is given lanes or a name that are in use."""
    directory, pool_id = store.state.directory, lost.pool.topic_id
    while directory.next_lane(pool_id) < lost.next_lane:
        await store.swap([directory.lane_records(pool_id, lost.next_lane)])
    by_name = requests.grouped((home.name, home) for home in lost.homes)

    def listed(name: str, listing: Listing) -> Listing | None:
        missing = [each for each in by_name[name] if each.topic_id not in store.state.registrations]
        return replace(listing, homes=(*listing.homes, *missing), had_predecessor=True) if missing else None

    await store.relist(by_name, listed)


def _is_taken(store: StateStore, home: Registration) -> bool:
    """The other side of a migration is no rival."""
    return any(
        each.topic_id not in (home.topic_id, home.source_id) and each.source_id != home.topic_id
        for each in store.state.directory.listing(home.name).homes
    )


async def _read_rosters(store: StateStore, pool: Registration) -> dict[str, roster.Listed]:
    """For each name, the listing that was made last. Revisions start anew after an earlier loss."""
    cluster, place = store.cluster, TopicPartition(pool.physical_topic, pool.topic_id, roster.PARTITION)
    position: int = await requests.offset(cluster, place, requests.EARLIEST)
    end, found = await requests.offset(cluster, place, requests.LATEST), dict[str, roster.Listed]()
    while position < end:
        if not (records := (await requests.read(cluster, place, position, _READ_BYTES)).records):
            raise KafkaError(ErrorCode.offset_not_available, f"{place.topic} can't be read to its end")
        for batch in batches.split_batches(records[0]):
            header = batches.read_header(batch)
            position = header.next_offset
            for name, listed in _listed_in(batch, header):
                found[name] = _later(found.get(name, listed), listed)
    return found


def _later(one: roster.Listed, other: roster.Listed) -> roster.Listed:
    is_one_run = abs(one[1].time_ms - other[1].time_ms) < _SKEW_MS
    return max(one, other, key=lambda each: each[0] if is_one_run else each[1].time_ms)


def _listed_in(batch: memoryview, header: batches.Header) -> Iterator[tuple[str, roster.Listed]]:
    for _, _, encoded, value, _ in batches.read_records(batch, header) if header.producer_id < 0 else ():
        key = key_of_entry(encoded)
        if key and key.kind == entry.Kind.ROSTER:
            yield from roster.decode_roster(value).items()
