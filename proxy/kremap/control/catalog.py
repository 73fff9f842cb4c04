"""Decides what each topic name stands for, from the registered mappings first and the config second."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from time import time
from typing import NamedTuple, get_args
from uuid import UUID

from kremap.config import MappingConfig, Rule
from kremap.config.rules import is_compacted, is_internal
from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.control.survey import survey
from kremap.log.registration import Phase, Registration, obstacle
from kremap.storage.packed import Services
from kremap.telemetry.logs import log
from kremap.upstream import requests
from kremap.upstream.cluster import NO_ID, TopicGone, topic_fault
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import spawn
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

UNKNOWN = Refusal(ErrorCode.unknown_topic_or_partition)
UNKNOWN_ID = Refusal(ErrorCode.unknown_topic_id)

_INTENT_SECONDS = 3600


class Found(NamedTuple):
    route: Route
    metadata: Message  # the broker's, of the topic that holds the data


class Catalog:
    def __init__(self, rules: MappingConfig, services: Services) -> None:
        self.rules = rules
        self.refusals: dict[str, str] = {}  # why, by name
        self._services = services
        self._store = services.store
        self._cluster = services.tailer.cluster
        self._routes: dict[UUID, PassThrough | Remapped] = {}
        self._deciding: dict[UUID, asyncio.Task[Route]] = {}
        self._switches = 0  # how often a migration has changed which topic a name stands for
        self._reserved = {rule.physical_topic: rule.key for rule in rules.named_rules if rule.physical_topic}
        self._store.on_mappings.append(self._mapping_changed)

    @property
    def remapped(self) -> list[Remapped]:
        return [route for route in self._routes.values() if isinstance(route, Remapped) and route.is_current]

    async def find(
        self, names: Iterable[str], via: Connection | None = None, **more: bool
    ) -> dict[str, Found]:
        """Looks names up afresh. On a client's connection, the broker applies that client's ACLs."""
        await self._store.barrier()
        wanted = list(names)
        while wanted:
            switches = self._switches
            found = await self._find(wanted, via, more)
            if switches == self._switches:
                return found
        return {}

    async def _find(
        self, names: list[str], via: Connection | None, more: dict[str, bool]
    ) -> dict[str, Found]:
        candidates = {name: self._candidates(name) for name in names}
        asked = {stored for stored_names in candidates.values() for stored in stored_names}
        topics = {topic.name: topic for topic in (await self._cluster.metadata(asked, via, **more)).topics}
        chosen = [self._choose(name, [topics[stored] for stored in candidates[name]]) for name in candidates]
        routes = await asyncio.gather(*map(self._route, candidates, chosen))
        return dict(zip(candidates, map(Found, routes, chosen), strict=True))

    async def find_ids(
        self, ids: Iterable[UUID], via: Connection | None = None, **more: bool
    ) -> dict[UUID, Found]:
        ids = set(ids)
        topics = (await self._cluster.metadata(ids - {NO_ID}, via)).topics
        await self._store.barrier()
        names = {topic.topic_id: self.client_name(topic) for topic in topics if not topic.error_code}
        by_name = await self.find(names.values(), via, **more)
        found = {NO_ID: Found(UNKNOWN_ID, None)} if NO_ID in ids else {}
        for topic in topics:
            named = by_name.get(names.get(topic.topic_id, ""))
            if named and named.metadata.topic_id == topic.topic_id:
                found[topic.topic_id] = named
            else:  # the id may be that of a migration's source, which clients no longer see
                refusal = Refusal(topic.error_code or UNKNOWN_ID.error, name=names.get(topic.topic_id))
                found[topic.topic_id] = Found(refusal, topic)
        return found

    async def find_all(self, via: Connection | None = None, **more: bool) -> dict[str, Found]:
        """Every topic that clients see. Listing a topic is not asking for it, so no pattern registers one."""
        await self._store.barrier()
        topics = {topic.name: topic for topic in (await self._cluster.metadata(None, via, **more)).topics}
        found = {}
        for name in dict.fromkeys(map(self.client_name, topics.values())):
            topic = self._choose(
                name, [topics[stored] for stored in self._candidates(name) if stored in topics]
            )
            rule = self.rules.rule_for(name)
            if self._is_registered(topic) or name in self.refusals or (rule and rule.kind == "name"):
                route = await self._route(name, topic)
            else:
                route = UNKNOWN if topic.name in self._reserved else PassThrough(name, topic.topic_id, False)
            if route is not UNKNOWN:
                found[name] = Found(route, topic)
        return found

    def client_names(self) -> dict[str, str]:
        """By the broker's name, for the topics that are registered, or that a rule gives another name."""
        return self._reserved | {
            each.physical_topic: each.name for each in self._store.state.registrations.values()
        }

    def other_homes(self, route: PassThrough | Remapped) -> set[str]:
        """The broker's names for a topic before a migration or a rollback, if it has had one."""
        known = [each for each in self._store.state.registrations.values() if each.name == route.name]
        if not any(each.source_id and (each.returning or not each.is_moving) for each in known):
            return set()
        return {route.name, *(each.physical_topic for each in known)} - {route.stored_name}

    def is_reserved(self, name: str) -> bool:
        """Whether a rule keeps another topic's data under this name."""
        return name in self._reserved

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
        await self.find(
            names | {registration.name for registration in self._store.state.registrations.values()}
        )
        for topic in self.remapped:
            await topic.read_settings()

    def close(self) -> None:
        for topic_id in list(self._routes):
            self._retire(topic_id)

    def _is_registered(self, topic: Message) -> bool:
        state = self._store.state
        return topic.topic_id in state.registrations or topic.topic_id in state.unreadable

    def _candidates(self, name: str) -> list[str]:
        """The broker's topics that may hold a name's data: copies, newest first, and then the name itself."""
        copies = [
            each.physical_topic for each in self._store.state.registrations.values() if each.name == name
        ]
        rule = self.rules.rule_for(name)
        return list(dict.fromkeys([*reversed(copies), name, (rule.physical_topic if rule else None) or name]))

    def _choose(self, name: str, topics: list[Message]) -> Message:
        """A copy that has taken over wins. Otherwise the source does, for as long as it exists."""
        for topic in topics:
            registration = self._store.state.registrations.get(topic.topic_id)
            if registration and registration.name == name and registration.is_serving:
                return topic
        return min(topics, key=lambda topic: (topic.error_code == UNKNOWN.error, topic.name != name))

    async def _route(self, name: str, topic: Message) -> Route:
        if topic.error_code or topic.topic_id is None:
            if topic.error_code == UNKNOWN.error:
                self.refusals.pop(name, None)
            return Refusal(topic.error_code or ErrorCode.leader_not_available, name=name)
        if self.client_name(topic) != name:
            return UNKNOWN
        route = self._routes.get(topic.topic_id)
        if isinstance(route, Remapped) and len(topic.partitions) > route.registration.broker_partitions:
            self._retire(route.id)
        if route and route.is_current:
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
        rule = self.rules.rule_for(name)
        reason = None
        if not self._is_registered(topic) and not is_internal(name):
            reason = await self._try_to_register(name, topic, rule)
        state = self._store.state
        registration = state.registrations.get(topic.topic_id)
        if topic.topic_id in state.unreadable:
            reason = state.unreadable[topic.topic_id]
        elif registration:
            reason = _mismatch(registration, topic)
        if reason:
            self.refusals[name] = reason
            log.error("refusing a topic", topic=name, reason=reason)
            return Refusal(ErrorCode.invalid_topic_exception, f"kremap refuses {name}: {reason}", name)
        self.refusals.pop(name, None)
        if registration is None:
            return self._keep(PassThrough(name, topic.topic_id))
        remapped = Remapped(registration, rule, self._services)
        await self._cluster.describe([remapped.stored_name])
        await remapped.read_settings()
        self._keep(remapped)
        self._mapping_changed(remapped.id)  # for what came meanwhile
        return remapped

    async def _try_to_register(self, name: str, topic: Message, rule: Rule | None) -> str | None:
        """Returns the reason to refuse the topic, should it still be unregistered afterwards."""
        try:
            found = await survey(self._cluster, topic)
        except KafkaError as error:
            if error.code == ErrorCode.topic_authorization_failed and (rule is None or rule.passes_through):
                return None  # the proxy needs no rights to a topic that passes through
            raise
        await self._store.barrier()  # another replica may have registered it, and then written
        if self._is_registered(topic):
            return None
        if found.holds_entries:
            return "it holds kremap's entries, and has no registered mapping; run `kremap repair`"
        if rule is None or rule.passes_through or topic.name != (rule.physical_topic or name):
            return None
        if not found.written and not found.is_complete:
            raise KafkaError(ErrorCode.leader_not_available, "a partition has no leader")
        rule = self._with_intent(rule, topic)
        compacted = is_compacted(await requests.settings(self._cluster, topic.name))
        reason = obstacle(rule, partitions=len(topic.partitions), written=found.written, compacted=compacted)
        if reason is None and (remapper := rule.remapper()):
            await self._store.register(
                Registration.of(topic.topic_id, name, remapper, physical_topic=topic.name)
            )
            log.info(
                "registered a topic",
                topic=name,
                virtual=rule.virtual_partitions,
                physical=rule.physical_partitions,
            )
        elif rule.kind == "name":
            return reason
        else:
            log.warning("a topic that matches a rule passes through", topic=name, reason=reason)
        return None

    def _keep(self, route: PassThrough | Remapped) -> Route:
        for other in [other for other in self._routes.values() if other.name == route.name]:
            self._retire(other.id)
        self._routes[route.id] = route
        route.follow(self._migration_of(route))
        route.has_moved = bool(self.other_homes(route))
        return route

    def _retire(self, topic_id: UUID) -> None:
        if route := self._routes.pop(topic_id, None):
            route.retire()

    def _mapping_changed(self, topic_id: UUID) -> None:
        registration, route = self._store.state.registrations.get(topic_id), self._routes.get(topic_id)
        namesakes = [
            each for each in self._routes.values() if registration and each.name == registration.name
        ]
        if registration is None or topic_id in self._store.state.unreadable:
            self._retire(topic_id)
        elif isinstance(route, Remapped) and registration.is_serving == route.registration.is_serving:
            route.update(registration)
        elif registration.is_moving and not registration.returning:  # clients still get the source
            self._retire(topic_id)
        else:
            self._switches += registration.source_id is not None
            for retired in (topic_id, *(each.id for each in namesakes)):
                self._retire(retired)
        for each in self._routes.values():
            if each.migration or each in namesakes:
                each.follow(self._migration_of(each))

    def _migration_of(self, route: PassThrough | Remapped) -> Registration | None:
        """The migration that is taking clients away from a route. If there are several, the furthest on."""
        moving = (
            each
            for each in self._store.state.registrations.values()
            if each.is_moving and route.id == (each.topic_id if each.returning else each.source_id)
        )
        return max(moving, key=lambda each: get_args(Phase).index(each.phase), default=None)

    def _with_intent(self, rule: Rule, topic: Message) -> Rule:
        """A rule with only a ratio takes its counts from the client that is creating the topic."""
        intent = self._store.state.intents.get(topic.name)
        if intent is None or rule.virtual_partitions or time() - intent.time_ms / 1000 > _INTENT_SECONDS:
            return rule
        virtual, physical = intent.virtual_partitions, intent.physical_partitions
        return replace(
            rule,
            virtual_partitions=virtual,
            physical_partitions=physical,
            compression_ratio=virtual // physical,
        )


def _mismatch(registration: Registration, topic: Message) -> str | None:
    if len(topic.partitions) <= registration.broker_partitions:
        return None
    return (
        f"it has {len(topic.partitions)} partitions on the broker, and was registered with "
        f"{registration.broker_partitions}; run `kremap repair`"
    )
