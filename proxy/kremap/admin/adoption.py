"""`kremap adopt`: takes over a topic that holds data, in place.

Its partitions become the physical ones. What each holds stays the first lane's, at the same offsets.
"""

import asyncio
from contextlib import suppress
from functools import partial

from kremap.admin.pause import Pause, left_behind
from kremap.admin.repair import Step
from kremap.backend import Backend
from kremap.config.policies import is_compacted
from kremap.control.routes import PassThrough, Remapped
from kremap.log.commits import Commit
from kremap.log.events import Halt
from kremap.log.fields import Record
from kremap.log.ledger import Ledger
from kremap.log.registration import Registration
from kremap.log.scope import Scope
from kremap.log.snapshot import encode_snapshot
from kremap.log.state import mapping_record
from kremap.mapping import PartitionRemapper, PhysicalOffset, PhysicalPartition
from kremap.storage.scan import Scanner
from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import TopicPartition
from kremap.upstream.tasks import wall_ms
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

_TAIL_BYTES = 4 * 2**20
_GROUPS_AT_ONCE = 16

Positions = dict[str, dict[int, Commit]]


async def plan_adoption(backend: Backend, name: str) -> list[Step]:
    route, topic = (await backend.catalog.find([name]))[name]
    if isinstance(route, Remapped):
        rest = left_behind(backend, name)
        return (
            [Step("tidy up after an adoption that was killed", partial(backend.store.write, rest))]
            if rest
            else []
        )
    if not isinstance(route, PassThrough):
        is_missing = route.error == ErrorCode.unknown_topic_or_partition
        raise KafkaError(route.error, f"there is no topic {name}" if is_missing else route.message)
    remapper = _mapping(backend, name, len(topic.partitions))
    if is_compacted(await requests.settings(backend.cluster, name)):
        raise _cannot(name, "it is compacted")
    try:
        groups = await _positions(backend, topic)
    except KafkaError as error:
        if error.code != ErrorCode.unstable_offset_commit:
            raise
        raise _cannot(
            name, "a transaction that commits a group's offsets stays open; nothing was changed"
        ) from None
    description = (
        f"register {name} as {remapper.virtual_partitions} on {remapper.physical_partitions}, "
        "and copy the offsets of "
        f"{len(groups)} group(s); producers will then send most keys to other partitions than before"
    )
    return [Step(description, partial(_adopt, backend, topic, remapper))]


def _mapping(backend: Backend, name: str, partitions: int) -> PartitionRemapper:
    rule = backend.config.mapping.rule_for(name)
    if rule is None or rule.passes_through:
        raise _cannot(name, "no rule of the config remaps it")
    if rule.pools:
        raise _cannot(name, "its rule names pools, and `kremap migrate` moves it there")
    if rule.physical_topic or rule.strategy != "modulo":
        raise _cannot(
            name, "only a rule with the strategy modulo and no physical_topic keeps records where they are"
        )
    remapper = rule.remapper(partitions * rule.compression_ratio)
    if remapper is None or remapper.physical_partitions != partitions:
        raise _cannot(
            name,
            f"it has {partitions} partitions, and its rule has physical_partitions: "
            f"{rule.physical_partitions}",
        )
    if excess := backend.config.mapping.excess(remapper.virtual_partitions):
        raise _cannot(name, excess)
    return remapper


async def _adopt(backend: Backend, topic: Message, remapper: PartitionRemapper) -> None:
    """Writers are paused, since a transaction's marker past `adopted_at` would take no offset any more."""
    places = [TopicPartition(topic.name, topic.topic_id, index) for index in range(len(topic.partitions))]
    pause, store = Pause(backend, places), backend.store
    await store.write(left_behind(backend, topic.name))
    async with pause.held():
        pause.phases.obstacle = "the groups' offsets were not copied yet; a transaction may still commit some"
        ends = await requests.offsets(backend.cluster, places, requests.LATEST)
        for group, commits in (await _positions(backend, topic)).items():
            await backend.offsets.write(group, {topic.topic_id: commits})
        registration = Registration.of(
            topic.topic_id, topic.name, remapper, adopted_at=tuple(ends[each] for each in places)
        )
        for place in places:
            await store.write(await _last_producers(backend, registration, place))
        if await requests.offsets(backend.cluster, places, requests.LATEST) != ends:
            raise _cannot(topic.name, "someone still writes to it directly; move that client to the proxy")
        await pause.end_with(mapping_record(registration))


async def _last_producers(
    backend: Backend, registration: Registration, place: TopicPartition
) -> list[Record]:
    """A snapshot that knows the last batches, so that one which is sent again lands once."""
    scope = Scope(registration, PhysicalPartition(place.partition))
    scanner, end = Scanner(backend.cluster, place, scope), scope.adopted_at
    if (start := await requests.offset(backend.cluster, place, requests.EARLIEST)) >= end:
        return []
    with suppress(Halt):  # as for batches of an older magic, which have no producer
        await scanner.read(end - 1, 1)
        first = scope.known_checkpoint(
            PhysicalOffset(max(start, end - 1 - int(_TAIL_BYTES / scanner.bytes_per_record)))
        )
        assert first
        async for _ in scanner.events(ledger := Ledger.at(scope, first), end):
            pass
        return backend.store.state.snapshot_records(place[1:], encode_snapshot(ledger))
    return []


async def _positions(backend: Backend, topic: Message) -> Positions:
    positions: Positions = {}
    groups = sorted(await coordinators.list_groups(backend.cluster))
    for first in range(0, len(groups), _GROUPS_AT_ONCE):
        some = groups[first : first + _GROUPS_AT_ONCE]
        found = await asyncio.gather(
            *(
                coordinators.real_offsets(backend.cluster, each, topic.name, len(topic.partitions))
                for each in some
            )
        )
        for group, rows in zip(some, found, strict=True):
            for index, row in rows.items():
                if row.committed_offset >= 0:
                    commit = Commit(row.committed_offset, row.metadata or "", wall_ms())
                    positions.setdefault(group, {})[index] = commit
    return positions


def _cannot(name: str, reason: str) -> KafkaError:
    return KafkaError(ErrorCode.invalid_request, f"{name} can't be adopted: {reason}")
