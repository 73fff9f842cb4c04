"""What a cluster's metadata says of its topics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kremap.config.patterns import Pattern
from kremap.config.rules import is_compacted, is_internal
from kremap.log.registration import Registration
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.upstream.connection import Unreachable
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.extents import gather_few
from kremap_pipeline.planning.groups import Group, groups_by_topic
from kremap_pipeline.topics import Directory


@dataclass(frozen=True, kw_only=True)
class Facts:
    name: str
    places: list[TopicPartition]
    replication_factor: int
    is_compacted: bool | None  # None if the job may not describe its configs
    sizes: list[int] | None  # in bytes, by partition; None if the brokers don't tell
    groups: list[Group]
    registration: Registration | None  # its own, or that of its newest copy


class Inventory(NamedTuple):
    topics: list[Facts]  # those that were asked for
    partitions: dict[str, int]  # of every topic but Kafka's own


async def take_inventory(cluster: Cluster, patterns: Sequence[Pattern]) -> Inventory:
    """Without patterns, of all topics."""
    listed = [each.name for each in (await cluster.metadata(None)).topics if not each.name.startswith("__")]
    topics = {name: topic for name, topic in (await cluster.describe(listed)).items() if not topic.error_code}
    chosen = [topics[name] for name in _matching(sorted(topics), patterns)]
    await (directory := Directory(cluster)).refresh()
    existing = {topic.topic_id for topic in topics.values()}
    registered = [each for each in directory.state.registrations.values() if each.topic_id in existing]
    mappings = {each.name: each for each in registered if each.phase != "retired"}
    mappings |= {each.physical_topic: each for each in registered}
    groups, sizes = await groups_by_topic(cluster), await _sizes(cluster)

    async def facts(topic: Message) -> Facts:
        places = [TopicPartition(topic.name, topic.topic_id, index) for index in range(len(topic.partitions))]
        known = [sizes[key] for place in places if (key := (place.topic, place.partition)) in sizes]
        return Facts(
            name=topic.name,
            places=places,
            replication_factor=len(topic.partitions[0].replica_nodes),
            is_compacted=await _is_compacted(cluster, topic.name),
            sizes=known if len(known) == len(places) else None,
            groups=groups.get(topic.name, []),
            registration=mappings.get(topic.name),
        )

    partitions = {name: len(topic.partitions) for name, topic in topics.items()}
    return Inventory(await gather_few(map(facts, chosen)), partitions)


def _matching(names: list[str], patterns: Sequence[Pattern]) -> list[str]:
    for pattern in patterns:
        if not any(map(pattern.fullmatch, names)):
            raise JobFailed(f"no topic matches {pattern.text}")
    names = [name for name in names if not is_internal(name)]
    return [name for name in names if not patterns or any(each.fullmatch(name) for each in patterns)]


async def _is_compacted(cluster: Cluster, name: str) -> bool | None:
    try:
        return is_compacted(await requests.settings(cluster, name))
    except KafkaError as error:
        if error.code != ErrorCode.topic_authorization_failed:
            raise
        return None


async def _sizes(cluster: Cluster) -> dict[tuple[str, int], int]:
    """Of each partition's largest replica. Managed clusters often refuse to tell."""
    sizes: dict[tuple[str, int], int] = {}
    for broker in cluster.live:
        try:
            response = await (await cluster.connection(broker, "control")).call(
                Api.DESCRIBE_LOG_DIRS, {"topics": None}
            )
        except (KafkaError, Unreachable):
            continue
        for topic in (topic for folder in response.results for topic in folder.topics):
            for row in topic.partitions:
                key = topic.name, row.partition_index
                sizes[key] = max(sizes.get(key, 0), row.partition_size)
    return sizes
