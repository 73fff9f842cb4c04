"""Lets tasks wait until a position has reached theirs."""

import asyncio

from kremap.upstream.tasks import now


class Progress:
    def __init__(self) -> None:
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []

    def wait(self, position: int) -> asyncio.Future[None]:
        """Ends at that position, or earlier if the waiters are interrupted: the caller checks again."""
        future = asyncio.get_running_loop().create_future()
        self._waiters = [*self._unfinished(), (position, future)]
        return future

    async def wait_until(self, position: int, deadline: float) -> None:
        """As `wait`, or raises `TimeoutError`. It costs far less than `asyncio.timeout` around that."""
        if (seconds := deadline - now()) <= 0:
            raise TimeoutError
        future = self.wait(position)
        timer = future.get_loop().call_later(seconds, _time_out, future)
        try:
            await future
        finally:
            timer.cancel()

    def advance(self, position: float) -> None:
        for wanted, future in self._waiters:
            if wanted <= position and not future.done():
                future.set_result(None)
        if self._waiters:
            self._waiters = self._unfinished()

    def interrupt(self) -> None:
        self.advance(float("inf"))

    def _unfinished(self) -> list[tuple[int, asyncio.Future[None]]]:
        return [waiter for waiter in self._waiters if not waiter[1].done()]


def _time_out(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_exception(TimeoutError())
