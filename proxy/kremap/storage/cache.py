"""The one cache of blocks that all partitions, lanes and consumers share, and the memory budget.

Clients' buffers and fetch sessions draw on it too. They may take half of it, and the cache gives way. It also
gives way to large frames and to what the ledgers remember, down to a quarter.
"""

from collections import OrderedDict

from kremap.log.block import Block
from kremap.storage.room import Room

_MIN_BLOCK_BYTES = 32 * 1024
_MAX_BLOCK_BYTES = 2**20
_MAX_UNSHARED_BYTES = 4 * 2**20
_FEW_PARTITIONS = 8
_BYTES_PER_WATCHER = 1200  # roughly, with what its lane needs beside
_MIN_BUFFER_BYTES = 16 * 2**20
_MIN_RESPONSE_BYTES = 64 * 1024
_MAX_RESPONSE_BYTES = 8 * 2**20


class Cache:
    """Keeps the byte budget by evicting the least recently used block from its partition's list."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        # Requests that are unanswered, and responses that are unsent.
        self.buffers = Room(_buffer_bytes(max_bytes, 0), self.evict)
        self.large_buffers = Room(max(max_bytes // 4, _MIN_BUFFER_BYTES), self.evict)
        self.loading = 0  # what fetches hold while they wait for blocks
        self.remembered = 0  # of producers, snapshots and commits, which can't be dropped
        self.yielded = 0  # of the budget, to memory that nothing here counts
        self.partitions = 0  # in use
        self.watchers = 0  # lanes that a client is fetching, over all clients
        self._blocks: OrderedDict[Block, list[Block]] = OrderedDict()

    @property
    def block_bytes(self) -> int:
        """So small that in every partition in use, lanes can be a few blocks apart and still share them."""
        return min(max(self.max_bytes // (4 * self.partitions or 1), _MIN_BLOCK_BYTES), _MAX_BLOCK_BYTES)

    @property
    def unshared_block_bytes(self) -> int:
        """For a consumer of all of a block's lanes, which is done with it at once.

        A broker cuts the last batch of each read short, and so reads are larger where the logs are few.
        """
        share = self.max_bytes // (32 if self.partitions <= _FEW_PARTITIONS else 64)
        return max(min(share, _MAX_UNSHARED_BYTES), self.block_bytes)

    def can_read_ahead(self, block_bytes: int) -> bool:
        return block_bytes > _MIN_BLOCK_BYTES

    @property
    def response_bytes(self) -> int:
        """How large a Fetch response may be now. Responses shrink, so they never crowd out requests."""
        free = self.buffers.max_bytes // 2 - self.buffers.taken - self.loading
        return min(max(free // 4, _MIN_RESPONSE_BYTES), _MAX_RESPONSE_BYTES)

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
        self.evict()

    def give_way(self, amount: int) -> None:
        """Makes do with this much less, or with more again if it is negative.

        A quarter always stays for blocks, and another for clients' buffers.
        """
        self.yielded = min(max(self.yielded + amount, 0), self.max_bytes * 3 // 4)
        self.buffers.max_bytes = _buffer_bytes(self.max_bytes, self.yielded)
        self.buffers.hold(0)
        self.evict()

    def _room(self) -> int:
        clients = self.buffers.taken + self.loading + self.watchers * _BYTES_PER_WATCHER
        others = min(clients, self.max_bytes // 2) + self.large_buffers.taken + self.remembered + self.yielded
        return max(self.max_bytes - others, self.max_bytes // 4)

    def evict(self) -> None:
        while self.size > self._room():
            self.remove(next(iter(self._blocks)))

    def remove(self, block: Block) -> None:
        self._blocks.pop(block).remove(block)
        self.size -= block.size


def _buffer_bytes(budget: int, yielded: int) -> int:
    """Half of the budget, and a quarter once three quarters are yielded."""
    return max(budget // 2 - yielded // 3, _MIN_BUFFER_BYTES)
