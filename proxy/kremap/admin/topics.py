"""The broker's topics, through kafka-python's admin client."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import UUID

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource

from kremap.admin.clients import AdminError, Unreachable, open_client
from kremap.config import KafkaConfig
from kremap.log.headroom import MAX_MESSAGE_BYTES

_Answer = TypeVar("_Answer")


class AlreadyExists(AdminError):
    """Someone else created the topic first."""


@dataclass(frozen=True)
class Topic:
    name: str
    topic_id: UUID
    partitions: int
    replication_factor: int


@dataclass(frozen=True)
class Settings:
    """A topic's configs as they are in effect, and the size limit that it would have by default."""

    values: dict[str, str]
    default_limit: int | None
    overrides_limit: bool


class Topics:
    def __init__(self, admin: KafkaAdminClient, patience: float) -> None:
        self._admin = admin
        self._patience = patience

    def cluster_id(self) -> str:
        return str(self._admin.describe_cluster()["cluster_id"])

    def count_brokers(self) -> int:
        brokers = self._admin.describe_cluster()["brokers"]
        return sum(not broker.get("is_fenced") for broker in brokers)

    def find(self, name: str) -> Topic | None:
        (found,) = self._admin.describe_topics([name])
        if found["error_code"] == errors.UnknownTopicOrPartitionError.errno:
            return None
        _check(found, f"describe {name}")
        if not found.get("topic_id"):
            raise AdminError("the brokers report no topic ids; kremap needs Kafka 2.8 or later")
        partitions = found["partitions"]
        replicas = min(len(partition["replica_nodes"]) for partition in partitions)
        return Topic(name, UUID(str(found["topic_id"])), len(partitions), replicas)

    def rehearse(
        self, name: str, partitions: int, replicas: int | None, settings: Mapping[str, str]
    ) -> int | None:
        """Has the broker check a new topic without creating it. Returns its size limit, if told."""
        answer = self._create(name, partitions, replicas, settings, validate_only=True)
        limit = (answer.get("configs") or {}).get(MAX_MESSAGE_BYTES)
        return int(limit["value"]) if limit else None

    def create(self, name: str, partitions: int, replicas: int | None, settings: Mapping[str, str]) -> Topic:
        self._create(name, partitions, replicas, settings, validate_only=False)
        return self.wait_for(name)

    def wait_for(self, name: str) -> Topic:
        return self._patiently(lambda: self.find(name), f"{name} didn't appear in the brokers' metadata")

    def delete(self, topic: Topic) -> None:
        """Deletes by id, so never a later topic of the same name."""
        (answer,) = self._admin.delete_topics([topic.topic_id], raise_errors=False)["topics"]
        if answer["error_code"] != errors.UnknownTopicIdError.errno:
            _check(answer, f"delete {topic.name}")

    def end_offsets(self, topic: Topic) -> list[int]:
        """Waits until every partition has a leader that answers."""
        wanted = {TopicPartition(topic.name, index): OffsetSpec.LATEST for index in range(topic.partitions)}
        found = self._patiently(
            lambda: self._admin.list_partition_offsets(wanted),
            f"not every partition of {topic.name} answered",
        )
        return [found[partition].offset for partition in wanted]

    def settings(self, name: str) -> Settings:
        def describe() -> Any:  # kafka-python turns any error into an empty answer
            resources = [ConfigResource("TOPIC", name)]
            return self._admin.describe_configs(resources, True, "all")["topic"][name] or None

        described = self._patiently(describe, f"can't read the configs of {name} (it takes DescribeConfigs)")
        synonyms = described.get(MAX_MESSAGE_BYTES, {}).get("synonyms", ())
        defaults = (int(each["value"]) for each in synonyms if each["source"] != "DYNAMIC_TOPIC_CONFIG")
        return Settings(
            {key: each["value"] or "" for key, each in described.items()},
            next(defaults, None),
            any(each["source"] == "DYNAMIC_TOPIC_CONFIG" for each in synonyms),
        )

    def alter(self, name: str, settings: Mapping[str, str], *, validate_only: bool) -> None:
        resources = [ConfigResource("TOPIC", name, dict(settings))]
        answer = self._admin.alter_configs(resources, validate_only, raise_on_unknown=False)["topic"][name]
        if answer != "OK":
            raise AdminError(f"Kafka refused to change the configs of {name}: {answer}")

    def _create(
        self,
        name: str,
        partitions: int,
        replicas: int | None,
        settings: Mapping[str, str],
        *,
        validate_only: bool,
    ) -> Any:
        request = {
            name: {"num_partitions": partitions, "replication_factor": replicas or -1, "configs": settings}
        }
        (answer,) = self._admin.create_topics(request, validate_only=validate_only, raise_errors=False)[
            "topics"
        ]
        if answer["error_code"] == errors.TopicAlreadyExistsError.errno:
            raise AlreadyExists(f"{name} already exists")
        _check(answer, f"create {name}")
        return answer

    def _patiently(self, ask: Callable[[], _Answer | None], complaint: str) -> _Answer:
        """Asks until there is an answer: news of a topic takes a moment to reach every broker."""
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            try:
                if (answer := ask()) is not None:
                    return answer
            except (errors.RetriableError, errors.UnknownTopicOrPartitionError):
                pass
            time.sleep(0.1)
        raise AdminError(f"{complaint} within {self._patience:g} s")


@contextmanager
def open_topics(kafka: KafkaConfig) -> Iterator[Topics]:
    """Within the block, any error of kafka-python becomes an `AdminError`."""
    try:
        with open_client(KafkaAdminClient, kafka) as admin:
            yield Topics(admin, patience=kafka.request_timeout_ms / 1000)
    except (errors.RetriableError, errors.KafkaTimeoutError) as error:
        raise Unreachable(f"lost touch with Kafka: {error}") from None
    except errors.KafkaError as error:
        raise AdminError(f"Kafka refused a request: {error}") from None


def _check(answer: Mapping[str, Any], action: str) -> None:
    if code := answer["error_code"]:
        cause = answer.get("error_message") or errors.for_code(code).message
        raise AdminError(f"Kafka refused to {action}: {cause}")
