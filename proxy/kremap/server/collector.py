"""The metrics that are read off the proxy's state when someone asks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import product
from operator import attrgetter, itemgetter
from time import time
from typing import Any, NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kremap.backend import Backend
from kremap.config.rules import is_hidden
from kremap.control.homes import pool_name
from kremap.control.placement import Placement
from kremap.log.directory import lanes_of
from kremap.log.registration import Registration
from kremap.pacing import Worker, paced
from kremap.server.listener import Listener
from kremap.server.watch import Watch
from kremap.storage.lanes import LaneLog
from kremap.telemetry.metrics import PREFIX, REGISTRY, fetched_bytes, wanted_bytes

# Clients name groups, so there could be any number. Those furthest behind are kept.
_MAX_GROUP_SERIES = 2000
_LONGEST_LABEL = 200
_UNITS = ("records", "bytes")
_renderer = Worker("renderer")


class _Traffic(NamedTuple):
    """A copy of one physical partition's, in one direction."""

    topic: str
    partition: str
    direction: str
    lanes: list[int]
    amounts: dict[str, list[int]]  # by unit


class _Reading(Collector):
    """A copy of the state, which any thread can render."""

    def __init__(
        self, traffic: list[_Traffic], tenants: list[Registration], gauges: list[Metric], *, per_lane: bool
    ) -> None:
        self._traffic = traffic
        self._tenants = tenants
        self._gauges = gauges
        self._per_lane = per_lane

    def collect(self) -> Iterator[Metric]:
        pooled = list(_of_tenants(self._traffic, self._tenants))
        yield from _traffic("physical", self._traffic, per_lane=False)
        yield from _pooled(pooled)
        if self._per_lane:
            own = [each for each in self._traffic if not is_hidden(each.topic)]
            yield from _traffic("virtual", own + pooled, per_lane=True)
        yield from self._gauges


class StateCollector:
    def __init__(self, backend: Backend, listener: Listener) -> None:
        self._backend = backend
        self._listener = listener
        self._watch = Watch(backend)

    async def render(self) -> bytes:
        """All metrics. There can be lines for each lane, so a thread writes those."""
        await self._watch.look_if_due()
        return generate_latest(REGISTRY) + await _renderer.run(generate_latest, await self._read())

    async def _read(self) -> _Reading:
        topics, traffic = self._backend.catalog.remapped, []
        logs = {(topic.name, str(log.place.partition)): log for topic in topics for log in topic.logs}
        async for where, log in paced(logs.items()):
            for direction, lanes in (("in", log.written), ("out", log.served)):
                amounts = {unit: list(map(attrgetter(unit), lanes.values())) for unit in _UNITS}
                traffic.append(_Traffic(*where, direction, list(lanes), amounts))
        per_lane = self._backend.config.metrics.per_virtual_partition
        migrated = await self._watch.placements()
        gauges = [
            *self._savings(migrated),
            *self._gauges(logs),
            *self._findings(logs),
            *self._pools(),
            self._pinned(),
        ]
        return _Reading(traffic, self._tenants(), gauges, per_lane=per_lane)

    def _tenants(self) -> list[Registration]:
        return [
            each
            for each in self._backend.store.state.registrations.values()
            if each.pool_id and each.is_serving
        ]

    def _pools(self) -> Iterator[Metric]:
        state = self._backend.store.state
        pools = {(pool_name(each),): each for each in state.pools}
        topics = Counter(each.pool_id for each in self._tenants())
        for name, meaning, value in (
            ("pool_topics", "The topics that a pool holds.", lambda pool: topics[pool.topic_id]),
            ("pool_lanes", "Their partitions.", lambda pool: state.directory.live_lanes[pool.topic_id]),
            ("pool_capacity", "The most partitions that a pool can hold.", attrgetter("virtual_partitions")),
        ):
            yield _gauge(name, meaning, {key: value(pool) for key, pool in pools.items()}, "pool")

    def _pinned(self) -> Metric:
        state, found = self._backend.store.state, {}
        for topic in self._backend.catalog.remapped:
            pins = [each for log in topic.logs if (each := log.space.pinned)]
            owners = state.directory.owners(topic.id) if pins and topic.registration.is_pool else {}
            for lane, size in pins:
                home, index = owners.get(lane, (topic.registration, lane))
                found[home.name, str(index)] = size
        meaning = "Deleted records whose space can't be given back while this partition keeps older ones."
        return _gauge("pinned_bytes", meaning, found, "topic", "partition")

    def _savings(self, migrated: Sequence[Placement]) -> Iterator[Metric]:
        homes = [*(topic.registration for topic in self._backend.catalog.remapped), *self._tenants()]
        saved = {
            each.name: (not each.is_pool) * each.virtual_partitions - each.broker_partitions for each in homes
        }
        saved |= {each.name: each.seen - each.billed for each in migrated}
        yield _gauge(
            "partitions_saved", "Those that clients see, less those billed.", {(): sum(saved.values())}
        )
        leftovers = Counter[tuple[str, str]]()
        for each in migrated:
            for left in each.leftovers:
                leftovers[each.name, left.role] += left.topic.partitions
        yield _gauge(
            "leftover_partitions", "Billed, in topics that clients don't get.", leftovers, "topic", "role"
        )

    def _findings(self, logs: Mapping[tuple[str, str], LaneLog]) -> Iterator[Metric]:
        watch, names = self._watch, {log.place: where for where, log in logs.items()}
        for name, meaning, by_label, label in (
            ("stray_records", "Written past the proxy, to a source that is retired.", watch.strays, "topic"),
            (
                "acl_differences",
                "ACLs that only a topic or only its copy has.",
                watch.acl_differences,
                "topic",
            ),
            (
                "unchecked",
                "1 if the brokers don't tell the proxy enough for a check.",
                watch.is_blind,
                "check",
            ),
        ):
            yield _gauge(name, meaning, {(key,): value for key, value in by_label.items()}, label)
        yield _gauge(
            "blocking_transaction_seconds",
            "For how long a transaction has kept read_committed readers waiting.",
            {
                (*names[each.place], each.label[:_LONGEST_LABEL]): time() - each.since
                for each in watch.blockers
                if each.place in names
            },
            *("topic", "partition", "transaction"),
        )

    def _gauges(self, logs: Mapping[tuple[str, str], LaneLog]) -> Iterator[Metric]:
        backend = self._backend
        yield _gauge(
            "buffered_bytes",
            "What clients' requests and responses hold.",
            {(): backend.cache.buffers.taken + backend.cache.large_buffers.taken},
        )
        yield _gauge(
            "healthy_replicas", "In this replica's routing group.", {(): len(backend.replicas.healthy())}
        )
        yield _gauge("format_level", "Of the state topic.", {(): backend.store.state.levels.active})
        yield _gauge(
            "remembered_bytes", "What producers, snapshots and commits hold.", {(): backend.cache.remembered}
        )
        yield _gauge("cache_bytes", "What the cache holds.", {(): backend.cache.size})
        if ports := self._listener.addresses.ports:
            yield _gauge("free_broker_ports", "Ports left for further brokers.", {(): ports.free})
        fetched, wanted = fetched_bytes.value, wanted_bytes.value
        unwanted = max(1 - wanted / fetched, 0) if fetched else 0
        yield _gauge(
            "filtering_ratio", "The share of fetched bytes that no client was served.", {(): unwanted}
        )
        behind = {where: log.lag for where, log in logs.items() if log.lag is not None}
        yield _gauge("tailer_lag", "Entries that the ledger has yet to count.", behind, "topic", "partition")
        yield _gauge(
            "consumer_lag",
            "Records after a group's committed offsets.",
            dict(nlargest(_MAX_GROUP_SERIES, backend.lag.records.items(), key=itemgetter(1))),
            "group",
            "topic",
        )
        refused = {(*where, log.halt.reason): 1 for where, log in logs.items() if log.halt}
        refused |= {(name, "all", "topic_refused"): 1 for name in backend.catalog.refusals}
        yield _gauge(
            "partition_unavailable", "1 while kremap refuses it.", refused, "topic", "partition", "reason"
        )
        yield _gauge(
            "idle_group_members",
            "Members of a group with remapped topics that have no partition.",
            self._idle_members(),
            "group",
        )

    def _idle_members(self) -> dict[tuple[str], int]:
        idle: dict[tuple[str], int] = {}
        for connection in self._listener.connections:
            for (group, _), member in connection.client.members.items() if connection.client else ():
                if member.wants_remapped:
                    idle[group,] = idle.get((group,), 0) + member.is_idle
        return idle


