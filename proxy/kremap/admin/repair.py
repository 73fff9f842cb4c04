"""`kremap repair`: brings back a topic or a partition that the proxy refuses.

It first works out its steps, and changes nothing until they are carried out. Each step can be repeated.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from kremap.admin.repair_directory import find_dead_ends, find_lost, restore
from kremap.admin.repair_mapping import recover_mapping
from kremap.backend import Backend
from kremap.config.rules import POOL_PREFIX, is_hidden
from kremap.control import homes, looking, pools
from kremap.log import entry
from kremap.log.entry import Checkpoint, Counters, Kind, Waypoint
from kremap.log.events import Halt
from kremap.log.ledger import Ledger
from kremap.log.levels import POOL_LEVEL
from kremap.log.registration import Registration
from kremap.log.saved import Snapshots
from kremap.log.scope import Scope
from kremap.log.snapshot import encode_snapshot
from kremap.mapping import PhysicalPartition, VirtualOffset, VirtualPartition
from kremap.storage.entries import raise_ends
from kremap.storage.recovery import most_offsets_taken
from kremap.storage.scan import Scanner
from kremap.upstream import requests
from kremap.upstream.cluster import TopicPartition
from kremap.upstream.tasks import wall_ms
from kremap.wire.batch import NewRecord, build_gzipped_batch
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

# A truncated log may have had records after its last snapshot. This many offsets are left for them.
_TRUNCATION_MARGIN = 2**32


@dataclass(frozen=True)
class Step:
    description: str
    carry_out: Callable[[], Awaitable[object]] | None  # None if repair can't


async def plan_repair(backend: Backend, name: str, progress: Callable[[int, int], None]) -> list[Step]:
    await backend.store.barrier()
    if dead_ends := await find_dead_ends(backend.store, name):
        return [
            Step(f"delete {home.physical_topic}, since {why}", partial(pools.delete, backend.store, [home]))
            for home, why in dead_ends.items()
        ]
    topic = await _stored_topic(backend, name)
    state = backend.store.state
    if topic.topic_id in state.unreadable:
        return [Step(f"{name}: {state.unreadable[topic.topic_id]}", None)]
    if copy := homes.successor(topic.topic_id, state.registrations.values()):
        description = (
            f"serve {topic.name} again, since {copy.physical_topic} was deleted; "
            "it lacks all that was written after the cut-over"
        )
        return [Step(description, partial(backend.store.write, state.tombstones(copy.topic_id)))]
    known = state.registrations.get(topic.topic_id)
    if is_hidden(topic.name) and state.levels.active < POOL_LEVEL:
        return [Step(f"{name}: pools need the format level {POOL_LEVEL}; run `kremap upgrade`", None)]
    registration = known or await recover_mapping(backend, name, topic)
    steps, ledgers = [], []
    for index in range(registration.physical_partitions):
        partition = _Partition(backend, registration, PhysicalPartition(index))
        if step := await partition.examine():
            steps.append(step)
        ledgers += [partition.ledger] if partition.ledger else []
        progress(index + 1, registration.physical_partitions)
    if known is None and registration.is_pool:
        lost = await find_lost(backend.store, registration, ledgers)
        if copied := await _with_unregistered_copies(backend, lost.homes):
            return [Step(f"first repair {each}, which may have been migrated out", None) for each in copied]
        steps.append(Step(lost.description, partial(restore, backend.store, lost)))
        steps.append(
            Step(f"register the pool {topic.name} again", partial(_register, backend, registration, ledgers))
        )
    elif known is None:
        # V may have grown after the last waypoint, and the log shows how far at least.
        physical = registration.physical_partitions
        highest = max((lane for ledger in ledgers for lane in ledger.counters), default=0)
        registration = replace(
            registration,
            virtual_partitions=max(registration.virtual_partitions, (highest // physical + 1) * physical),
        )
        if excess := backend.config.mapping.excess(registration.virtual_partitions):
            return [Step(f"{name}: {excess}", None)]
        counts = f"{registration.virtual_partitions} on {physical}, {registration.strategy}"
        steps.append(
            Step(f"register {name} again as {counts}", partial(_register, backend, registration, ledgers))
        )
    if (added := len(topic.partitions) - registration.broker_partitions) > 0:
        grown = replace(registration, spare_partitions=registration.spare_partitions + added)
        description = (
            f"leave the {added} partition(s) that were added on the broker unused; "
            "whatever they hold is not served"
        )
        steps.append(Step(description, partial(backend.store.register, grown)))
    return steps


async def _with_unregistered_copies(backend: Backend, lost: list[Registration]) -> list[str]:
    """Only its copy's mapping says that a pooled topic is a stale source."""
    rules = (backend.config.mapping.rule_for(home.name) for home in lost)
    names = {rule.physical_topic: rule.key for rule in rules if rule and rule.physical_topic}
    copies = (await looking.describe(backend.cluster, names)).stored.values()
    return [names[each.name] for each in copies if each.id not in backend.store.state.registrations]


