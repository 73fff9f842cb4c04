"""librdkafka's transactional producer, at its defaults, outlives the loss of all its connections."""

from concurrent.futures import Future
from contextlib import ExitStack
from threading import Thread

from confluent_kafka import Consumer, Producer, TopicPartition

from kremap.wire.api import Api
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.transactions import Transactional


def within(seconds, call, *arguments):
    """The call that hangs ignores its own timeout."""
    result = Future()

    def run():
        try:
            result.set_result(call(*arguments))
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return result.result(seconds)


def test_offsets_are_sent_after_the_proxy_restarts_in_mid_transaction(kafka):
    with Proxy(kafka) as proxy:
        with Raw(proxy.bootstrap) as client:
            topic, group = client.create(unique("x2"), 4), unique("group")
        consumer = Consumer({"bootstrap.servers": proxy.bootstrap, "group.id": group})
        membership = consumer.consumer_group_metadata()
        consumer.close()
        producer = Producer({"bootstrap.servers": proxy.bootstrap, "transactional.id": unique("writer")})
        producer.init_transactions(60)

        for offset in (1, 2):  # the first makes it remember the group's coordinator
            producer.begin_transaction()
            producer.produce(topic, b"%d" % offset, partition=2)
            assert producer.flush(60) == 0
            if offset == 2:
                proxy.restart()
            within(45, producer.send_offsets_to_transaction, [TopicPartition(topic, 2, offset)], membership)
            producer.commit_transaction(60)

        with Raw(proxy.bootstrap) as client:
            assert client.committed(group, topic, [2])[2].committed_offset == 2
            assert [each.value for each in client.read(topic, 2)] == [b"1", b"2"]


def test_only_a_librdkafka_that_commits_no_offsets_loses_its_connection(proxy, client):
    topic = client.create(unique("x2"), 4)

    def connect(software):
        connection = stack.enter_context(Raw(proxy.bootstrap))
        connection.call(Api.API_VERSIONS, 3, client_software_name=software, client_software_version="2.16.2")
        return connection

    def add_offsets(connection):
        """Returns the producer's identity."""
        name = unique("writer")
        producer_id, epoch = Transactional(lambda: client, name, protocol=1).producer
        identity = {"transactional_id": name, "producer_id": producer_id, "producer_epoch": epoch}
        assert not connection.call(Api.ADD_OFFSETS_TO_TXN, 0, group_id="readers", **identity).error_code
        return identity

    with ExitStack() as stack:
        client.coordinator("readers").close()
        java, healthy, other, hung = map(connect, ["apache-kafka-java", *["librdkafka"] * 3])
        add_offsets(java)
        rows = [
            {
                "name": topic,
                "partitions": [{"partition_index": 0, "committed_offset": 1, "committed_metadata": ""}],
            }
        ]
        other.call(Api.TXN_OFFSET_COMMIT, 3, group_id="readers", topics=rows, **add_offsets(healthy))
        identity = add_offsets(hung)

        assert hung.is_closed()
        assert all(each.brokers() for each in (java, healthy, other))
        assert not client.call(Api.END_TXN, 3, committed=True, **identity).error_code
