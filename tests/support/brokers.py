"""What an operator, or bad luck, does to brokers."""

import os
import signal
from contextlib import contextmanager

from kremap.wire.api import Api
from tests.support.raw import Raw, ms
from tests.support.waiting import eventually


def move_leader(direct, topic, partition, to, among=(1, 2, 3)):
    replicas = [to, *(each for each in among if each != to)]
    rows = [{"partition_index": partition, "replicas": replicas}]
    direct.call(
        Api.ALTER_PARTITION_REASSIGNMENTS, 0, timeout=ms(30_000), topics=[{"name": topic, "partitions": rows}]
    )

    def has_moved():
        direct.call(
            Api.ELECT_LEADERS,
            2,
            topic_partitions=[{"topic": topic, "partitions": [partition]}],
            timeout=ms(30_000),
        )
        views = []
        for address in direct.brokers().values():
            with Raw(address) as broker:
                views += [
                    row.leader_id
                    for row in broker.topic(topic).partitions
                    if row.partition_index == partition
                ]
        return set(views) == {to}

    eventually(has_moved)


@contextmanager
def hung(cluster, broker):
    """Its sockets stay open, and take what fits in their buffers."""
    os.kill(cluster.process_id(broker), signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(cluster.process_id(broker), signal.SIGCONT)


def set_read_quota(direct, client_id, bytes_a_second):
    """None removes it."""
    change = {"key": "consumer_byte_rate", "value": bytes_a_second or 0.0, "remove": bytes_a_second is None}
    entry = {"entity": [{"entity_type": "client-id", "entity_name": client_id}], "ops": [change]}
    assert (
        not direct.call(Api.ALTER_CLIENT_QUOTAS, 1, entries=[entry], validate_only=False)
        .entries[0]
        .error_code
    )
