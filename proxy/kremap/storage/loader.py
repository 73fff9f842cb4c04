"""Brings a physical partition's ledger into memory, and keeps trying for as long as that fails."""

import asyncio
from collections.abc import Callable

from kremap.log.events import Halt
from kremap.log.ledger import Ledger
from kremap.log.snapshot import draft
from kremap.mapping import PhysicalOffset
from kremap.storage.bases import save_base
from kremap.storage.entries import raise_ends
from kremap.storage.recovery import NotRecoverable, skip_deleted
from kremap.storage.scan import Scanner
from kremap.storage.services import Services
from kremap.telemetry.logs import log
from kremap.upstream import requests
from kremap.upstream.cluster import TopicGone
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import CLUSTER_FAULTS, now
from kremap.wire.errors import ErrorCode, KafkaError, is_retriable

_RELOAD_SECONDS = 0.1  # so that a fault that only the tailer meets is no busy loop
_RETRY_SECONDS = 1
_LONGEST_RETRY_SECONDS = 8
_POLL_SECONDS = 0.2


class Loader:
    def __init__(self, scanner: Scanner, services: Services, on_halt: Callable[[Halt], None]) -> None:
        self._scanner = scanner
        self._store = services.store
        self._recovers = services.recovers
        self._on_halt = on_halt
        self._owner = scanner.place.topic_id, scanner.place.partition
        self._needs_writer = False  # only a reset is missing, and the proxy may not write it

    async def load(self, unsaved: Ledger | None) -> tuple[Ledger, PhysicalOffset]:
        """The ledger and the log start. Raises `TopicGone`.

        No halt is final. Its cause may have been a bit that flipped in transit, or a deposed leader's answer.
        """
        pause, cause = _POLL_SECONDS, None
        await asyncio.sleep(_RELOAD_SECONDS if unsaved else 0)
        while True:
            try:
                if unsaved:
                    await self._save(unsaved)
                    await (
                        self._store.barrier()
                    )  # without the last snapshot, a log that was cut may seem whole
                unsaved = None
                return await self._restore()
            except Halt as halt:
                self._on_halt(halt)
                if cause != (cause := str(halt)):
                    self._report(halt)
                await self._await_new_snapshot(pause)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
            except TopicGone:
                raise
            except CLUSTER_FAULTS as error:
                log.warning(
                    "can't load a ledger; retrying", topic=self._scanner.place.topic, cause=str(error)
                )
                await asyncio.sleep(_RETRY_SECONDS)

    async def recover(self, writer: Connection) -> bool:
        """Whether a client's right to write has let the partition go on."""
        if not self._needs_writer:
            return False
        try:
            await skip_deleted(self._scanner, self._store, writer)
        except (NotRecoverable, Halt, KafkaError):
            return False
        self._needs_writer = False
        return True

    async def _save(self, ledger: Ledger) -> None:
        """A snapshot that the broker will never take must not keep the log from loading."""
        try:
            if ledger.position > max(self._store.state.saved(self._owner).whole_position, 0):
                await save_base(self._store, self._owner, ledger.position, draft(ledger))
        except KafkaError as error:
            if is_retriable(error.code):
                raise
            log.warning("can't save a ledger", topic=self._scanner.place.topic, cause=str(error))

    async def _restore(self) -> tuple[Ledger, PhysicalOffset]:
        if self._scanner.scope.is_keyed:
            return await self._restore_compacted()
        while True:
            try:
                return await self._scanner.restore(self._store.state.saved(self._owner).snapshots())
            except Halt as halt:
                if halt.reason != "uncounted" or not self._recovers:
                    raise
                await self._skip_deleted(halt)

    async def _restore_compacted(self) -> tuple[Ledger, PhysicalOffset]:
        """Counts to the end. If the cleaner was quicker, a lane may seem shorter than clients were told."""
        scanner, saved = self._scanner, self._store.state.saved(self._owner).snapshots()
        cluster, place = scanner.cluster, scanner.place
        ledger, log_start = await scanner.restore(saved)
        settled = -1 if 0 < log_start == ledger.gap_at == ledger.position else ledger.gap_at
        while True:
            async for _ in scanner.events(ledger, await requests.offset(cluster, place, requests.LATEST)):
                pass
            if ledger.gap_at == settled or not self._recovers:
                ledger.is_exact = self._recovers
                return ledger, log_start
            settled = ledger.gap_at
            await self._store.barrier()
            origins = self._store.state.directory.origins.get(place.topic_id, {})
            await raise_ends(
                cluster, place, {lane: its for lane, its in origins.items() if lane in scanner.scope.lanes}
            )

    async def _skip_deleted(self, halt: Halt) -> None:
        try:
            await skip_deleted(self._scanner, self._store)
        except NotRecoverable:
            self._needs_writer = False
            raise halt from None
        except KafkaError as error:
            if is_retriable(error.code):
                raise
            if error.code != ErrorCode.topic_authorization_failed:
                raise Halt(
                    halt.reason, f"{halt}; the broker refuses the record that skips them: {error}"
                ) from None
            self._needs_writer = True
            raise Halt(halt.reason, f"{halt}; it goes on with the next write of a client") from None
        place = self._scanner.place
        log.warning(
            "going on past deleted records",
            topic=place.topic,
            physical_partition=place.partition,
            cause=str(halt),
        )

    async def _await_new_snapshot(self, seconds: float) -> None:
        """A repair writes one."""
        tried, deadline = self._store.state.saved(self._owner).updates, now() + seconds
        while now() < deadline and self._store.state.saved(self._owner).updates == tried:
            await asyncio.sleep(_POLL_SECONDS)

    def _report(self, halt: Halt) -> None:
        log.error(
            "refusing a partition; see `kremap repair`",
            topic=self._scanner.place.topic,
            physical_partition=self._scanner.place.partition,
            reason=halt.reason,
            cause=str(halt),
        )
