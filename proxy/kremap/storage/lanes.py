"""The one interface to lanes' storage. The registered layout chooses what is behind it.

A `LaneLog` is one physical partition. Writes and reads cross the interface once per physical batch or
response, however many lanes that holds.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kremap.log.appender import PhysicalBatch
from kremap.log.entry import Counters
from kremap.log.events import Halt
from kremap.log.judge import Plan, Verdict, Write
from kremap.log.producers import Landed
from kremap.log.registration import Registration
from kremap.log.stalls import Stalls
from kremap.mapping import VirtualOffset, VirtualPartition
from kremap.storage.cursors import AnyCursor, Cursor, FetchResult, Traffic
from kremap.storage.saving import Save
from kremap.storage.space import Space
from kremap.upstream.connection import Connection
from kremap.upstream.poll import Subscriber
from kremap.wire.batch import Stamp
from kremap.wire.hints import Leader


class Fault(NamedTuple):
    """An error for a partition's row in a response."""

    error: int
    message: str | None = None
    leader: Leader | None = None


class Barrier(NamedTuple):
    """A barrier that was passed. It holds for as long as the log's generation stays the same."""

    generation: int
    leader_epoch: int


class Bounds(NamedTuple):
    earliest: VirtualOffset
    last_stable: VirtualOffset
    end: VirtualOffset


@dataclass(slots=True)
class TimeSearch:
    """For the first of a lane's records, among some offsets, that reaches a time."""

    lane: VirtualPartition
    offsets: range
    timestamp: int
    position: int  # no record before this physical offset reaches the time
    found: tuple[int, int] | None = None  # the record's offset and time
    fault: Fault | None = None  # a batch of this lane can't be read


class Appender(Protocol):
    """The part of a log that the write path uses. It does no I/O; `log.appender` explains each method."""

    @property
    def position(self) -> int: ...

    def plan(
        self, writes: Collection[Write], stalls: Stalls, max_bytes: int
    ) -> tuple[Plan, PhysicalBatch | None]: ...

    def has_forgotten(self, producer_id: int) -> bool: ...

    def empty_batch(self, stamp: Stamp, head: Write) -> PhysicalBatch: ...

    def expect(self, batch: PhysicalBatch) -> None: ...

    def forget(self, batch: PhysicalBatch) -> None: ...

    def read_back(self, batch: PhysicalBatch, base_offset: int, is_stamped: bool) -> list[Verdict] | None: ...


class LaneLog(Subscriber, Protocol):
    """Unless a method says otherwise, it needs a barrier that still holds, and else raises `KafkaError`."""

    is_pool: bool  # then clients have no right to it, and the proxy reads and writes it as itself
    generation: int  # rises whenever the log may have fallen behind its leader
    halt: Halt | None  # why it is refused
    leader_is_new_until: float  # so long, a client may still have batches in flight to the leader before

    cache_seconds: float  # a cached record of a compacted pool must not outlast its tombstone

    @property
    def appender(self) -> Appender: ...

    @property
    def space(self) -> Space: ...

    @property
    def written(self) -> Mapping[VirtualPartition, Traffic]: ...

    @property
    def served(self) -> Mapping[VirtualPartition, Traffic]: ...

    # Its life. None of these needs a barrier.

    @property
    def in_use(self) -> bool: ...

    @property
    def lag(self) -> int | None:
        """The physical records that are still to be counted, or None if it is not following the log."""

    @property
    def remembered_bytes(self) -> int:
        """What it holds of producers and their transactions."""

    def use(self) -> None:
        """Starts to follow the log, or keeps it from being released as idle."""

    async def reach(self, position: int, deadline: float) -> None:
        """Waits until all before a physical offset is counted."""

    async def find_start(self) -> None:
        """Waits until each lane's earliest offset is known, which may take a read of cold storage."""

    def start_finding(self) -> asyncio.Task[Halt | None] | None:
        """Begins that in the background, if it is due."""

    async def recover(self, writer: Connection) -> None:
        """Ends a halt that needs a write, for which the proxy itself lacks the right."""

    def note_leader_epoch(self, epoch: int) -> None: ...

    def note_log_start(self, log_start: int) -> None: ...

    def note_saved(self) -> None:
        """Some replica has saved this log."""

    def update(self, registration: Registration) -> None: ...

    def tend(self, producer_expiry_seconds: float, *, stopping: bool) -> bool:
        """Called each second, to prune the log and to release it if it is idle. Whether a save is due."""

    def plan_save(self, *, stopping: bool, may_draft: bool) -> Save | None:
        """Right after a barrier on the state topic."""

    def known_ends(self) -> Counters:
        """Each lane's end as last known, without reading the log."""

    def close(self) -> None: ...

    def watch(self, cursor: Cursor) -> None:
        """The cursor is woken whenever its lane may have news."""

    def unwatch(self, cursor: Cursor) -> None: ...

    # Reading.

    def bounds(self, lane: VirtualPartition) -> Bounds:
        """The earliest offset may be too low, except right after `find_start`."""

    def is_behind(self, cursors: Collection[Cursor]) -> bool:
        """Whether a cursor lies beyond its lane's end."""

    def read(self, cursors: list[AnyCursor], into: FetchResult, loaded: object) -> list[AnyCursor]:
        """Answers cursors from memory, and from what `load` gave. Returns those that need a `load`."""

    async def load(self, cursors: Collection[Cursor], into: FetchResult) -> object:
        """Reads what one of the cursors needs next, fails that cursor, or notes a throttle."""

    def load_bytes(self, lanes: int) -> int:
        """How much a `load` for so many cursors reads."""

    def read_ahead(self, cursors: Collection[Cursor], client_id: str | None) -> None: ...

    async def offsets_at(
        self, lanes: Collection[VirtualPartition], position: int
    ) -> dict[VirtualPartition, VirtualOffset]:
        """Each lane's first offset at or after a physical one."""

    async def find_times(self, searches: Collection[TimeSearch]) -> None:
        """Fills in the searches, each of another lane, in at most one pass over the log."""

    def last_batch(self, lane: VirtualPartition, producer_id: int) -> tuple[Landed, int] | None:
        """A producer's last batch in a lane, and the offset at which its open transaction began, or -1."""

    def lanes_touched(self, producer_id: int) -> Collection[VirtualPartition]:
        """By a producer's open transaction."""

    def has_open_transaction(self) -> bool:
        """It needs no barrier."""

    async def floors_by_size(self, limits: dict[VirtualPartition, float]) -> Counters:
        """For each lane where one is known, an offset from which on it holds at least so many bytes."""
