"""Looks up what a member of a group subscribes to and holds, with that member's rights."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from uuid import UUID

from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.groups import patterns
from kremap.groups.membership import Membership, Sight
from kremap.handlers.assignments import stored_names
from kremap.handlers.client import Client
from kremap.log.owners import Row, Topic
from kremap.log.state import State
from kremap.upstream.cluster import NO_ID
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode
from kremap.wire.primitives import TopicKey

_SECONDS = 30  # in which a member may have been given a right, or a plain topic may have come
_FORBIDDEN = Topic(NO_ID, 0)
_REMEMBERED_PATTERNS = 64


async def look(client: Client, member: Membership, row: Row | None) -> Sight:
    sight = member.sight
    if sight is not None and member.at_rest and _is_current(client, sight, frozenset()):
        return sight
    ids = member.topic_ids
    if sight is None or not _is_current(client, sight, ids):
        changes, state = client.view.changes, client.backend.store.state
        matched = _remapped_matches(member.regex, state, changes) if member.regex else []
        routes = await client.routes([*member.names, *matched, *ids])
        is_undecided = any(_is_undecided(route) for route in routes.values())
        plain = {key: name for key in ids if (name := _plain_name(key, routes[key], sight, state))}
        member.sight = sight = Sight(
            changes,
            now() + _SECONDS,
            [route for route in routes.values() if not isinstance(route, Refusal)],
            stored_names(client, {name: routes[name] for name in member.names}),
            _remapped(member.names, matched, routes, row),
            plain,
            {key: _name(key, routes[key], state) for key in ids - plain.keys()},
            not is_undecided,
        )
    return sight


def _is_current(client: Client, sight: Sight, ids: frozenset[UUID]) -> bool:
    return (
        sight.is_decided
        and (now() < sight.expires_at or not client.view.is_leased)  # a look-up could only wait then
        and client.view.changes == sight.changes
        and all(route.is_current and not route.migration for route in sight.routes)
        and all(key in sight.plain or key in sight.others for key in ids)
    )


@lru_cache(_REMEMBERED_PATTERNS)
def _remapped_matches(regex: str, state: State, _changes: int) -> list[str]:
    pooled = (name for name, listing in state.directory.listings.items() if listing.homes)
    return patterns.matching(regex, sorted({*pooled, *(each.name for each in state.packed)}))


def _is_undecided(route: Route) -> bool:
    return isinstance(route, Refusal) and route.error == ErrorCode.leader_not_available


def _remapped(
    names: Iterable[str], matched: list[str], routes: Mapping[TopicKey, Route], row: Row | None
) -> dict[str, Topic]:
    """As in Kafka, a member keeps a topic that it has named and may no longer read."""
    found, named = {}, set(names)
    for name in sorted({*named, *matched}):
        if isinstance(route := routes[name], Remapped):
            found[name] = Topic(route.id, route.remapper.virtual_partitions)
        elif isinstance(route, Refusal) and not route.is_missing:
            if name not in named:
                found[name] = _FORBIDDEN
            elif row and name in row.topics:
                found[name] = row.topics[name]
    return found


def _plain_name(key: UUID, route: Route, before: Sight | None, state: State) -> str | None:
    if isinstance(route, PassThrough):
        return route.name
    is_forbidden = isinstance(route, Refusal) and route.error == ErrorCode.topic_authorization_failed
    if (is_forbidden or _is_undecided(route)) and key not in state.registrations:
        return None if before and key in before.others else (before and before.plain.get(key)) or str(key)
    return None


def _name(key: UUID, route: Route, state: State) -> str | None:
    return state.registrations[key].name if key in state.registrations else route.name
