"""A share of the memory budget, and the line of those who wait for it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

# Frames and batches above this size have a room of their own, so that ordinary ones never wait for them.
LARGE_BYTES = 4 * 2**20
# Such a batch is in memory as it arrives, as the tailer reads it back, and as the ledger's copy.
LARGE_COPIES = 3


class Room:
    """The next in line gets in while any room is left, whatever its size. So none is too large."""

    def __init__(self, max_bytes: int, on_granted: Callable[[], None]) -> None:
        self.max_bytes = max_bytes
        self.taken = 0
        self._on_granted = on_granted
        self._line: dict[Callable[[int], None], int] = {}

    @property
    def is_wanted(self) -> bool:
        return bool(self._line)

    def reserve(self, amount: int, granted: Callable[[int], None]) -> None:
        """Takes an amount as soon as there is room, and then says so."""
        self._line[granted] = amount
        self.hold(0)

    def withdraw(self, granted: Callable[[int], None]) -> None:
        self._line.pop(granted, None)

    def hold(self, amount: int) -> None:
        """Counts what exists already. A negative amount gives it back."""
        self.taken += amount
        while self._line and self.taken < self.max_bytes:
            granted = next(iter(self._line))
            self.taken += (amount := self._line.pop(granted))
            self._on_granted()
            granted(amount)

    @asynccontextmanager
    async def turn(self, amount: int, patience_seconds: float) -> AsyncIterator[None]:
        """Raises `TimeoutError` if it doesn't come in time."""
        has_come = asyncio.Event()

        def granted(_: int) -> None:
            has_come.set()

        self.reserve(amount, granted)
        try:
            async with asyncio.timeout(patience_seconds):
                await has_come.wait()
            yield
        finally:
            self.withdraw(granted)
            self.hold(-amount if has_come.is_set() else 0)
