"""What all logs share."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from kremap.log.fields import Record
from kremap.log.state import State
from kremap.storage.cache import Cache
from kremap.upstream.tailer import Tailer


class SnapshotStore(Protocol):
    known_at: float  # its state holds all that was acknowledged before this moment

    @property
    def state(self) -> State: ...

    async def barrier(self) -> None: ...

    async def write(self, records: Iterable[Record]) -> None: ...

    async def write_at_once(self, records: Iterable[Record], known_at: float) -> None: ...


class Services(NamedTuple):
    tailer: Tailer
    store: SnapshotStore
    cache: Cache
    recovers: bool  # false for a command that must change nothing
