"""The routes of pooled topics. There may be very many, so each is made on its first use."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from uuid import UUID

from kremap.config.rules import MappingConfig
from kremap.control import homes
from kremap.control.registry import StateStore
from kremap.control.routes import Found, Pool, Pooled, Refusal
from kremap.log.registration import Registration
from kremap.upstream.connection import Connection
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message

# The broker's answers, for the name of a pooled topic, to a client that may describe it.
_MAY_DESCRIBE = (ErrorCode.unknown_topic_or_partition, ErrorCode.none, ErrorCode.leader_not_available)
_NO_OPERATIONS = -(2**31)


class Tenants:
    def __init__(
        self, rules: MappingConfig, store: StateStore, open_pool: Callable[[str], Awaitable[Found]]
    ) -> None:
        self._rules = rules
        self._store = store
        self._open_pool = open_pool
        self._by_name: dict[str, Pooled] = {}
        self._by_id: dict[UUID, Pooled] = {}
        self._moving: set[Pooled] = set()

    async def find(
        self, wanted: Collection[Registration], via: Connection | None, **more: bool
    ) -> dict[str, Found]:
        """On a client's connection, the broker judges each name. The proxy itself needs no right to them."""
        names, probes = [each.name for each in wanted], {}
        if via and names:
            probes = {
                row.name: row for row in (await self._store.cluster.metadata(names, via, **more)).topics
            }
        pools = {name: await self._open_pool(name) for name in {each.log_topic for each in wanted}}
        rows = {
            name: {row.partition_index: row for row in its.metadata.partitions} for name, its in pools.items()
        }
        found = {}
        for home in wanted:
            pool, probe = pools[home.log_topic], probes[home.name] if via else None
            if probe and probe.error_code not in _MAY_DESCRIBE:
                found[home.name] = Found(Refusal(probe.error_code, None, home.name, home.name), probe)
            else:
                found[home.name] = self._found(home, pool, rows[home.log_topic], probe)
        return found

    def current(self, key: str | UUID) -> Pooled | None:
        """The route that some look-up has made, if it still holds. No client's right is judged."""
        route = self._by_name.get(key) if isinstance(key, str) else self._by_id.get(key)
        return route if route and route.is_current and not route.migration else None

    def note_change(self, topic_id: UUID) -> None:
        """Of any registration."""
        state = self._store.state
        changed = state.registrations.get(topic_id)
        affected = (
            {self._by_name.get(changed.name)} if changed else {self._by_id.get(topic_id), *self._moving}
        )
        for route in filter(None, affected):
            held, known = state.registrations.get(route.id), state.named(route.name)
            if held is None or not held.is_serving or homes.successor(route.id, known):
                self._retire(route)
                continue
            if held != route.registration:
                route.update(held)
            self._follow(route, known)

    def _found(
        self, home: Registration, pool: Found, rows: dict[int, Message], probe: Message | None
    ) -> Found:
        route = self._route(home, pool)
        shown = replace(
            pool.metadata,
            name=home.name,
            topic_id=home.topic_id,
            error_code=ErrorCode.none if isinstance(route, Pooled) else ErrorCode(route.error),
            partitions=tuple(rows[each] for each in route.extents.by_physical)
            if isinstance(route, Pooled)
            else (),
            topic_authorized_operations=probe.topic_authorized_operations if probe else _NO_OPERATIONS,
        )
        return Found(route, shown)

    def _route(self, home: Registration, pool: Found) -> Pooled | Refusal:
        state, name = self._store.state, home.name
        held, known = state.registrations.get(home.topic_id), state.named(name)
        if held is None or not held.is_serving:
            return Refusal(ErrorCode.leader_not_available, f"{name} has just been deleted or moved", name)
        if copy := homes.successor(held.topic_id, known):
            return _refused(name, f"its copy {copy.physical_topic} is gone; see `kremap repair`")
        if not isinstance(pool.route, Pool) or pool.route.id != held.pool_id:
            if isinstance(pool.route, Refusal) and pool.route.error == ErrorCode.leader_not_available:
                return replace(pool.route, name=name, stored_name=None)
            return _refused(name, f"its pool {held.log_topic} is gone or can't be used; see `kremap doctor`")
        if (route := self._by_name.get(name)) and route.is_current and route.id == held.topic_id:
            return route
        if route:
            self._retire(route)
        route = Pooled(held, self._rules.rule_for(name), pool.route, self._store)
        route.has_moved = (
            any(each.is_migrated for each in known) or state.directory.listing(name).had_predecessor
        )
        self._by_name[name] = self._by_id[route.id] = route
        self._follow(route, known)
        return route

    def _follow(self, route: Pooled, known: list[Registration]) -> None:
        route.follow(homes.migration_from(route.id, known))
        (self._moving.add if route.migration else self._moving.discard)(route)

    def _retire(self, route: Pooled) -> None:
        route.retire()
        self._moving.discard(route)
        del self._by_name[route.name], self._by_id[route.id]


def _refused(name: str, reason: str) -> Refusal:
    return Refusal(ErrorCode.invalid_topic_exception, f"kremap refuses {name}: {reason}", name)
