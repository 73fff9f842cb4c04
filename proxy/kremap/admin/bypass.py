"""Which groups read which topics, and which of them go to the brokers directly.

To a broker, a client of the proxy looks like any other. Its offsets tell more: for a remapped topic the proxy
leaves only fences on the broker, so any real offset there was committed past it.
"""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address
from uuid import UUID

from kremap.control.placement import Placement
from kremap.log.events import Halt
from kremap.log.registration import Registration
from kremap.log.scope import Scope
from kremap.log.state import State
from kremap.mapping import PhysicalPartition
from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import Cluster
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message

Network = IPv4Network | IPv6Network
Offsets = Mapping[int, int]  # by partition

_LAST_FETCH_OF_ONE_GROUP = 7
_HIDDEN = (ErrorCode.group_id_not_found, ErrorCode.group_authorization_failed)
_AT_ONCE = 16


@dataclass(frozen=True)
class Member:
    client_id: str
    host: str  # as the broker sees it

    def is_within(self, networks: Collection[Network]) -> bool:
        with suppress(ValueError):
            return any(ip_address(self.host) in each for each in networks)
        return False


@dataclass(frozen=True)
class Group:
    id: str
    members: list[Member]
    offsets: dict[str, Offsets]  # on the broker, by its name for the topic; a topic with only fences has none
    pooled: Collection[UUID] = ()  # the pooled topics that it has offsets in

    def reads(self, placement: Placement) -> bool:
        return any(each.name in self.offsets or each.id in self.pooled for each in placement.topics)


async def describe_groups(cluster: Cluster) -> list[Group]:
    """Those that the principal may describe."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def described(group: str) -> Group:
        async with turns:
            return await requests.retrying(cluster, [], lambda: _describe(cluster, group))

    names = await requests.retrying(cluster, [], lambda: coordinators.list_groups(cluster))
    return list(await asyncio.gather(*map(described, sorted(names))))


def signs_of_bypass(
    group: Group, placement: Placement, in_lanes: Offsets, state: State, proxies: Collection[Network]
) -> Iterator[str]:
    """The surest first. `in_lanes` are the group's offsets as the proxy has them."""
    if not group.members:
        return
    if proxies and (hosts := sorted({each.host for each in group.members if not each.is_within(proxies)})):
        yield f"it has members on {', '.join(hosts)}, where no proxy is"
    if (home := placement.registration) is None or placement.migration:
        return
    if group.offsets.get(home.physical_topic) and not home.adopted_at:
        yield f"it commits to the physical partitions of {home.physical_topic}"
    for left in placement.leftovers:
        if not (real := group.offsets.get(left.topic.name)):
            continue
        if left.role == "recreated":
            yield f"it commits to {left.topic.name}, which was created again"
        elif left.role == "source" and any(at > in_lanes.get(lane, -1) for lane, at in real.items()):
            yield "it has committed further in the source than in the copy"
        elif left.role == "source" and real == in_lanes and _has_news(home, in_lanes, state):
            yield "it has committed nothing since the cut-over, though there are new records"


def _has_news(copy: Registration, committed: Offsets, state: State) -> bool:
    """By the saved ledgers, which are some seconds behind. That gives the group time to read."""
    at_switch = dict(enumerate(state.cutovers.get(copy.topic_id, ())))
    log = state.registrations.get(copy.log_id, copy)
    for index in map(PhysicalPartition, range(copy.physical_partitions)):
        with suppress(Halt):
            counted = state.saved((copy.log_id, index)).snapshots().last_counted(Scope(log, index))
            ends = Scope(copy, index).seen(counted.counters)
            if any(end > max(committed.get(lane, end), at_switch.get(lane, 0)) for lane, end in ends.items()):
                return True
    return False


async def _describe(cluster: Cluster, group: str) -> Group:
    via = await coordinators.coordinator(cluster, group, coordinators.GROUP)
    answer = await via.call(Api.OFFSET_FETCH, {"group_id": group, "topics": None}, _LAST_FETCH_OF_ONE_GROUP)
    _check(answer, group)
    offsets: dict[str, Offsets] = {
        topic.name: {
            row.partition_index: row.committed_offset for row in topic.partitions if row.committed_offset >= 0
        }
        for topic in answer.topics
    }
    members = [
        Member(each.client_id, each.client_host.rpartition("/")[2])
        for each in await coordinators.members_of(via, group)
    ]
    return Group(group, members, offsets)


def _check(answer: Message, group: str) -> None:
    if answer.error_code not in _HIDDEN:
        requests.check(answer.error_code, f"describing the group {group}")
