"""Background work, and the clock that deadlines use."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from kremap.telemetry.logs import log
from kremap.upstream.connection import Unreachable
from kremap.wire.errors import KafkaError

T = TypeVar("T")

now = time.monotonic

# What a cluster in trouble raises. Waiting mends these; anything else is a bug.
CLUSTER_FAULTS = (Unreachable, KafkaError, TimeoutError)

_running: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Starts a task that lives until it ends or is cancelled, and whose bugs are logged."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, CLUSTER_FAULTS):
        log.error("a background task failed", exc_info=error)


def wall_ms() -> int:
    """For what is stored, or compared with records' timestamps."""
    return int(time.time() * 1000)


async def every(seconds: float, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await job()
        except CLUSTER_FAULTS as error:
            log.warning(
                f"{job.__name__.strip('_').replace('_', ' ')} failed, and will be retried", cause=str(error)
            )
        except Exception:
            log.exception("a periodic job failed")
