"""Compacted topics in pools, with the broker's cleaner at work."""

import random
import time

import pytest

from kremap.log.directory import lanes_of
from kremap.log.run_format import prefix_of
from kremap.upstream.tasks import wall_ms
from kremap.wire.errors import ErrorCode
from tests.pipeline.moves import contents
from tests.support.batches import CODECS, SOME_TIME, batch, batches_in
from tests.support.proxies import unique
from tests.support.raw import EARLIEST, Raw
from tests.support.registry import read_state, write_state
from tests.support.tables import COMPACT, EAGER, await_cleaning, put, read_to_end, table_of
from tests.support.transactions import Transactional
from tests.support.waiting import eventually


@pytest.fixture
def topic(client):
    """Partitions 0 and 4 share a physical one."""
    return client.create(unique("pooled"), 6, COMPACT)


class Writer:
    """Idempotent. It tries again while a replica that the cleaner has overtaken loads its partition."""

    def __init__(self, connection):
        self._connection, self._producer, self._sequences = connection, connection.new_producer(), {}

    def write(self, topic, partition, values, **options):
        sequence = self._sequences.get((topic, partition), 0)
        self._sequences[topic, partition] = sequence + len(values)
        data = batch(values, producer=self._producer, sequence=sequence, **options)
        return eventually(
            lambda: (
                not (row := self._connection.produce(topic, {partition: data})[partition]).error_code and row
            )
        ).base_offset


def test_each_key_ends_as_in_a_real_topic_and_at_its_acknowledged_offset(client, other, direct, topic):
    real, draw, acknowledged = direct.create(unique("real"), 6, EAGER), random.Random(1), {}
    writers = {topic: [Writer(client), Writer(other)], real: [Writer(direct)] * 2}
    transactional = {
        topic: Transactional(lambda: client, unique("writer"), protocol=2),
        real: Transactional(lambda: direct, unique("writer"), protocol=1),
    }
    for number in range(240):
        partition, count = draw.choice([0, 1, 4]), draw.randint(1, 6)
        values = [None if draw.random() < 0.2 else draw.randbytes(draw.randrange(3000)) for _ in range(count)]
        times = [SOME_TIME + 10 * number + each for each in draw.sample(range(10), count)]
        options = {
            "keys": [b"k" * draw.randrange(12) for _ in values],
            "times": times,
            "codec": draw.choice([*CODECS]),
        }
        options["headers"], kind = (
            [("h", None), ("", b"%d" % number)][: draw.randrange(3)],
            draw.randrange(12),
        )
        for name in (real, topic):
            if kind < 2:
                offset = (
                    transactional[name].produce(name, {partition: values}, **options)[partition].base_offset
                )
                assert not transactional[name].end(commit=bool(kind))
            else:
                offset = writers[name][kind % 2].write(name, partition, values, **options)
        acknowledged |= {time_ms: offset + index for index, time_ms in enumerate(times)}

    expected = {index: table_of(its) for index, (_, _, its) in contents(direct, real).items()}
    expected = {
        index: {key: each._replace(offset=acknowledged[each.timestamp]) for key, each in its.items()}
        for index, its in expected.items()
    }
    for replica in (client, other):
        assert {index: table_of(read_to_end(replica, topic, index)) for index in range(6)} == expected
    live = sum(map(len, expected.values()))
    await_cleaning(
        direct,
        "tables",
        lambda stored: (
            sum(each.timestamp in acknowledged and bool(prefix_of(each.key)) for each in stored) == live
        ),
    )
    for replica in (client, other):
        eventually(
            lambda replica=replica: sum(len(read_to_end(replica, topic, index)) for index in range(6)) == live
        )
        assert {index: table_of(read_to_end(replica, topic, index)) for index in range(6)} == expected


