"""Folds a broker's response into a ledger and a block. This is the plain twin of `fold.pyx`."""

from kremap.log.block import Block
from kremap.log.events import Folded
from kremap.log.ledger import Ledger
from kremap.wire.batch import size_of_batch


def fold(ledger: Ledger, records: memoryview, at: int, block: Block, until: int) -> Folded:
    """One step: some of the physical batches from the byte `at` on, and before the offset `until`.

    Any event is of the last of them. A step that raises `Halt` has changed nothing.
    """
    if not (size := size_of_batch(records, at)):
        return Folded(0, 0, 0, [])
    return Folded(size, 1, size, block.take(ledger.apply(records[at : at + size], until)))
