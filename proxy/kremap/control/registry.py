"""The journal of `_kremap_state`: mappings, snapshots and all else that replicas share."""

from collections.abc import Callable, Iterable
from math import inf
from time import time
from uuid import UUID

from kremap.config.rules import STATE_TOPIC
from kremap.log.levels import FIRST_LEVEL, HIGHEST_LEVEL, OUT_OF_TOUCH_SECONDS
from kremap.log.registration import Registration
from kremap.log.saved import Record
from kremap.log.state import State, level_record, mapping_record
from kremap.upstream import requests
from kremap.upstream.journal import Journal, keyed_records
from kremap.upstream.tailer import Tailer
from kremap.upstream.tasks import now
from kremap.wire import batch as batches
from kremap.wire.errors import ErrorCode, KafkaError


class StateStore(Journal):
    def __init__(self, tailer: Tailer) -> None:
        super().__init__(tailer, STATE_TOPIC, 0, 1)
        self.state = State()
        self.on_mappings: list[Callable[[UUID], None]] = []
        self.on_ports: list[Callable[[], None]] = []
        self.on_levels: list[Callable[[], None]] = []

    @property
    def in_touch(self) -> bool:
        return now() - self.last_contact < OUT_OF_TOUCH_SECONDS

    async def barrier(self) -> None:
        await super().barrier()
        self._check_level()

    async def keep_in_touch(self) -> None:
        await self.barrier()
        self.last_contact = now()

    async def write(self, records: Iterable[Record]) -> None:
        """Writes records, and waits until the fold holds them and all that came before."""
        await self.open()
        self._check_level()
        await requests.append(self.cluster, self.place, records)
        await self.barrier()

    async def register(self, registration: Registration, *more: Record) -> Registration:
        """Returns the registration that holds, which is another if that came first."""
        await self.write([*more, mapping_record(registration)])
        if registration.topic_id not in self.state.registrations:
            raise KafkaError(ErrorCode.leader_not_available, f"{registration.name} was deleted meanwhile")
        return self.state.registrations[registration.topic_id]

    def fold(self, batch: memoryview, header: batches.Header) -> None:
        if header.attributes & batches.CONTROL:
            return
        for _, key, value in keyed_records(batch, header):
            if topic_id := self.state.apply(key, value):
                self._announce(topic_id)
            elif key.startswith(b"ports/"):
                for listener in self.on_ports:
                    listener()
            elif key.startswith(b"level/"):
                for listener in self.on_levels:
                    listener()

    def first_records(self) -> list[Record]:
        """One that was lost keeps its level, since replicas of an earlier release may be running."""
        level = self.state.levels.active if self.known_at > -inf else HIGHEST_LEVEL
        return [level_record(level, "active", int(time() * 1000))] if level > FIRST_LEVEL else []

    def forget(self) -> None:
        forgotten, self.state = self.state, State()
        for topic_id in forgotten.registrations:
            self._announce(topic_id)

    def _check_level(self) -> None:
        if fault := self.state.levels.fault:
            raise KafkaError(ErrorCode.unsupported_version, fault)

    def _announce(self, topic_id: UUID) -> None:
        for listener in self.on_mappings:
            listener(topic_id)
