"""What the proxy asks of group and transaction coordinators in its own name."""

from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message

GROUP, TRANSACTION = 0, 1

# What a fence writes to the real group, for a physical partition. It reads as "no offset".
FENCE_OFFSET = -1

_LAST_SINGLE_FIND = 3
_LAST_COMMIT_BY_NAME = 9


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


async def list_groups(cluster: Cluster) -> set[str]:
    await cluster.describe([])
    groups: set[str] = set()
    for broker in cluster.live:
        response = await (await cluster.connection(broker, "control")).call(Api.LIST_GROUPS, {})
        requests.check(response.error_code, "listing groups")
        groups.update(each.group_id for each in response.groups if each.protocol_type != "share")
    return groups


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


async def real_offsets(cluster: Cluster, group: str, topic: str) -> dict[int, Message]:
    """What the broker holds for a group in a topic, by physical partition."""

    async def attempt() -> dict[int, Message]:
        connection = await coordinator(cluster, group, GROUP)
        response = await connection.call(
            Api.OFFSET_FETCH, {"group_id": group, "topics": None, "require_stable": True}, 7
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
