"""Keeps long work from holding the event loop: it is cut into slices, or done by a thread."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from time import monotonic
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_SLICE_SECONDS = 0.005
_ROUNDS_BETWEEN_SLICES = 4  # a request needs several rounds of the loop to get to its next socket
_LONG_REST_SECONDS = 0.01
# The loop lets go of the interpreter at each system call, and then waits this long for a busy thread.
_SWITCH_SECONDS = 0.0005


class Pace:
    """One piece of long work on the loop: `if pace.is_due: await pace.rest()`."""

    def __init__(self, slice_seconds: float = _SLICE_SECONDS) -> None:
        self._slice_seconds = slice_seconds
        self.restart()

    @property
    def is_due(self) -> bool:
        return monotonic() > self._until

    def restart(self) -> None:
        self._until = monotonic() + self._slice_seconds

    async def rest(self) -> None:
        await rest()
        self.restart()


async def rest() -> None:
    """Lets others run. All long work takes turns, so they wait for one slice however much of it there is."""
    async with _turns(asyncio.get_running_loop()):
        for _ in range(_ROUNDS_BETWEEN_SLICES):
            await asyncio.sleep(0)


async def long_rest() -> None:
    """Between two steps that can't be sliced. It is long enough for others to hear from a broker too."""
    await asyncio.sleep(_LONG_REST_SECONDS)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """For a loop that may be long. Others run between two items, so `items` must not change meanwhile."""
    pace = Pace()
    for item in items:
        if pace.is_due:
            await pace.rest()
        yield item


@lru_cache(1)
def _turns(_: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


class Worker:
    """A thread that does one job at a time, in order. A job must touch nothing that the loop changes."""

    def __init__(self, name: str) -> None:
        self._pool = ThreadPoolExecutor(1, name, sys.setswitchinterval, (_SWITCH_SECONDS,))

    async def run(self, job: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._pool.submit(job, *args, **kwargs))


inflater = Worker("inflater")  # having one thread, it bounds the inflated bytes that exist at a time
coder = Worker("coder")  # for messages and pages with many rows
