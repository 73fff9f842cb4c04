"""How well each API must know the state topic. This matters only while that doesn't answer."""

from enum import Enum, auto

from kremap.wire.api import Api


class Need(Enum):
    BARRIER = auto()  # a name is looked up only behind one
    LEASE = auto()  # a route that the replica has will do, for as long as no cut-over can have outdated it
    ROUTE = auto()  # it will do even after that, unless its topic is known to be migrating


# Past a cut-over, these would write to the source, or tell a consumer a position that the copy has passed.
_UNDER_LEASE = (
    Api.PRODUCE,
    Api.ADD_PARTITIONS_TO_TXN,
    Api.OFFSET_COMMIT,
    Api.TXN_OFFSET_COMMIT,
    Api.OFFSET_FETCH,
    Api.LIST_OFFSETS,
    Api.OFFSET_FOR_LEADER_EPOCH,
    Api.SHARE_FETCH,
    Api.SHARE_ACKNOWLEDGE,
    Api.SHARE_GROUP_HEARTBEAT,
)
# A source has its copy's records at the same offsets, so these are at worst out of date.
_BY_ROUTE = (
    Api.FETCH,
    Api.METADATA,
    Api.DESCRIBE_TOPIC_PARTITIONS,
    Api.JOIN_GROUP,
    Api.CONSUMER_GROUP_HEARTBEAT,
    Api.CONSUMER_GROUP_DESCRIBE,
    Api.DESCRIBE_CONFIGS,
    Api.DESCRIBE_LOG_DIRS,
    Api.DESCRIBE_PRODUCERS,
    Api.DESCRIBE_TRANSACTIONS,
)
_NEEDS = dict.fromkeys(_UNDER_LEASE, Need.LEASE) | dict.fromkeys(_BY_ROUTE, Need.ROUTE)


def need_of(api: Api) -> Need:
    return _NEEDS.get(api, Need.BARRIER)
