"""Creates, trims and deletes the broker's topics, for as long as its quota on partitions makes that take."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from kremap.backend import Backend
from kremap.control import pools
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.creation import REFUSALS, NewTopic, PatientCreator
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap_pipeline.errors import JobFailed, Note
from kremap_pipeline.migration.abilities import offers
from kremap_pipeline.migration.settings import Changes
from kremap_pipeline.topics import Directory, Topic

_FULL = (ErrorCode.policy_violation, ErrorCode.invalid_partitions)
_WAITING = "waiting for the cluster's quota on creating and deleting partitions"


class NoRoom(JobFailed):
    """The cluster refuses even a topic with no configs, as it does at its cap on partitions."""


class _OverQuota(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


async def create_like(
    directory: Directory,
    model: Topic,
    name: str,
    partitions: int,
    settings: Changes,
    note: Note,
    *,
    replicas: int | None = None,
) -> Topic:
    """A new topic, with the model's replication factor unless one is given. All its partitions answer.

    If the settings are refused as a whole, it has none, and the caller finds out which of them it may have.
    """
    cluster = directory.cluster
    if name != model.name and directory.state.directory.listing(name).is_taken:
        raise JobFailed(f"{name} is the name of a pooled topic; name another")
    rows = (await cluster.describe([model.log_name]))[model.log_name].partitions
    bare = NewTopic(name, partitions, replicas or min(len(row.replica_nodes) for row in rows), {})
    creator = PatientCreator(cluster, lambda name, seconds: note(_WAITING))
    configs = {key: its for key, its in settings.items() if its is not None}
    result = await creator.ask(bare.having(configs), validate_only=False)
    if result.error_code in REFUSALS:
        result = await creator.ask(bare, validate_only=False)
    if result.error_code in _FULL:
        raise NoRoom(f"the cluster refuses {name}, of {partitions} partition(s): {result.error_message}")
    requests.check(result.error_code, f"creating {name}", result.error_message)

    async def find() -> Topic:
        if (topic := await directory.stored(name)) is None:
            raise KafkaError(ErrorCode.leader_not_available, f"{name} didn't appear in the brokers' metadata")
        await requests.offsets(cluster, topic.places, requests.LATEST)
        return topic

    return await requests.retrying(cluster, [], find)


async def delete(backend: Backend, topic: Topic, note: Note, check: Callable[[], Awaitable[None]]) -> None:
    """By its id, so never a later topic of its name. Returns once every broker that held it has heard.

    `check` raises if the topic must stay. It runs again after each wait for the quota, which may be minutes.
    """
    cluster, name = backend.cluster, topic.stored_name
    if topic.is_pooled:
        await check()
        await backend.offsets.drop_topic(topic.id)
        await pools.delete(backend.store, [topic.registration])
        return
    rows = (await cluster.describe([name]))[name].partitions
    holders = {broker for row in rows for broker in row.replica_nodes}

    def put_off(_name: str, seconds: float) -> None:
        raise _OverQuota(seconds)

    async def attempt() -> None:
        result = await PatientCreator(cluster, put_off).delete(name, topic.id)
        if result.error_code != ErrorCode.unknown_topic_id:
            requests.check(result.error_code, f"deleting {name}", result.error_message)

    async def confirm() -> None:
        for broker in holders.intersection(cluster.live):
            shown = await cluster.describe([name], await cluster.connection(broker, "control"))
            if shown[name].topic_id == topic.id:
                raise KafkaError(ErrorCode.request_timed_out, f"broker {broker} still has {name}")

    while True:
        await check()
        try:
            await requests.retrying(cluster, [], attempt)
            break
        except _OverQuota as wait:
            note(_WAITING)
            await asyncio.sleep(wait.seconds)
    await requests.retrying(cluster, [], confirm)


async def can_trim(cluster: Cluster, topic: Topic) -> bool:
    """Whether the cluster has DeleteRecords. Raises if it has, and the job may not use it on this topic."""
    if not await offers(cluster, Api.DELETE_RECORDS):
        return False
    await trim(cluster, topic, {0: 0})
    return True


async def trim(cluster: Cluster, topic: Topic, starts: Mapping[int, int]) -> None:
    """Deletes the records before these offsets."""
    await requests.delete_records(cluster, {topic.place(index): start for index, start in starts.items()})
