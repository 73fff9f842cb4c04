"""The topics as one client may see them: the broker judges Metadata on the client's own connection."""

import asyncio
from collections.abc import Iterable
from uuid import UUID

from kremap.control.catalog import Catalog, Found
from kremap.control.registry import StateStore
from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import now
from kremap.wire.primitives import TopicKey


class View:
    def __init__(self, catalog: Catalog, store: StateStore, upstream: Connection) -> None:
        self._catalog = catalog
        self._store = store
        self._upstream = upstream
        self._timeout = store.cluster.config.request_timeout_ms / 1000
        self._routes: dict[TopicKey, PassThrough | Remapped] = {}

    async def find(self, names: Iterable[str], **options: bool) -> dict[str, Found]:
        async with asyncio.timeout(self._timeout):
            return await self._catalog.find(names, self._upstream, **options)

    async def find_ids(self, ids: Iterable[UUID], **options: bool) -> dict[UUID, Found]:
        async with asyncio.timeout(self._timeout):
            return await self._catalog.find_ids(ids, self._upstream, **options)

    async def find_all(self, **options: bool) -> dict[str, Found]:
        async with asyncio.timeout(self._timeout):
            return await self._catalog.find_all(self._upstream, **options)

    async def routes(self, keys: Iterable[TopicKey]) -> dict[TopicKey, Route]:
        """A connection's first use of a topic looks it up afresh, behind a barrier on the state topic.

        Every route that it returns is current as it returns.
        """
        wanted, age = list(keys), now() - self._store.known_at
        for key in wanted:
            if (known := self._routes.get(key)) and age > known.trusted_seconds:  # its lease is running out
                await self.catch_up()
                break
        routes: dict[TopicKey, Route | None] = {key: self._routes.get(key) for key in wanted}
        while stale := [key for key, route in routes.items() if not _holds(route)]:
            if names := [key for key in stale if isinstance(key, str)]:
                routes.update((name, found.route) for name, found in (await self.find(names)).items())
            if ids := [key for key in stale if isinstance(key, UUID)]:
                found_ids = await self.find_ids(ids)
                routes.update((key, found_ids[key].route) for key in ids)
            self._routes = {
                key: route
                for key, route in (self._routes | routes).items()
                if isinstance(route, PassThrough | Remapped) and route.is_current
            }
        return routes  # type: ignore[return-value]  # none is None by now

    async def catch_up(self) -> None:
        """Afterwards, a route that a registration has outdated is no longer current."""
        async with asyncio.timeout(self._timeout):
            await self._store.barrier()


def _holds(route: Route | None) -> bool:
    return route is not None and (isinstance(route, Refusal) or route.is_current)