async def _stored_topic(backend: Backend, name: str) -> Message:
    """For a pooled topic, its pool."""
    rule, known = backend.config.mapping.rule_for(name), backend.store.state.registrations
    home = homes.tenancy(backend.store.state.named(name))
    if home or is_hidden(name):
        pool = home.log_topic if home else name
        stored = (await backend.cluster.describe([pool]))[pool]
    else:
        stored = (await backend.catalog.find([name]))[name].metadata
    is_known = stored.topic_id in known or homes.successor(stored.topic_id, known.values())
    if rule and rule.physical_topic and not (is_known or home):
        stored = (await backend.cluster.describe([rule.physical_topic]))[rule.physical_topic]
    if stored.error_code == ErrorCode.unknown_topic_or_partition:
        hint = (
            f"; if its pool's mapping was lost, repair {POOL_PREFIX}{rule.pools[0]}"
            if rule and rule.pools
            else ""
        )
        raise KafkaError(stored.error_code, f"there is no topic {stored.name}{hint}")
    requests.check(stored.error_code, f"describing {stored.name}")
    return stored


async def _register(backend: Backend, registration: Registration, ledgers: list[Ledger]) -> None:
    state, topic_id = backend.store.state, registration.topic_id
    snapshots = [
        record
        for each in ledgers
        if not each.gap_at  # a replica must meet that itself, and raise the lanes' ends
        for record in state.snapshot_records((topic_id, each.scope.partition), encode_snapshot(each))
    ]
    await backend.store.register(registration, *snapshots)


class _Partition:
    def __init__(self, backend: Backend, registration: Registration, index: PhysicalPartition) -> None:
        self.ledger: Ledger | None = None  # at the end of the log, if it can get there
        self._backend = backend
        self._scope = Scope(registration, index)
        self._place = TopicPartition(registration.physical_topic, registration.topic_id, index)
        self._scanner = Scanner(backend.cluster, self._place, self._scope)
        self._snapshots = backend.store.state.saved((registration.topic_id, index)).snapshots()
        self._lanes = list(map(VirtualPartition, backend.store.state.lanes_in(registration, index)))

    async def examine(self) -> Step | None:
        try:
            self.ledger = await self._count(self._snapshots)
        except Halt as halt:
            fault = f"physical partition {self._place.partition}: {halt}"
            if halt.reason == "uncounted":
                remedy = (
                    "move its lanes past any offset that they may have used, "
                    "and renumber the records that are left"
                )
                return Step(f"{fault}; {remedy}", self._reset)
            if halt.reason == "truncated":
                return Step(f"{fault}; leave the offsets that they had unused", self._skip)
            return Step(f"{fault}; only deleting its records up to that offset lets a repair go on", None)
        return None

    async def _count(self, saved: Snapshots) -> Ledger:
        ledger, _ = await self._scanner.restore(saved)
        return await self._to_the_end(ledger)

    async def _to_the_end(self, ledger: Ledger) -> Ledger:
        end = await requests.offset(self._backend.cluster, self._place, requests.LATEST)
        async for _ in self._scanner.events(ledger, end):
            pass
        return ledger

    async def _reset(self) -> None:
        """The records that are left count backwards from the reset, so it leaves room for them twice."""
        counted = self._snapshots.last_counted(self._scope)
        log_start = await requests.offset(self._backend.cluster, self._place, requests.EARLIEST)
        left = await self._to_the_end(Ledger(self._scope, log_start))
        lost = most_offsets_taken(counted, log_start) or _TRUNCATION_MARGIN
        counters: Counters = {
            lane: VirtualOffset(counted.counters.get(lane, 0) + lost + 2 * left.counters.get(lane, 0))
            for lane in {*self._lanes, *counted.counters, *left.counters}
        }
        waypoint = Waypoint(
            self._scope.registration, self._place.partition, Checkpoint(left.position, counters)
        )
        key = entry.encode_key(Kind.RESET, self._scope.first_lane, entry.new_unique())
        await self._write_and_save([(key, entry.encode_waypoint(waypoint))])

    async def _skip(self) -> None:
        """The records that are left keep their offsets."""
        if self._scope.is_keyed:
            return await self._move_origins()
        try:
            left = await self._count(Snapshots())
        except Halt:
            return await self._reset()
        counted = self._snapshots.last_counted(self._scope).counters
        lost = {lane: max(counted.get(lane, 0) - left.counters.get(lane, 0), 0) for lane in self._lanes}
        keys = [
            entry.encode_key(Kind.DATA, lane, entry.new_unique(), skip=lost[lane] + _TRUNCATION_MARGIN)
            for lane in lost
        ]
        return await self._write_and_save([(key, None) for key in keys])

    async def _move_origins(self) -> None:
        store, scope, cluster = self._backend.store, self._scope, self._backend.cluster
        counted_to = self._snapshots.last_counted(scope).position + _TRUNCATION_MARGIN
        for home in store.state.directory.tenants(self._place.topic_id):
            if home.is_serving:
                its = home.remapper().lanes(scope.partition)
                await pools.move_origins(
                    store, home, {index: counted_to + home.origins[index].shift for index in its}
                )
        origins = store.state.directory.origins.get(self._place.topic_id, {})
        await raise_ends(
            cluster, self._place, {lane: its for lane, its in origins.items() if lane in scope.lanes}
        )
        await self._save_anew()

    async def _write_and_save(self, entries: list[tuple[bytes, bytes | None]]) -> None:
        batch = build_gzipped_batch([NewRecord(wall_ms(), key, value) for key, value in entries])
        await requests.write(self._backend.cluster, self._place, [batch])
        await self._save_anew()

    async def _save_anew(self) -> None:
        """The new snapshot is what tells running replicas to try again."""
        store, snapshot = self._backend.store, encode_snapshot(await self._count(Snapshots()))
        await store.write(store.state.snapshot_records(self._place[1:], snapshot, voids_later=True))
