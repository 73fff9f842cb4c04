"""Gathers the next index of a physical partition, from the batches that a ledger folds."""

from array import array

from kremap.log.events import Folded, Row
from kremap.log.index import QUIET_ROWS, STRETCH_BYTES, STRETCH_ROWS, index_entry
from kremap.log.ledger import Ledger
from kremap.mapping import VirtualPartition
from kremap.wire.batch import NewRecord


class _Lane:
    def __init__(self) -> None:
        self.size = self.count = 0
        self.last_position = -1
        self.rows = array("q")  # of its first entries, each one's physical offset and its own


class Indexer:
    """Every replica has one. Whichever index lands first ends the stretch for all of them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._bytes = self._batches = self._rows = 0
        self._begin()

    def observe(self, folded: Folded) -> None:
        """The ledger has taken a step, and `note` has had its rows."""
        ledger = self._ledger
        self._bytes, self._batches = self._bytes + folded.size, self._batches + folded.batches
        has_ended = ledger.reset_at >= self._start or (
            ledger.contents and ledger.contents[-1].at >= self._start
        )
        is_overdue = (
            self._bytes > 4 * STRETCH_BYTES or self._rows > 4 * STRETCH_ROWS
        )  # nobody writes an index
        if has_ended or is_overdue:
            self._begin()

    def note(self, row: Row) -> None:
        lane = self._lanes.get(row.lane)
        if lane is None:
            lane = self._lanes[row.lane] = _Lane()
        lane.size += row.size
        if lane.count <= QUIET_ROWS and lane.last_position != row.position:  # a skip shares its entry
            lane.rows.append(row.position)
            lane.rows.append(row.offset)
            lane.count, lane.last_position, self._rows = lane.count + 1, row.position, self._rows + 1

    def is_due(self) -> bool:
        return not self._is_sent and (self._bytes >= STRETCH_BYTES or self._rows >= STRETCH_ROWS)

    def entry(self, timestamp: int) -> NewRecord:
        """It is given once for a stretch, so that many writers at a time don't each send it."""
        ledger, self._is_sent = self._ledger, True
        average = self._bytes // self._batches
        table = {number: (lane.size, lane.rows) for number, lane in self._lanes.items()}
        return index_entry(ledger.scope, self._start, ledger.checkpoint(), table, average, timestamp)

    def _begin(self) -> None:
        self._start = self._ledger.position
        self._lanes: dict[VirtualPartition, _Lane] = {}
        self._bytes = self._batches = self._rows = 0
        self._is_sent = False