def test_nothing_goes_back_when_the_cleaner_gets_there_first(proxy, second, client, direct, topic):
    producer = client.new_producer()
    sent = [batch([b"v%d" % each], key=b"k", producer=producer, sequence=each) for each in range(8)]
    offsets = [client.write(topic, 1, each) for each in sent]
    put(client, topic, 0, {b"gone": b"v"})
    put(client, topic, 0, {b"gone": None})
    aborting = Transactional(lambda: client, unique("writer"), protocol=1)
    for commits in (True, False):
        aborting.produce(topic, {2: [b"kept" if commits else b"aborted"]}, key=b"k")
        assert not aborting.end(commit=commits)
    ends = {index: client.offset(topic, index) for index in range(6)}

    proxy.kill(), second.kill()
    await_cleaning(
        direct,
        "tables",
        lambda stored: not any(each.value == b"aborted" or each.key.endswith(b"gone") for each in stored),
    )
    state = read_state(direct)
    write_state(direct, *(each for saved in state.ledgers.values() for each in saved.tombstones()))
    proxy.start(), second.start()
    with Raw(proxy.bootstrap) as connection, Raw(second.bootstrap) as other:
        for replica in (connection, other):
            assert all(replica.offset(topic, index, committed=True) >= end for index, end in ends.items())
        aborting.connect = lambda: connection
        assert not aborting.produce(topic, {2: [b"later"]}, key=b"other")[2].error_code
        assert not aborting.end(commit=True)
        assert [each.value for each in read_to_end(other, topic, 2)] == [b"kept", b"later"]
        assert read_to_end(other, topic, 0) == read_to_end(other, topic, 5) == []
        assert [(each.offset, each.value) for each in read_to_end(other, topic, 1)] == [(offsets[-1], b"v7")]


@pytest.mark.soak
def test_the_last_five_batches_are_known_again_with_no_snapshot(proxy, second, client, direct):
    topic, producer = client.create(unique("calm"), 1, COMPACT), client.new_producer()
    assert not direct.set_config(
        "_kremap_pool.calm", min_compaction_lag_ms=0, segment_ms=200, min_cleanable_dirty_ratio=0.001
    ).error_code
    sent = [
        batch([b"old", b"v%d" % each], key=b"k", producer=producer, sequence=2 * each) for each in range(13)
    ]
    offsets = [client.write(topic, 0, each) for each in sent[:-2]]
    proxy.stop(), second.stop(), proxy.start()  # so that the slots come from a snapshot
    with Raw(proxy.bootstrap) as connection:
        offsets += [connection.write(topic, 0, each) for each in sent[-2:]]
    proxy.kill()
    await_cleaning(direct, "calm", lambda stored: not any(each.value == b"old" for each in stored))
    assert not direct.set_config("_kremap_pool.calm", min_compaction_lag_ms=3_600_000).error_code
    write_state(
        direct, *(each for saved in read_state(direct).ledgers.values() for each in saved.tombstones())
    )
    proxy.start(), second.start()
    with Raw(proxy.bootstrap) as connection:
        assert [connection.write(topic, 0, each) for each in sent[-5:]] == offsets[-5:]
        assert [(each.offset, each.value) for each in read_to_end(connection, topic, 0)] == [
            (offsets[-1] + 1, b"v12")
        ]


def test_a_lane_has_its_own_end_and_last_stable_offset(client, other):
    topic = client.create(unique("calm"), 4, COMPACT)
    offset = put(client, topic, 0, {b"a": b"1", b"b": b"2"})
    writer = Transactional(lambda: client, unique("writer"), protocol=2)
    put(client, topic, 2, {b"a": b"before"})
    writer.produce(topic, {2: [b"open"]}, key=b"a")
    for _ in range(20):
        put(client, topic, 0, {b"c": bytes(10_000)})
    assert offset < 3 and other.offset(topic, 1) == other.offset(topic, 1, EARLIEST) == 0
    assert len(read_to_end(other, topic, 0)) == 22
    assert [each.value for each in other.read(topic, 2, committed=True)] == [b"before"]
    assert not writer.end(commit=True)
    assert [each.value for each in read_to_end(other, topic, 2)] == [b"before", b"open"]


def test_times_codecs_and_growth(client, other):
    topic = client.create(unique("calm"), 1, COMPACT)
    offsets = [
        put(client, topic, 0, {b"k": b"v" * 99}, codec=codec, times=[SOME_TIME + at])
        for at, codec in enumerate(CODECS)
    ]
    served = [
        each for each in batches_in(client.fetch(topic, {0: 0})[0].records) if not each.is_control_batch
    ]
    assert [each.compression_type for each in served] == list(CODECS.values())
    assert other.offset(topic, 0, SOME_TIME + 3) == offsets[3]
    assert not client.grow(topic, 3).error_code
    assert not client.set_config(topic, message_timestamp_type="LogAppendTime").error_code
    row = other.produce(topic, {2: batch([b"a", b"b"], key=b"k")})[2]
    (found,) = (each for each in batches_in(client.fetch(topic, {2: row.base_offset})[2].records))
    assert (found.timestamp_type, [each.timestamp for each in found]) == (
        1,
        [row.log_append_time] * 2,
    )


