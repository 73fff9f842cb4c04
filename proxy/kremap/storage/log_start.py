"""Works out each lane's earliest offset, once retention has moved the start of a physical partition.

That takes a read of the oldest records, which may be in an object store. So writers never ask for it, and
readers wait for it only if they need it. Until then, the earliest offsets are too low.
"""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from math import inf

from kremap.log.appender import PackedAppender
from kremap.log.events import Halt
from kremap.mapping import PhysicalOffset
from kremap.storage.history import History
from kremap.storage.scan import Scanner
from kremap.upstream import requests
from kremap.upstream.tasks import now, spawn
from kremap.wire.errors import ErrorCode, KafkaError

_PATIENCE_SECONDS = 5
_RETRY_SECONDS = 30  # for those who only might need it


class LogStart:
    def __init__(self, scanner: Scanner, appender: PackedAppender, on_moved: Callable[[int], None]) -> None:
        self._scanner = scanner
        self._appender = appender
        self._on_moved = on_moved
        self._moving: tuple[History, asyncio.Task[Halt | None]] | None = None
        self._failed_at = -inf

    def begin(self, history: History) -> asyncio.Task[Halt | None] | None:
        """Begins in the background, unless it is known, under way, or has just failed."""
        if history.origin.position >= history.log_start or now() - self._failed_at < _RETRY_SECONDS:
            return None
        return None if self._under_way(history) else self._begin(history)

    async def find(self, history: History) -> None:
        """Raises `KafkaError` or `Halt`."""
        if history.origin.position >= history.log_start:
            return
        moving = self._under_way(history) or self._begin(history)
        await asyncio.wait([moving], timeout=_PATIENCE_SECONDS)
        if moving.done() and not moving.exception() and (halt := moving.result()):
            raise halt
        if history.origin.position < history.log_start or history.is_closed:
            raise KafkaError(ErrorCode.not_leader_or_follower, "the start of the log can't be read yet")

    async def mend(self, history: History) -> bool:
        """After a read has met deleted records. Whether that has moved the earliest offsets."""
        origin = history.origin
        await self._ask()
        await self.find(history)
        return history.origin is not origin

    def _under_way(self, history: History) -> asyncio.Task[Halt | None] | None:
        moving = self._moving
        return moving[1] if moving and moving[0] is history and not moving[1].done() else None

    def _begin(self, history: History) -> asyncio.Task[Halt | None]:
        self._moving = history, spawn(self._move(history))
        return self._moving[1]

    async def _move(self, history: History) -> Halt | None:
        try:
            while history.origin.position < history.log_start <= history.ledger.position:
                async with _turns(asyncio.get_running_loop()):
                    await self._move_once(history)
                if not history.is_closed:
                    self._appender.at_log_start = history.origin.counters
        except Exception as error:
            self._failed_at = now()
            if isinstance(error, Halt):
                return error
            raise
        finally:
            if self._moving and self._moving[0] is history:
                self._moving = None
        return None

    async def _move_once(self, history: History) -> None:
        log_start = history.log_start
        try:
            await history.move_origin(PhysicalOffset(log_start))
        except KafkaError as error:
            if error.code != ErrorCode.offset_out_of_range:  # else retention was quicker
                raise
            await self._ask()
            if history.log_start == log_start:
                raise

    async def _ask(self) -> None:
        self._on_moved(await requests.offset(self._scanner.cluster, self._scanner.place, requests.EARLIEST))


@lru_cache(1)
def _turns(_: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """These reads share their connections with replays, which must not wait behind those of all logs."""
    return asyncio.Semaphore(2)
