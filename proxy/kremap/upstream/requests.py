"""What the proxy asks of the brokers in its own name. Reads follow leaders, and retry until a timeout."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TypeVar

from kremap.log.fields import Record
from kremap.log.headroom import MAX_MESSAGE_BYTES
from kremap.mapping import PhysicalOffset
from kremap.upstream import client_ids
from kremap.upstream.cluster import Cluster, Purpose, TopicGone, TopicPartition
from kremap.upstream.connection import Connection, Unreachable
from kremap.upstream.quotas import Throttled, replaying
from kremap.upstream.tasks import now, wall_ms
from kremap.wire import fetch, produce
from kremap.wire.api import Api
from kremap.wire.batch import NewRecord, build_batch
from kremap.wire.errors import ErrorCode, KafkaError, error_name, is_retriable
from kremap.wire.list_offsets import Listed
from kremap.wire.messages import Message
from kremap.wire.primitives import Buffer

T = TypeVar("T")
K = TypeVar("K")

LATEST = -1
EARLIEST = -2
TOPIC_RESOURCE = 2
BROKER_RESOURCE = 4
SET_ON_TOPIC = 1  # the source of a config

_SET, _DELETE = 0, 1  # what to do with a config
_MAX_APPEND_BYTES = 512 * 1024
_NEW_TOPIC_SECONDS = 3
_COLD: Purpose = "cold"
_COLD_WAIT_MS = 5000


def grouped(pairs: Iterable[tuple[K, T]]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


def check(code: int, doing: str, detail: str | None = None) -> None:
    if code:
        raise KafkaError(code, f"{doing}: {error_name(code)}" + (f" ({detail})" if detail else ""))


async def ask_offsets(
    via: Connection, questions: Mapping[TopicPartition, int], *, committed: bool = False
) -> dict[TopicPartition, Listed]:
    """One ListOffsets: a timestamp per place in, the broker's answer per place out."""
    topics = grouped((place.topic, (place.partition, timestamp)) for place, timestamp in questions.items())
    rows = await via.list_offsets(topics, committed)
    return {place: rows[place.topic, place.partition] for place in questions}


async def offsets(
    cluster: Cluster, places: Sequence[TopicPartition], timestamp: int
) -> dict[TopicPartition, PhysicalOffset]:
    found: dict[TopicPartition, PhysicalOffset] = {}

    async def attempt() -> dict[TopicPartition, PhysicalOffset]:
        missing = grouped((cluster.leader(place).broker_id, place) for place in places if place not in found)
        for led in missing.values():
            connection = await _at_leader(cluster, led[0], "control")
            answers = await ask_offsets(connection, dict.fromkeys(led, timestamp))
            found.update({place: row.offset for place, row in answers.items() if not row.error_code})
            for place, row in answers.items():
                check(row.error_code, f"listing the offsets of {place.topic}")
        return found

    return await retrying(cluster, places, attempt)


async def offset(cluster: Cluster, place: TopicPartition, timestamp: int) -> PhysicalOffset:
    return (await offsets(cluster, [place], timestamp))[place]


async def dated_end(cluster: Cluster, place: TopicPartition) -> tuple[float, PhysicalOffset]:
    """When the leader was asked for its end, not counting the attempts that failed; and that end."""

    async def attempt() -> tuple[float, PhysicalOffset]:
        connection = await _at_leader(cluster, place, "control")
        asked_at = now()
        row = (await ask_offsets(connection, {place: LATEST}))[place]
        check(row.error_code, f"listing the offsets of {place.topic}")
        return asked_at, row.offset

    return await retrying(cluster, [place], attempt)


