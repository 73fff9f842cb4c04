"""DeleteRecords, and the space that is given back."""

import random

import pytest

from kremap.wire.errors import ErrorCode
from tests.support.batches import SOME_TIME, batch
from tests.support.proxies import unique
from tests.support.raw import EARLIEST, Raw
from tests.support.registry import read_state, write_state
from tests.support.transactions import Transactional
from tests.support.waiting import eventually

LARGE = batch([bytes(50_000)] * 2)


def answers(connection, topic, offsets):
    return {
        index: (row.error_code, row.low_watermark)
        for index, row in connection.delete_records(topic, offsets).items()
    }


@pytest.mark.parametrize("prefix", ["x2", "pooled"])
def test_each_answer_is_a_real_topics(client, other, direct, prefix):
    topic, real, draw = client.create(unique(prefix), 4), direct.create(unique("real"), 4), random.Random(1)
    for number in range(60):
        data = batch([b"%d" % number] * 3, times=[SOME_TIME + 3 * number + each for each in range(3)])
        index, replica = draw.randrange(4), draw.choice([client, other])
        assert replica.write(topic, index, data) == direct.write(real, index, data)
        offsets = {draw.randint(-1, 4): draw.choice([-2, -1, *range(number)]) for _ in range(2)}
        assert answers(draw.choice([client, other]), topic, offsets) == answers(direct, real, offsets)
        for asked in (EARLIEST, SOME_TIME):
            assert replica.offset(topic, index, asked) == direct.offset(real, index, asked)
    for index in range(4):
        earliest = other.offset(topic, index, EARLIEST)
        assert other.read(topic, index, earliest) == direct.read(real, index, earliest)
        assert other.fetch(topic, {index: earliest - 1})[index].error_code == ErrorCode.offset_out_of_range


def test_a_slow_lane_pins_the_log_and_is_named_and_loses_nothing(proxy, client, direct):
    topic = client.create(unique("x3"), 3)
    for index in [0, 2] * 10 + [1] + [0, 2] * 30:
        client.write(topic, index, LARGE)
    client.delete_records(topic, {0: -1, 2: -1})
    assert 10 < eventually(lambda: direct.offset(topic, 0, EARLIEST)) <= 28
    assert 4e6 < eventually(lambda: proxy.metric("pinned_bytes", topic=topic, partition="1")) < 9e6
    assert len(client.read(topic, 1)) == 2

    end = direct.offset(topic, 0)
    client.delete_records(topic, {1: -1})
    eventually(lambda: direct.offset(topic, 0, EARLIEST) >= end)
    assert proxy.metric("pinned_bytes", topic=topic) is None


def test_no_cut_passes_an_open_transaction(client, direct):
    topic = client.create(unique("x2"), 2)
    for _ in range(20):
        client.write(topic, 0, LARGE)
    began, writer = direct.offset(topic, 0), Transactional(lambda: client, unique("writer"), protocol=2)
    writer.write(topic, 1, b"open")
    for _ in range(20):
        client.write(topic, 0, LARGE)
    client.delete_records(topic, {0: -1, 1: -1})
    assert eventually(lambda: direct.offset(topic, 0, EARLIEST)) <= began
    assert not writer.end(commit=False)
    eventually(lambda: direct.offset(topic, 0, EARLIEST) > began + 20)


def test_counters_and_floors_outlive_a_cut_a_crash_and_the_snapshot(proxy, second, client, direct):
    topic, producer = client.create(unique("x2"), 2), client.new_producer()
    for sequence in range(5):
        for index in range(2):
            client.write(topic, index, last := batch([b"v"], producer=producer, sequence=sequence))
    client.delete_records(topic, {0: -1, 1: -1})
    proxy.restart()
    with Raw(proxy.bootstrap) as connection:
        assert connection.offset(topic, 1, EARLIEST) == 5
        eventually(lambda: direct.offset(topic, 0, EARLIEST) >= 10)
        assert connection.write(topic, 1, last) == 4
    proxy.kill(), second.kill()
    write_state(direct, *read_state(direct).saved((direct.topic(topic).topic_id, 0)).tombstones())
    proxy.start(), second.start()
    with Raw(proxy.bootstrap) as connection:
        assert [connection.offset(topic, index, at) for index in range(2) for at in (EARLIEST, -1)] == [5] * 4
        assert connection.write(topic, 1, batch([b"v"], producer=producer, sequence=5)) == 5


def test_a_pattern_takes_a_repartition_topic_where_the_proxy_may_cut_it(client, direct):
    assert len(direct.topic(client.create(f"{unique('x2')}-repartition", 4)).partitions) == 2
