"""The allow-list: every API is translated, guarded, relayed or refused on purpose."""

from kremap.handlers import (  # noqa: F401  # each declares its handlers
    add_partitions_to_txn,
    alter_configs,
    api_versions,
    consumer_group_describe,
    consumer_group_heartbeat,
    create_partitions,
    create_topics,
    delete_groups,
    delete_records,
    delete_topics,
    describe_cluster,
    describe_configs,
    describe_log_dirs,
    describe_producers,
    describe_topic_partitions,
    describe_transactions,
    elect_leaders,
    fetch,
    find_coordinator,
    join_group,
    list_config_resources,
    list_offsets,
    metadata,
    offset_commit,
    offset_delete,
    offset_fetch,
    offset_for_leader_epoch,
    partition_reassignments,
    produce,
    sasl,
    share_groups,
)
from kremap.handlers.client import Client
from kremap.handlers.declare import HANDLERS, Body, Handler, declare
from kremap.wire.api import Api
from kremap.wire.frames import Request

__all__ = ["HANDLERS"]


async def _relay(client: Client, request: Request) -> Body:
    return [await client.upstream.send(request.api, request.version, [request.body], wait_ms=None)]


def _relayed(note: str, *apis: Api) -> None:
    for api in apis:
        declare(Handler(api, "relayed", note, api.versions, _relay))


def _refused(note: str, *apis: Api) -> None:
    for api in apis:
        declare(Handler(api, "refused", note, range(0), None))


_relayed(
    "Classic groups assign virtual partitions by themselves.",
    Api.SYNC_GROUP,
    Api.HEARTBEAT,
    Api.LEAVE_GROUP,
    Api.DESCRIBE_GROUPS,
)
_relayed(
    "Names no partition and no address.",
    Api.LIST_GROUPS,
    Api.SHARE_GROUP_DESCRIBE,
    Api.INIT_PRODUCER_ID,
    Api.ADD_OFFSETS_TO_TXN,
    Api.END_TXN,
    Api.LIST_TRANSACTIONS,
    Api.DESCRIBE_CLIENT_QUOTAS,
    Api.ALTER_CLIENT_QUOTAS,
    Api.DESCRIBE_USER_SCRAM_CREDENTIALS,
    Api.ALTER_USER_SCRAM_CREDENTIALS,
    Api.CREATE_DELEGATION_TOKEN,
    Api.RENEW_DELEGATION_TOKEN,
    Api.EXPIRE_DELEGATION_TOKEN,
    Api.DESCRIBE_DELEGATION_TOKEN,
    Api.GET_TELEMETRY_SUBSCRIPTIONS,
    Api.PUSH_TELEMETRY,
    Api.UPDATE_FEATURES,
)
_relayed("ACLs are on the broker's name for a topic.", Api.DESCRIBE_ACLS, Api.CREATE_ACLS, Api.DELETE_ACLS)

_refused(
    "The broker would assign physical partitions. Kafka Streams works with its default, classic protocol.",
    Api.STREAMS_GROUP_HEARTBEAT,
    Api.STREAMS_GROUP_DESCRIBE,
)
_refused(
    "Runs the cluster itself, or shows controllers' addresses: ask the broker directly.",
    Api.ALTER_REPLICA_LOG_DIRS,
    Api.DESCRIBE_QUORUM,
    Api.UNREGISTER_BROKER,
    Api.ADD_RAFT_VOTER,
    Api.REMOVE_RAFT_VOTER,
)
_refused(
    "Is sent from broker to broker.",
    Api.WRITE_TXN_MARKERS,
    Api.INITIALIZE_SHARE_GROUP_STATE,
    Api.READ_SHARE_GROUP_STATE,
    Api.WRITE_SHARE_GROUP_STATE,
    Api.DELETE_SHARE_GROUP_STATE,
    Api.READ_SHARE_GROUP_STATE_SUMMARY,
)