async def read(
    cluster: Cluster,
    place: TopicPartition,
    position: int,
    max_bytes: int,
    *,
    committed: bool = False,
    last_epoch: int = -1,
    purpose: Purpose = "history",
) -> fetch.Fetched:
    """Whole batches from the one that holds `position`: at least one, unless the log ends there.

    Within `quotas.charged_to`, it raises `Throttled` where it would wait for a quota.
    """

    async def attempt() -> fetch.Fetched:
        wanted = fetch.FetchPartition(
            place.partition, cluster.leader(place).epoch, position, last_epoch, max_bytes
        )
        request = fetch.FetchRequest([], read_committed=committed)
        # Before Kafka 3.8, a read of tiered storage is cancelled unless the Fetch waits for it.
        for its_purpose, wait_ms in ((purpose, 0), (_COLD, _COLD_WAIT_MS)):
            request = request._replace(max_wait_ms=wait_ms, min_bytes=min(wait_ms, 1))
            fetched = await _fetch(cluster, place, its_purpose, request, wanted)
            end = fetched.last_stable if committed else fetched.high_watermark
            if fetched.records or fetched.diverging or position >= end:
                return fetched
        raise KafkaError(
            ErrorCode.request_timed_out, f"reading {place.topic}: tiered storage gave nothing in time"
        )

    return await retrying(cluster, [place], attempt)


async def _fetch(
    cluster: Cluster,
    place: TopicPartition,
    purpose: Purpose,
    request: fetch.FetchRequest,
    wanted: fetch.FetchPartition,
) -> fetch.Fetched:
    """A broker mutes a connection that it throttles. So once throttled, a client id gets one of its own."""
    quota, replay = cluster.quotas[cluster.leader(place).broker_id], replaying.get()
    payer = replay.client_id if replay else client_ids.REPLAY
    is_apart = quota.was_throttled(payer)
    connection = await _at_leader(cluster, place, purpose, payer if is_apart else client_ids.REPLAY)
    if replay:
        quota.admit_replay(replay, now())
        connection.client_id = payer
    version = connection.best_version(Api.FETCH)
    topics = [(place.key(by_id=version >= fetch.FIRST_WITH_TOPIC_IDS), [wanted])]
    response = await connection.fetch(version, request._replace(topics=topics))
    if replay and response.throttle_ms:
        quota.note_replay(payer, response.throttle_ms, now())
        if not is_apart:
            connection.close("a client's replay was throttled")
        if not response.topics:
            raise Throttled(response.throttle_ms)
    if not response.topics:
        await asyncio.sleep(response.throttle_ms / 1000)
        raise KafkaError(response.error or ErrorCode.throttling_quota_exceeded)
    (fetched,) = response.topics[0][1]
    check(fetched.error, f"reading {place.topic}")
    return fetched


async def write(
    cluster: Cluster,
    place: TopicPartition,
    batch: Sequence[Buffer],
    *,
    not_after: float | None = None,
    transaction: tuple[str, int] | None = None,
) -> PhysicalOffset:
    """Writes a batch once, and returns its offset. A transaction is an id and a Produce version."""
    if cluster.leader(place).broker_id < 0:
        await cluster.describe([place.topic])
    client_id = client_ids.writer_of(place.topic)
    try:
        if not_after is None:
            connection = await _at_leader(cluster, place, "write", client_id)
            return await write_via(cluster, connection, place, batch, transaction)
        # A broker serves a connection in order, so the time is checked only once nothing is ahead.
        connection = await _at_leader(cluster, place, "prompt write", client_id)
        async with asyncio.timeout(not_after - now()) as waiting, connection.turn():
            if now() > not_after:
                raise TimeoutError
            waiting.reschedule(None)
            return await write_via(cluster, connection, place, batch, transaction)
    except TimeoutError:
        raise KafkaError(ErrorCode.request_timed_out, "it is too late to write") from None
    except (Unreachable, KafkaError):
        await cluster.describe([place.topic])  # so that the next write finds the leader
        raise