def _gauge(name: str, meaning: str, values: Mapping[Any, float], *labels: str) -> Metric:
    family = GaugeMetricFamily(PREFIX + name, meaning, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def _traffic(kind: str, traffic: list[_Traffic], *, per_lane: bool) -> Iterator[Metric]:
    for unit in _UNITS:
        meaning = f"The {unit} that the tailer counted (in) and that clients were served (out)."
        family = CounterMetricFamily(
            f"{PREFIX}{kind}_{unit}", meaning, labels=("topic", "partition", "direction")
        )
        for topic, partition, direction, lanes, amounts in traffic:
            totals = zip(lanes, amounts[unit], strict=True) if per_lane else [(partition, sum(amounts[unit]))]
            for index, amount in totals:
                family.add_metric((topic, str(index), direction), amount)
        yield family


def _of_tenants(traffic: list[_Traffic], tenants: list[Registration]) -> Iterator[_Traffic]:
    """Pools' traffic by topic, with the pool's name in the place of the physical partition."""
    by_lane = {
        (each.topic, each.direction, lane): amounts
        for each in traffic
        if is_hidden(each.topic)
        for lane, *amounts in zip(each.lanes, *each.amounts.values(), strict=True)
    }
    for home, direction in product(tenants, ("in", "out")):
        keys = enumerate((home.log_topic, direction, lane) for lane in lanes_of(home))
        if rows := {index: by_lane[key] for index, key in keys if key in by_lane}:
            amounts = {unit: [row[at] for row in rows.values()] for at, unit in enumerate(_UNITS)}
            yield _Traffic(home.name, pool_name(home), direction, list(rows), amounts)


def _pooled(traffic: list[_Traffic]) -> Iterator[Metric]:
    for unit in _UNITS:
        meaning = (
            f"The {unit} of a pooled topic that the tailer counted (in) and that clients were served (out)."
        )
        family = CounterMetricFamily(f"{PREFIX}pooled_{unit}", meaning, labels=("topic", "pool", "direction"))
        for topic, pool, direction, _, amounts in traffic:
            family.add_metric((topic, pool, direction), sum(amounts[unit]))
        yield family
