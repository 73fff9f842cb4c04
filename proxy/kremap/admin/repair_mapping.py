"""Finds the mapping of a topic whose registration was lost."""

from dataclasses import replace

from kremap.backend import Backend
from kremap.config.rules import is_hidden
from kremap.control.survey import survey
from kremap.log import entry
from kremap.log.directory import lanes_per_partition, pool_fields
from kremap.log.registration import Registration
from kremap.log.run_format import key_of_entry
from kremap.mapping import MIN_OFFSET_RANGE, PartitionRemapper
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.wire import batch as batches
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

_READ_BYTES = 2**20
_FIRST_STEP = 64
_WITH_MAPPING = (entry.Kind.WAYPOINT, entry.Kind.RESET)


async def recover_mapping(backend: Backend, name: str, topic: Message) -> Registration:
    """From the latest waypoints. The config stands in only if retention has left none."""
    cluster = backend.cluster
    places = [TopicPartition(topic.name, topic.topic_id, row.partition_index) for row in topic.partitions]
    starts = await requests.offsets(cluster, places, requests.EARLIEST)
    ends = await requests.offsets(cluster, places, requests.LATEST)
    holds_entries = (await survey(cluster, topic)).holds_entries
    if not holds_entries and (starts != ends or not any(ends.values())):
        raise KafkaError(
            ErrorCode.invalid_request,
            f"{name} is not registered and holds no entries, so there is nothing to repair; "
            "see `kremap provision` and `kremap adopt`",
        )
    found = [
        each for place in places if (each := await _last_waypoint(cluster, place, starts[place], ends[place]))
    ]
    rule = backend.config.mapping.rule_for(name)
    declared = rule.remapper() if rule else None
    if is_hidden(topic.name):
        settings = await requests.settings(cluster, topic.name)
        lanes = PartitionRemapper(len(places) * lanes_per_partition(settings), len(places), MIN_OFFSET_RANGE)
        return (
            found[0] if found else Registration.of(topic.topic_id, topic.name, lanes, **pool_fields(settings))
        )
    if not found:
        if declared is None or declared.physical_partitions != len(places):
            message = (
                f"{name} has no waypoint left; give it a rule with its V, "
                f"its {len(places)} physical partitions and its strategy"
            )
            raise KafkaError(ErrorCode.invalid_config, message)
        return Registration.of(topic.topic_id, name, declared, physical_topic=topic.name)
    latest = max(found, key=lambda each: each.revision)
    for other in found:
        latest = latest.followed_by(other)
    if declared:  # V may have grown since, under the same rules as ever
        latest = latest.followed_by(
            replace(Registration.of(topic.topic_id, name, declared), revision=latest.revision)
        )
    return latest


async def _last_waypoint(
    cluster: Cluster, place: TopicPartition, start: int, end: int
) -> Registration | None:
    """Looks through ever longer stretches, from the end backwards."""
    step = _FIRST_STEP
    while end > start:
        position = began = max(end - step, start)
        found = None
        while position < end:
            fetched = await requests.read(cluster, place, position, _READ_BYTES)
            if not fetched.records:
                raise KafkaError(ErrorCode.offset_not_available, f"{place.topic} can't be read to its end")
            for batch in batches.split_batches(fetched.records[0]):
                header = batches.read_header(batch)
                found, position = _waypoint_in(batch, header, place) or found, header.next_offset
        if found:
            return found
        end, step = began, step * 4
    return None


def _waypoint_in(batch: memoryview, header: batches.Header, place: TopicPartition) -> Registration | None:
    for _, _, key, value, _ in batches.read_records(batch, header):
        decoded = key_of_entry(key)
        waypoint = entry.decode_waypoint(value) if decoded and decoded.kind in _WITH_MAPPING else None
        if waypoint and waypoint.is_for(place.topic_id, place.partition):
            return waypoint.registration
    return None
