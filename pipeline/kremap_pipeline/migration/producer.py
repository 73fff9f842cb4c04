"""The producer that a transactional id stands for. Claiming it fences whoever had it before."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from kremap.log.commits import Commit
from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.upstream.coordinators import GROUP, TRANSACTION
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message
from kremap_pipeline.migration.task import Superseded

# The first transaction protocol, which every broker has, and which keeps the epoch from one to the next.
_VERSION = 3
_TIMEOUT = timedelta(seconds=60)
_FENCED = (ErrorCode.producer_fenced, ErrorCode.invalid_producer_epoch)


def transactional_id(*parts: object) -> str:
    """All of a job's begin alike, so that one prefixed ACL covers them."""
    return "-".join(map(str, ("kremap", *parts)))


def check(code: int, doing: str, detail: str | None = None) -> None:
    if code in _FENCED:
        raise Superseded(f"{doing}: another job is at the same work")
    requests.check(code, doing, detail)


async def write_fenced(cluster: Cluster, place: TopicPartition, batch: bytes) -> int:
    """A batch under a claimed producer, outside any transaction. Returns its offset."""
    try:
        return await requests.retrying(cluster, [place], lambda: requests.write(cluster, place, [batch]))
    except KafkaError as error:
        if error.code == ErrorCode.invalid_producer_epoch:
            check(error.code, f"writing to {place.topic}")
        raise


@dataclass
class Producer:
    cluster: Cluster
    name: str
    id: int = -1
    epoch: int = -1

    @classmethod
    async def claim(cls, cluster: Cluster, name: str) -> Self:
        """A transaction that the forerunner left open is aborted first."""
        producer = cls(cluster, name)
        answer = await producer._call(Api.INIT_PRODUCER_ID, {"transaction_timeout": _TIMEOUT})
        producer.id, producer.epoch = answer.producer_id, answer.producer_epoch
        return producer

    async def add_partition(self, place: TopicPartition) -> None:
        fields = self._identity | {"topics": [{"name": place.topic, "partitions": [place.partition]}]}
        await self._call(
            Api.ADD_PARTITIONS_TO_TXN,
            {f"v3_and_below_{key}": value for key, value in fields.items()},
            lambda answer: (
                row.partition_error_code
                for row in answer.results_by_topic_v3_and_below[0].results_by_partition
            ),
        )

    async def commit_offsets(self, group: str, topic: str, commits: Mapping[int, Commit]) -> None:
        """In a transaction, the broker takes a commit from outside a group even while that has members."""
        await self._call(Api.ADD_OFFSETS_TO_TXN, {"group_id": group})
        rows = [
            {
                "partition_index": index,
                "committed_offset": commit.offset,
                "committed_metadata": commit.metadata,
            }
            for index, commit in commits.items()
        ]
        await self._call(
            Api.TXN_OFFSET_COMMIT,
            {"group_id": group, "topics": [{"name": topic, "partitions": rows}]},
            lambda answer: (row.error_code for row in answer.topics[0].partitions),
        )

    async def end(self, *, commit: bool) -> None:
        """Returns once the markers are written: until then, the coordinator refuses a repeated request."""
        for _ in range(2):
            await self._call(Api.END_TXN, {"committed": commit})

    @property
    def _identity(self) -> dict[str, Any]:
        return {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}

    async def _call(
        self,
        api: Api,
        fields: dict[str, Any],
        errors: Callable[[Message], Iterable[int]] = lambda answer: [answer.error_code],
    ) -> Message:
        key = (fields["group_id"], GROUP) if api is Api.TXN_OFFSET_COMMIT else (self.name, TRANSACTION)
        doing = (
            f"committing for the group {fields['group_id']}" if "group_id" in fields else f"using {self.name}"
        )

        async def attempt() -> Message:
            connection = await coordinators.coordinator(self.cluster, *key)
            answer = await connection.call(api, self._identity | fields, _VERSION)
            for code in errors(answer):
                if code == ErrorCode.concurrent_transactions:
                    raise KafkaError(ErrorCode.coordinator_load_in_progress, f"{self.name} stays busy")
                check(code, doing)
            return answer

        return await requests.retrying(self.cluster, [], attempt)
