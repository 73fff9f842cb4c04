"""The one cache of blocks that all partitions, lanes and consumers share, and the memory budget.

Clients' buffers and fetch sessions draw on it too. They may take half of it, and the cache gives way.
"""

from collections import OrderedDict
from collections.abc import Callable

from kremap.log.block import Block

_MIN_BLOCK_BYTES = 32 * 1024
_MAX_BLOCK_BYTES = 2**20
_MAX_UNSHARED_BYTES = 2 * 2**20
_BYTES_PER_WATCHER = 1200  # roughly, with what its lane needs beside
_MIN_BUFFER_BYTES = 16 * 2**20
_MIN_RESPONSE_BYTES = 64 * 1024
_MAX_RESPONSE_BYTES = 8 * 2**20


class Cache:
    """Keeps the byte budget by evicting the least recently used block from its partition's list."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self.buffered = 0  # requests that are unanswered, and responses that are unsent
        self.loading = 0  # what fetches hold while they wait for blocks
        self.remembered = 0  # what the ledgers know of producers
        self.yielded = 0  # of the budget, to memory that nothing here counts
        self.partitions = 0  # in use
        self.watchers = 0  # lanes that a client is fetching, over all clients
        self._max_buffered = max(max_bytes // 2, _MIN_BUFFER_BYTES)
        self._reservations: dict[Callable[[int], None], int] = {}  # that wait for room, in order
        self._blocks: OrderedDict[Block, list[Block]] = OrderedDict()

    @property
    def block_bytes(self) -> int:
        """So small that in every partition in use, lanes can be a few blocks apart and still share them."""
        return min(max(self.max_bytes // (4 * self.partitions or 1), _MIN_BLOCK_BYTES), _MAX_BLOCK_BYTES)

    @property
    def unshared_block_bytes(self) -> int:
        """For a consumer of all of a block's lanes, which is done with it at once."""
        return max(min(self.max_bytes // 64, _MAX_UNSHARED_BYTES), self.block_bytes)

    def can_read_ahead(self, block_bytes: int) -> bool:
        return block_bytes > _MIN_BLOCK_BYTES

    @property
    def response_bytes(self) -> int:
        """How large a Fetch response may be now. Responses shrink, so they never crowd out requests."""
        free = self._max_buffered // 2 - self.buffered - self.loading
        return min(max(free // 4, _MIN_RESPONSE_BYTES), _MAX_RESPONSE_BYTES)

    def reserve(self, amount: int, granted: Callable[[int], None]) -> None:
        """Holds an amount as soon as there is room, and then says so."""
        if amount:
            self._reservations[granted] = amount
            self.hold(0)
        else:
            granted(0)

    def withdraw(self, granted: Callable[[int], None]) -> None:
        self._reservations.pop(granted, None)

    def hold(self, amount: int) -> None:
        """Counts buffers that exist already. A negative amount gives them back."""
        self.buffered += amount
        while self._reservations and self.buffered < self._max_buffered:
            granted = next(iter(self._reservations))
            self.buffered += (amount := self._reservations.pop(granted))
            granted(amount)

    def __contains__(self, block: Block) -> bool:
        return block in self._blocks

    def add(self, block: Block, home: list[Block], index: int) -> None:
        home.insert(index, block)
        self._blocks[block] = home
        self.size += block.size

    def touch(self, block: Block) -> None:
        if block in self._blocks:
            self._blocks.move_to_end(block)

    def grew(self, block: Block, added: int) -> None:
        self.size += added
        self._blocks.move_to_end(block)
        self._evict()

    def give_way(self, amount: int) -> None:
        """Makes do with this much less, or with more again if it is negative. A quarter always stays."""
        self.yielded = min(max(self.yielded + amount, 0), self.max_bytes * 3 // 4)
        self._evict()

    def _room(self) -> int:
        others = min(self.buffered + self.loading + self.watchers * _BYTES_PER_WATCHER, self.max_bytes // 2)
        return max(self.max_bytes - others - self.remembered - self.yielded, self.max_bytes // 4)

    def _evict(self) -> None:
        while self.size > self._room():
            self.remove(next(iter(self._blocks)))

    def remove(self, block: Block) -> None:
        self._blocks.pop(block).remove(block)
        self.size -= block.size
