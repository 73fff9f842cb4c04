"""Keeps a route for each topic name: by the registered mappings first, and by the config second.

`control.homes` says which of the broker's topics holds a name. A client's connection is used only to ask for
that one topic's metadata, so a client's rights decide what it is told, and never where the topic lives.
"""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import replace
from uuid import UUID

from kremap.config import MappingConfig
from kremap.config.rules import is_hidden, is_internal
from kremap.control import homes
from kremap.control.contact import Contact
from kremap.control.enrolment import try_to_register
from kremap.control.registry import StateStore
from kremap.control.routes import (
    UNDECIDED,
    UNKNOWN,
    UNKNOWN_ID,
    Found,
    PassThrough,
    Pool,
    Pooled,
    Refusal,
    Remapped,
    Route,
    refresh_settings,
)
from kremap.control.tenants import Tenants
from kremap.log.registration import Registration
from kremap.storage.topics import Storage
from kremap.telemetry.logs import log
from kremap.upstream.cluster import NO_ID, TopicGone, topic_fault
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import spawn
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

TOPICS_AT_ONCE = 500


class Catalog:
    def __init__(self, rules: MappingConfig, store: StateStore, storage: Storage, *, serves: bool) -> None:
        """Unless it `serves`, it changes nothing in Kafka."""
        self.rules = rules = rules if serves else MappingConfig()
        self.refusals: dict[str, str] = {}  # why, by name
        self.contact = Contact(store)
        self.changes = 0  # rises whenever a route may have been retired, or a migration may have begun
        self._serves = serves
        self._store = store
        self._storage = storage
        self._cluster = store.cluster
        self._routes: dict[UUID, PassThrough | Remapped] = {}
        self._deciding: dict[UUID, asyncio.Task[Route]] = {}
        self._switches = 0  # how often a migration has changed which topic a name stands for
        self._reserved = {rule.physical_topic: rule.key for rule in rules.named_rules if rule.physical_topic}
        self._tenants = Tenants(rules, store, self.open_pool)
        self.pooled_route = self._tenants.current
        self._store.on_mappings += [self._mapping_changed, self._tenants.note_change]

    @property
    def remapped(self) -> list[Remapped]:
        """The topics that have logs of their own, and so the pools too."""
        return [route for route in self._routes.values() if isinstance(route, Remapped) and route.is_current]

    async def find(
        self, names: Iterable[str], via: Connection | None = None, may_lag: bool = False, /, **more: bool
    ) -> dict[str, Found]:
        """Looks names up afresh. On a client's connection, the broker applies that client's ACLs.

        If it `may_lag` and the state topic doesn't answer, a name with no route yet is `UNDECIDED`.
        """
        is_fresh = await self._catch_up(may_lag)
        wanted = list(dict.fromkeys(names))
        while wanted:
            switches = self._switches
            stored = await self.locate(wanted)
            pooled = self._tenancies(stored)
            found = await self._tenants.find(pooled.values(), via, **more)
            own = {name: name if "/" in its else its for name, its in stored.items() if name not in pooled}
            rows = (await self._cluster.metadata({*own.values()}, via, **more)).topics if own else ()
            topics = {each.name: each for each in rows}
            if switches == self._switches:
                routed = await asyncio.gather(
                    *(self._found(name, topics[own[name]], is_fresh) for name in own)
                )
                found.update(zip(own, routed, strict=True))
            if switches == self._switches:
                return {name: found[name] for name in wanted}
        return {}

    def _tenancies(self, stored: Mapping[str, str]) -> dict[str, Registration]:
        """For the names that were located in pools. One that has gone since is simply missing."""
        listing = self._store.state.directory.listing
        return {
            name: home
            for name in stored
            for home in listing(name).homes
            if home.physical_topic == stored[name]
        }

    async def open_pool(self, name: str) -> Found:
        """By the broker's name for it."""
        topic = (await self._cluster.describe([name]))[name]
        is_known = topic.error_code or self._is_registered(topic)
        return Found(await self._route(name, topic) if is_known else UNKNOWN, topic)

    async def _catch_up(self, may_lag: bool) -> bool:
        if may_lag:
            return await self.contact.try_barrier()
        await self.contact.barrier()
        return True

    async def _found(self, name: str, topic: Message, is_fresh: bool) -> Found:
        """A registry that lags can't say that a name is missing or refused, or that it passes through."""
        if is_hidden(name) and topic.error_code != ErrorCode.topic_authorization_failed:
            return Found(UNKNOWN, replace(topic, topic_id=None))
        if is_fresh or topic.error_code == ErrorCode.topic_authorization_failed:
            return Found(await self._route(name, topic), topic)
        kept = self._routes.get(topic.topic_id)
        if self._is_registered(topic) or (isinstance(kept, PassThrough) and not kept.has_rule):
            route = await self._route(name, topic)
            if not isinstance(route, Refusal):
                return Found(route, topic)
        return Found(UNDECIDED, replace(topic, error_code=UNDECIDED.error))  # so that nobody creates it

    async def locate(self, names: Iterable[str]) -> dict[str, str]:
        """The broker's name for each. The broker is asked only about names that have several candidates."""
        facts = {name: (self._known(name), self.rules.rule_for(name)) for name in names}
        choices = [
            homes.candidates(name, *facts[name]) for name in facts if not homes.tenancy(facts[name][0])
        ]
        existing = await self._existing({each for choice in choices if len(choice) > 1 for each in choice})
        return {name: homes.locate(name, *facts[name], existing) for name in facts}

    async def namesakes(self, route: PassThrough | Remapped, via: Connection) -> list[str]:
        """The topics that clients would get, or be refused, under a route's name if its own were deleted."""
        if not isinstance(route, Remapped) or not route.registration.is_migrated:
            return []
        others = [each for each in self._known(route.name) if each.is_serving and each.topic_id != route.id]
        real = {route.name, *(each.physical_topic for each in others if not each.pool_id)}
        pooled = [each.physical_topic for each in others if each.pool_id]
        return pooled + await self.may_exist(real - {route.registration.physical_topic}, via)

    async def may_exist(self, names: set[str], via: Connection) -> list[str]:
        """The proxy or the client may lack a right. That a topic is missing is a fact, whoever is told so."""
        return sorted((await self._existing(names)).keys() & (await self._existing(names, via)).keys())

    async def _existing(self, names: set[str], via: Connection | None = None) -> homes.Existing:
        topics = (await self._cluster.metadata(names, via)).topics if names else ()
        return {each.name: each.topic_id for each in topics if each.error_code != UNKNOWN.error}

    async def find_ids(
        self, ids: Iterable[UUID], via: Connection | None = None, may_lag: bool = False, /, **more: bool
    ) -> dict[UUID, Found]:
        ids = set(ids)
        asked = [each for each in ids if each != NO_ID and not self._pooled_name(each)]
        topics = (await self._cluster.metadata(asked, via)).topics
        is_fresh = await self._catch_up(may_lag)
        names = {topic.topic_id: self.client_name(topic) for topic in topics if not topic.error_code}
        pooled = {each: name for each in ids if (name := self._pooled_name(each))}
        by_name = await self.find([*names.values(), *pooled.values()], via, may_lag, **more)
        found = dict.fromkeys(ids, Found(UNKNOWN_ID, None))
        found |= {each: _by_id(each, name, by_name[name]) for each, name in pooled.items()}
        for topic in (
            each for each in topics if each.topic_id in ids - pooled.keys()
        ):  # a deleted one has no id
            named = by_name.get(names.get(topic.topic_id, ""))
            if named and named.metadata.topic_id == topic.topic_id:
                found[topic.topic_id] = named
            elif named and is_hidden(topic.name):
                continue
            elif not (is_fresh or topic.error_code):
                found[topic.topic_id] = Found(UNDECIDED, topic)
            else:  # the id may be that of a migration's source, which clients no longer see
                refusal = Refusal(topic.error_code or UNKNOWN_ID.error, name=names.get(topic.topic_id))
                found[topic.topic_id] = Found(refusal, topic)
        return found

    def _pooled_name(self, topic_id: UUID) -> str | None:
        registration = self._store.state.registrations.get(topic_id)
        return registration.name if registration and registration.pool_id else None

    async def find_all(
        self, via: Connection | None = None, may_lag: bool = False, /, **more: bool
    ) -> dict[str, Found]:
        """Every topic that clients see. Listing a topic is not asking for it, so no pattern registers one."""
        is_fresh = await self._catch_up(may_lag)
        while True:
            switches = self._switches
            found = await self._find_all(via, is_fresh, more)
            if switches == self._switches:
                return found

    async def _find_all(
        self, via: Connection | None, is_fresh: bool, more: dict[str, bool]
    ) -> dict[str, Found]:
        topics = {topic.name: topic for topic in (await self._cluster.metadata(None, via, **more)).topics}
        found, listings = dict[str, Found](), self._store.state.directory.listings
        names = [
            *map(self.client_name, topics.values()),
            *(name for name in listings if listings[name].homes),
        ]
        located = await self.locate(names)
        pooled = list(self._tenancies(located).values())
        for first in range(0, len(pooled), TOPICS_AT_ONCE):
            some = await self._tenants.find(pooled[first : first + TOPICS_AT_ONCE], via, **more)
            found |= {name: each for name, each in some.items() if isinstance(each.route, Pooled)}
        for name, stored in located.items():
            if (topic := topics.get(stored)) is None or is_hidden(name):
                continue
            rule = self.rules.rule_for(name)
            may_be_registered = not is_fresh and rule and not rule.passes_through
            is_named = name in self.refusals or (rule and rule.kind == "name")
            if self._is_registered(topic):
                route = await self._route(name, topic)
            elif is_named or may_be_registered:
                route = (await self._found(name, topic, is_fresh)).route
            else:
                route = UNKNOWN if topic.name in self._reserved else PassThrough(name, topic.topic_id, False)
            if route is not UNKNOWN:
                found[name] = Found(route, topic)
        return found

    def client_names(self) -> dict[str, str]:
        """By the broker's name, for the topics that are registered, or that a rule gives another name."""
        return self._reserved | {each.physical_topic: each.name for each in self._store.state.packed}

    def other_homes(self, route: PassThrough | Remapped) -> set[str]:
        """The broker's names for a topic before a migration or a rollback, if it has had one."""
        known = self._known(route.name)
        if not any(each.is_migrated and (each.returning or not each.is_moving) for each in known):
            return set()
        return {route.name, *(each.physical_topic for each in known)} - {route.stored_name}

    def is_reserved(self, name: str) -> bool:
        """Whether a rule keeps another topic's data under this name."""
        return name in self._reserved or is_hidden(name)

    def client_name(self, topic: Message) -> str:
        registration = self._store.state.registrations.get(topic.topic_id)
        return registration.name if registration else self._reserved.get(topic.name, str(topic.name))

    async def refresh(self) -> None:
        """Finds the topics that are named or registered, and what changed behind the proxy's back."""
        known = {route.id: route.stored_name for route in self._routes.values()}
        topics = {topic.name: topic for topic in (await self._cluster.metadata(set(known.values()))).topics}
        for topic_id, name in known.items():
            if isinstance(topic_fault(topics[name], topic_id), TopicGone):
                self._retire(topic_id)
        names = {rule.key for rule in self.rules.named_rules} | set(self.refusals)
        await self.find(names | {registration.name for registration in self._store.state.packed})
        for pool in self._store.state.pools:
            await self.open_pool(pool.physical_topic)
        await refresh_settings(self._store, self.remapped)

    def close(self) -> None:
        for topic_id in list(self._routes):
            self._retire(topic_id)

    def _is_registered(self, topic: Message) -> bool:
        state = self._store.state
        return topic.topic_id in state.registrations or topic.topic_id in state.unreadable

    def _known(self, name: str) -> list[Registration]:
        return self._store.state.named(name)

    async def _route(self, name: str, topic: Message) -> Route:
        if fault := self._store.state.directory.listing(name).fault:
            return Refusal(ErrorCode.invalid_topic_exception, f"kremap refuses {name}: {fault}", name)
        if topic.error_code or topic.topic_id is None:
            if topic.error_code == UNKNOWN.error:
                self.refusals.pop(name, None)
            return Refusal(topic.error_code or ErrorCode.leader_not_available, None, name, topic.name)
        if self.client_name(topic) != name:
            return UNKNOWN
        route = self._routes.get(topic.topic_id)
        if isinstance(route, Remapped) and len(topic.partitions) > route.registration.broker_partitions:
            self._retire(route.id)
        if route and route.is_current:
            self.refusals.pop(name, None)
            return route
        if topic.topic_id not in self._deciding:
            deciding = self._deciding[topic.topic_id] = spawn(self._decide(name, topic))
            deciding.add_done_callback(lambda _: self._deciding.pop(topic.topic_id))
        try:
            return await asyncio.shield(self._deciding[topic.topic_id])
        except KafkaError as error:
            log.warning("can't tell yet whether a topic is remapped", topic=name, cause=str(error))
            return Refusal(ErrorCode.leader_not_available, str(error), name)

    async def _decide(self, name: str, topic: Message) -> Route:
        rule, reason = self.rules.rule_for(name), None
        if not (
            self._is_registered(topic)
            or is_internal(name)
            or homes.successor(topic.topic_id, self._known(name))
        ):
            reason = await try_to_register(self._store, name, topic, rule)
        if topic.topic_id in self._store.state.registrations:
            await self._cluster.describe([topic.name])
        # There is no wait from here until the route is kept, so the registry can't change in between.
        state, known = self._store.state, self._known(name)
        registration = state.registrations.get(topic.topic_id)
        if homes.is_hidden_copy(topic.topic_id, known):
            return UNKNOWN
        if topic.topic_id in state.unreadable:
            reason = state.unreadable[topic.topic_id]
        elif copy := homes.successor(topic.topic_id, known):
            reason = (
                f"{topic.name} is the stale source of {copy.physical_topic}, which is gone; "
                "delete it too, or go back to it with `kremap repair`"
            )
        elif registration:
            reason = _mismatch(registration, topic)
        if reason:
            self.refusals[name] = reason
            log.error("refusing a topic", topic=name, reason=reason)
            return Refusal(ErrorCode.invalid_topic_exception, f"kremap refuses {name}: {reason}", name)
        self.refusals.pop(name, None)
        if registration is None:
            return self._keep(
                PassThrough(
                    name, topic.topic_id, has_rule=bool(rule and not (rule.passes_through or rule.pools))
                )
            )
        remapped = (Pool if registration.is_pool else Remapped)(
            registration, rule, self._storage.open(registration), self._store, mends=self._serves
        )
        self._keep(remapped)
        await remapped.read_settings()
        return remapped

    def _keep(self, route: PassThrough | Remapped) -> Route:
        for other in [
            other for other in self._routes.values() if other.name == route.name and other.id != route.id
        ]:
            self._retire(other.id)
        self._routes[route.id] = route
        route.follow(homes.migration_from(route.id, self._known(route.name)))
        was_pooled = self._store.state.directory.listing(route.name).had_predecessor
        route.has_moved = was_pooled or bool(self.other_homes(route))
        return route

    def _retire(self, topic_id: UUID) -> None:
        """For a topic that is no longer served. A migration may write to it, so its ledgers go too."""
        self.changes += 1
        if route := self._routes.pop(topic_id, None):
            route.retire()
        self._storage.close(topic_id)

    def _mapping_changed(self, topic_id: UUID) -> None:
        self.changes += 1
        registration, route = self._store.state.registrations.get(topic_id), self._routes.get(topic_id)
        namesakes = [
            each for each in self._routes.values() if registration and each.name == registration.name
        ]
        if registration is None or topic_id in self._store.state.unreadable:
            self._retire(topic_id)
        elif isinstance(route, Remapped) and route.is_current and registration.is_serving:
            route.update(registration)
            self._storage.open(registration)
        elif registration.is_moving and not registration.returning:  # clients still get the source
            self._retire(topic_id)
        else:
            self._switches += registration.is_migrated
            for retired in (topic_id, *(each.id for each in namesakes)):
                self._retire(retired)
        for each in self._routes.values():
            if each.migration or each in namesakes:
                each.follow(homes.migration_from(each.id, self._known(each.name)))


def _by_id(topic_id: UUID, name: str, named: Found) -> Found:
    """For a pooled topic's id. It may be that of a migration's source or copy, which clients don't see."""
    if named.metadata.topic_id == topic_id:
        return named
    if named.metadata.error_code == ErrorCode.topic_authorization_failed:
        return Found(Refusal(named.metadata.error_code), None)
    return Found(replace(UNKNOWN_ID, name=name), None)


def _mismatch(registration: Registration, topic: Message) -> str | None:
    if len(topic.partitions) <= registration.broker_partitions:
        return None
    return (
        f"it has {len(topic.partitions)} partitions on the broker, and was registered with "
        f"{registration.broker_partitions}; run `kremap repair`"
    )
