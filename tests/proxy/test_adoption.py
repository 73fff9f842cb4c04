"""One topic is adopted while clients write to it through the proxy."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from kremap.demo.local import LocalKafka
from tests.support.batches import batch, records_in
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.registry import read_state
from tests.support.transactions import Transactional
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def kafka(kafka_version, broker_settings):
    """No other test's proxy counts its partitions."""
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


@pytest.fixture(scope="module")
def proxy(kafka):
    with Proxy(kafka, {"old-.*": {"compression_ratio": 2}}) as started:
        yield started


def transact(proxy, topic, stopping):
    """The offset of each record that was acknowledged and committed."""
    acknowledged = {}
    with Raw(proxy.bootstrap) as connection:
        writer = Transactional(lambda: connection, unique("txn"), protocol=2)
        while not stopping.wait(0.01):
            value = b"%d" % len(acknowledged)
            if not (row := writer.produce(topic, {0: [value]})[0]).error_code:
                assert not writer.end(commit=True)
                acknowledged[value] = row.base_offset
    return acknowledged


@pytest.fixture(scope="module")
def adopted(kafka, proxy):
    with Raw(kafka.bootstrap) as direct, Raw(proxy.bootstrap) as client, ThreadPoolExecutor(1) as pool:
        topic, producer, stopping = direct.create(unique("old"), 3), direct.new_producer(), threading.Event()
        for partition in (1, 2):
            for sequence in (0, 3, 6):
                direct.write(
                    topic, partition, last := batch([b"v"] * 3, producer=producer, sequence=sequence)
                )
        direct.coordinator("any").close()
        for number in range(50):  # which take a while to copy
            eventually(lambda number=number: direct.commit(f"group-{number}", topic, {1: number}) == {1: 0})
        writing = pool.submit(transact, proxy, topic, stopping)
        try:
            assert proxy.command("adopt", topic, "--yes").returncode == 0
            end = client.offset(topic, 0)
            eventually(lambda: client.offset(topic, 0) > end + 5)
        finally:
            stopping.set()
        return SimpleNamespace(topic=topic, last=last, acknowledged=writing.result())


def test_each_record_lies_where_it_was_acknowledged_and_each_group_has_its_offset(adopted, client, direct):
    served = client.read(adopted.topic, 0, committed=True)
    assert [(each.value, each.offset) for each in served] == list(adopted.acknowledged.items())
    assert client.committed("group-49", adopted.topic, [1])[1].committed_offset == 49
    assert [each.phase for each in read_state(direct).registrations.values()] == ["live"]


def test_a_batch_that_is_sent_again_lands_once(adopted, client):
    assert (client.write(adopted.topic, 1, adopted.last), client.offset(adopted.topic, 1)) == (6, 9)


def test_a_batch_that_a_reader_began_in_the_middle_of_is_served_once(adopted, client):
    for start in (4, 0, 0):
        served = records_in(client.fetch(adopted.topic, {1: start})[1].records)
    assert [each.offset for each in served] == list(range(9))


def test_a_partition_goes_on_by_itself_after_retention_has_emptied_it_uncounted(adopted, proxy, direct):
    proxy.kill()
    direct.delete_records(adopted.topic, {2: direct.write(adopted.topic, 2, batch([b"uncounted"])) + 1})
    proxy.start()
    with Raw(proxy.bootstrap) as client:
        assert (
            eventually(lambda: max(client.produce(adopted.topic, {2: batch([b"v"])})[2].base_offset, 0)) > 9
        )
