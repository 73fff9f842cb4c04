"""How fast topics are being written to, from two looks at their ends."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from heapq import nlargest
from typing import NamedTuple

from kremap.config.rules import is_hidden
from kremap.log.entry import Kind, UnknownFormat
from kremap.log.registration import Registration
from kremap.log.run_format import RECORD, key_of_entry, prefix_of
from kremap.log.state import State
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.upstream.tasks import CLUSTER_FAULTS
from kremap.wire import batch as batches

Ends = Mapping[TopicPartition, int]

_SAMPLE_BYTES = 64 * 1024
_POOL_SAMPLE_BYTES = 4 * 2**20
_SHOWN = 10


class Load(NamedTuple):
    hottest: TopicPartition
    hottest_share: float
    offsets_per_second: float  # on the broker, where an offset of a remapped topic holds a client's batch
    bytes_per_second: float | None  # None where the principal may not read
    tenant: Registration | None = None  # if it is a topic in that pool


async def busiest(cluster: Cluster, state: State, before: Ends, after: Ends, seconds: float) -> list[Load]:
    grown = {place: end - before[place] for place, end in after.items() if end > before.get(place, end)}
    loads = []
    for places in requests.grouped((place.topic, place) for place in grown).values():
        if is_hidden(places[0].topic):
            loads += await _of_tenants(
                cluster, state, {each: range(before[each], after[each]) for each in places}, seconds
            )
            continue
        hottest, offsets = max(places, key=grown.__getitem__), sum(grown[each] for each in places)
        size, rate = await _bytes_per_offset(cluster, hottest, before[hottest]), offsets / seconds
        loads.append(Load(hottest, grown[hottest] / offsets, rate, size and size * rate))
    return nlargest(_SHOWN, loads, key=lambda each: (each.bytes_per_second or 0, each.offsets_per_second))


async def _of_tenants(
    cluster: Cluster, state: State, written: Mapping[TopicPartition, range], seconds: float
) -> list[Load]:
    """By their shares of the first entries that were written to each of a pool's partitions."""
    owners = state.directory.owners(next(iter(written)).topic_id)
    entries = defaultdict[Registration, defaultdict[TopicPartition, float]](lambda: defaultdict(float))
    sizes = defaultdict[Registration, float](float)
    for place, span in written.items():
        sample = await _entries(cluster, place, span)
        for lane, size in (each for each in sample if each[0] in owners):
            rate = len(span) / len(sample) / seconds
            entries[owners[lane][0]][place] += rate
            sizes[owners[lane][0]] += size * rate
    loads = []
    for home, rates in entries.items():
        hottest, total = max(rates, key=rates.__getitem__), sum(rates.values())
        loads.append(Load(hottest, rates[hottest] / total, total, sizes[home], home))
    return loads


async def _entries(cluster: Cluster, place: TopicPartition, span: range) -> list[tuple[int, int]]:
    """The lane and the size of each. The lane is -1 where a record holds no client's batch."""
    found = []
    with suppress(*CLUSTER_FAULTS, ValueError, UnknownFormat):
        fetched = await requests.read(cluster, place, span.start, _POOL_SAMPLE_BYTES)
        for batch in batches.split_batches(b"".join(fetched.records)):
            if (header := batches.read_header(batch)).base_offset in span:
                for _, _, encoded, value, _ in batches.read_records(batch, header):
                    found.append((_lane_of(encoded), len(value or b"")))
    return found


def _lane_of(encoded: memoryview | None) -> int:
    key = key_of_entry(encoded)
    kind, lane = (key.kind, key.partition) if key else prefix_of(encoded) or (0, -1)
    return lane if kind in (Kind.DATA, RECORD) else -1


async def _bytes_per_offset(cluster: Cluster, place: TopicPartition, position: int) -> float | None:
    with suppress(*CLUSTER_FAULTS):
        fetched = await requests.read(cluster, place, position, _SAMPLE_BYTES)
        if found := list(batches.split_batches(b"".join(fetched.records))):
            offsets = batches.read_header(found[-1]).next_offset - batches.read_header(found[0]).base_offset
            return sum(map(len, found)) / offsets
    return None
