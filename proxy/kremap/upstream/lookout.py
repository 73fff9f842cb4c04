"""Gives up a broker that hangs, as soon as the cluster has.

A stopped process or a dead link closes no socket, so only another broker can tell that waiting is in vain.
None is asked unless an answer is overdue.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from kremap.config import Address
from kremap.telemetry.logs import log
from kremap.upstream.connection import OVERDUE_SECONDS, Connection
from kremap.upstream.tasks import CLUSTER_FAULTS, spawn

_LOOK_SECONDS = 0.5
_PATIENCE_SECONDS = 10  # for one look


class Lookout:
    """It knows every connection to a broker, from the start of its dial: clients' and the proxy's own."""

    def __init__(self, look: Callable[[], Awaitable[object]]) -> None:
        """`look` asks any broker for metadata, which comes back through `note_live`."""
        self.suspects: set[Address] = set()  # where an answer was overdue a moment ago
        self._look = look
        self._connections: dict[Address, list[Connection]] = {}
        self._live: set[Address] = set()
        self._gone: set[Address] = set()  # that were live once
        self._task: asyncio.Task[None] | None = None

    def watch(self, connection: Connection) -> None:
        self._connections.setdefault(connection.address, []).append(connection)
        if self._task is None or self._task.done():
            self._task = spawn(self._run())

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    def note_live(self, live: Collection[Address]) -> None:
        """Absence alone proves nothing, since metadata may be older than a broker's return."""
        self._live, self._gone = set(live), (self._gone | self._live).difference(live)
        for address in self._gone & self._connections.keys():
            if any(each.waited > OVERDUE_SECONDS for each in self._connections[address]):
                log.warning("giving up a broker that has left the cluster", broker=str(address))
                for connection in self._connections.pop(address):
                    connection.abort("it doesn't answer, and has left the cluster")

    async def _run(self) -> None:
        while self._connections:
            await asyncio.sleep(_LOOK_SECONDS)
            self._connections = {
                address: still_open
                for address, connections in self._connections.items()
                if (still_open := [each for each in connections if each.is_open])
            }
            self.suspects = {
                address
                for address, connections in self._connections.items()
                if any(each.is_overdue for each in connections)
            }
            if self.suspects and len(self._live | self.suspects) > 1:
                with suppress(*CLUSTER_FAULTS):  # those who wait have timeouts of their own
                    await asyncio.wait_for(self._look(), _PATIENCE_SECONDS)
