"""Which broker each of the proxy's ports stands for.

The state topic records a port as a distance from the bootstrap port, so all replicas agree, and a balancer in
front of them may use other ports at the same distances. While there are enough, every broker has one.
Otherwise they go to the brokers that clients need.
"""

import asyncio
from collections.abc import Collection

from kremap.config.model import ListenConfig
from kremap.control.registry import StateStore
from kremap.log.state import Ports, ports_record
from kremap.telemetry.logs import log
from kremap.upstream.tasks import wall_ms

KEPT_MS = 15 * 60_000  # after its last use. Clients ask for metadata every 5 minutes.
_RENEWED_MS = KEPT_MS // 3


def extended(
    table: Ports,
    distances: range,
    live: Collection[int],
    needed: Collection[int],
    now_ms: int,
    *,
    reserves: bool = True,
) -> Ports:
    """The table with a port for each needed broker, as far as any is free or no longer in use.

    Unless it `reserves` them, those ports don't count as in use, and go to the next broker that is needed.
    """
    held, used_ms = dict(table.distances), dict(table.needed_ms or {})
    beyond = {broker for broker in held if held[broker] not in distances}  # since the range was narrowed
    if reserves and len({*live, *needed}) > len(distances):
        used_ms |= {each: now_ms for each in needed if used_ms.get(each, 0) < now_ms - _RENEWED_MS}
    unused = [distance for distance in distances if distance not in held.values()]
    # A broker that is only restarting should keep its port, so those that are held go last.
    spare = [
        broker
        for broker in sorted(held, key=lambda each: (used_ms.get(each, 0), each in live))
        if broker not in needed
        and broker not in beyond
        and (broker not in live or used_ms.get(broker, 0) < now_ms - KEPT_MS)
    ]
    for broker in sorted({*needed} - (held.keys() - beyond)):
        if unused or spare:
            held[broker] = unused.pop(0) if unused else held.pop(spare.pop(0))
    return Ports(held, {broker: at for broker, at in used_ms.items() if broker in held} or None)


class PortTable:
    def __init__(self, listen: ListenConfig, store: StateStore) -> None:
        self._store = store
        self._bootstrap = listen.address.port
        self._distances = range(listen.ports.start - self._bootstrap, listen.ports.stop - self._bootstrap)
        self._refused_ms: dict[int, int] = {}  # when a broker was last needed in vain
        self._writing = asyncio.Lock()

    @property
    def is_short(self) -> bool:
        return len(self._store.cluster.live) > len(self._distances)

    @property
    def unreachable(self) -> list[int]:
        """The brokers that clients have needed lately, and that have no port."""
        lately = (broker for broker, at in self._refused_ms.items() if at > wall_ms() - KEPT_MS)
        return sorted({*lately}.intersection(self._store.cluster.live) - self._held.keys())

    @property
    def free(self) -> int:
        """Below zero if brokers that are needed have none."""
        if not self.is_short:
            return len(self._distances) - len(self._store.cluster.live)
        in_use = sum(at > wall_ms() - KEPT_MS for at in (self._table.needed_ms or {}).values())
        return len(self._distances) - in_use - len(self.unreachable)

    def broker_at(self, port: int) -> int | None:
        return next((broker for broker, its in self._held.items() if its == port - self._bootstrap), None)

    async def assign(
        self, brokers: Collection[int], needed: Collection[int], *, reserves: bool = True
    ) -> dict[int, int]:
        """The distance for each of the brokers that has a port. At least one gets one."""
        if not self.is_short:
            needed = brokers
        elif not (needed or self._held.keys() & brokers):
            needed = sorted(brokers)[:1]
        if self._extended(needed, reserves) != self._table:
            async with self._writing:
                await self._store.barrier()
                while (table := self._extended(needed, reserves)) != self._table:  # the last one written wins
                    await self._store.write([ports_record(self._distances.start, table)])
        held = self._held
        if left_out := sorted({*needed} - held.keys()):
            self._refused_ms |= dict.fromkeys(left_out, wall_ms())
            log.error(
                "clients can't reach a broker, as no port is left; "
                "widen listen.broker_ports, or use listen.broker_hosts",
                brokers=left_out,
            )
        return {broker: held[broker] for broker in brokers if broker in held}

    @property
    def _table(self) -> Ports:
        return self._store.state.ports.get(self._distances.start) or Ports({})

    @property
    def _held(self) -> dict[int, int]:
        return {broker: its for broker, its in self._table.distances.items() if its in self._distances}

    def _extended(self, needed: Collection[int], reserves: bool) -> Ports:
        live = self._store.cluster.live
        return extended(self._table, self._distances, live, needed, wall_ms(), reserves=reserves)