async def write_via(
    cluster: Cluster,
    via: Connection,
    place: TopicPartition,
    batch: Sequence[Buffer],
    transaction: tuple[str, int] | None = None,
) -> PhysicalOffset:
    transactional_id, version = transaction or (None, via.best_version(Api.PRODUCE))
    topics = [(place.key(by_id=version >= produce.FIRST_WITH_TOPIC_IDS), [(place.partition, batch)])]
    request = produce.ProduceRequest(transactional_id, -1, cluster.config.request_timeout_ms, topics)
    (outcome,) = (await via.produce(version, request)).topics[0][1]
    check(outcome.error, f"writing to {place.topic}", outcome.message)
    return PhysicalOffset(outcome.base_offset)


def in_batches(records: Iterable[Record]) -> list[list[NewRecord]]:
    """Records for one of the proxy's own topics, in batches that any broker takes."""
    timestamp, size = wall_ms(), 0
    batches: list[list[NewRecord]] = []
    for key, value in records:
        record_size = len(key) + len(value or b"") + 20
        if not batches or size + record_size > _MAX_APPEND_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(NewRecord(timestamp, key, value))
        size += record_size
    return batches


async def append(cluster: Cluster, place: TopicPartition, records: Iterable[Record]) -> int:
    """Writes records that may safely be written twice. Returns the offset after the last."""
    end = 0
    for batch in in_batches(records):
        parts = build_batch(batch)
        end = len(batch) + await retrying(cluster, [place], lambda: write(cluster, place, parts))  # noqa: B023
    return end


async def delete_records(cluster: Cluster, starts: Mapping[TopicPartition, int]) -> None:
    """Those before these offsets, in one topic."""

    async def attempt() -> None:
        for led in grouped((cluster.leader(each).broker_id, each) for each in starts).values():
            rows = [{"partition_index": place.partition, "offset": starts[place]} for place in led]
            asked = {"topics": [{"name": led[0].topic, "partitions": rows}], "timeout": timedelta(seconds=30)}
            connection = await _at_leader(cluster, led[0], "write")
            for row in (
                (await connection.call(Api.DELETE_RECORDS, asked, wait_ms=30_000)).topics[0].partitions
            ):
                check(row.error_code, f"deleting the first records of {led[0].topic}")

    await retrying(cluster, list(starts), attempt)


async def producer_state(cluster: Cluster, place: TopicPartition, producer_id: int) -> Message | None:
    """What the leader knows of a producer."""

    async def attempt() -> Message | None:
        connection = await _at_leader(cluster, place, "control")
        request = {"topics": [{"name": place.topic, "partition_indexes": [place.partition]}]}
        (partition,) = (await connection.call(Api.DESCRIBE_PRODUCERS, request)).topics[0].partitions
        check(partition.error_code, f"describing the producers of {place.topic}")
        return next((row for row in partition.active_producers if row.producer_id == producer_id), None)

    return await retrying(cluster, [place], attempt)


async def settings(cluster: Cluster, name: str, resource_type: int = TOPIC_RESOURCE) -> dict[str, str]:
    """The effective configs of a topic or a broker."""

    async def attempt() -> dict[str, str]:
        resource = {"resource_type": resource_type, "resource_name": name, "configuration_keys": None}
        request = {"resources": [resource]}
        if resource_type == BROKER_RESOURCE:
            connection = await cluster.connection(int(name), "control")
            (result,) = (await connection.call(Api.DESCRIBE_CONFIGS, request)).results
        else:
            (result,) = (await cluster.ask_any(lambda via: via.call(Api.DESCRIBE_CONFIGS, request))).results
        check(result.error_code, f"describing the configs of {name}")
        return {config.name: config.value for config in result.configs if config.value is not None}

    return await retrying(cluster, [], attempt)


async def broker_settings(cluster: Cluster) -> dict[str, str]:
    """Raises `KafkaError` without DescribeConfigs on the cluster, which is optional."""
    return await settings(cluster, str(cluster.live[0]), BROKER_RESOURCE)


