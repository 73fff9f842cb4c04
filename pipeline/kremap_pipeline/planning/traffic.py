"""How fast each partition is written to.

The broker's time index says how many offsets a partition used in each interval of the recent past, and a
sample of its batches says how many bytes an offset stands for. No more than that sample is read.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from statistics import mean
from time import time
from typing import Literal, NamedTuple

from kremap.log.entry import LONE_ENTRY_OVERHEAD
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.upstream.tasks import wall_ms
from kremap.wire import batch as batches
from kremap.wire.errors import ErrorCode, KafkaError
from kremap_pipeline.extents import ask_leaders, end_offsets, gather_few, list_offsets
from kremap_pipeline.planning.inventory import Facts

ASSUMED_RECORD_BYTES = 1000

_INTERVALS = 96
_SHORTEST_INTERVAL_MS = 1000
_NEW_TOPIC_MS = 3_600_000
_LIVE_SECONDS = 1
_SAMPLE_BYTES = 128 * 1024
_TAIL_OFFSETS = 100
_PARTITIONS_PER_TASK = 500


class Probe(NamedTuple):
    """A partition at the start of a plan."""

    place: TopicPartition
    start: int
    end: int
    since_ms: int  # the topic's records cover the time from here
    now_ms: int
    is_new: bool  # all of the topic's records are from the last hour, and it has never had others
    is_tiered: bool


class Rates(NamedTuple):
    """Of a partition, in bytes per second."""

    past: list[float]  # in equal intervals, which all partitions of a topic share
    live: float  # while the plan was made, which holds even if the records' timestamps are off
    record_bytes: float


class Reading(NamedTuple):
    """Of a partition, in offsets per second."""

    past: list[float]
    live: float
    record_bytes: float | None  # None if no record was read

    def in_bytes(self, usual_bytes: float) -> Rates:
        size = self.record_bytes or usual_bytes
        return Rates([rate * size for rate in self.past], self.live * size, size)


@dataclass(frozen=True)
class Traffic:
    """Of a topic."""

    partitions: list[Rates]
    size: int | None  # in bytes, of one replica
    is_new: bool = False
    guess: Literal["record_size", "rate"] | None = None  # what could not be found out

    @property
    def means(self) -> list[float]:
        """By partition. A new topic's past says too little if it is still being written to."""
        past = [sum(each.past) / len(each.past) for each in self.partitions]
        live = [each.live for each in self.partitions]
        return max(past, live, key=sum) if self.is_new or not any(past) else past

    def peak(self, physical_partitions: int) -> float:
        """Of the busiest physical partition in its busiest interval, under `modulo`."""
        series = [(*each.past, each.live) for each in self.partitions]
        lanes = (series[first::physical_partitions] for first in range(physical_partitions))
        return max(sum(interval) for shared in lanes for interval in zip(*shared, strict=True))


async def probe(cluster: Cluster, topics: Sequence[Facts], window_seconds: float) -> dict[str, list[Probe]]:
    """By topic. One whose oldest record is younger than the window is measured from that record on.

    A new topic is measured over an hour, so that filling it once isn't taken for a steady rate.
    """
    places, now_ms = [place for topic in topics for place in topic.places], wall_ms()
    window_start = max(now_ms - int(window_seconds * 1000), 0)
    starts = await list_offsets(cluster, dict.fromkeys(places, requests.EARLIEST), committed=False)
    firsts = await ask_leaders(cluster, dict.fromkeys(places, window_start), committed=False)
    ends = await list_offsets(cluster, dict.fromkeys(places, requests.LATEST), committed=False)
    probes = {}
    for topic in topics:
        held = [place for place in topic.places if starts[place] < ends[place]]
        is_young = held and all(firsts[place].offset == starts[place] for place in held)
        since = min(firsts[place].timestamp for place in held) if is_young else window_start
        is_new = since > now_ms - _NEW_TOPIC_MS and not any(starts[place] for place in topic.places)
        since = max(now_ms - _NEW_TOPIC_MS, window_start) if is_new else since
        since = min(since, now_ms - _SHORTEST_INTERVAL_MS)
        probes[topic.name] = [
            Probe(place, starts[place], ends[place], since, now_ms, is_new, topic.is_tiered)
            for place in topic.places
        ]
    return probes


