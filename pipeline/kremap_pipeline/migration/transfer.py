"""The driver's side of a copy. A *pass* brings every destination up to where the origin ended as it began."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kremap.control.registry import StateStore
from kremap.log.entry import Checkpoint
from kremap.upstream.cluster import Cluster
from kremap.upstream.tasks import now
from kremap_pipeline.access import Access
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.extents import gather_few
from kremap_pipeline.migration.packing import Packing
from kremap_pipeline.migration.task import Carried, Destination, Task, carry
from kremap_pipeline.offset_ranges import OffsetRange

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Less than this is copied sooner by the driver than Spark can start a task for each partition.
_DRIVER_BYTES = 64 * 2**20
_DRIVER_TASKS = 16
_ASSUMED_RECORD_BYTES = 1024
_FRUITLESS_ROUNDS = 5


@dataclass(frozen=True)
class JobContext:
    """What a job has to work with."""

    spark: "SparkSession"
    access: Access
    progress: Callable[[int, int], None]  # takes the offsets done, and of how many
    bytes_per_second: float = float("inf")


class Transfer:
    def __init__(self, job: JobContext, store: StateStore, destinations: Sequence[Destination]) -> None:
        self.destinations = list(destinations)
        self.offsets = 0  # copied so far
        self.bytes = 0
        self.seconds = 0.0
        self._job = job
        self._store = store
        self._near: dict[int, Checkpoint] = {}

    async def run(self, ranges: Sequence[OffsetRange], *, hurried: bool = False) -> None:
        """One pass. If `hurried`, writes are waiting for it, and no throttle applies."""
        tasks = {number: self._task(each, ranges) for number, each in enumerate(self.destinations)}
        is_first, fruitless, began = not self._near, 0, now()
        while tasks := {number: task for number, task in tasks.items() if task.destination.lacks(task.spans)}:
            left = sum(task.left for task in tasks.values())
            self._job.progress(self.offsets, self.offsets + left)
            record_bytes = self.bytes / self.offsets if self.bytes and self.offsets else _ASSUMED_RECORD_BYTES
            run_round = self._on_spark if is_first or left * record_bytes > _DRIVER_BYTES else self._on_driver
            results = await run_round(
                list(tasks.values()), float("inf") if hurried else self._job.bytes_per_second
            )
            await self._save(results)
            for number, result in zip(tasks, results, strict=True):
                self.destinations[number] = result.destination
                tasks[number] = replace(tasks[number], destination=result.destination)
            fruitless = 0 if any(result.offsets for result in results) else fruitless + 1
            if fruitless > _FRUITLESS_ROUNDS:
                raise JobFailed(f"another job is copying {ranges[0].topic.name} at the same time")
        self.seconds += now() - began
        self._job.progress(self.offsets, self.offsets)
        self._near = {offset_range.extent.partition: offset_range.extent.end for offset_range in ranges}

    def _task(self, destination: Destination, ranges: Sequence[OffsetRange]) -> Task:
        remapper = ranges[0].topic.remapper
        holding = sorted({remapper.virtual_to_physical(lane) for lane in destination.lanes})
        near: dict[int, Checkpoint] = {index: self._near[index] for index in holding if index in self._near}
        return Task([ranges[index].only(destination.lanes) for index in holding], near, destination)

    async def _on_driver(self, tasks: list[Task], bytes_per_second: float) -> list[Carried]:
        share = bytes_per_second / min(len(tasks), _DRIVER_TASKS)
        return await gather_few(
            carry(self._store.cluster, replace(task, bytes_per_second=share)) for task in tasks
        )

    async def _on_spark(self, tasks: list[Task], bytes_per_second: float) -> list[Carried]:
        from kremap_pipeline.tasks import run_tasks

        spark, left = self._job.spark, sum(task.left for task in tasks)
        share = bytes_per_second / min(len(tasks), _task_slots(spark))
        done = spark.sparkContext.accumulator(0)

        async def work(cluster: Cluster, task: Task) -> Carried:
            carried = await carry(cluster, task)
            done.add(carried.offsets)
            return carried

        def report(*_tasks: int) -> None:
            self._job.progress(self.offsets + min(done.value, left), self.offsets + left)

        throttled = [replace(task, bytes_per_second=share) for task in tasks]
        return await asyncio.to_thread(run_tasks, spark, self._job.access, work, throttled, report)

    async def _save(self, results: list[Carried]) -> None:
        """Only the driver writes snapshots, so that a lingering task can't put an older one in place."""
        self.offsets += sum(result.offsets for result in results)
        self.bytes += sum(result.bytes for result in results)
        packed = [each.destination for each in results if isinstance(each.destination, Packing)]
        if records := [
            record
            for each in packed
            if each.snapshot
            for record in self._store.state.snapshot_records((each.topic.id, each.partition), each.snapshot)
        ]:
            await self._store.write(records)


def _task_slots(spark: "SparkSession") -> int:
    """Until its executors have registered, a cluster reports fewer than it will have."""
    context = spark.sparkContext
    return max(context.defaultParallelism, int(context.getConf().get("spark.cores.max", "1")))
