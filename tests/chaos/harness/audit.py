"""The last reads, once the faults and the writers have stopped."""

import time
from contextlib import closing, suppress

from confluent_kafka import KafkaError, TopicPartition

from kremap.demo.local import LOOPBACK
from kremap.wire.errors import is_retriable
from tests.chaos.harness.accounts import LoggedIn
from tests.chaos.harness.history import Stored, name_in
from tests.support.batches import records_in
from tests.support.raw import LATEST, next_offset
from tests.support.waiting import eventually

_READ_SECONDS = 300


def read_committed(consumer, topic, partitions):
    """(record, partition, offset) for all of a topic. The consumer must have `enable.partition.eof`."""
    unfinished, deadline = set(partitions), time.monotonic() + _READ_SECONDS
    with closing(consumer):
        consumer.assign([TopicPartition(topic, each, 0) for each in partitions])
        while unfinished:
            assert time.monotonic() < deadline, f"partitions {unfinished} of {topic} can't be read to the end"
            for message in consumer.consume(1000, 0.1):
                if not message.error():
                    yield name_in(message.value()), message.partition(), message.offset()
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    unfinished.discard(message.partition())


def _ask(replica, topic, partition, question):
    """The first row without an error that the partition's leader gives through this replica."""

    def attempt():
        with suppress(OSError), LoggedIn(replica.bootstrap) as bootstrap:
            leaders = {row.partition_index: row.leader_id for row in bootstrap.topic(topic).partitions}
            if leaders.get(partition, -1) > 0:
                with LoggedIn(f"{LOOPBACK}:{replica.port + leaders[partition]}") as leader:
                    row = question(leader)[partition]
                assert not row.error_code or is_retriable(row.error_code), row
                return not row.error_code and row
        return None

    return eventually(attempt)


def await_stable(replica, topic, partition):
    """The partition's end, once the markers of all its transactions have landed."""

    def end(*, committed):
        def question(leader):
            return leader.list_offsets(topic, {partition: LATEST}, committed=committed)

        return _ask(replica, topic, partition, question).offset

    latest = end(committed=False)
    eventually(lambda: end(committed=True) >= latest)
    return latest


def read_stored(replica, topic, partition):
    offset, end = 0, await_stable(replica, topic, partition)
    while offset < end:
        row = _ask(replica, topic, partition, lambda leader, at=offset: leader.fetch(topic, {partition: at}))
        assert row.records, f"nothing at offset {offset} of partition {partition}, which ends at {end}"
        for record in records_in(row.records):
            yield Stored(replica.bootstrap, name_in(record.value), partition, record.offset)
        offset = next_offset(row.records)
