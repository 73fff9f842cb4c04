"""Compacted topics: into a pool at their offsets, on to another, and out with new ones."""

import json
import random
import time

import pytest

from kremap.config import load_config
from kremap_pipeline import last_values
from tests.pipeline.frames import load, rows
from tests.pipeline.moves import commit, contents, positions
from tests.support.batches import CODECS, batch
from tests.support.members import join
from tests.support.proxies import unique
from tests.support.raw import Raw
from tests.support.tables import COMPACT, EAGER, await_cleaning, put, read_to_end, table_of
from tests.support.transactions import Transactional
from tests.support.waiting import eventually

PARTITIONS = 5


def fill(connection, topic, seed, batches=40, size=100):
    """All partitions but the last. Partition 1 ends in an abort."""
    draw, writer = random.Random(seed), Transactional(lambda: connection, unique("writer"), protocol=2)
    for _ in range(batches):
        values = {
            b"%d" % draw.randrange(300): draw.choice([None, *[draw.randbytes(size)] * 4]) for _ in range(20)
        }
        put(
            connection,
            topic,
            draw.randrange(PARTITIONS - 1),
            values,
            codec=draw.choice([*CODECS]),
            headers=[("h", b"v")],
        )
    for commits in (True, False):
        writer.produce(topic, {1: [b"%d" % commits]}, key=b"in a transaction")
        assert not writer.end(commit=commits)


def tables(connection, topic):
    return {index: table_of(its) for index, (_, _, its) in contents(connection, topic).items()}


def without_offsets(found):
    return {
        index: {key: each._replace(offset=0) for key, each in its.items()} for index, its in found.items()
    }