async def describe_configs(
    cluster: Cluster, topics: Iterable[str], keys: list[str] | None
) -> Sequence[Message]:
    """The broker's result for each topic, with synonyms. It may be an error."""
    resources = [
        {"resource_type": TOPIC_RESOURCE, "resource_name": name, "configuration_keys": keys}
        for name in topics
    ]
    request = {"resources": resources, "include_synonyms": True}
    results: Sequence[Message] = (
        await cluster.ask_any(lambda via: via.call(Api.DESCRIBE_CONFIGS, request))
    ).results
    return results


async def alter_configs(
    cluster: Cluster, topic: str, settings: Mapping[str, str | None], *, validate_only: bool
) -> Message:
    """None stands for the broker's default. Returns the broker's result, which may be an error."""
    configs = [
        {"name": key, "config_operation": _DELETE if value is None else _SET, "value": value}
        for key, value in settings.items()
    ]
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configs": configs}
    request = {"resources": [resource], "validate_only": validate_only}

    async def attempt() -> Message:
        return (
            await (await cluster.any_connection()).call(Api.INCREMENTAL_ALTER_CONFIGS, request)
        ).responses[0]

    return await retrying(cluster, [], attempt)


async def default_max_bytes(cluster: Cluster, name: str) -> tuple[int | None, bool]:
    """The `max.message.bytes` that a topic would have with no override, if told; and whether it has one."""

    async def attempt() -> tuple[int | None, bool]:
        (result,) = await describe_configs(cluster, [name], [MAX_MESSAGE_BYTES])
        check(result.error_code, f"describing the configs of {name}")
        limit = next((each for each in result.configs if each.name == MAX_MESSAGE_BYTES), None)
        return inherited_max_bytes(result), not limit or limit.config_source == SET_ON_TOPIC

    return await retrying(cluster, [], attempt)


def inherited_max_bytes(described: Message) -> int | None:
    limits = (each for each in described.configs if each.name == MAX_MESSAGE_BYTES)
    return next((int(each.value) for limit in limits for each in inherited_synonyms(limit)), None)


def inherited_synonyms(config: Message) -> list[Message]:
    """What stands behind a topic's own value of a config, the strongest first."""
    return [each for each in config.synonyms if each.source != SET_ON_TOPIC and each.value]


async def create_topic(
    via: Connection,
    name: str,
    partitions: int,
    replicas: int,
    configs: Mapping[str, str | None],
    *,
    validate_only: bool = False,
    version: int | None = None,
) -> Message:
    """The broker's result, which may be an error."""
    topic = {
        "name": name,
        "num_partitions": partitions,
        "replication_factor": replicas,
        "configs": [{"name": key, "value": value} for key, value in configs.items()],
    }
    request = {"topics": [topic], "timeout": timedelta(seconds=30), "validate_only": validate_only}
    return (await via.call(Api.CREATE_TOPICS, request, version, wait_ms=30_000)).topics[0]


async def retrying(
    cluster: Cluster, places: Sequence[TopicPartition], attempt: Callable[[], Awaitable[T]]
) -> T:
    began, pause = now(), 0.0
    while True:
        try:
            if places and (pause or any(cluster.leader(place).broker_id < 0 for place in places)):
                await cluster.find_leaders(places)
            return await attempt()
        except (Unreachable, KafkaError) as error:
            # A broker may not have heard of a new topic yet, but soon will.
            patience = (
                _NEW_TOPIC_SECONDS
                if isinstance(error, TopicGone)
                else cluster.config.request_timeout_ms / 1000
            )
            if now() - began > patience or (isinstance(error, KafkaError) and not is_retriable(error.code)):
                raise
        await asyncio.sleep(pause)
        pause = min(2 * pause + 0.01, 0.5)


async def _at_leader(
    cluster: Cluster, place: TopicPartition, purpose: Purpose, client_id: str = client_ids.CONTROL
) -> Connection:
    leader = cluster.leader(place).broker_id
    if leader < 0:
        raise KafkaError(ErrorCode.leader_not_available, f"{place.topic}-{place.partition} has no leader")
    return await cluster.connection(leader, purpose, client_id)
