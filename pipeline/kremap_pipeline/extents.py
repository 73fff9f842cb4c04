"""Where a topic's physical partitions begin and end, in each lane's offsets."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakKeyDictionary

from kremap.log.entry import Checkpoint
from kremap.log.ledger import Ledger
from kremap.log.saved import Snapshots
from kremap.log.scope import Scope
from kremap.mapping import PhysicalOffset, PhysicalPartition
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.wire.list_offsets import Listed
from kremap_pipeline.errors import Expired
from kremap_pipeline.logs import Extent, Log
from kremap_pipeline.topics import Directory, Topic

T = TypeVar("T")

_AT_ONCE = 16
_ATTEMPTS = 3


@dataclass
class _Last:
    extent: Extent | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


_POOLS = WeakKeyDictionary[Directory, defaultdict[TopicPartition, _Last]]()


async def measure(
    directory: Directory, topic: Topic, *, committed: bool, earlier: Sequence[Extent] = ()
) -> list[Extent]:
    """One extent per physical partition. If `committed`, each ends at its last stable offset.

    With the `earlier` extents of the same topic, little of what was written since has to be read.
    """
    for _ in range(_ATTEMPTS - 1):
        with suppress(Expired):  # the log start moved meanwhile
            return await _measure(directory, topic, committed, earlier)
    return await _measure(directory, topic, committed, earlier)


async def gather_few(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but a few at a time, so that their fetches don't add up."""
    results: dict[int, T] = {}
    numbered = enumerate(jobs)

    async def work() -> None:
        for number, job in numbered:
            results[number] = await job

    workers = [asyncio.create_task(work()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [results[number] for number in range(len(results))]


async def end_offsets(
    cluster: Cluster, places: Sequence[TopicPartition], *, committed: bool
) -> dict[TopicPartition, int]:
    """The high watermarks, or the last stable offsets."""
    return await list_offsets(cluster, dict.fromkeys(places, requests.LATEST), committed=committed)


async def list_offsets(
    cluster: Cluster, times: Mapping[TopicPartition, int], *, committed: bool
) -> dict[TopicPartition, int]:
    """The physical offset of each partition's first record that reaches a time, or -1."""
    answers = await ask_leaders(cluster, times, committed=committed)
    return {place: row.offset for place, row in answers.items()}


async def ask_leaders(
    cluster: Cluster, times: Mapping[TopicPartition, int], *, committed: bool
) -> dict[TopicPartition, Listed]:
    """One ListOffsets to each leader. A row has an offset and its timestamp."""

    async def attempt() -> dict[TopicPartition, Listed]:
        found = {}
        for broker, led in requests.grouped((cluster.leader(each).broker_id, each) for each in times).items():
            connection = await cluster.connection(broker, "control")
            questions = {place: times[place] for place in led}
            answers = await requests.ask_offsets(connection, questions, committed=committed)
            for place, row in answers.items():
                requests.check(row.error_code, f"listing the offsets of {place.topic}")
                found[place] = row
        return found

    return await requests.retrying(cluster, list(times), attempt)


async def _measure(
    directory: Directory, topic: Topic, committed: bool, earlier: Sequence[Extent]
) -> list[Extent]:
    cluster, known = directory.cluster, {extent.partition: extent for extent in earlier}
    starts = await requests.offsets(cluster, topic.places, requests.EARLIEST)
    ends = await end_offsets(cluster, topic.places, committed=committed)

    async def extent_of(place: TopicPartition) -> Extent:
        start, end, before = starts[place], max(starts[place], ends[place]), known.get(place.partition)
        if topic.is_pooled:
            return await _in_pool(directory, topic, place, start, end)
        if before and topic.is_remapped and before.start.position <= start <= before.end.position <= end:
            return await _moved(before.log(cluster, topic), before, start, end)
        snapshots = directory.state.saved((topic.id, place.partition)).snapshots()
        return await _from_snapshot(Log(cluster, topic, place.partition), snapshots, start, end)

    return await gather_few(map(extent_of, topic.places))


async def of_pool(directory: Directory, pool: Topic, partition: int, start: int, end: int) -> Extent:
    """With all its lanes. Thousands of topics may ask, so the last answer is kept, and counted on from."""
    last = _POOLS.setdefault(directory, defaultdict(_Last))[pool.place(partition)]
    async with last.turn:
        before = last.extent
        if before is None or not before.start.position <= start <= before.end.position:
            snapshots = directory.state.saved((pool.id, partition)).snapshots()
            before = await _from_snapshot(Log(directory.cluster, pool, partition), snapshots, start, end)
        if before.start.position < start or before.end.position < end:
            before = await _moved(
                before.log(directory.cluster, pool), before, start, max(end, before.end.position)
            )
        last.extent = before
    return before._replace(end=await before.log(directory.cluster, pool).counters_at(end, before.end))


async def _in_pool(directory: Directory, topic: Topic, place: TopicPartition, start: int, end: int) -> Extent:
    scope = Scope(topic.registration, PhysicalPartition(place.partition))
    if not (view := scope.view):
        nowhere = Checkpoint(PhysicalOffset(end), {})
        return Extent(place.partition, nowhere, nowhere, {}, -1, {})
    whole = await of_pool(directory, directory.pool_of(topic), place.partition, start, end)
    first, last = (each._replace(counters=scope.seen(each.counters)) for each in (whole.start, whole.end))
    skipped = {view[lane]: span for lane, span in whole.skipped.items() if lane in view}
    return Extent(place.partition, first, last, scope.seen(whole.floors), whole.reset_at, skipped)


async def _from_snapshot(log: Log, snapshots: Snapshots, start: int, end: int) -> Extent:
    if not log.topic.is_remapped and (known := log.scope.known_checkpoint(PhysicalOffset(end))):
        ledger = Ledger.at(log.scope, known)
    else:
        with log.explaining():
            ledger, _ = await log.scanner.restore(snapshots)
    if log.scope.is_pool:
        ledger = await log.skip_ahead(ledger, end)
    await _catch_up(log, ledger, end)
    last = await log.counters_at(end, ledger.checkpoint())
    return Extent(
        log.place.partition,
        await log.counters_at(start, last),
        last,
        ledger.floors,
        log.reset_at,
        ledger.skipped,
    )


async def _moved(log: Log, before: Extent, start: int, end: int) -> Extent:
    ledger = Ledger.at(log.scope, await log.leap(before.end, end), reset_at=before.reset_at)
    await _catch_up(log, ledger, end)
    last = ledger.checkpoint()
    first = before.start if start == before.start.position else await log.counters_at(start, last)
    return Extent(
        before.partition,
        first,
        last,
        before.floors
        | {lane: its for lane, its in ledger.floors.items() if its > before.floors.get(lane, 0)},
        log.reset_at,
        {**before.skipped, **ledger.skipped},
    )


async def _catch_up(log: Log, ledger: Ledger, end: int) -> None:
    with log.explaining():
        async for _event in log.scanner.events(ledger, end):
            ledger.producers.clear()
    log.reset_at = ledger.reset_at
