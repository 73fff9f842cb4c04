"""Old offsets: beyond the cache, after retention, and after the proxy has lost track."""

import random
import time

import pytest

from kremap.demo.local import LocalKafka
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import SOME_TIME, batch, records_in
from tests.support.proxies import Proxy, unique
from tests.support.raw import EARLIEST, Raw, ms
from tests.support.registry import read_state
from tests.support.waiting import eventually


def value(partition, offset, size=0):
    return b"%d@%d" % (partition, offset) + bytes(size)


class Filler:
    """Writes records that say where they belong."""

    def __init__(self, topic, size=0):
        self.topic, self.size, self.ends = topic, size, {}

    def write(self, client, *partitions, count=3, at=SOME_TIME):
        starts = {index: self.ends.get(index, 0) for index in partitions}
        batches = {
            index: batch([value(index, start + each, self.size) for each in range(count)], times=[at] * count)
            for index, start in starts.items()
        }
        assert {
            index: row.base_offset for index, row in client.produce(self.topic, batches).items()
        } == starts
        self.ends |= {index: start + count for index, start in starts.items()}

    def check(self, client, partition, earliest=0):
        assert client.offset(self.topic, partition, EARLIEST) == earliest
        expected = [
            (each, value(partition, each, self.size)) for each in range(earliest, self.ends[partition])
        ]
        assert [
            (each.offset, each.value) for each in client.read(self.topic, partition, earliest)
        ] == expected
        assert (
            client.fetch(self.topic, {partition: earliest - 1})[partition].error_code
            == ErrorCode.offset_out_of_range
        )


def test_any_old_offset_is_served_from_a_cache_far_smaller_than_the_log(kafka):
    draw = random.Random(1)
    with Proxy(kafka, cache={"max_bytes": "200KiB"}) as proxy:
        with Raw(proxy.bootstrap) as client:
            filler = Filler(client.create(unique("x5"), 5), size=5000)
            for round_ in range(800):  # 40 MB; partition 4 is written only three times
                filler.write(
                    client, *draw.sample(range(4), 3), *[4] * (round_ in (3, 400, 790)), at=SOME_TIME + round_
                )
        proxy.restart()
        with Raw(proxy.bootstrap) as client:
            filler.check(client, 4)
            assert proxy.metric("fetched_bytes_total") < 50 * 2**20
            for _ in range(60):
                partition = draw.randrange(5)
                offset = draw.randrange(filler.ends[partition])
                served = records_in(
                    client.fetch(filler.topic, {partition: offset}, partition_bytes=1)[partition].records
                )
                assert (offset, value(partition, offset, 5000)) in [
                    (each.offset, each.value) for each in served
                ]
            assert client.offset(filler.topic, 4, SOME_TIME + 4) == 3
            filler.check(client, 1)
            assert proxy.metric("cache_bytes") <= 200 * 1024


def test_a_session_replays_more_physical_partitions_than_are_loaded_at_once(kafka):
    with Proxy(kafka, cache={"max_bytes": "200KiB"}) as proxy, Raw(proxy.bootstrap) as client:
        filler = Filler(client.create(unique("x2"), 80), size=5000)
        for _ in range(6):
            filler.write(client, *range(80))
        seen, moved, session, epoch = {index: [] for index in range(80)}, dict.fromkeys(range(80), 0), 0, 0
        while any(len(seen[index]) < end for index, end in filler.ends.items()):
            asked = {"session_id": session, "session_epoch": epoch, "partition_bytes": 20_000}
            response = client.receive(client.send_fetch({filler.topic: moved}, **asked))
            moved, session, epoch = {}, response.session_id, epoch + 1
            for row in (row for topic in response.responses for row in topic.partitions if row.records):
                seen[row.partition_index] += [each.value for each in records_in(row.records)]
                moved[row.partition_index] = len(seen[row.partition_index])
            assert moved, "a response was empty while lanes had more"
        assert seen == {index: [value(index, each, 5000) for each in range(18)] for index in range(80)}


