"""How snapshots are kept in the state topic.

Each physical partition has one `snapshot/` record. A snapshot that is too large for it is also written whole,
in *parts*, and the record then lacks the longest idle producers. Loading that record alone would double their
retries, so the parts are preferred.

Parts are never overwritten. They are removed only behind a whole snapshot that is at least as late, so that
one is there at every moment, however the writes of several replicas interleave.
"""

import secrets
from uuid import UUID

from kremap.log.registration import id_to_text
from kremap.log.snapshot import abridged, snapshot_position

RECORD_BYTES = 256 * 1024
_LARGEST_RECORD_BYTES = 900 * 1024  # that a broker takes at its default limit

Record = tuple[bytes, bytes | None]
Owner = tuple[UUID, int]  # a topic's id, and a physical partition


def snapshot_record(topic_id: UUID, partition: int, snapshot: bytes | None) -> Record:
    return f"snapshot/{id_to_text(topic_id)}/{partition}".encode(), snapshot


class Parts:
    """The parts of one physical partition's snapshots."""

    def __init__(self) -> None:
        # By position, writer's token and count; and then by index, with the record's key.
        self._sets: dict[tuple[int, str, int], dict[int, tuple[bytes, bytes]]] = {}

    def __bool__(self) -> bool:
        return bool(self._sets)

    def apply(self, key: bytes, value: bytes | None) -> None:
        """Raises `ValueError` for a malformed key."""
        position, token, index, count = key.decode().split("/")[3:]
        identity, number = (int(position), token, int(count)), int(index)
        if not 0 <= number < identity[2]:
            raise ValueError("no such part")
        if value:
            self._sets.setdefault(identity, {})[number] = key, value
        elif (parts := self._sets.get(identity, {})).pop(number, None) and not parts:
            del self._sets[identity]

    @property
    def position(self) -> int:
        """Of the latest snapshot that has all its parts, or -1."""
        return max(self._complete(), default=(-1,))[0]

    def latest(self) -> bytes | None:
        if complete := self._complete():
            return b"".join(value for _, (_, value) in sorted(self._sets[max(complete)].items()))
        return None

    def tombstones(self, up_to: float = float("inf")) -> list[Record]:
        outdated = (parts for (position, _, _), parts in self._sets.items() if position <= up_to)
        return [(key, None) for parts in outdated for key, _ in parts.values()]

    def _complete(self) -> list[tuple[int, str, int]]:
        return [identity for identity, parts in self._sets.items() if len(parts) == identity[2]]


def records_of(owner: Owner, snapshot: bytes) -> list[Record]:
    if len(snapshot) <= RECORD_BYTES:
        return [snapshot_record(*owner, snapshot)]
    starts = range(0, len(snapshot), RECORD_BYTES)
    identity = f"{snapshot_position(snapshot)}/{secrets.token_hex(4)}"
    prefix = f"snapshot-part/{id_to_text(owner[0])}/{owner[1]}/{identity}"
    parts: list[Record] = [
        (f"{prefix}/{index}/{len(starts)}".encode(), snapshot[start : start + RECORD_BYTES])
        for index, start in enumerate(starts)
    ]
    short = abridged(snapshot, RECORD_BYTES)
    return [*parts, snapshot_record(*owner, short)] if len(short) <= _LARGEST_RECORD_BYTES else parts
