"""Gives the broker back the space of records that no lane shows any more. Any replica may, at any time.

Floors only rise, so a replica that lags merely cuts less. A cut leaves the waypoint that it is at, and stays
behind the saved snapshot and the oldest open transaction.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from kremap.log.appender import PackedAppender, waypoint_of
from kremap.log.entry import Checkpoint, Counters
from kremap.log.events import Halt
from kremap.log.ledger import Ledger
from kremap.mapping import PhysicalOffset, VirtualPartition
from kremap.storage.entries import write_entries
from kremap.storage.scan import Scanner
from kremap.storage.services import SnapshotStore
from kremap.storage.states import halt_as_error
from kremap.storage.sweeping import sweep_keys
from kremap.upstream import requests
from kremap.upstream.tasks import wall_ms
from kremap.wire.errors import KafkaError, is_retriable

_POSITION = attrgetter("position")


class Pinned(NamedTuple):
    lane: VirtualPartition  # whose oldest records are the oldest that any lane shows
    bytes: int  # roughly, of hidden records after those


class Space:
    """Of one physical partition."""

    def __init__(self, scanner: Scanner, appender: PackedAppender, store: SnapshotStore) -> None:
        self._scanner, self._appender, self._store = scanner, appender, store
        self._done: object = None  # the floors and closed lanes that were last seen to
        self._has_looked = False
        self._waypoint: Checkpoint | None = None  # that it wrote when nothing was left
        self._pin: tuple[VirtualPartition, int, Checkpoint] | None = None  # the lane, its floor, and the cut

    def has_work(self, *, looks_back: bool) -> bool:
        """If it `looks_back`, it once goes by the snapshot, since a replica may have died half way."""
        ledger = self._appender.ledger
        if ledger is None and looks_back and not self._has_looked:
            with suppress(Halt):
                saved = self._store.state.saved(self._scanner.place[1:])
                ledger = saved.snapshots().latest(self._scanner.scope)
        self._has_looked = True
        return ledger is not None and (ledger.litter_at >= 0 or _hidden(ledger) not in (self._done, None))

    @property
    def pinned(self) -> Pinned | None:
        if (ledger := self._appender.ledger) is None or self._pin is None:
            return None
        lane, _, cut = self._pin
        hidden, held = (
            sum(max(offset - cut.counters.get(each, 0), 0) for each, offset in offsets.items())
            for offsets in (ledger.floors, ledger.counters)
        )
        return Pinned(
            lane,
            int((ledger.position - cut.position) * self._scanner.bytes_per_record * hidden / (held or 1)),
        )

    async def reclaim(self, cut: Callable[[int], Awaitable[None]] | None) -> None:
        """The log must be loaded. `cut` deletes the records before a physical offset, where that can be."""
        if (ledger := self._appender.ledger) is None:
            return
        if ledger.litter_at >= 0:
            await sweep_keys(self._scanner, ledger)
        if (hidden := _hidden(ledger)) in (self._done, None) or cut is None:
            self._done = hidden
            return
        start = await requests.offset(self._scanner.cluster, self._scanner.place, requests.EARLIEST)
        with halt_as_error():
            wanted = await self._find_cut(ledger, start)
            safe = min(
                self._store.state.saved(self._scanner.place[1:]).whole_position, ledger.stable_position
            )
            position = wanted if wanted <= safe else await self._search(ledger, start, safe)
        try:
            if position > start:
                await cut(position)
        except KafkaError as error:
            self._done = None if is_retriable(error.code) else hidden  # a missing right is told once
            raise
        self._done = hidden if position >= wanted else None

    async def _find_cut(self, ledger: Ledger, start: PhysicalOffset) -> int:
        if (
            self._pin
            and ledger.floors.get(self._pin[0], 0) == self._pin[1]
            and self._pin[0] in ledger.counters
        ):
            return start
        self._pin = None
        if _first_shown(ledger, ledger.counters) is not None:
            return await self._search(ledger, start, ledger.position)
        if self._waypoint is None or self._waypoint.counters != ledger.counters:
            last, entry = ledger.checkpoint(), waypoint_of(self._appender.registration, ledger, wall_ms())
            await write_entries(self._scanner.cluster, self._scanner.place, entry)
            self._waypoint = last
        return self._waypoint.position

    async def _search(self, ledger: Ledger, start: PhysicalOffset, until: int) -> int:
        """The last waypoint before which all is hidden."""
        blamed: list[tuple[VirtualPartition, int]] = []

        def is_hidden(counters: Counters) -> bool:
            if (lane := _first_shown(ledger, counters)) is not None:
                blamed.append((lane, ledger.floors.get(lane, 0)))
            return lane is None

        scanner, found = self._scanner, Checkpoint(start, {})
        first = (
            None
            if start < ledger.scope.adopted_at
            else await scanner.waypoint_after(start, until, ledger.reset_at)
        )
        if first is None or is_hidden(first.counters):
            found = await scanner.search(
                max(first or found, found, key=_POSITION), until, ledger.reset_at, is_hidden
            )
        if blamed:
            self._pin = (*blamed[-1], found if found.counters else first or found)
        return found.position


def _hidden(ledger: Ledger) -> object:
    """It changes whenever more is hidden, and is None while nothing is."""
    return (sum(ledger.floors.values()), tuple(ledger.closed)) if ledger.floors or ledger.closed else None


def _first_shown(ledger: Ledger, counters: Counters) -> VirtualPartition | None:
    """A lane that still shows a record from before these counters."""
    shown = (lane for lane, end in counters.items() if end > ledger.floors.get(lane, 0))
    return next((lane for lane in shown if not ledger.is_closed(lane)), None)
