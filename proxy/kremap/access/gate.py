"""What one client connection must pass before the ledger answers it: barriers, and proof of its rights.

Both are asked on the client's own connection, so the broker there says whether it leads the partition and
whether this client may use it.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from kremap.control.routes import Remapped
from kremap.storage.packed import Partition
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import now
from kremap.wire import fetch, produce
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.hints import Leader
from kremap.wire.primitives import INT64_MAX

PATIENCE_SECONDS = 5  # for a ledger to catch up
_PROOF_SECONDS = 5
_LEADER_MOVED = (ErrorCode.not_leader_or_follower, ErrorCode.fenced_leader_epoch)
# Clients know these only in some versions, or not as retriable.
_NOT_YET = (ErrorCode.offset_not_available, ErrorCode.leader_not_available, ErrorCode.replica_not_available)


class Fault(NamedTuple):
    error: int
    message: str | None = None
    leader: Leader | None = None


class Gate:
    def __init__(self, upstream: Connection, cluster: Cluster) -> None:
        self.upstream = upstream
        self.cluster = cluster
        self._passed: dict[Partition, tuple[int, int]] = {}  # the generation, and the leader's epoch
        self._may_read_until: dict[Remapped, float] = {}
        self._may_write_until: dict[Remapped, float] = {}

    def is_open(self, partition: Partition) -> bool:
        passed = self._passed.get(partition)
        return passed is not None and passed[0] == partition.generation

    def leader_epoch(self, partition: Partition) -> int:
        return self._passed[partition][1]

    def check_epoch(self, partition: Partition, epoch: int) -> Fault | None:
        """Compares the leader epoch that a client knows with that at the last barrier."""
        current = self._passed[partition][1]
        if epoch < 0 or epoch == current:
            return None
        if epoch > current:
            return Fault(ErrorCode.unknown_leader_epoch)
        return Fault(ErrorCode.fenced_leader_epoch, leader=self.hint(partition))

    def shut(self, partition: Partition) -> None:
        self._passed.pop(partition, None)

    async def barrier(self, partitions: Collection[Partition]) -> dict[Partition, Fault]:
        """Waits until each ledger holds all that was acknowledged so far. Returns those that fail."""
        self._passed = {each: passed for each, passed in self._passed.items() if each.topic.is_current}
        for partition in partitions:
            partition.use()
        generations = [partition.generation for partition in partitions]
        answers = await requests.ask_offsets(
            self.upstream, {each.place: requests.LATEST for each in partitions}
        )
        deadline = now() + PATIENCE_SECONDS
        faults, misdirected = {}, []
        for partition, generation in zip(partitions, generations, strict=True):
            answer = answers[partition.place]
            self.shut(partition)
            if answer.error_code in _LEADER_MOVED:
                misdirected.append(partition)
            elif answer.error_code:
                faults[partition] = _fault(KafkaError(answer.error_code))
            else:
                partition.note_leader_epoch(answer.leader_epoch)
                try:
                    await partition.reach(answer.offset, deadline)
                    self._passed[partition] = generation, answer.leader_epoch
                except KafkaError as error:
                    faults[partition] = _fault(error)
        return faults | await self.redirect(misdirected)

    async def redirect(self, partitions: Collection[Partition]) -> dict[Partition, Fault]:
        """NOT_LEADER_OR_FOLLOWER for each, with the leader that this client's broker knows of."""
        if partitions:
            await self.cluster.describe({partition.place.topic for partition in partitions}, self.upstream)
        return {each: Fault(ErrorCode.not_leader_or_follower, leader=self.hint(each)) for each in partitions}

    def hint(self, partition: Partition) -> Leader | None:
        leader = self.cluster.leader(partition.place)
        return leader if leader.broker_id >= 0 else None

    def may_read(self, topic: Remapped) -> bool:
        return now() < self._may_read_until.get(topic, 0)

    async def prove_read(self, partitions: Iterable[Partition]) -> dict[Remapped, Fault]:
        """Has the broker check READ, by a fetch past the end of one partition of each topic."""
        version = min(self.upstream.best_version(Api.FETCH), fetch.FIRST_WITH_TOPIC_IDS - 1)
        probed = {each.place.topic: each for each in partitions}
        wanted = {
            name: [fetch.FetchPartition(each.place.partition, -1, INT64_MAX, -1, 1)]
            for name, each in probed.items()
        }
        response = await self.upstream.fetch(version, fetch.FetchRequest(list(wanted.items())))
        errors = {name: rows[0].error for name, rows in response.topics}
        faults = {}
        for name, partition in probed.items():
            error = errors.get(name, ErrorCode.not_leader_or_follower)
            # The broker checks the right before it looks at the partition.
            if error in (ErrorCode.offset_out_of_range, *_LEADER_MOVED) and name in errors:
                self._may_read_until[partition.topic] = now() + _PROOF_SECONDS
            else:
                faults[partition.topic] = _fault(KafkaError(error or ErrorCode.not_leader_or_follower))
        return faults

    def wrote(self, topic: Remapped) -> None:
        self._may_write_until[topic] = now() + _PROOF_SECONDS

    async def prove_write(self, topic: Remapped) -> Fault | None:
        """Has the broker check WRITE, by a write to a partition that doesn't exist."""
        if now() < self._may_write_until.get(topic, 0):
            return None
        version = min(self.upstream.best_version(Api.PRODUCE), produce.FIRST_WITH_TOPIC_IDS - 1)
        request = produce.ProduceRequest(None, 1, 0, [(topic.stored_name, [(2**31 - 1, [b""])])])
        (outcome,) = (await self.upstream.produce(version, request)).topics[0][1]
        if outcome.error != ErrorCode.unknown_topic_or_partition:
            return Fault(outcome.error)
        self.wrote(topic)
        return None


def _fault(error: KafkaError) -> Fault:
    return Fault(ErrorCode.not_leader_or_follower if error.code in _NOT_YET else error.code, error.message)