def test_a_quiet_lane_is_read_without_reading_the_whole_log(kafka):
    with Proxy(kafka, cache={"max_bytes": "1MiB"}) as proxy:
        with Raw(proxy.bootstrap) as client:
            filler = Filler(client.create(unique("x2"), 2), size=30_000)
            for round_ in range(600):  # 54 MB
                filler.write(client, 0, *[1] * (round_ in (0, 599)))
        proxy.stop()
        proxy.start()
        with Raw(proxy.bootstrap) as client:
            filler.check(client, 1)
        assert proxy.metric("cache_misses_total") < 15
        assert proxy.metric("physical_records_total", topic=filler.topic, direction="in") == 0, (
            "nothing is replayed"
        )


@pytest.mark.parametrize("restart", ["never", "gracefully", "killed"])
def test_offsets_stay_right_when_the_log_start_moves_even_into_a_batch(kafka, direct, restart):
    with Proxy(kafka) as proxy:
        with Raw(proxy.bootstrap) as client:
            filler = Filler(client.create(unique("x3"), 3), size=40_000)
            for _ in range(10):
                filler.write(client, 0, 1, 2)
            # Each physical batch is a waypoint and three entries. This cuts the fifth after its first entry.
            assert direct.offset(filler.topic, 0) == 40
            direct.delete_records(filler.topic, {0: 18})
        if restart != "never":
            proxy.stop() if restart == "gracefully" else proxy.kill()
            proxy.start()
        with Raw(proxy.bootstrap) as client:
            for partition, earliest in enumerate([15, 12, 12]):
                filler.check(client, partition, earliest)
            assert client.offset(filler.topic, 0, 0) == 15
            filler.write(client, 0, 1, 2)


def test_offsets_go_on_after_retention_has_deleted_everything(kafka, direct):
    with Proxy(kafka) as proxy:
        with Raw(proxy.bootstrap) as client:
            filler = Filler(client.create(unique("x2"), 4))
            for _ in range(5):
                filler.write(client, 0, 2, 3)
            filler.write(client, 2)
            topic_id = client.topic(filler.topic).topic_id
        eventually(
            lambda: (
                saved_positions(direct, topic_id)
                == {index: direct.offset(filler.topic, index) for index in (0, 1)}
            )
        )
        proxy.kill()
        direct.set_config(filler.topic, retention_ms=1)
        eventually(
            lambda: all(
                direct.offset(filler.topic, index, EARLIEST) == direct.offset(filler.topic, index)
                for index in (0, 1)
            )
        )
        direct.set_config(filler.topic, retention_ms=-1)
        proxy.start()
        with Raw(proxy.bootstrap) as client:
            assert [client.offset(filler.topic, index, EARLIEST) for index in range(4)] == [15, 0, 18, 15]
            filler.write(client, 0, 1, 2, 3, at=int(time.time() * 1000))
            assert filler.ends == {0: 18, 1: 3, 2: 21, 3: 18}


def saved_positions(direct, topic_id):
    ledgers = read_state(direct).ledgers
    return {index: saved.position for (owner, index), saved in ledgers.items() if owner == topic_id}


@pytest.fixture(scope="module")
def lone_kafka(kafka_version, broker_settings):
    """No other test's proxy counts its partitions, or needs its state topic."""
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


@pytest.mark.soak
def test_the_sweep_saves_what_a_crashed_replica_left(lone_kafka):
    with Proxy(lone_kafka) as proxy, Raw(lone_kafka.bootstrap) as direct:
        with Raw(proxy.bootstrap) as client:
            topic = client.create(unique("x2"), 2)
        proxy.restart()
        direct.write(topic, 0, batch([b"that no client of this replica asks for"]))
        eventually(lambda: saved_positions(direct, direct.topic(topic).topic_id) == {0: 1})


