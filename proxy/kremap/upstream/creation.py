"""Creating and deleting topics where a vendor has a policy, and a quota for new partitions."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import now
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message

REFUSALS = (ErrorCode.policy_violation, ErrorCode.invalid_config)

_TIMEOUT = timedelta(seconds=30)
_PROGRESS_SECONDS = 5
_FIRST_DELETE_BY_ID = 6

# It is told a topic's name, and the seconds that are left to wait.
OnWait = Callable[[str, float], None]


class NewTopic(NamedTuple):
    name: str
    partitions: int
    replicas: int  # or -1
    configs: Mapping[str, str]

    def having(self, configs: Mapping[str, str]) -> "NewTopic":
        return self._replace(configs={**self.configs, **configs})


class Creator:
    """Each method returns the broker's result for the topic, which may be an error."""

    def __init__(self, via: Connection, version: int | None = None) -> None:
        self._via, self._version = via, version

    async def ask(self, topic: NewTopic, *, validate_only: bool) -> Message:
        return await requests.create_topic(
            self._via, *topic, validate_only=validate_only, version=self._version
        )

    async def rehearse(self, topic: NewTopic) -> Message:
        """Has the configs checked and the defaults told. A broker charges the quota for that too."""
        result = await self.ask(topic._replace(partitions=min(topic.partitions, 1)), validate_only=True)
        if result.error_code == ErrorCode.policy_violation and topic.partitions > 1:  # it may be the count
            return await self.ask(topic, validate_only=True)
        return result

    async def create(
        self, topic: NewTopic, wishes: Mapping[str, str], *, validate_only: bool = False
    ) -> tuple[Message, dict[str, str]]:
        """With those of the further configs that the broker takes. Also returns the others."""
        result = await self.ask(topic.having(wishes), validate_only=validate_only)
        if result.error_code not in REFUSALS or not wishes:
            return result, {}
        refused = {}
        for key, value in wishes.items():
            if (trial := await self.rehearse(topic.having({key: value}))).error_code in REFUSALS:
                refused[key] = value
            elif trial.error_code:
                return trial, {}
        granted = {key: value for key, value in wishes.items() if key not in refused}
        return await self.ask(topic.having(granted), validate_only=validate_only), refused


class PatientCreator(Creator):
    """In kremap's own name. It finds the controller, and waits out the quota."""

    def __init__(self, cluster: Cluster, on_wait: OnWait = lambda name, seconds: None) -> None:
        self._cluster = cluster
        self._on_wait = on_wait

    async def ask(self, topic: NewTopic, *, validate_only: bool) -> Message:
        return await self._mutate(
            topic.name, lambda via: Creator(via).ask(topic, validate_only=validate_only)
        )

    async def delete(self, name: str, topic_id: UUID) -> Message:
        """By its id, so never a later topic of the same name."""

        async def ask(via: Connection) -> Message:
            if via.best_version(Api.DELETE_TOPICS) < _FIRST_DELETE_BY_ID:
                raise KafkaError(ErrorCode.unsupported_version, "the broker can't delete a topic by its id")
            request = {"topics": [{"name": None, "topic_id": topic_id}], "timeout": _TIMEOUT}
            return (await via.call(Api.DELETE_TOPICS, request, wait_ms=30_000)).responses[0]

        return await self._mutate(name, ask)

    async def _mutate(self, name: str, ask: Callable[[Connection], Awaitable[Message]]) -> Message:
        cluster, attempts = self._cluster, 0

        async def attempt() -> tuple[Message, int]:
            nonlocal attempts
            if (attempts := attempts + 1) > 1 or not cluster.live:
                await cluster.metadata([])
            is_elected = (await cluster.any_connection()).is_under_zookeeper
            via = await cluster.connection(cluster.controller if is_elected else min(cluster.live), "create")
            result = await ask(via)
            if throttle_ms := via.throttle_ms:
                via.close()  # the broker would read nothing from it for that long, which may be minutes
            if result.error_code == ErrorCode.not_controller:
                raise KafkaError(result.error_code)
            return result, throttle_ms

        while True:
            result, throttle_ms = await requests.retrying(cluster, [], attempt)
            if result.error_code != ErrorCode.throttling_quota_exceeded:
                return result
            until = now() + max(throttle_ms / 1000, 0.1)
            while (left := until - now()) > 0:
                self._on_wait(name, left)
                await asyncio.sleep(min(left, _PROGRESS_SECONDS))


def configs_of(result: Message, *, inherited: bool = False) -> dict[str, str]:
    """All that a new topic has, or those that are the broker's defaults. There are none unless it tells."""
    told = (each for each in getattr(result, "configs", None) or () if each.value is not None)
    return {
        each.name: each.value
        for each in told
        if not (inherited and each.config_source == requests.SET_ON_TOPIC)
    }
