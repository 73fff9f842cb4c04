"""`kremap adopt`: takes over a topic that holds data, in place.

Its partitions become the physical ones. What each holds stays the first lane's, at the same offsets.
"""

import asyncio
from functools import partial
from time import time

from kremap.admin.repair import Step
from kremap.backend import Backend
from kremap.config.rules import is_compacted
from kremap.control.routes import PassThrough, Remapped
from kremap.log.commits import Commit
from kremap.log.registration import Registration
from kremap.mapping import PartitionRemapper
from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import TopicPartition
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

_TRANSACTION_SECONDS = 10

Positions = dict[str, dict[int, Commit]]


async def plan_adoption(backend: Backend, name: str) -> list[Step]:
    route, topic = (await backend.catalog.find([name]))[name]
    if isinstance(route, Remapped):
        return []
    if not isinstance(route, PassThrough):
        is_missing = route.error == ErrorCode.unknown_topic_or_partition
        raise KafkaError(route.error, f"there is no topic {name}" if is_missing else route.message)
    remapper = _mapping(backend, name, len(topic.partitions))
    if is_compacted(await requests.settings(backend.cluster, name)):
        raise _cannot(name, "it is compacted")
    groups = await _positions(backend, topic)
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
    adopted_at = [
        await _settled_end(backend, TopicPartition(topic.name, topic.topic_id, index))
        for index in range(len(topic.partitions))
    ]
    copied = await _positions(backend, topic)
    for group, commits in copied.items():
        await backend.offsets.write(group, {topic.topic_id: commits})
    await backend.store.register(
        Registration.of(topic.topic_id, topic.name, remapper, adopted_at=tuple(adopted_at))
    )
    # Groups may have committed meanwhile: to the broker before the registration, and to kremap after it.
    for group, commits in (await _positions(backend, topic)).items():
        stored, before = (await backend.offsets.read(group)).in_topic(topic.topic_id), copied.get(group, {})
        unmoved = {lane: commit for lane, commit in commits.items() if stored.get(lane) == before.get(lane)}
        await backend.offsets.write(group, {topic.topic_id: unmoved})


async def _settled_end(backend: Backend, place: TopicPartition) -> int:
    """The end of the log, at a moment when no transaction is open in it."""
    deadline = now() + _TRANSACTION_SECONDS
    while True:
        end = await requests.offset(backend.cluster, place, requests.LATEST)
        fetched = await requests.read(backend.cluster, place, end, 1, committed=True)
        if fetched.last_stable == fetched.high_watermark:
            return fetched.high_watermark
        if now() > deadline:
            raise _cannot(
                place.topic,
                f"partition {place.partition} always has an open transaction; pause its producers",
            )
        await asyncio.sleep(0.02)


async def _positions(backend: Backend, topic: Message) -> Positions:
    positions: Positions = {}
    for group in sorted(await coordinators.list_groups(backend.cluster)):
        for index, row in (await coordinators.real_offsets(backend.cluster, group, topic.name)).items():
            if row.committed_offset >= 0:
                commit = Commit(row.committed_offset, row.metadata or "", int(time() * 1000))
                positions.setdefault(group, {})[index] = commit
    return positions


def _cannot(name: str, reason: str) -> KafkaError:
    return KafkaError(ErrorCode.invalid_request, f"{name} can't be adopted: {reason}")