@pytest.mark.soak
def test_records_deleted_before_they_were_counted_refuse_the_partition_until_a_repair(lone_kafka):
    with Proxy(lone_kafka) as proxy, Raw(lone_kafka.bootstrap) as direct:
        with Raw(proxy.bootstrap) as client:
            filler = Filler(client.create(unique("x2"), 4))
            filler.write(client, 0, 1, 2)
        topic = filler.topic
        proxy.stop()
        lost = direct.write(topic, 0, batch([b"lost"]))
        direct.write(topic, 0, batch([b"left"]))
        direct.delete_records(topic, {0: lost + 1})
        proxy.start()
        with Raw(proxy.bootstrap) as client:
            rows = client.produce(topic, {1: batch([b"fine"]), 2: batch([b"refused"])})
            assert (rows[1].error_code, rows[2].error_code) == (0, ErrorCode.kafka_storage_error)
            assert client.fetch(topic, {0: 0})[0].error_code == ErrorCode.kafka_storage_error
            assert proxy.metric("partition_unavailable", topic=topic, partition="0", reason="uncounted") == 1
            assert "deleted before they were counted" in proxy.status()["refused"][0]["reason"]
            assert proxy.command("inspect", topic).returncode == 1

            asked = proxy.command("repair", topic)
            assert (asked.returncode, direct.offset(topic, 0)) == (1, lost + 2)
            assert "physical partition 0" in asked.stdout and "--yes" in asked.stderr
            assert proxy.command("repair", topic, "--yes").returncode == 0

            eventually(lambda: not client.list_offsets(topic, {0: EARLIEST})[0].error_code)
            earliest = client.offset(topic, 0, EARLIEST)
            assert earliest > 5 and client.offset(topic, 2) > 3, "past any offset that may have been used"
            assert client.write(topic, 0, batch([b"new"])) == earliest + 1
            assert proxy.metric("partition_unavailable") is None
        proxy.restart()
        with Raw(proxy.bootstrap) as client:
            assert [each.value for each in client.read(topic, 0, earliest)] == [b"left", b"new"]
        assert "Nothing to do" in proxy.command("repair", topic).stdout


def test_a_lost_state_topic_refuses_its_topics_until_a_repair_finds_them_again(lone_kafka):
    with Proxy(lone_kafka) as proxy, Raw(lone_kafka.bootstrap) as direct:
        with Raw(proxy.bootstrap) as client:
            filler = Filler(client.create(unique("block3"), 6), size=50_000)
            for _ in range(6):
                filler.write(client, 0, 1, 5)
            direct.delete_records(filler.topic, {0: 3})
            direct.call(Api.DELETE_TOPICS, 5, topic_names=["_kremap_state"], timeout=ms(30_000))
        eventually(lambda: "was lost" in proxy.log)
        with Raw(proxy.bootstrap) as client:
            assert client.topic(filler.topic).error_code == ErrorCode.invalid_topic_exception
            assert client.fetch(filler.topic, {0: 3})[0].records == b""
            assert "kremap repair" in client.produce(filler.topic, {0: batch([b"v"])})[0].error_message
            repaired = proxy.command("repair", filler.topic, "--yes")
            assert "again as 6 on 2, block" in repaired.stdout, repaired.stderr
            for partition, earliest in {0: 3, 1: 3, 5: 0}.items():
                filler.check(client, partition, earliest)
            filler.write(client, 0, 4, 5)


def test_a_truncated_log_is_refused_and_a_repair_never_gives_an_offset_out_twice(lone_kafka):
    with Proxy(lone_kafka) as proxy:
        with Raw(proxy.bootstrap) as client:
            filler = Filler(client.create(unique("x2"), 2))
            filler.write(client, 0, 1)
            (segment,) = (lone_kafka.directory / "1" / f"{filler.topic}-0").glob("*.log")
            kept_bytes = segment.stat().st_size
            filler.write(client, 0)
        lone_kafka.stop(1, gracefully=False)
        with segment.open("r+b") as file:  # as after a power cut, or an unclean election
            file.truncate(kept_bytes)
        lone_kafka.start(1)
        eventually(lambda: proxy.metric("partition_unavailable", topic=filler.topic, reason="truncated"))
        assert proxy.command("repair", filler.topic, "--yes").returncode == 0
        with Raw(proxy.bootstrap) as client:
            eventually(lambda: not client.list_offsets(filler.topic, {0: EARLIEST})[0].error_code)
            offset = client.write(filler.topic, 0, batch([b"new"]))
            assert offset >= 6
            assert [each.offset for each in client.read(filler.topic, 0)] == [0, 1, 2, offset]
