"""What one client's frames and responses take of the memory budget."""

from collections.abc import Callable

from kremap.storage.cache import Cache
from kremap.storage.room import LARGE_BYTES, LARGE_COPIES, Room

SMALL_FRAME_BYTES = 16 * 1024  # a frame below this is free, and never waits


class Charges:
    """A frame is charged from `ask` until `answered`, and a response from `sending` until `sent`."""

    def __init__(self, cache: Cache, on_granted: Callable[[], None]) -> None:
        self._cache = cache
        self._on_granted = on_granted
        self._frames = {cache.buffers: 0, cache.large_buffers: 0}
        self._responses: dict[Room, int] = {}
        self._asked = cache.buffers  # the room for the latest frame

    @property
    def unsent(self) -> int:
        return sum(self._responses.values())

    @property
    def is_in_the_way(self) -> bool:
        """Whether others wait for what it holds. Ordinary responses shrink, so nobody waits for those."""
        large = self._cache.large_buffers
        return (large in self._responses and large.is_wanted) or any(
            held and room.is_wanted for room, held in self._frames.items()
        )

    def ask(self, size: int) -> None:
        if size < SMALL_FRAME_BYTES:
            self._on_granted()
        else:
            self._asked, amount = self._price(size)
            self._asked.reserve(amount, self._granted)

    def take(self, size: int) -> None:
        """For a frame that came without its turn: TLS had decrypted the rest of it already."""
        self._asked.withdraw(self._granted)
        if size >= SMALL_FRAME_BYTES:
            room, amount = self._price(size)
            self._frames[room] += amount
            room.hold(amount)

    def answered(self, size: int) -> None:
        if size >= SMALL_FRAME_BYTES:
            self._refund(*self._price(size))

    def sending(self, size: int) -> None:
        """A response that is larger than the budget allowed holds a large batch."""
        cache = self._cache
        room = cache.large_buffers if size > max(LARGE_BYTES, 2 * cache.response_bytes) else cache.buffers
        self._responses[room] = self._responses.get(room, 0) + size
        room.hold(size)

    def sent(self) -> None:
        while self._responses:
            room, amount = self._responses.popitem()
            room.hold(-amount)

    def close(self) -> None:
        self._asked.withdraw(self._granted)
        for room, held in self._frames.items():
            self._refund(room, held)

    def _price(self, size: int) -> tuple[Room, int]:
        cache = self._cache
        return (cache.large_buffers, LARGE_COPIES * size) if size > LARGE_BYTES else (cache.buffers, size)

    def _granted(self, amount: int) -> None:
        self._frames[self._asked] += amount
        self._on_granted()

    def _refund(self, room: Room, amount: int) -> None:
        amount = min(amount, self._frames[room])
        self._frames[room] -= amount
        room.hold(-amount)
