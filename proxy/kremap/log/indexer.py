"""Gathers the next index of a physical partition, from the batches that a ledger folds."""

from array import array

from kremap.log.events import Event, Placed
from kremap.log.index import QUIET_ROWS, STRETCH_BYTES, STRETCH_ROWS, Table, index_entry
from kremap.log.ledger import Ledger
from kremap.wire.batch import NewRecord

_FULL = 1 + 2 * (QUIET_ROWS + 1)


class Indexer:
    """Every replica has one. Whichever index lands first ends the stretch for all of them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._bytes = self._batches = self._rows = 0
        self._begin()

    def observe(self, size: int, events: list[Event]) -> None:
        """The ledger has folded a physical batch of this size."""
        ledger = self._ledger
        if ledger.reset_at >= self._start or (ledger.contents and ledger.contents[-1].at >= self._start):
            self._begin()
            return
        self._bytes, self._batches = self._bytes + size, self._batches + 1
        for event in events:
            if isinstance(event, Placed):
                self._note(event)
        if self._bytes > 4 * STRETCH_BYTES or self._rows > 4 * STRETCH_ROWS:  # nobody writes an index
            self._begin()

    def is_due(self) -> bool:
        return not self._is_sent and (self._bytes >= STRETCH_BYTES or self._rows >= STRETCH_ROWS)

    def entry(self, timestamp: int) -> NewRecord:
        """It is given once for a stretch, so that many writers at a time don't each send it."""
        ledger, self._is_sent = self._ledger, True
        average = self._bytes // self._batches
        return index_entry(ledger.scope, self._start, ledger.checkpoint(), self._table, average, timestamp)

    def _begin(self) -> None:
        self._start = self._ledger.position
        self._table: Table = {}
        self._bytes = self._batches = self._rows = 0
        self._is_sent = False

    def _note(self, placed: Placed) -> None:
        rows = self._table.get(placed.lane)
        if rows is None:
            rows = self._table[placed.lane] = array("q", [0])
        rows[0] += len(placed.data)
        if len(rows) < _FULL and (len(rows) == 1 or rows[-2] != placed.position):  # a skip shares its entry
            rows.extend((placed.position, placed.offset))
            self._rows += 1
