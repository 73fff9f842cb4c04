"""Finds the pool that a topic fits into."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from uuid import UUID

from kremap.config.policies import POLICY
from kremap.config.rules import FENCE_TOPIC
from kremap.control.registry import StateStore
from kremap.log.headroom import KAFKA_DEFAULT, MAX_MESSAGE_BYTES
from kremap.log.levels import POOL_LEVEL
from kremap.log.registration import Registration
from kremap.log.tenant_configs import Offer, misfit
from kremap.mapping import MAX_PARTITIONS
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicGone, topic_fault
from kremap.wire.errors import ErrorCode, KafkaError, error_name


class NoPool(KafkaError):
    """Nothing was changed, and trying again won't help."""

    def __init__(self, cause: str) -> None:
        super().__init__(ErrorCode.policy_violation, f"kremap: {cause}")


class Wanted(NamedTuple):
    """A topic that is to be made."""

    name: str
    partitions: int
    configs: Mapping[str, str]
    replicas: int = -1


class Chooser:
    """Finds pools for the topics of one request, and counts the lanes that it has given away."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._offers: dict[UUID | None, Offer] = {}
        self._defaults: dict[str, str] | None = None
        self._valid: set[frozenset[tuple[str, str]]] = set()
        self.taken: dict[UUID, int] = {}

    async def choose(self, pools: Sequence[str], topic: Wanted) -> Registration:
        """The first of these pools that fits. Raises `NoPool`."""
        state, causes = self._store.state, []
        if state.levels.active < POOL_LEVEL:
            raise NoPool(f"pools need the format level {POOL_LEVEL}; run `kremap upgrade`")
        known = {name: pool for name in pools if (pool := state.pool(name))}
        if missing := [name for name in pools if name not in known]:  # it may hold a topic of this name
            raise NoPool(f"the pool {missing[0]} isn't registered; run `kremap provision`")
        for name, pool in known.items():
            if not (cause := await self.misfit(pool, topic) or self.lack_of_room(pool, topic.partitions)):
                self.taken[pool.topic_id] = self.taken.get(pool.topic_id, 0) + topic.partitions
                return pool
            causes.append(f"{name}: {cause}")
        raise NoPool(
            f"{topic.name} fits no pool ({'; '.join(causes)}); change its configs, add a pool to its rule, "
            "or give it a rule without pools"
        )

    async def misfit(self, pool: Registration, topic: Wanted) -> str | None:
        return misfit(await self.offer(pool), topic.configs, await self.defaults(), topic.replicas)

    async def require_valid(self, pool: Registration, configs: Mapping[str, str]) -> None:
        """For configs that no client's dry run has checked. The broker rehearses them on the pool."""
        if configs and (key := frozenset(configs.items())) not in self._valid:
            result = await requests.alter_configs(
                self._store.cluster, pool.log_topic, configs, validate_only=True
            )
            if result.error_code:
                cause = result.error_message or error_name(result.error_code)
                raise KafkaError(ErrorCode.invalid_config, f"Kafka refuses its configs: {cause}")
            self._valid.add(key)

    def lack_of_room(self, pool: Registration, lanes: int) -> str | None:
        directory, most = self._store.state.directory, pool.virtual_partitions
        taken = self.taken.get(pool.topic_id, 0)
        if directory.next_lane(pool.topic_id) + taken + lanes > MAX_PARTITIONS:
            return "it has used up its lanes' numbers"
        free = max(most - directory.live_lanes[pool.topic_id] - taken, 0)
        return f"it is too full for {lanes} partitions: {free} of {most} are free" if lanes > free else None

    async def offer(self, pool: Registration) -> Offer:
        if pool.topic_id not in self._offers:
            cluster, name = self._store.cluster, pool.physical_topic
            topic = (await cluster.describe([name]))[name]
            if fault := topic_fault(topic, pool.topic_id):
                raise _unusable(name, fault)
            settings = await _settings(cluster, name)
            on_broker = int(settings.get(MAX_MESSAGE_BYTES, KAFKA_DEFAULT))
            limit = self._store.state.size_limit(pool.topic_id, on_broker).for_clients
            replicas = min(len(row.replica_nodes) for row in topic.partitions)
            self._offers[pool.topic_id] = Offer(
                settings | {MAX_MESSAGE_BYTES: str(limit), POLICY: pool.policy}, replicas
            )
        return self._offers[pool.topic_id]

    async def defaults(self) -> dict[str, str]:
        """The broker's, which are all that the fence topic has."""
        if self._defaults is None:
            self._defaults = await _settings(self._store.cluster, FENCE_TOPIC)
        return self._defaults


async def _settings(cluster: Cluster, name: str) -> dict[str, str]:
    if (await cluster.describe([name]))[name].error_code == ErrorCode.unknown_topic_or_partition:
        raise _unusable(name, TopicGone(name))
    try:
        return await requests.settings(cluster, name)
    except KafkaError as error:
        raise _unusable(name, error) from None


def _unusable(name: str, fault: KafkaError) -> KafkaError:
    if fault.code == ErrorCode.topic_authorization_failed:
        return NoPool(f"the proxy's principal lacks a right to {name}; `kremap doctor` names it")
    return NoPool(f"{name} doesn't exist; run `kremap provision`") if isinstance(fault, TopicGone) else fault
