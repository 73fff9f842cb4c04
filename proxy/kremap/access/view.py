"""The topics as one client may see them: the broker judges Metadata on the client's own connection."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from math import inf
from typing import TypeVar
from uuid import UUID

from kremap.access.needs import Need
from kremap.control.catalog import TOPICS_AT_ONCE, Catalog
from kremap.control.registry import StateStore
from kremap.control.routes import TRUSTED_SECONDS, UNDECIDED, Found, PassThrough, Refusal, Remapped, Route
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import now
from kremap.wire.primitives import TopicKey

K = TypeVar("K")

_JUST_SECONDS = 0.25  # less than a route is trusted for, unless it is frozen


class View:
    def __init__(self, catalog: Catalog, store: StateStore, upstream: Connection) -> None:
        self.need = Need.BARRIER  # of the request that is being served
        self.asked_at = inf  # when that arrived
        self._catalog = catalog
        self._store = store
        self._upstream = upstream
        self._timeout = store.cluster.config.request_timeout_ms / 1000
        self._routes: dict[TopicKey, PassThrough | Remapped] = {}
        self._most_routes = 0  # then those that are no longer current are dropped

    async def find(self, names: Iterable[str], **options: bool) -> dict[str, Found]:
        return await self._find_in_slices(self._catalog.find, list(names), options)

    async def find_ids(self, ids: Iterable[UUID], **options: bool) -> dict[UUID, Found]:
        return await self._find_in_slices(self._catalog.find_ids, list(ids), options)

    async def find_all(self, **options: bool) -> dict[str, Found]:
        return await self._find(lambda lags: self._catalog.find_all(self._upstream, lags, **options))

    async def _find_in_slices(
        self, find: Callable[..., Awaitable[dict[K, Found]]], keys: list[K], options: dict[str, bool]
    ) -> dict[K, Found]:
        found: dict[K, Found] = {}
        for first in range(0, len(keys) or 1, TOPICS_AT_ONCE):
            found |= await self._find(
                partial(find, keys[first : first + TOPICS_AT_ONCE], self._upstream, **options)
            )
        return found

    async def _find(self, find: Callable[[bool], Awaitable[dict[K, Found]]]) -> dict[K, Found]:
        """`find` is told whether it may go on without a barrier, should the state topic not answer."""
        async with asyncio.timeout(self._timeout):
            began = now()
            found = await find(self.need is not Need.BARRIER)
            routes = [each.route for each in found.values()]
            is_outdated = self._store.known_at < began and self._must_wait(self._expired(routes))
            return await find(False) if is_outdated or self._is_undecided(routes) else found

    async def routes(self, keys: Iterable[TopicKey], *, is_screened: bool = False) -> dict[TopicKey, Route]:
        """A connection's first use of a topic looks it up afresh, behind a barrier on the state topic.

        Every route that it returns is current as it returns. If the caller `is_screened`, it probes a right
        of its own before it tells anything of a pooled topic, and so the broker isn't asked here.
        """
        routes: dict[TopicKey, Route | None] = {key: self._routes.get(key) for key in keys}
        if (expired := self._expired(routes.values())) and not self._is_informed():
            await (self.catch_up() if self._must_wait(expired) else self._catalog.contact.try_barrier())
        new = [key for key, route in routes.items() if route is None] if is_screened else []
        if any(map(self._catalog.pooled_route, new)) and (
            self._is_informed() or await self._catalog.contact.try_barrier()
        ):
            self._keep(routes, {key: route for key in new if (route := self._catalog.pooled_route(key))})
        while stale := [key for key, route in routes.items() if not _holds(route)]:
            if names := [key for key in stale if isinstance(key, str)]:
                self._keep(routes, {name: found.route for name, found in (await self.find(names)).items()})
            if ids := [key for key in stale if isinstance(key, UUID)]:
                self._keep(routes, {key: found.route for key, found in (await self.find_ids(ids)).items()})
        return routes  # type: ignore[return-value]  # none is None by now

    @property
    def changes(self) -> int:
        """While this stays the same and `is_leased`, no route has been outdated by the registry."""
        return self._catalog.changes

    @property
    def is_leased(self) -> bool:
        return now() - self._store.known_at < TRUSTED_SECONDS

    def _keep(self, routes: dict[TopicKey, Route | None], found: Mapping[TopicKey, Route]) -> None:
        routes.update(found)
        for key, route in found.items():
            if isinstance(route, Refusal):
                self._routes.pop(key, None)
            else:
                self._routes[key] = route
        if len(self._routes) > self._most_routes:
            self._routes = {key: route for key, route in self._routes.items() if route.is_current}
            self._most_routes = 2 * len(self._routes)

    async def confirm(self, routes: Iterable[Route]) -> None:
        """For an answer that would do harm if a cut-over had outdated one of these."""
        if self._expired(routes):
            await self.catch_up()

    async def catch_up(self) -> None:
        """Afterwards, a route that a registration has outdated is no longer current."""
        async with asyncio.timeout(self._timeout):
            await self._catalog.contact.barrier()

    def _is_informed(self) -> bool:
        """Whether a barrier has just begun and passed since the request arrived. A backlog shares one."""
        return self._store.known_at > max(self.asked_at, now() - _JUST_SECONDS)

    def _expired(self, routes: Iterable[Route | None]) -> list[PassThrough | Remapped]:
        """Those whose lease has run out, or is about to."""
        age = now() - self._store.known_at
        return [
            each for each in routes if each and not isinstance(each, Refusal) and age > each.trusted_seconds
        ]

    def _must_wait(self, expired: list[PassThrough | Remapped]) -> bool:
        return any(self.need is not Need.ROUTE or route.migration for route in expired)

    def _is_undecided(self, routes: list[Route]) -> bool:
        """A request that only reads is not held up by some of its topics. Clients ask for those again."""
        undecided = sum(route is UNDECIDED for route in routes)
        return undecided > 0 and (self.need is not Need.ROUTE or undecided == len(routes))


def _holds(route: Route | None) -> bool:
    if isinstance(route, Refusal):
        return route is not UNDECIDED
    return route is not None and route.is_current
