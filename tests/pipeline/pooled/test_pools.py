"""Into a pool, between pools and out again; and the jobs that read one with no proxy."""

import json

import pyarrow.dataset
import pytest

from kremap.config import load_config
from tests.clients.harness.topic import Topic
from tests.pipeline.frames import load, rows
from tests.pipeline.moves import commit, contents, positions, write_all_sorts
from tests.pipeline.test_migrate_live import move_under_load
from tests.support.batches import SOME_TIME, batch
from tests.support.proxies import unique
from tests.support.transactions import Transactional

CLASSIC = [("java", {}), ("librdkafka", {})]


def test_every_record_keeps_its_place_on_the_way_in_between_and_out(move, into, client, direct):
    config = {"retention.bytes": 10**8, "segment.ms": 7_200_000, "max.message.bytes": 50_000}
    topic, group = direct.create(unique("real"), 5, config), unique("group")
    write_all_sorts(client, neighbour := client.create(unique("pooled"), 4))
    write_all_sorts(client, topic)
    direct.write(topic, 4, batch([b"gone", b"too"]))
    direct.delete_records(topic, {0: 4, 4: 2})
    untouched, producer = contents(client, neighbour), client.new_producer()
    ways = into(topic, "shared"), into(topic, "other"), move(topic, 5, 5, physical_topic=None)

    for turn, moving in enumerate(ways):
        assert moving.run()["phase"] == "copying"
        assert moving.command("verify").exit_code == 0
        commit(client, group, topic, {0: 5, 3: turn}, "noted")
        last = batch([b"last"], producer=producer, sequence=turn)
        offset, before = client.write(topic, 1, last), contents(client, topic)

        assert moving.run("--cutover", "--drop-source")["dropped"]

        assert contents(client, topic) == before
        assert positions(client, group, topic) == {0: (5, "noted"), 3: (turn, "noted")}
        assert {key: str(value) for key, value in config.items()}.items() <= client.configs(topic).items()
        assert client.write(topic, 1, last) == offset
        assert bool(direct.topic(topic).error_code) == (moving is not ways[-1])
        write_all_sorts(client, topic, SOME_TIME + 1000 * (turn + 1))
    assert contents(direct, topic) == contents(client, topic)
    assert contents(client, neighbour) == untouched


def test_a_move_into_a_pool_is_aborted_or_rolled_back(into, client, direct):
    write_all_sorts(client, topic := direct.create(unique("real"), 4))
    moving = into(topic, "shared")
    moving.run()
    assert moving.run("--abort")["dropped"] == f"_kremap_pool.shared/{topic}"
    stuck = Transactional(lambda: client, unique("neighbour"), protocol=2)
    stuck.produce(client.create(unique("pooled"), 2), {0: [b"open"], 1: [b"open"]})
    assert moving.run("--cutover")["phase"] == "live"
    assert not stuck.end(commit=True)
    assert "--drop-source" in client.delete(topic).error_message
    write_all_sorts(client, topic, SOME_TIME + 1000)
    before = contents(client, topic)
    assert moving.run("--rollback")["phase"] == "retired"
    assert contents(direct, topic) == before == contents(client, topic)


def test_a_rollback_to_a_remapped_source_cuts_no_retention(into, client):
    topic = client.create(unique("x2"), 4, {"retention.bytes": 10**8})
    moving = into(topic, "shared")
    for flag, retained in (("--cutover", 10**8), ("--rollback", 2 * 10**8)):
        moving.run(flag)
        assert client.configs(topic)["retention.bytes"] == str(retained)


def test_a_copy_whose_source_is_gone_frees_its_name_by_a_repair(into, client, direct):
    moving = into(topic := direct.create(unique("pooled"), 2), "shared")
    client.write(topic, 1, batch([b"served, though its rule has pools"]))
    moving.run()
    assert not client.delete(topic).error_code
    assert f"kremap repair {topic}" in moving.failure("--abort")
    assert "a copy whose source is gone" in moving.command("repair", "--yes").stdout
    assert client.read(client.create(topic, 2), 1) == []


def test_what_a_pool_cannot_take_stays_where_it_is(into, direct):
    assert "it has retention.ms=604800000" in into(direct.create(unique("real"), 2), "week").failure()


@pytest.mark.soak
def test_the_data_source_and_the_exports_need_no_proxy(
    command, spark, kafka, proxy, client, direct, tmp_path
):
    topic, neighbour = (client.create(unique("pooled"), 4) for _ in range(2))
    for each in (topic, neighbour, topic):
        write_all_sorts(client, each)
    assert not client.grow(topic, 5).error_code
    client.write(topic, 4, batch([b"grown"]))
    expected = [(index, each) for index, (_, _, its) in contents(client, topic).items() for each in its]

    found = rows(load(spark.read, "kremap", kafka, topic, kafka_isolation_level="read_committed"))
    assert [(row.partition, row.offset) for row in found] == [(at, each.offset) for at, each in expected]
    plain = unique("plain")
    for target in (("--to-parquet", tmp_path), ("--to-topic", plain)):
        assert command("export", topic, *target, "-c", proxy.config_file).exit_code == 0
    assert pyarrow.dataset.dataset(tmp_path, partitioning="hive").count_rows() == len(expected)
    exported = [(index, each.value) for index, (_, _, its) in contents(direct, plain).items() for each in its]
    assert exported == [(index, each.value) for index, each in expected]


@pytest.mark.soak
def test_a_second_plan_fills_the_pool_of_the_first(command, proxy, client, direct, tmp_path):
    config, prefix, kept = proxy.config_file, unique("planned"), {"retention.ms": 3_600_000}
    for turn, count in enumerate((4, 1)):
        names = [direct.create(f"{prefix}-{turn}-{number}", 3, kept) for number in range(count)]
        options = ("--quick", "--partition-price", "1", "--topic", f"{prefix}-.*", "--json")
        planned = command(
            "plan", *options, "-c", config, "--write-config", config := tmp_path / f"{turn}.yaml"
        )
        (pool,) = json.loads(planned.stdout)["pools"]
        assert (pool["pool"], pool["exists"], pool["partitions"]) == ("day", bool(turn), 12 + 3 * turn)
        assert load_config(config).pools["day"].config["retention.ms"] == "3600000"
        assert command("migrate", *names, "--cutover", "--drop-source", "-c", config).exit_code == 0
        assert all(direct.topic(name).error_code and client.topic(name).partitions for name in names)


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_live_clients_go_in_and_back_and_between_pools_and_out(move, into, proxy):
    topic = Topic.create(proxy, "real", 12)
    shared, other, own = into(topic.name, "shared"), into(topic.name, "other"), move(topic.name, 12, 3)
    onward = [(each, "--cutover", "--drop-source") for each in (other, own, into(topic.name, "third"))]
    plain = move(topic.name, 12, 12, physical_topic=None)
    move_under_load(
        topic, [(shared, "--cutover"), (shared, "--rollback"), *onward, (plain, "--cutover")], CLASSIC
    )
