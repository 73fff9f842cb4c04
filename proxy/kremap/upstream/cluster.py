"""The brokers, who leads what, and the proxy's own connections to them."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial
from typing import Literal, NamedTuple, TypeVar
from uuid import UUID

from kremap.config import Address, KafkaConfig
from kremap.upstream import client_ids
from kremap.upstream.connection import Connection, Unreachable
from kremap.upstream.credentials import Credentials
from kremap.upstream.hedging import first_to_succeed
from kremap.upstream.lookout import Lookout
from kremap.upstream.quotas import Quota
from kremap.upstream.tasks import spawn
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError, error_name
from kremap.wire.hints import Leader
from kremap.wire.messages import Message
from kremap.wire.primitives import TopicKey

T = TypeVar("T")

# A broker serves a connection one request at a time, so slow kinds of work each get their own.
Purpose = Literal[
    "control", "tail", "join", "express", "load", "history", "cold", "write", "prompt write", "create", "pool"
]

NO_LEADER = Leader(-1, -1)
NO_ID = UUID(int=0)

_IDLE_SECONDS = 45  # longer than the gaps between chores
_MOST_ASKED = 3  # brokers, for one answer that any of them can give


class Broker(NamedTuple):
    address: Address
    rack: str | None


class TopicPartition(NamedTuple):
    """A partition on the broker."""

    topic: str
    topic_id: UUID
    partition: int

    def key(self, *, by_id: bool) -> TopicKey:
        return self.topic_id if by_id else self.topic


class TopicGone(KafkaError):
    def __init__(self, topic: str) -> None:
        super().__init__(ErrorCode.unknown_topic_or_partition, f"the topic {topic} was deleted")


class Cluster:
    def __init__(self, config: KafkaConfig) -> None:
        self.config = config
        self.credentials = Credentials(config)
        self.brokers: dict[int, Broker] = {}  # all that were ever seen
        self.live: list[int] = []  # in the latest metadata
        self.controller = -1  # as last heard. Under KRaft, that is any broker.
        self.quotas: defaultdict[int, Quota] = defaultdict(Quota)  # by broker
        self._leaders: dict[UUID, dict[int, Leader]] = {}
        self._connections: dict[tuple[int, Purpose, str], asyncio.Task[Connection]] = {}
        self._any: list[Connection] = []  # one, and a further one whenever all were overdue
        self._lookout = Lookout(lambda: self.metadata([]))
        self._connecting = asyncio.Lock()

    def close(self) -> None:
        for opening in self._connections.values():
            if connection := _opened(opening):
                connection.close()
            opening.cancel()
        for connection in self._any:
            connection.close()
        self._lookout.close()

    async def dial(self, broker_id: int | None, *, log_in: bool = True) -> Connection:
        """A new connection to a broker, or to the first that answers."""
        if broker_id is None:
            return await self._open_first(self._addresses(), log_in=log_in)
        if broker_id not in self.brokers:
            await self.describe([])
        if broker_id not in self.brokers:
            raise Unreachable(f"the cluster has no broker {broker_id}")
        return await self._open(self.brokers[broker_id].address, log_in=log_in)

    async def any_connection(self, avoid: Collection[Address] = ()) -> Connection:
        """One that is neither overdue nor to be avoided, if any broker gives such a one."""
        if ready := self._ready(avoid):
            return ready
        async with self._connecting:
            if ready := self._ready(avoid):
                return ready
            tried = {*avoid, *(each.address for each in self._any if each.is_open)}
            try:
                ready = await self._open_first([each for each in self._addresses() if each not in tried])
            except Unreachable:
                if slow := [each for each in self._any if each.is_open]:
                    return min(slow, key=lambda each: each.waited)
                raise
            self._any = [*(each for each in self._any if each.is_open), ready]
            return ready

    async def ask_any(self, ask: Callable[[Connection], Awaitable[T]]) -> T:
        """For a request that changes nothing. If it is overdue or lost, another broker gets it too."""
        asked = [await self.any_connection()]

        async def ask_another() -> T:
            connection = await self.any_connection(avoid={each.address for each in asked})
            if connection in asked:
                raise Unreachable
            asked.append(connection)
            return await ask(connection)

        return await first_to_succeed([partial(ask, asked[0]), *[ask_another] * (_MOST_ASKED - 1)])

    async def connection(
        self, broker_id: int, purpose: Purpose, client_id: str = client_ids.CONTROL
    ) -> Connection:
        key = broker_id, purpose, client_id
        opening = self._connections.get(key)
        if not (opening and (connection := _opened(opening))):
            if opening is None or opening.done():
                opening = self._connections[key] = spawn(self.dial(broker_id))
            connection = await asyncio.shield(opening)
        connection.client_id, connection.used_at = client_id, asyncio.get_running_loop().time()
        return connection

    async def as_proxy(self, via: Connection) -> Connection:
        """One to the same broker that has the proxy's rights, for quick requests. It may be shared."""
        if not via.is_clients_own:
            return via
        there = (each for each in (*self.live, *self.brokers) if self.brokers[each].address == via.address)
        return await self.connection(next(there, self.live[0]), "pool")

    async def dial_again(self, via: Connection) -> Connection:
        """A new connection to the same broker, as the proxy."""
        return await self._open(via.address, log_in=True)

    async def close_idle_connections(self) -> None:
        """Some services bill for each."""
        for key, opening in list(self._connections.items()):
            if (connection := _opened(opening)) and connection.idle_seconds > _IDLE_SECONDS:
                connection.close()
            if opening.done() and not _opened(opening):
                del self._connections[key]
        for connection in self._any:
            if connection.idle_seconds > _IDLE_SECONDS:
                connection.close()

    async def metadata(
        self, topics: Iterable[TopicKey] | None, via: Connection | None = None, **more: bool
    ) -> Message:
        """Asks for metadata, and learns from it. Nothing is created unless `more` says so."""
        named = topics if topics is None else [_metadata_row(key) for key in topics]
        ask = partial(self._ask_metadata, {"topics": named, "allow_auto_topic_creation": False} | more)
        return await (ask(via) if via else self.ask_any(ask))

    async def _ask_metadata(self, request: Message, via: Connection) -> Message:
        response = await via.call(Api.METADATA, request)
        if error := getattr(response, "error_code", 0):  # a gateway wants its clients to bootstrap again
            via.close(cause := f"it answered Metadata with {error_name(error)}")
            raise Unreachable(f"{via.address}: {cause}")
        self.controller = response.controller_id
        self.learn_brokers(
            (broker.node_id, broker.host, broker.port, broker.rack) for broker in response.brokers
        )
        if response.brokers:
            self._learn_live([broker.node_id for broker in response.brokers])
        for topic in response.topics:
            if topic.topic_id in self._leaders:
                self._learn_leaders(topic)
        return response

    async def describe(self, names: Iterable[str], via: Connection | None = None) -> dict[str, Message]:
        """The topics' metadata by name. From now on, their leaders are kept track of."""
        topics = {topic.name: topic for topic in (await self.metadata(names, via)).topics}
        for topic in topics.values():
            if topic.topic_id:
                self._learn_leaders(topic)
        return topics

    def learn_brokers(self, brokers: Iterable[tuple[int, str, int, str | None]]) -> None:
        for broker_id, host, port, rack in brokers:
            self.brokers[broker_id] = Broker(Address(host, port), rack)

    def leader(self, place: TopicPartition) -> Leader:
        """As last heard."""
        return self._leaders.get(place.topic_id, {}).get(place.partition, NO_LEADER)

    async def find_leaders(self, places: Iterable[TopicPartition]) -> None:
        """Raises if a topic is gone, or may not be described."""
        ids = {place.topic: place.topic_id for place in places}
        for name, topic in (await self.describe(ids)).items():
            if fault := topic_fault(topic, ids[name]):
                raise fault

    def forget(self, topic_id: UUID) -> None:
        self._leaders.pop(topic_id, None)

    def _addresses(self) -> list[Address]:
        """In the order in which to try them."""
        known = [self.brokers[broker].address for broker in random.sample(self.live, len(self.live))]
        known.sort(key=lambda address: address in self._lookout.suspects)
        return list(dict.fromkeys([*known, *self.config.bootstrap_servers]))

    async def _open(self, address: Address, *, log_in: bool) -> Connection:
        return await Connection.open(
            address, self.config, self.credentials, self._lookout.watch, log_in=log_in
        )

    async def _open_first(self, addresses: Iterable[Address], *, log_in: bool = True) -> Connection:
        attempts = [partial(self._open, address, log_in=log_in) for address in addresses]
        return await first_to_succeed(attempts, discard=Connection.close)

    def _ready(self, avoid: Collection[Address]) -> Connection | None:
        usable = (each for each in self._any if each.is_open and not each.is_overdue)
        return next((each for each in usable if each.address not in avoid), None)

    def _learn_live(self, live: list[int]) -> None:
        if have_left := set(self.live).difference(live):  # nothing more is sent to these as leaders
            for leaders in self._leaders.values():
                for index in [index for index, leader in leaders.items() if leader.broker_id in have_left]:
                    leaders[index] = Leader(NO_LEADER.broker_id, leaders[index].epoch)
        self.live = live
        self._lookout.note_live([self.brokers[broker].address for broker in live])

    def _learn_leaders(self, topic: Message) -> None:
        leaders = self._leaders.setdefault(topic.topic_id, {})
        for partition in topic.partitions:
            known, told = (
                leaders.get(partition.partition_index, NO_LEADER),
                (partition.leader_id, partition.leader_epoch),
            )
            if told != known and partition.leader_epoch >= known.epoch:
                leaders[partition.partition_index] = Leader(*told)


def topic_fault(topic: Message, topic_id: UUID) -> KafkaError | None:
    """Why this metadata is not that of the topic with this id."""
    if topic.error_code == ErrorCode.unknown_topic_or_partition or topic.topic_id not in (None, topic_id):
        return TopicGone(topic.name)
    if topic.error_code:
        return KafkaError(topic.error_code, f"describing {topic.name}: {topic.error_code.name.upper()}")
    return None


def _metadata_row(key: TopicKey) -> dict[str, TopicKey | None]:
    return {"topic_id": key, "name": None} if isinstance(key, UUID) else {"name": key}


def _opened(opening: asyncio.Task[Connection]) -> Connection | None:
    if opening.done() and not opening.cancelled() and not opening.exception() and opening.result().is_open:
        return opening.result()
    return None