def test_in_on_and_out_while_both_sides_are_cleaned(move, into, client, direct, monkeypatch):
    monkeypatch.setattr(last_values, "MOST_KEYS", 100)
    topic, group, producer = (
        direct.create(unique("real"), PARTITIONS, COMPACT),
        unique("group"),
        client.new_producer(),
    )
    fill(client, topic, 0, batches=100, size=2000)
    for turn, moving in enumerate((into(topic, "tables"), into(topic, "calm"))):
        assert "lag is exact only at zero" in moving.command("migrate").stderr
        if not turn:
            copied = sum(len(its) for _, _, its in contents(client, topic).values())
            await_cleaning(direct, "tables", lambda stored, copied=copied: len(stored) < copied * 0.7)
        assert moving.run(name="verify")["records"] == sum(map(len, tables(client, topic).values()))
        fill(client, topic, turn + 1)
        assert "lacks the newest" in moving.command("verify").stderr
        last = batch([b"last"], key=b"last", producer=producer, sequence=turn)
        offset, before = client.write(topic, 0, last), tables(client, topic)
        ends = [client.offset(topic, index) for index in range(PARTITIONS)]
        commit(client, group, topic, {0: offset, 2: 7})

        assert moving.run("--cutover")["phase"] == "live"
        assert tables(client, topic) == before
        assert client.write(topic, 0, last) == offset
        assert turn or [client.offset(topic, index) for index in range(PARTITIONS)] == ends
        assert put(client, topic, 1, {b"next": b"v"}) >= ends[1]
        for start in (ends[0] // 2, ends[0] - 3):
            later = {key: each for key, each in before[0].items() if each.offset >= start}
            assert table_of(read_to_end(client, topic, 0, start)) == later
        fill(client, topic, turn + 10)
        assert "can't take the offsets" in moving.failure("--rollback")
        assert moving.run("--drop-source")["dropped"]

    leaving, before = move(topic, PARTITIONS, PARTITIONS, physical_topic=None), tables(client, topic)
    unread = [each.value for each in read_to_end(client, topic, 0, offset)]
    assert "add --cutover" in leaving.failure()
    result = leaving.command("migrate", "--cutover", "--drop-source")
    assert not result.exit_code and "renumbers" in result.stderr, result.stderr
    assert without_offsets(tables(direct, topic)) == without_offsets(before)
    assert direct.configs(topic)["cleanup.policy"] == "compact"
    assert [each.value for each in direct.read(topic, 0, positions(direct, group, topic)[0][0])] == unread


def test_a_copy_that_may_have_missed_a_tombstone_is_given_up_and_differs(into, direct):
    topic = direct.create(unique("real"), 1, EAGER)
    put(direct, topic, 0, {b"doomed": b"v"})
    (moving := into(topic, "calm")).run()
    assert not direct.set_config(topic, delete_retention_ms=1).error_code
    put(direct, topic, 0, {b"doomed": None})

    def is_gone():
        put(direct, topic, 0, {b"nudge": b"v"}, times=[int(time.time() * 1000)])
        return all(each.key != b"doomed" for each in direct.read(topic, 0)) or time.sleep(0.25)

    eventually(is_gone)
    assert "may have missed a tombstone" in moving.failure("--cutover")
    assert not direct.set_config(topic, delete_retention_ms=86_400_000).error_code
    assert "may have missed a tombstone" in moving.failure("--cutover")
    assert json.loads(moving.command("verify", "--allow-lag", "--json").stdout)["partitions"][0][
        "difference"
    ] == {"offset": 0, "kind": "extra", "field": None}
    assert moving.run("--abort")["dropped"]


def test_a_pools_tombstone_retention_counts_for_a_topic_that_sets_none(move, client):
    topic = client.create(unique("windows"), 1, {"cleanup.policy": "compact,delete"})
    assert client.configs(topic)["delete.retention.ms"] == "1000"
    assert "retention.ms=1000, and may have missed" in move(topic, 1, 1, physical_topic=None).failure(
        "--cutover"
    )


def test_a_producer_and_a_group_outlast_the_moves(move, into, client, direct):
    """The producer's last batch is cleaned away, and the group stands before a marker."""
    topic, group = direct.create(unique("real"), 2, EAGER), unique("group")
    producer, writer = client.new_producer(), Transactional(lambda: client, unique("writer"), protocol=2)
    for sequence, key in enumerate([b"kept", b"gone"]):
        client.write(topic, 0, batch([b"old"], key=key, producer=producer, sequence=sequence))
    writer.produce(topic, {1: [b"v"]}, key=b"k")
    writer.end(commit=True)
    commit(client, group, topic, {1: 1})

    def is_cleaned():
        put(direct, topic, 0, {b"gone": b"new"}, times=[int(time.time() * 1000)])
        return [each.value for each in direct.read(topic, 0)].count(b"old") == 1 or time.sleep(0.25)

    eventually(is_cleaned)
    into(topic, "calm").run("--cutover", "--drop-source")
    client.write(topic, 0, batch([b"v"], key=b"next", producer=producer, sequence=2))
    move(topic, 2, 2, physical_topic=None).run("--cutover")
    assert positions(direct, group, topic)[1][0] == 1


@pytest.mark.soak
def test_a_switch_between_pools_waits_for_a_neighbours_transaction(into, client):
    topic, neighbour = (client.create(unique("calm"), 2, COMPACT) for _ in range(2))
    writer = Transactional(lambda: client, unique("writer"), protocol=2)
    writer.produce(neighbour, {0: [b"v"], 1: [b"v"]}, key=b"k")
    failure = into(topic, "tables").failure("--cutover", "--timeout", "8")
    writer.end(commit=True)
    assert "another topic's transaction is open" in failure


def test_no_topic_is_renumbered_under_a_running_group(move, client):
    topic, group = client.create(unique("calm"), 1, COMPACT), unique("group")
    commit(client, group, topic, {0: 0})
    join(client, group, [topic])
    assert f"the group {group} still reads" in move(topic, 1, 1, physical_topic=None).failure("--cutover")


@pytest.mark.soak
def test_the_data_source_and_the_export_read_a_compacted_pool(command, spark, kafka, proxy, client, direct):
    topic, neighbour = (client.create(unique("calm"), PARTITIONS, COMPACT) for _ in range(2))
    for seed, each in enumerate((topic, neighbour, topic)):
        fill(client, each, seed, batches=10)
    expected = [
        (index, each.offset) for index, (_, _, its) in contents(client, topic).items() for each in its
    ]
    found = rows(
        load(spark.read, "kremap", kafka, topic, kafka_isolation_level="read_committed", minPartitions=6)
    )
    assert [(row.partition, row.offset) for row in found] == expected

    plain = unique("plain")
    assert not command("export", topic, "--to-topic", plain, "-c", proxy.config_file).exit_code
    assert without_offsets(tables(direct, plain)) == without_offsets(tables(client, topic))
    assert not command("verify", topic, "--against", plain, "-c", proxy.config_file).exit_code


def test_a_plan_pools_an_applications_topics_and_a_second_goes_on_with_it(
    command, proxy, client, direct, tmp_path
):
    application, config = unique("app"), tmp_path / "planned.yaml"
    kinds = {
        "store-changelog": COMPACT,
        "window-changelog": {"cleanup.policy": "compact,delete", "retention.ms": 90_000_000},
        "KSTREAM-MAP-0000000003-repartition": {"retention.ms": -1, "segment.bytes": 52_428_800},
    }
    names = [direct.create(f"{application}-{kind}", 12, its) for kind, its in kinds.items()]
    for name in names:
        put(direct, name, 3, {b"a": b"1", b"b": b"2"}, times=[int(time.time() * 1000)] * 2)
    options = ("--quick", "--partition-price", "1", "--topic", f"{application}-.*", "-c", proxy.config_file)
    assert "Set acceptable.recovery.lag=320000" in command("plan", *options, "--write-config", config).stdout
    planned = load_config(config)
    assert planned.pools[f"{application}-repartition"].config["segment.bytes"] == "52428800"
    assert not command("migrate", "--all", "-c", config).exit_code

    direct.delete_records(names[2], {3: direct.write(names[2], 3, batch([b"purged", b"kept"])) + 1})
    assert not command("plan", *options, "--write-config", config).exit_code
    assert load_config(config).mapping.rules == planned.mapping.rules
    assert not command("migrate", "--all", "--cutover", "--drop-source", "-c", config).exit_code
    with Raw(proxy.bootstrap) as fresh:
        assert [[each.offset for each in read_to_end(fresh, name, 3)] for name in names] == [
            [0, 1],
            [0, 1],
            [3],
        ]
    assert all(direct.topic(name).error_code for name in names)
