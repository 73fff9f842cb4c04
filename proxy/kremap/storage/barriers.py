"""Barriers: waiting until logs hold all that was acknowledged so far.

The question goes out on a client's own connection, so the broker there also says whether it leads the
partition.
"""

from collections.abc import Collection, Mapping

from kremap.storage.lanes import Barrier, Fault, LaneLog
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.hints import Leader
from kremap.wire.list_offsets import Listed

_PATIENCE_SECONDS = 5  # for a ledger to catch up
_LEADER_MOVED = (ErrorCode.not_leader_or_follower, ErrorCode.fenced_leader_epoch)
# Clients know these only in some versions, or not as retriable.
_NOT_YET = (ErrorCode.offset_not_available, ErrorCode.leader_not_available, ErrorCode.replica_not_available)


async def run_barriers(
    cluster: Cluster, via: Connection, logs: Collection[LaneLog]
) -> dict[LaneLog, Barrier | Fault]:
    if not logs:
        return {}
    for log in logs:
        log.use()
    generations = {log: log.generation for log in logs}
    answers = await ask_offsets(cluster, via, dict.fromkeys(logs, requests.LATEST))
    deadline = now() + _PATIENCE_SECONDS
    results: dict[LaneLog, Barrier | Fault] = {}
    for log, generation in generations.items():
        if (answer := answers[log.place]).error_code in _LEADER_MOVED:
            continue
        try:
            if answer.error_code:
                raise KafkaError(answer.error_code)
            log.note_leader_epoch(answer.leader_epoch)
            await log.reach(answer.offset, deadline)
            results[log] = Barrier(generation, answer.leader_epoch)
        except KafkaError as error:
            code = ErrorCode.not_leader_or_follower if error.code in _NOT_YET else error.code
            results[log] = Fault(code, error.message)
    if misdirected := generations.keys() - results.keys():
        has_pools = any(log.is_pool for log in misdirected)
        await cluster.describe(
            {log.place.topic for log in misdirected}, await cluster.as_proxy(via) if has_pools else via
        )
    return results | {
        log: Fault(ErrorCode.not_leader_or_follower, leader=_hint(cluster, log)) for log in misdirected
    }


async def ask_offsets(
    cluster: Cluster, via: Connection, times: Mapping[LaneLog, int]
) -> dict[TopicPartition, Listed]:
    """At a client's broker: as that client, but for pools."""
    by_asker = requests.grouped((log.is_pool and via.is_clients_own, log) for log in times)
    answers: dict[TopicPartition, Listed] = {}
    for is_proxy, logs in by_asker.items():
        asker = await cluster.as_proxy(via) if is_proxy else via
        answers |= await requests.ask_offsets(asker, {log.place: times[log] for log in logs})
    return answers


def check_epoch(cluster: Cluster, log: LaneLog, barrier: Barrier, epoch: int) -> Fault | None:
    """Compares the leader epoch that a client knows with that at a barrier."""
    if epoch in (-1, barrier.leader_epoch):
        return None
    if epoch > barrier.leader_epoch:
        return Fault(ErrorCode.unknown_leader_epoch)
    return Fault(ErrorCode.fenced_leader_epoch, leader=_hint(cluster, log))


def _hint(cluster: Cluster, log: LaneLog) -> Leader | None:
    leader = cluster.leader(log.place)
    return leader if leader.broker_id >= 0 else None
