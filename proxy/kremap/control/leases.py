"""What keeps a replica from acknowledging a write or a commit that a migration has missed.

A replica acknowledges only under a *lease*, which runs from the start of its last barrier on the state topic.
Before a migration takes its last look at a topic, it waits out every lease that began before the freeze. So
whatever was acknowledged had landed by then, however long the replica lagged or was stopped.

The lease is long for a topic that is not known to be migrating, so that it costs nothing. That is why a
migration must be registered for that long before it can freeze.
"""

from collections.abc import Mapping

from kremap.control.registry import StateStore
from kremap.control.routes import Refusal, Route
from kremap.log.registration import LONG_LEASE_SECONDS, SHORT_LEASE_SECONDS
from kremap.upstream.tasks import now
from kremap.wire.primitives import TopicKey


class Lease:
    """It must be taken right after the routes were looked up, with no wait in between."""

    __slots__ = ("_routes", "_store", "_until")

    def __init__(self, store: StateStore, routes: Mapping[TopicKey, Route]) -> None:
        is_short = any(
            not isinstance(route, Refusal) and (route.migration or not route.is_current)
            for route in routes.values()
        )
        self._store, self._routes = store, routes
        self._until = store.known_at + (SHORT_LEASE_SECONDS if is_short else LONG_LEASE_SECONDS)

    @property
    def has_ended(self) -> bool:
        return now() >= self._until

    async def missed(self) -> set[TopicKey]:
        """For an answer that came after the end: the topics that a migration may have left behind."""
        await self._store.barrier()
        return {
            key
            for key, route in self._routes.items()
            if not isinstance(route, Refusal) and (route.is_frozen or not route.is_current)
        }