def test_bad_input_gets_kafkas_error_and_stores_nothing(client, direct):
    topic, real = client.create(unique("calm"), 1, COMPACT), direct.create(unique("real"), 1, COMPACT)
    for name in (topic, real):
        assert (
            client.produce(name, {0: batch([b"v", b"v"], keys=[b"k", None])})[0].error_code
            == ErrorCode.invalid_record
        )
        assert client.delete_records(name, {0: 0})[0].error_code == ErrorCode.policy_violation
    for data, error in (
        (batch([bytes(2**20)] * 17, key=b"k", codec="zstd"), ErrorCode.message_too_large),
        (batch([b"v"], key=b"k", times=[-2]), ErrorCode.invalid_timestamp),
    ):
        assert client.produce(topic, {0: data})[0].error_code == error
    for policy in ("delete", "compact,delete"):
        refusal = client.set_config(topic, cleanup_policy=policy)
        assert refusal.error_code == ErrorCode.policy_violation and "migrate it" in refusal.error_message
    assert "is too full" in client.try_create(unique("calm"), 65, COMPACT).error_message
    assert "it has cleanup.policy=compact" in client.try_create(unique("calm"), 1).error_message
    assert client.offset(topic, 0) == 0
    assert (
        client.write(topic, 0, batch([b""] * 80_000, key=b"")) < 3
    )  # most of the limit, and three times that


def test_a_deleted_topic_leaves_no_key(client, direct, topic):
    neighbour = client.create(unique("pooled"), 4, COMPACT)
    for name, index in [(topic, each) for each in range(6)] + [(neighbour, 0)]:
        put(client, name, index, {b"%d" % each: b"v" for each in range(50)})
    lanes = set(lanes_of(read_state(direct).named(topic)[0]))
    assert not client.delete(topic).error_code
    await_cleaning(
        direct,
        "tables",
        lambda stored: not any((prefix_of(each.key) or (0, -1))[1] in lanes for each in stored),
    )
    assert len(read_to_end(client, neighbour, 0)) == 50
    assert read_to_end(client, client.create(topic, 1, COMPACT), 0) == []


def test_retention_puts_only_a_reader_that_missed_a_record_out_of_range(client, other, direct):
    topic = client.create(unique("pooled"), 2, {"cleanup.policy": "compact,delete", "retention.ms": 3000})

    def write(partition):
        return put(client, topic, partition, {unique("key").encode(): b"v"}, times=[wall_ms()])

    missed = write(0)
    caught_up = write(0) + 1
    for _ in range(10):
        write(1)
    eventually(lambda: other.offset(topic, 0, EARLIEST))
    later = write(0)
    time.sleep(1.5)  # for another sweep
    assert other.fetch(topic, {0: missed})[0].error_code == ErrorCode.offset_out_of_range
    assert [each.offset for each in read_to_end(other, topic, 0, caught_up)] == [later]
    eventually(lambda: direct.offset("_kremap_pool.windows", 0, EARLIEST) > later)
    assert other.offset(topic, 0, EARLIEST) == other.offset(topic, 0) == later + 1


@pytest.mark.soak
def test_the_commands_know_compacted_pools(proxy, client, direct):
    for application in ("one", "two"):
        client.create(f"pooled-{application}-KSTREAM-MAP-0000000001-repartition", 1)
    configs = direct.configs("_kremap_pool.calm")
    assert (configs["max.message.bytes"], configs["delete.retention.ms"]) == (
        str(3 * 1048588 + 1024),
        "86700000",
    )
    assert "compact,delete" in proxy.command("status", "--seconds", "1").stdout
    report = proxy.command("doctor").stdout
    assert "_kremap_pool.tables: has min.compaction.lag.ms=0, under an hour" in report
    assert "_kremap_pool.shared: holds the repartition topics of pooled-one, pooled-two" in report
    assert "fail" not in report
    assert "configured" not in proxy.command("provision").stdout
