"""The one place where a broker's address becomes the proxy's.

Each broker has a port of its own. The state topic records it as a distance from the bootstrap port, so all
replicas agree, and a balancer in front of them may use other ports at the same distances.
"""

import asyncio
from collections.abc import Iterable

from kremap.backend import Backend
from kremap.config import Address
from kremap.handlers.routing import Caller, choose
from kremap.log.state import ports_record
from kremap.telemetry.logs import log


class Addresses:
    def __init__(self, backend: Backend) -> None:
        self._listen = backend.config.listen
        self._mode = backend.config.routing.mode
        self._replicas = backend.replicas
        self._store = backend.store
        self._cluster = backend.cluster
        ports, bootstrap = self._listen.ports, self._listen.address.port
        self._distances = range(ports.start - bootstrap, ports.stop - bootstrap)
        self._assigning = asyncio.Lock()

    @property
    def _table(self) -> dict[int, int]:
        return self._store.state.ports.get(self._distances.start, {})

    @property
    def free_ports(self) -> int:
        return len(self._distances) - len(self._cluster.live)

    def broker_at(self, port: int) -> int | None:
        distance = port - self._listen.address.port
        return next((broker for broker, its in self._table.items() if its == distance), None)

    async def advertise(
        self, broker_ids: Iterable[int], local_host: str, caller: Caller
    ) -> dict[int, Address]:
        """The address for each broker that has a port. `local_host` is where this client connected."""
        distances = await self.assign(broker_ids)
        own, healthy = self._listen.advertised_address or self._listen.address, self._replicas.healthy()
        chosen = {broker: choose(self._mode, own, healthy, caller, broker) for broker in distances}
        return {
            broker: Address(local_host if base.is_wildcard else base.host, base.port + distances[broker])
            for broker, base in chosen.items()
        }

    async def assign(self, broker_ids: Iterable[int]) -> dict[int, int]:
        """The distance of each broker's port, for those that can have one."""
        wanted = {broker for broker in broker_ids if broker >= 0}
        if not wanted <= self._table.keys():
            async with self._assigning:
                await self._extend_table(wanted)
        distances = {
            broker: self._table[broker] for broker in wanted if self._table.get(broker) in self._distances
        }
        if left_out := sorted(wanted - distances.keys()):
            log.error("no port is left for a broker; widen listen.broker_ports", brokers=left_out)
        return distances

    async def _extend_table(self, wanted: set[int]) -> None:
        """The last table written wins, so this goes on until one has all that can be had."""
        await self._store.barrier()
        while True:
            table = dict(self._table)
            # A broker that is only restarting should keep its port, so those of absent ones go last.
            absent = [broker for broker in table if broker not in wanted and broker not in self._cluster.live]
            unused = [distance for distance in self._distances if distance not in table.values()]
            for broker in sorted(wanted - table.keys()):
                if unused:
                    table[broker] = unused.pop(0)
                elif absent:
                    table[broker] = table.pop(absent.pop(0))
            if table == self._table:
                return
            await self._store.write([ports_record(self._distances.start, table)])
