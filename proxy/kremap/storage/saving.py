"""When a ledger is saved, and which producers it forgets first."""

from collections import deque

from kremap.log.ledger import Ledger
from kremap.log.snapshot import encode_snapshot
from kremap.upstream.tasks import now

MAX_PRODUCERS = 2000  # per physical partition

_BUSY_SECONDS = 10
_QUIET_SECONDS = 2
_LONGEST_SECONDS = 60
_BYTES_PER_SECOND = 128 * 1024  # so a large snapshot is saved less often
_PRODUCER_IDLE_HOURS = 24


class SaveSchedule:
    def __init__(self) -> None:
        self._position = -1  # at the last look
        self._saved_at = float("-inf")
        self._size = 0
        self._hourly: deque[tuple[float, int]] = deque(maxlen=_PRODUCER_IDLE_HOURS + 1)

    def snapshot_if_due(self, ledger: Ledger, saved_position: int, is_urgent: bool) -> bytes | None:
        """One is due soon after the log has gone quiet, and now and then while it is busy."""
        pause = _QUIET_SECONDS if ledger.position == self._position else _BUSY_SECONDS
        pause = max(pause, min(self._size // _BYTES_PER_SECOND, _LONGEST_SECONDS))
        self._position = ledger.position
        if ledger.position <= saved_position or not (is_urgent or now() - self._saved_at > pause):
            return None
        self._prune(ledger)
        snapshot = encode_snapshot(ledger)
        self._saved_at, self._size = now(), len(snapshot)
        return snapshot

    def _prune(self, ledger: Ledger) -> None:
        if not self._hourly or now() - self._hourly[-1][0] > 3600:
            self._hourly.append((now(), ledger.position))
        a_day_ago = self._hourly[0][1] if len(self._hourly) > _PRODUCER_IDLE_HOURS else 0
        ledger.prune(before=a_day_ago, keep=MAX_PRODUCERS)
