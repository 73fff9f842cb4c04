"""A task of a copy: it carries the lanes of one physical partition, as whole batches, for a while.

A task learns from the destination's own log where to go on, so it may be repeated, or run twice at once.
"""

import asyncio
import heapq
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from kremap.log.entry import Checkpoint, Counters
from kremap.log.events import Placed
from kremap.mapping import VirtualPartition
from kremap.upstream.cluster import Cluster
from kremap.upstream.tasks import now
from kremap_pipeline.errors import Expired, JobFailed
from kremap_pipeline.logs import CHUNK_BYTES
from kremap_pipeline.offset_ranges import OffsetRange

TASK_SECONDS = 10  # how much work a killed driver has to look through again, and how often progress shows

_READ_AHEAD_BYTES = 8 * 2**20  # for all lanes together
_SMALLEST_CHUNK_BYTES = 16 * 1024
_SHORTEST_SLEEP_SECONDS = 0.05

# Each lane's offsets in the origin, from its earliest to its end.
Spans = Mapping[VirtualPartition, range]


class Superseded(JobFailed):
    """Another attempt has fenced this one."""


def lacks_any(spans: Spans, offsets: Counters, floors: Counters) -> bool:
    return any(
        offsets.get(lane, 0) < span.stop or floors.get(lane, 0) < span.start for lane, span in spans.items()
    )


class Destination(Protocol):
    """Where some lanes go, and how far they are known to have got. It travels to a task and back."""

    @property
    def lanes(self) -> Sequence[int]: ...

    @property
    def offsets(self) -> Counters: ...

    def lacks(self, spans: Spans) -> bool: ...

    async def open(self, cluster: Cluster) -> "Sink": ...


class Sink(Protocol):
    def destination(self) -> Destination:
        """As of the last flush."""

    async def add(self, placed: Placed) -> None: ...

    async def flush(self) -> None: ...

    async def finish(self, spans: Spans) -> None:
        """All batches have been added: what is left of the spans is unused."""


@dataclass(frozen=True)
class Task:
    ranges: list[OffsetRange]  # whole, but for this destination's lanes only
    near: dict[int, Checkpoint]  # where the pass before ended, by the origin's physical partition
    destination: Destination
    bytes_per_second: float = float("inf")

    @property
    def spans(self) -> Spans:
        return {lane: span for offset_range in self.ranges for lane, span in offset_range.spans.items()}

    @property
    def left(self) -> int:
        """In offsets."""
        offsets = self.destination.offsets
        return sum(offset_range.since(offsets).size for offset_range in self.ranges)


class Carried(NamedTuple):
    destination: Destination
    offsets: int
    bytes: int


async def carry(cluster: Cluster, task: Task) -> Carried:
    size, sink = 0, None
    try:
        sink = await task.destination.open(cluster)
        began, rest = now(), _rest(task, sink.destination().offsets)
        async with aclosing(_oldest_first(cluster, rest)) as batches:
            async for placed in batches:
                await sink.add(placed)
                size, elapsed = size + len(placed.data), now() - began
                if (early := size / task.bytes_per_second - elapsed) > _SHORTEST_SLEEP_SECONDS:
                    await asyncio.sleep(early)
                if elapsed > TASK_SECONDS:
                    await sink.flush()
                    break
            else:
                await sink.finish(task.spans)
    except Superseded:
        pass  # which is no failure: Spark would count it towards giving the job up
    reached = sink.destination() if sink else task.destination
    return Carried(reached, task.left - replace(task, destination=reached).left, size)


def _rest(task: Task, offsets: Counters) -> list[OffsetRange]:
    """What the destination lacks. A lane that it has nothing of may begin anywhere."""
    rest = []
    for offset_range in task.ranges:
        for lane, span in offset_range.spans.items():
            if 0 < offsets.get(lane, 0) < span.start and not offset_range.skips_expired:
                raise Expired(
                    f"offsets {offsets[lane]} to {span.start - 1} of partition {lane} of "
                    f"{offset_range.topic.stored_name} expired before they were copied"
                )
        untouched = frozenset(lane for lane in offset_range.spans if not offsets.get(lane))
        point = task.near.get(offset_range.extent.partition, offset_range.extent.start)
        rest.append(replace(offset_range.since(offsets).starting_near(point), floating=untouched))
    chunk_bytes = min(max(_READ_AHEAD_BYTES // (2 * len(rest)), _SMALLEST_CHUNK_BYTES), CHUNK_BYTES)
    return [replace(offset_range, chunk_bytes=chunk_bytes) for offset_range in rest if offset_range.size]


async def _oldest_first(cluster: Cluster, ranges: list[OffsetRange]) -> AsyncGenerator[Placed, None]:
    """Merged by time, as they would have arrived: retention and searches by time count on that order."""
    async with AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(aclosing(_one_by_one(cluster, each))) for each in ranges]
        heads = [
            (placed.timestamp, number, placed)
            for number, stream in enumerate(streams)
            if (placed := await anext(stream, None))
        ]
        heapq.heapify(heads)
        while heads:
            _, number, oldest = heads[0]
            yield oldest
            if following := await anext(streams[number], None):
                heapq.heapreplace(heads, (following.timestamp, number, following))
            else:
                heapq.heappop(heads)


async def _one_by_one(cluster: Cluster, offset_range: OffsetRange) -> AsyncGenerator[Placed, None]:
    async with aclosing(offset_range.read(cluster)) as chunks:
        async for chunk in chunks:
            for placed in chunk:
                yield placed
