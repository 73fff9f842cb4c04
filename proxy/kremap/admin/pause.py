"""Stops a topic's writers at the proxies, for an adoption.

Replicas pause a topic that a migration is leaving. So this registers a *stand-in* for a copy that doesn't
exist, takes it through a cut-over's phases, and removes it in the end.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from time import time
from uuid import uuid4

from kremap.admin.freeze import Phases, frozen_in_turns
from kremap.backend import Backend
from kremap.log.fields import Record
from kremap.log.registration import LONG_LEASE_SECONDS, SHORT_LEASE_SECONDS, Registration
from kremap.mapping import PartitionRemapper
from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import TopicPartition
from kremap.upstream.tasks import CLUSTER_FAULTS, wall_ms
from kremap.wire.errors import ErrorCode, KafkaError

_PAUSE_SECONDS = 30
_SPARE_SECONDS = 15  # after which the replicas end the pause by themselves


class Pause:
    def __init__(self, backend: Backend, places: list[TopicPartition]) -> None:
        self._backend, self._store, self._cluster = backend, backend.store, backend.cluster
        self._places = places
        name, topic_id, _ = places[0]
        stand_in = Registration.of(
            uuid4(), name, PartitionRemapper(1, 1), source_id=topic_id, phase="copying"
        )
        self.phases = Phases(backend, stand_in)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """In the block, no proxy acknowledges a write or a commit, and no transaction is open."""
        try:
            await self._store.register(self.phases.registration)
            await asyncio.sleep(LONG_LEASE_SECONDS - SHORT_LEASE_SECONDS)
            expires_ms = int((time() + _PAUSE_SECONDS + _SPARE_SECONDS) * 1000)
            turns = frozen_in_turns(self._backend, [self.phases], self._find_busy, expires_ms)
            async with asyncio.timeout(_PAUSE_SECONDS), aclosing(turns):
                if not await anext(turns, None):
                    raise _ended()
                yield
        except TimeoutError:
            raise KafkaError(
                ErrorCode.request_timed_out, f"gave up after {_PAUSE_SECONDS} s: {self.phases.obstacle}"
            ) from None
        finally:
            with suppress(*CLUSTER_FAULTS):
                await self._store.barrier()
                await self._store.write(self._store.state.tombstones(self.phases.registration.topic_id))

    async def end_with(self, record: Record) -> None:
        """Writes a record if the pause has held so far, and at once or never."""
        await self._store.barrier()
        stand_in = self.phases.registration
        if self._store.state.registrations.get(stand_in.topic_id) != stand_in:
            raise _ended()
        await self._store.write_at_once([record], self._store.known_at)

    async def _find_busy(self, topics: list[Phases]) -> list[Phases]:
        transaction = await self._open_transaction()
        self.phases.obstacle = transaction or "Kafka was too slow"
        return topics if transaction else []

    async def _open_transaction(self) -> str | None:
        cluster, name = self._cluster, self.phases.registration.name
        unfinished = await requests.retrying(
            cluster, [], lambda: coordinators.unfinished_transactions(cluster)
        )
        if open_ones := [each for each, topics in unfinished.items() if name in topics]:
            return f"the transaction {open_ones[0]} is still open"
        for place, end in (await requests.offsets(cluster, self._places, requests.LATEST)).items():
            if (await requests.read(cluster, place, end, 1, committed=True)).last_stable < end:
                return f"a transaction is still open in partition {place.partition}"
        return None


def _ended() -> KafkaError:
    return KafkaError(ErrorCode.request_timed_out, "gave up: a replica or another command ended the pause")


def left_behind(backend: Backend, name: str) -> list[Record]:
    """Tombstones for the stand-ins of commands that were killed. No real copy has its topic's own name."""
    state = backend.store.state
    return [
        record
        for each in state.registrations.values()
        if each.source_id and each.name == each.physical_topic == name and each.expires_ms < wall_ms()
        for record in state.tombstones(each.topic_id)
    ]
