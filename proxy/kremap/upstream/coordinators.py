"""What the proxy asks of group and transaction coordinators in its own name."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

GROUP, TRANSACTION = 0, 1

# What a fence writes to the real group, for a physical partition. It reads as "no offset".
FENCE_OFFSET = -1

T = TypeVar("T")

_LAST_SINGLE_FIND = _LAST_CLIENT_ADD = 3
_UNFINISHED = ["Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence"]


class Identity(NamedTuple):
    """A transactional producer's."""

    name: str
    producer_id: int
    epoch: int


async def coordinator(cluster: Cluster, key: str, key_type: int) -> Connection:
    async def find(via: Connection) -> Message:
        version = min(via.best_version(Api.FIND_COORDINATOR), _LAST_SINGLE_FIND)
        return await via.call(Api.FIND_COORDINATOR, {"key": key, "key_type": key_type}, version)

    found = await cluster.ask_any(find)
    requests.check(found.error_code, f"finding the coordinator of {key}")
    return await cluster.connection(found.node_id, "write")


async def describe_transaction(cluster: Cluster, transactional_id: str) -> Message:
    connection = await coordinator(cluster, transactional_id, TRANSACTION)
    asked = {"transactional_ids": [transactional_id]}
    (described,) = (await connection.call(Api.DESCRIBE_TRANSACTIONS, asked)).transaction_states
    requests.check(described.error_code, f"describing the transaction {transactional_id}")
    return described


async def add_partitions(
    cluster: Cluster, producer: Identity, partitions: Mapping[str, Iterable[int]]
) -> None:
    """To a client's transaction, all or none."""
    request = {
        "v3_and_below_transactional_id": producer.name,
        "v3_and_below_producer_id": producer.producer_id,
        "v3_and_below_producer_epoch": producer.epoch,
        "v3_and_below_topics": [{"name": name, "partitions": its} for name, its in partitions.items()],
    }
    connection = await coordinator(cluster, producer.name, TRANSACTION)
    response = await connection.call(Api.ADD_PARTITIONS_TO_TXN, request, _LAST_CLIENT_ADD)
    for topic in response.results_by_topic_v3_and_below:
        for row in topic.results_by_partition:
            if row.partition_error_code != ErrorCode.operation_not_attempted:
                requests.check(
                    row.partition_error_code, f"adding {topic.name} to the transaction {producer.name}"
                )


async def require_producer(cluster: Cluster, producer: Identity, topic: str) -> None:
    """Raises unless the producer id is the transactional id's own.

    A coordinator looks at the id before the epoch. So under an epoch that nobody has, it changes nothing,
    and fences just the right producer. Unlike DescribeTransactions, every service has that API.
    """

    async def attempt() -> None:
        try:
            await add_partitions(cluster, producer._replace(epoch=-1), {topic: [0]})
        except KafkaError as error:
            if error.code in (ErrorCode.producer_fenced, ErrorCode.invalid_producer_epoch):
                return
            if error.code != ErrorCode.concurrent_transactions:
                raise
        raise KafkaError(ErrorCode.coordinator_load_in_progress, f"{producer.name} is busy")

    await requests.retrying(cluster, [], attempt)


async def _ask_all(cluster: Cluster, ask: Callable[[Connection], Awaitable[T]]) -> list[T]:
    """All brokers at once: a service may have 150, each of which wants a new login, while a topic waits."""

    async def ask_one(broker: int) -> T:
        return await ask(await cluster.connection(broker, "control"))

    return await asyncio.gather(*map(ask_one, cluster.live))


async def unfinished_transactions(cluster: Cluster) -> dict[str, set[str]]:
    """With their topics, those too that they have added and not written to yet."""
    return {name: its for each in await _ask_all(cluster, _unfinished_at) for name, its in each.items()}


async def _unfinished_at(connection: Connection) -> dict[str, set[str]]:
    if Api.LIST_TRANSACTIONS not in connection.versions:
        return {}
    listed = await connection.call(Api.LIST_TRANSACTIONS, {"state_filters": _UNFINISHED})
    requests.check(listed.error_code, "listing transactions")
    names, found = [each.transactional_id for each in listed.transaction_states], {}
    described = await connection.call(Api.DESCRIBE_TRANSACTIONS, {"transactional_ids": names})
    for each in described.transaction_states:
        if each.error_code != ErrorCode.transactional_id_not_found:
            requests.check(each.error_code, f"describing the transaction {each.transactional_id}")
        if each.transaction_state in _UNFINISHED:
            found[each.transactional_id] = {row.topic for row in each.topics}
    return found


async def listed_groups(cluster: Cluster) -> list[Message]:
    await cluster.describe([])
    groups: list[Message] = []
    for response in await _ask_all(cluster, lambda connection: connection.call(Api.LIST_GROUPS, {})):
        requests.check(response.error_code, "listing groups")
        groups += response.groups
    return groups


async def list_groups(cluster: Cluster) -> set[str]:
    return {each.group_id for each in await listed_groups(cluster) if each.protocol_type != "share"}


async def members_of(via: Connection, group: str) -> list[Message]:
    """Under either protocol, as its coordinator describes them. One that may not be described has none."""
    (described,) = (await via.call(Api.DESCRIBE_GROUPS, {"groups": [group]})).groups
    if described.error_code not in (ErrorCode.group_id_not_found, ErrorCode.group_authorization_failed):
        requests.check(described.error_code, f"describing the group {group}")
    is_classic = not described.error_code and described.group_state != "Dead"
    if not is_classic and Api.CONSUMER_GROUP_DESCRIBE in via.versions:
        (described,) = (await via.call(Api.CONSUMER_GROUP_DESCRIBE, {"group_ids": [group]})).groups
    return list(described.members)


async def has_members(cluster: Cluster, group: str) -> bool:
    async def attempt() -> bool:
        return bool(await members_of(await coordinator(cluster, group, GROUP), group))

    return await requests.retrying(cluster, [], attempt)


async def group_exists(cluster: Cluster, group: str) -> bool:
    """False only if its coordinator says so. A listing would also leave out what the proxy may not see."""
    connection = await coordinator(cluster, group, GROUP)
    (classic,) = (await connection.call(Api.DESCRIBE_GROUPS, {"groups": [group]})).groups
    if classic.error_code != ErrorCode.group_id_not_found:
        requests.check(classic.error_code, f"describing the group {group}")
        if classic.group_state != "Dead":
            return True
    if Api.CONSUMER_GROUP_DESCRIBE not in connection.versions:
        return False
    (modern,) = (await connection.call(Api.CONSUMER_GROUP_DESCRIBE, {"group_ids": [group]})).groups
    return modern.error_code not in (ErrorCode.group_id_not_found, ErrorCode.unsupported_version)


async def real_offsets(cluster: Cluster, group: str, topic: str, partitions: int = 0) -> dict[int, Message]:
    """What the broker holds for a group in a topic, by physical partition, once no commit is pending.

    It shows that a partition's very first commit is pending only if asked for so many `partitions` by name.
    """
    topics = [{"name": topic, "partition_indexes": range(partitions)}] if partitions else None

    async def attempt() -> dict[int, Message]:
        connection = await coordinator(cluster, group, GROUP)
        response = await connection.call(
            Api.OFFSET_FETCH, {"group_id": group, "topics": topics, "require_stable": True}, 7
        )
        rows = {
            row.partition_index: row
            for each in response.topics
            if each.name == topic
            for row in each.partitions
        }
        for error in (response.error_code, *(row.error_code for row in rows.values())):
            requests.check(error, f"fetching the offsets of {group}")
        return rows

    return await requests.retrying(cluster, [], attempt)
