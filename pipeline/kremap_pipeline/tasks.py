"""Runs work against Kafka on Spark's executors."""

import re
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar
from uuid import uuid4

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from kremap.upstream.cluster import Cluster
from kremap_pipeline.access import Access
from kremap_pipeline.errors import JobFailed

Item = TypeVar("Item")
Result = TypeVar("Result")

# Takes how much is done, and of how much.
Progress = Callable[[int, int], None]

_POLL_SECONDS = 0.5
_OWN_ERROR = re.compile(r"^kremap[\w.]*\.[A-Z]\w+: (.+)$", re.MULTILINE)
_ANY_ERROR = re.compile(r"^(?:: |Caused by: )?[\w.$]*(?:Error|Exception): (.+)$", re.MULTILINE)


def run_tasks(
    spark: SparkSession,
    access: Access,
    work: Callable[[Cluster, Item], Awaitable[Result]],
    items: Sequence[Item],
    progress: Progress | None = None,
) -> list[Result]:
    """One task per item, and their results in order. Spark may run a task twice, even at the same time."""
    if not items:
        return []

    def task(item: Item) -> Result:
        return access.run(lambda cluster: work(cluster, item))

    with spark_job(spark, progress):
        return spark.sparkContext.parallelize(items, len(items)).map(task).collect()


@contextmanager
def spark_job(spark: SparkSession, progress: Progress | None = None) -> Iterator[None]:
    """Reports the tasks done of the actions in the block, and turns their failure into `JobFailed`."""
    group, finished = f"kremap-{uuid4()}", threading.Event()
    spark.sparkContext.setJobGroup(group, "kremap")

    def watch() -> None:
        while progress and not finished.wait(_POLL_SECONDS):
            if (counts := _count_tasks(spark, group))[1]:
                progress(*counts)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except (Py4JError, PySparkException) as error:
        raise JobFailed(_cause(str(error))) from None
    finally:
        finished.set()
        watcher.join()


def _count_tasks(spark: SparkSession, group: str) -> tuple[int, int]:
    tracker = spark.sparkContext.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    stages = [stage for job in jobs for stage in map(tracker.getStageInfo, job.stageIds) if stage]
    return sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages)


def _cause(trace: str) -> str:
    """Spark hands back a task's error only as the text of its traceback."""
    if own := _OWN_ERROR.findall(trace):
        return str(own[-1])
    return "Spark failed: " + str([trace.strip().partition("\n")[0], *_ANY_ERROR.findall(trace)][-1])
