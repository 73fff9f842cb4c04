"""A snapshot that is too large for one record is written in *parts*.

Parts are never overwritten. They are removed only behind a whole snapshot that is later, or as late
and with a higher token. So one is there at every moment, however the writes of several replicas interleave.
"""

from math import inf

from kremap.log.fields import Record
from kremap.log.snapshot import snapshot_position


def part_records(path: str, token: str, snapshot: bytes, size: int) -> list[Record]:
    starts = range(0, len(snapshot), size)
    prefix = f"snapshot-part/{path}/{snapshot_position(snapshot)}/{token}"
    return [
        (f"{prefix}/{index}/{len(starts)}".encode(), snapshot[start : start + size])
        for index, start in enumerate(starts)
    ]


class Parts:
    """The parts of one physical partition's snapshots."""

    def __init__(self) -> None:
        # By position, writer's token and count; and then by index, with the record's key.
        self._sets: dict[tuple[int, str, int], dict[int, tuple[bytes, bytes]]] = {}

    def __bool__(self) -> bool:
        return bool(self._sets)

    @property
    def size(self) -> int:
        return sum(len(value) for parts in self._sets.values() for _, value in parts.values())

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

    def tombstones(self, below: tuple[float, str] = (inf, "")) -> list[Record]:
        """For the sets that rank below a position and a token."""
        outdated = (parts for identity, parts in self._sets.items() if identity[:2] < below)
        return [(key, None) for parts in outdated for key, _ in parts.values()]

    def _complete(self) -> list[tuple[int, str, int]]:
        return [identity for identity, parts in self._sets.items() if len(parts) == identity[2]]
