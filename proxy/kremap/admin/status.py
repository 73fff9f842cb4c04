"""`kremap status`: what is saved, what is hot, what blocks a reader, and who goes past the proxy.

It reads Kafka directly, and changes nothing there.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, replace
from functools import partial
from time import time
from typing import Any
from uuid import UUID

from kremap.admin import bypass
from kremap.admin.busiest import Load, busiest
from kremap.backend import Backend
from kremap.config import Config
from kremap.config.rules import FENCE_TOPIC, OFFSETS_TOPIC, OWN_TOPICS, POOL_PREFIX, STATE_TOPIC, is_internal
from kremap.control import audit, looking
from kremap.control.acls import TopicAcls
from kremap.control.blockers import Blocker, Blockers, held_open
from kremap.control.homes import pool_name
from kremap.control.placement import Placement, Stored, as_registered, place
from kremap.log.state import State
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode, KafkaError

Report = dict[str, Any]

_MOST_BLOCKERS = 50


async def take_status(config: Config, seconds: float, proxies: Collection[bypass.Network]) -> Report:
    async with AsyncExitStack() as stack:
        backend = Backend(config, serves=False, creates=False)
        stack.push_async_exit(backend)
        own = await backend.cluster.describe(OWN_TOPICS)
        exists = {
            name for name, topic in own.items() if topic.error_code != ErrorCode.unknown_topic_or_partition
        }
        if STATE_TOPIC in exists:
            await backend.store.open(create=False)
            await backend.store.barrier()
        return await _Status(backend, proxies, has_commits=OFFSETS_TOPIC in exists).take(seconds)


class _Status:
    def __init__(self, backend: Backend, proxies: Collection[bypass.Network], *, has_commits: bool) -> None:
        self._backend = backend
        self._cluster = backend.cluster
        self._proxies = proxies
        self._has_commits = has_commits
        self._unchecked: list[str] = []

    async def take(self, seconds: float) -> Report:
        cluster, state = self._cluster, self._backend.store.state
        topics = await self._describe()
        placements = _placements(topics, state)
        by_home = {each.home.name: each for each in placements if each.home}
        pools = [
            topics.stored[each.name]
            for each in state.pools
            if each.name in topics.stored and topics.stored[each.name].id == each.topic_id
        ]
        homes = topics.leaders_of([*pools, *(each.home for each in placements if each.home)])
        transactions, sources = Blockers(cluster, _MOST_BLOCKERS), audit.Audit(cluster)

        await transactions.look(homes)
        await sources.find_strays(placements, topics, state)
        began, before = now(), await looking.end_offsets(cluster, homes)
        groups = await self._groups()
        await asyncio.sleep(began + seconds - now())
        elapsed, after = now() - began, await looking.end_offsets(cluster, homes)
        blockers, strays = (
            await transactions.look(homes),
            await sources.find_strays(placements, topics, state),
        )
        if silent := homes.keys() - after.keys():
            self._unchecked.append(f"the leaders of {len(silent):,} partition(s) didn't answer")

        loads = await busiest(cluster, state, before, after, elapsed)
        return {
            "topics": list(map(self._row, placements)),
            "pools": [_pool(each, state) for each in pools],
            "total": _total(placements, pools, topics),
            "blocked": [row for each in blockers for row in await self._blocked(each, by_home, groups)],
            "busiest": list(map(partial(_load, by_home), loads)),
            "direct_writes": list(map(_stray, strays)),
            "direct_groups": await self._direct_groups(placements, groups),
            "acl_differences": await self._acl_differences(placements),
            "unchecked": self._unchecked,
        }

    async def _groups(self) -> list[bypass.Group]:
        groups = await bypass.describe_groups(self._cluster)
        if not (self._has_commits and self._backend.store.state.pools):
            return groups
        pooled = {name: set(group.topic_ids) async for name, group in self._backend.offsets.read_all()}
        return [replace(each, pooled=pooled.get(each.id, ())) for each in groups]

    async def _blocked(
        self, blocker: Blocker, by_home: Mapping[str, Placement], groups: Sequence[bypass.Group]
    ) -> list[Report]:
        """In a pool, a transaction blocks only the partitions that it has written to."""
        topic, _, index = blocker.place
        if placement := by_home.get(topic):
            mapping = placement.registration
            lanes = mapping.remapper().lanes(index) if mapping else [index]
            return [_blocked(blocker, placement, lanes, groups)]
        backend, producer_id = self._backend, blocker.producer_id
        held = (
            {}
            if producer_id is None
            else await held_open(backend.catalog, backend.store, topic, index, producer_id)
        )
        return [
            _blocked(blocker, by_home[home.physical_topic], partitions, groups)
            for home, partitions in held.items()
            if home.physical_topic in by_home
        ]

    async def _describe(self) -> looking.Topics:
        """A list of all topics leaves out those that may not be described. Asking by name tells which."""
        topics = await looking.describe(self._cluster, None)
        registered = self._backend.store.state.packed
        if (
            missing := {name for each in registered for name in (each.name, each.physical_topic)}
            - topics.stored.keys()
        ):
            topics.unknown.update((await looking.describe(self._cluster, missing)).unknown)
        if topics.unknown:
            self._unchecked.append(
                f"{len(topics.unknown):,} topic(s) can't be described, such as {min(topics.unknown)}, "
                "and are taken to be as they were registered"
            )
        return topics

    def _row(self, placement: Placement) -> Report:
        return {
            "topic": placement.name,
            "home": placement.home and placement.home.name,
            "phase": self._phase(placement),
            "partitions_seen": placement.seen,
            "partitions_billed": placement.billed,
            "leftovers": [
                {"topic": each.topic.name, "role": each.role, "partitions": each.topic.partitions}
                for each in placement.leftovers
            ],
        }

    def _phase(self, placement: Placement) -> str:
        if moving := placement.migration:
            return f"{moving.phase}, returning" if moving.returning else moving.phase
        if placement.home is None:
            return "missing"
        if self._awaits_migration(placement):
            return "planned"
        return "live" if placement.registration else "plain"

    def _awaits_migration(self, placement: Placement) -> bool:
        rule, home = self._backend.config.mapping.rules.get(placement.name), placement.registration
        if rule and rule.pools:
            return not (home and home.pool_id and pool_name(home) in rule.pools)
        wanted = rule and rule.physical_topic
        return bool(wanted and wanted not in (each.name for each in placement.topics))

    async def _direct_groups(
        self, placements: Sequence[Placement], groups: Sequence[bypass.Group]
    ) -> list[Report]:
        concerned = [
            each for each in placements if each.registration or each.migration or self._awaits_migration(each)
        ]
        if not self._proxies and any(each.registration is None for each in concerned):
            self._unchecked.append(
                "before a cut-over, only --proxy-host tells which groups go past the proxy"
            )
        in_lanes = await self._lane_offsets(
            {each.home.id for each in concerned if each.home and each.leftovers}
        )
        found = []
        for placement in concerned:
            for group in (each for each in groups if each.reads(placement)):
                committed = in_lanes.get((group.id, placement.home.id), {}) if placement.home else {}
                signs = bypass.signs_of_bypass(
                    group, placement, committed, self._backend.store.state, self._proxies
                )
                if sign := next(signs, None):
                    members = list(map(asdict, group.members))
                    found.append(
                        {"topic": placement.name, "group": group.id, "why": sign, "members": members}
                    )
        return found

    async def _lane_offsets(self, topic_ids: set[UUID]) -> dict[tuple[str, UUID], bypass.Offsets]:
        if not (topic_ids and self._has_commits):
            return {}
        return {
            (name, topic_id): {
                lane: each.offset for lane, each in group.in_topic(topic_id).items() if each.offset >= 0
            }
            async for name, group in self._backend.offsets.read_all()
            for topic_id in topic_ids.intersection(group.topic_ids)
        }

    async def _acl_differences(self, placements: Sequence[Placement]) -> list[Report]:
        if not (moved := list(filter(audit.has_moved, placements))):
            return []
        try:
            acls = await TopicAcls.fetch(self._cluster)
        except KafkaError as error:
            self._unchecked.append(f"ACLs were not compared: {error}")
            return []
        return [
            {"topic": each.name, "difference": text}
            for each in moved
            for text in audit.acl_differences(each, acls)
        ]


def _placements(topics: looking.Topics, state: State) -> list[Placement]:
    known = grouped((each.name, each) for each in state.registrations.values())
    plain = (name for name, each in topics.stored.items() if each.id not in state.registrations)
    assumed = {
        key: each
        for name in known
        for key, each in as_registered(name, known[name]).items()
        if key in topics.unknown
    }
    stored = topics.stored | assumed
    found = (
        place(name, known.get(name, ()), stored) for name in sorted({*known, *plain}) if not is_internal(name)
    )
    return [each for each in found if each.topics]


def _pool(pool: Stored, state: State) -> Report:
    return {
        "pool": pool.name.removeprefix(POOL_PREFIX),
        "topics": len(state.directory.tenants(pool.id)),
        "partitions_seen": state.directory.live_lanes[pool.id],
        "partitions_billed": pool.partitions,
        "capacity": state.registrations[pool.id].virtual_partitions,
        "cleanup_policy": state.registrations[pool.id].policy,
    }


def _total(placements: Sequence[Placement], pools: Sequence[Stored], topics: looking.Topics) -> Report:
    seen = sum(each.seen for each in placements)
    billed = sum(each.billed for each in placements) + sum(each.partitions for each in pools)
    return {
        "partitions_seen": seen,
        "partitions_billed": billed,
        "partitions_saved": seen - billed,
        "leftover_partitions": sum(left.topic.partitions for each in placements for left in each.leftovers),
        "own_partitions": sum(
            topics.stored[name].partitions for name in (*OWN_TOPICS, FENCE_TOPIC) if name in topics.stored
        ),
    }


def _blocked(
    blocker: Blocker, placement: Placement, partitions: Sequence[int], groups: Sequence[bypass.Group]
) -> Report:
    return {
        "topic": placement.name,
        "physical_partition": blocker.place.partition,
        "partitions": list(partitions),
        "transaction": blocker.label,
        "transactional_id": blocker.transactional_id,
        "producer_id": blocker.producer_id,
        "open_seconds": round(time() - blocker.since),
        "groups": [each.id for each in groups if each.reads(placement)],
    }


def _load(by_home: Mapping[str, Placement], load: Load) -> Report:
    return {
        "topic": (load.tenant or by_home[load.hottest.topic]).name,
        "bytes_per_second": load.bytes_per_second and round(load.bytes_per_second),
        "offsets_per_second": round(load.offsets_per_second, 1),
        "hottest_partition": load.hottest.partition,
        "hottest_share": round(load.hottest_share, 2),
    }


def _stray(stray: audit.Stray) -> Report:
    left = stray.leftover
    return {"topic": stray.name, "written_to": left.topic.name, "role": left.role, "offsets": stray.offsets}
