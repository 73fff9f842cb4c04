"""Stops a topic's writers at the proxies, for an adoption.

Replicas pause a topic that a migration is leaving. So this registers a *stand-in* for a copy that doesn't
exist, takes it through a cut-over's phases, and removes it in the end.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import time
from uuid import uuid4

from kremap.backend import Backend
from kremap.log.fields import Record
from kremap.log.registration import LONG_LEASE_SECONDS, SHORT_LEASE_SECONDS, Phase, Registration
from kremap.mapping import PartitionRemapper
from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import TopicPartition
from kremap.upstream.tasks import CLUSTER_FAULTS
from kremap.wire.errors import ErrorCode, KafkaError

_PAUSE_SECONDS = 30
_SPARE_SECONDS = 15  # after which the replicas end the pause by themselves
_POLL_SECONDS = 0.05


class Pause:
    def __init__(self, backend: Backend, places: list[TopicPartition]) -> None:
        self.obstacle = "Kafka was too slow"
        self._store, self._cluster, self._places = backend.store, backend.cluster, places
        name, topic_id, _ = places[0]
        self._stand_in = Registration.of(
            uuid4(), name, PartitionRemapper(1, 1), source_id=topic_id, phase="copying"
        )

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """In the block, no proxy acknowledges a write or a commit, and no transaction is open."""
        try:
            await self._store.register(self._stand_in)
            await asyncio.sleep(LONG_LEASE_SECONDS - SHORT_LEASE_SECONDS)
            async with asyncio.timeout(_PAUSE_SECONDS):
                await self._freeze(int((time() + _PAUSE_SECONDS + _SPARE_SECONDS) * 1000))
                yield
        except TimeoutError:
            raise KafkaError(
                ErrorCode.request_timed_out, f"gave up after {_PAUSE_SECONDS} s: {self.obstacle}"
            ) from None
        finally:
            with suppress(*CLUSTER_FAULTS):
                await self._store.barrier()
                await self._store.write(self._store.state.tombstones(self._stand_in.topic_id))

    async def end_with(self, record: Record) -> None:
        """Writes a record if the pause has held so far, and at once or never."""
        await self._store.barrier()
        self._require(self._store.state.registrations.get(self._stand_in.topic_id))
        await self._store.write_at_once([record], self._store.known_at)

    async def _freeze(self, expires_ms: int) -> None:
        while True:
            await self._move("draining", expires_ms)
            while await self._has_transactions():
                await asyncio.sleep(_POLL_SECONDS)
            await self._move("frozen", expires_ms)
            await asyncio.sleep(SHORT_LEASE_SECONDS)
            if not await self._has_transactions():  # one may have begun at a replica that lagged
                self.obstacle = "Kafka was too slow"
                return

    async def _move(self, phase: Phase, expires_ms: int) -> None:
        self._stand_in = self._stand_in.moved_to(phase, expires_ms=expires_ms)
        self._require(await self._store.register(self._stand_in))

    def _require(self, held: Registration | None) -> None:
        if held != self._stand_in:
            raise KafkaError(
                ErrorCode.request_timed_out, "gave up: a replica or another command ended the pause"
            )

    async def _has_transactions(self) -> bool:
        cluster, name = self._cluster, self._stand_in.name
        unfinished = await requests.retrying(
            cluster, [], lambda: coordinators.unfinished_transactions(cluster)
        )
        if open_ones := [each for each, topics in unfinished.items() if name in topics]:
            self.obstacle = f"the transaction {open_ones[0]} is still open"
            return True
        for place, end in (await requests.offsets(cluster, self._places, requests.LATEST)).items():
            if (await requests.read(cluster, place, end, 1, committed=True)).last_stable < end:
                self.obstacle = f"a transaction is still open in partition {place.partition}"
                return True
        return False


def left_behind(backend: Backend, name: str) -> list[Record]:
    """Tombstones for the stand-ins of commands that were killed. No real copy has its topic's own name."""
    state = backend.store.state
    return [
        record
        for each in state.registrations.values()
        if each.source_id and each.name == each.physical_topic == name and each.expires_ms < time() * 1000
        for record in state.tombstones(each.topic_id)
    ]