def in_tasks(probes: dict[str, list[Probe]], cores: int) -> list[list[Probe]]:
    every = [each for some in probes.values() for each in some]
    size = min(len(every) // cores + 1, _PARTITIONS_PER_TASK)
    return [every[first : first + size] for first in range(0, len(every), size)]


async def sample(cluster: Cluster, probes: list[Probe]) -> dict[TopicPartition, Reading | None]:
    """A task's work. A partition that the job may not read has no reading."""
    offsets = await _offsets_at(cluster, {each.place: _boundaries(each) for each in probes})
    live = await _live_rates(cluster, probes)
    readings = (_reading(cluster, each, offsets[each.place], live[each.place]) for each in probes)
    return dict(zip(offsets, await gather_few(readings), strict=True))


async def estimate(
    cluster: Cluster, topics: Sequence[Facts], probes: dict[str, list[Probe]]
) -> dict[TopicPartition, Reading]:
    """One mean for the window. Records are read only of a topic whose size the brokers don't tell."""
    every = [each for some in probes.values() for each in some]
    firsts = await list_offsets(cluster, {each.place: each.since_ms for each in every}, committed=False)
    sizes = await gather_few(_quick_sizes(cluster, topic, probes[topic.name]) for topic in topics)
    live, readings = await _live_rates(cluster, every), {}
    for topic, record_bytes in zip(topics, sizes, strict=True):
        for each, size in zip(probes[topic.name], record_bytes, strict=True):
            recent = max(each.end - firsts[each.place], 0) if firsts[each.place] >= 0 else 0
            past = recent * 1000 / (each.now_ms - each.since_ms)
            readings[each.place] = Reading([past], live[each.place], size)
    return readings


def traffic_of(
    topic: Facts, probes: list[Probe], readings: Mapping[TopicPartition, Reading | None]
) -> Traffic | None:
    """A partition of which no record was read is taken to have records like the others'."""
    known = [found for place in topic.places if (found := readings[place])]
    if len(known) < topic.partitions:
        return None
    sampled = [each.record_bytes for each in known if each.record_bytes]
    usual_bytes = mean(sampled or [ASSUMED_RECORD_BYTES])
    rates = [each.in_bytes(usual_bytes) for each in known]
    sizes = [(each.end - each.start) * found.record_bytes for each, found in zip(probes, rates, strict=True)]
    is_guessed = not sampled and (any(sizes) or any(each.live for each in known))
    size = round(sum(topic.sizes or sizes))
    return Traffic(rates, size, probes[0].is_new, "record_size" if is_guessed else None)


def _boundaries(probed: Probe) -> list[int]:
    span = probed.now_ms - probed.since_ms
    count = min(span // _SHORTEST_INTERVAL_MS, _INTERVALS)
    return [probed.since_ms + span * index // count for index in range(count + 1)]


async def _offsets_at(
    cluster: Cluster, times: dict[TopicPartition, list[int]]
) -> dict[TopicPartition, list[int]]:
    """An answer holds for all times up to that of its record, so a quiet partition takes few questions."""
    offsets: dict[TopicPartition, list[int]] = {place: [] for place in times}
    asked = {place: some[0] for place, some in times.items()}
    while asked:
        for place, row in (await ask_leaders(cluster, asked, committed=False)).items():
            wanted, found = times[place], offsets[place]
            answered = len(wanted) if row.offset < 0 else bisect_right(wanted, row.timestamp)
            found += [row.offset] * max(answered - len(found), 1)
        asked = {
            place: times[place][len(some)] for place, some in offsets.items() if times[place][len(some) :]
        }
    return offsets


async def _live_rates(cluster: Cluster, probes: list[Probe]) -> dict[TopicPartition, float]:
    """In offsets per second, since the partitions were probed."""
    began = probes[0].now_ms / 1000 if probes else 0
    await asyncio.sleep(min(began + _LIVE_SECONDS - time(), _LIVE_SECONDS))
    ends = await end_offsets(cluster, [each.place for each in probes], committed=False)
    seconds = max(time() - began, _LIVE_SECONDS)  # an executor's clock may be behind
    return {each.place: max(ends[each.place] - each.end, 0) / seconds for each in probes}


async def _reading(cluster: Cluster, probed: Probe, offsets: list[int], live: float) -> Reading | None:
    reached = [probed.end if offset < 0 else min(offset, probed.end) for offset in offsets]
    first = reached[0] if reached[0] < probed.end else probed.start
    size = None
    try:
        if first < probed.end and not probed.is_tiered:  # whose older records are in an object store
            size = await _record_bytes(cluster, probed.place, (first + probed.end) // 2)
        if not size and (first < probed.end or live):
            size = await _newest_record_bytes(cluster, probed)
    except KafkaError as error:
        if error.code != ErrorCode.topic_authorization_failed:
            raise
        return None
    seconds = (probed.now_ms - probed.since_ms) / 1000 / (len(reached) - 1)
    return Reading([max(after - before, 0) / seconds for before, after in pairwise(reached)], live, size)


async def _quick_sizes(cluster: Cluster, topic: Facts, probes: list[Probe]) -> Sequence[float | None]:
    """Of a record, by partition: from the size of the log, or else from the end of the fullest partition."""
    held = [each.end - each.start for each in probes]
    if topic.sizes:
        return [size / count if count else None for size, count in zip(topic.sizes, held, strict=True)]
    with suppress(KafkaError):  # it takes no right to read: the report says that the size was assumed
        if any(held):
            return [await _newest_record_bytes(cluster, probes[held.index(max(held))])] * len(probes)
    return [None] * len(probes)


async def _newest_record_bytes(cluster: Cluster, probed: Probe) -> float | None:
    """The very last batch is the likeliest to be on the broker's disk, but may be a transaction's marker."""
    for back in (_TAIL_OFFSETS, 1):
        if size := await _record_bytes(cluster, probed.place, max(probed.end - back, probed.start)):
            return size
    return None


async def _record_bytes(cluster: Cluster, place: TopicPartition, position: int) -> float | None:
    """What an offset takes once its batch is an entry."""
    try:
        fetched = await requests.read(cluster, place, position, _SAMPLE_BYTES)
    except KafkaError as error:
        if error.code != ErrorCode.offset_out_of_range:  # retention was quicker
            raise
        return None
    found = [batch for records in fetched.records for batch in batches.split_batches(records)]
    if not found or any(batch[batches.MAGIC_AT] != batches.MAGIC for batch in found):
        return None
    offsets = batches.read_header(found[-1]).next_offset - batches.read_header(found[0]).base_offset
    return sum(len(batch) + LONE_ENTRY_OVERHEAD for batch in found) / offsets
