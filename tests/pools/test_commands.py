"""What the commands know of pools."""

import json

import pytest
from click.testing import CliRunner

from kremap.cli.main import main
from kremap.demo.local import LocalKafka
from kremap.log.state import level_record
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch
from tests.support.proxies import POOL_RULES, POOLS, PoolProxy, Proxy, unique
from tests.support.raw import Raw
from tests.support.registry import read_state, start_at_level_1, write_state
from tests.support.transactions import Transactional
from tests.support.waiting import eventually


@pytest.fixture
def run(kafka, proxy, tmp_path):
    def run(*arguments, rules=None, pools=POOLS, broker=kafka):
        config = {"kafka": {"bootstrap_servers": [broker.bootstrap]}, "mapping": {"topics": rules or {}}}
        (path := tmp_path / "kremap.json").write_text(json.dumps(config | {"pools": pools}))
        return CliRunner().invoke(main, [*arguments, "-c", str(path)], catch_exceptions=False)

    return run


def results(outcome):
    return {row["topic"]: (row["result"], *row["details"]) for row in json.loads(outcome.stdout)["topics"]}


def test_provision_creates_grows_and_configures_named_topics(run, client, direct):
    name, real = unique("audit"), direct.create(unique("real"), 2)

    def provision(count, *flags, **config):
        rule = {"virtual_partitions": count, "pools": ["shared"], "config": config}
        found = results(run("provision", "--json", *flags, rules={name: rule, real: rule}))
        assert found["_kremap_pool.shared"] == ("unchanged",)
        assert found[real] == ("skipped", f"{real} exists, so its move to a pool is left to `kremap migrate`")
        return found[name][0]

    assert provision(3, "--dry-run") == "created" and client.topic(name).error_code
    assert [provision(3), provision(3), provision(5), provision(4)] == [
        "created",
        "unchanged",
        "grown",
        "failed",
    ]
    assert provision(5, **{"retention.ms": 1000}) == "configured"
    assert provision(5, **{"retention.ms": "soon"}) == provision(5, **{"cleanup.policy": "x"}) == "failed"
    assert (len(client.topic(name).partitions), client.configs(name)["retention.ms"]) == (5, "1000")


def test_a_pool_keeps_its_size(run):
    outcome = run("provision", pools={"shared": {"physical_partitions": 3}})
    assert outcome.exit_code == 1 and "add another pool" in outcome.stdout


def test_a_pool_takes_nothing_from_its_topics(run, direct, topic):
    def provision(**config):
        return run("provision", pools={"shared": POOLS["shared"] | {"config": config}})

    assert "would no longer fit it" in provision(**{"retention.ms": 1000}).stdout
    assert "could evict all others" in provision(**{"retention.bytes": 1000}).stderr
    assert direct.configs("_kremap_pool.shared")["retention.ms"] == "-1"


def test_a_topic_that_awaits_its_move_into_a_pool_is_served(kafka, direct):
    direct.write(name := direct.create(unique("real"), 2), 0, batch([b"old"]))
    rules = {name: {"virtual_partitions": 2, "pools": ["shared"]}}
    with PoolProxy(kafka, rules) as replica, Raw(replica.bootstrap) as client:
        assert client.write(name, 0, batch([b"new"])) == 1


def test_status_and_inspect_go_by_topic(run, client, topic, neighbour):
    writer = Transactional(lambda: client, name := unique("writer"), protocol=2)
    writer.write(topic, 2, b"open")
    client.write(neighbour, 0, batch([b"a", b"b"]))
    report = json.loads(run("status", "--json", "--seconds", "1").stdout)
    (row,) = (each for each in report["topics"] if each["topic"] == topic)
    assert (row["home"], row["partitions_seen"], row["partitions_billed"]) == (
        f"_kremap_pool.shared/{topic}",
        3,
        0,
    )
    assert {each["pool"]: each["partitions_billed"] for each in report["pools"]} == {"shared": 2, "week": 1}
    assert [(each["topic"], each["partitions"], each["transactional_id"]) for each in report["blocked"]] == [
        (topic, [2], name)
    ]
    assert not writer.end(commit=False)
    inspected = json.loads(run("inspect", neighbour, "--json").stdout)
    assert [each["end"] for each in inspected["partitions"]] == [2, 0]
    assert "in a pool" in run("inspect", neighbour).stdout


def test_a_real_namesake_is_hidden_and_raises_an_alarm(run, kafka, client, direct, topic):
    assert run("doctor").exit_code == 0
    client.write(topic, 0, batch([b"pooled"]))
    direct.write(direct.create(topic, 1), 0, batch([b"real"]))
    assert [each.value for each in client.read(topic, 0)] == [b"pooled"]
    assert f"fail  {topic}: is pooled, and someone has created a real topic" in run("doctor").stdout
    with PoolProxy(kafka) as replica:
        eventually(lambda: replica.metric("leftover_partitions", topic=topic, role="recreated") == 1)
    assert not direct.delete(topic).error_code


@pytest.mark.soak
def test_pools_need_level_2_and_outlive_the_state_topic(run, kafka_version, broker_settings):
    with LocalKafka(version=kafka_version, settings=broker_settings) as own, Raw(own.bootstrap) as direct:
        start_at_level_1(direct)
        assert "run `kremap upgrade`" in run("provision", broker=own).stdout
        with Proxy(own, POOL_RULES, pools=POOLS) as replica:
            with Raw(replica.bootstrap) as client:
                refusal = client.try_create("pooled-kept", 3)
                assert (
                    refusal.error_code == ErrorCode.policy_violation
                    and "kremap upgrade" in refusal.error_message
                )
                write_state(direct, level_record(2, "active", 0))
                assert "kremap provision" in client.try_create("pooled-kept", 3).error_message
                assert run("provision", broker=own).exit_code == 0
                for name in ("pooled-kept", "pooled-deleted"):
                    client.write(client.create(name, 3, {"retention.ms": 10**12}), 2, batch([name.encode()]))
                topic_id = client.topic("pooled-kept").topic_id
                eventually(lambda: (state := read_state(direct)).roster.changes == state.directory.changes)
                assert not client.delete("pooled-deleted").error_code
            replica.kill()
            assert not direct.delete("_kremap_state").error_code
            eventually(lambda: direct.topic("_kremap_state").error_code)
            assert "kremap repair _kremap_pool.shared" in run("provision", broker=own).stdout
            assert "list the 1 topic(s)" in run("repair", "_kremap_pool.shared", "--yes", broker=own).stdout
            replica.start()
            with Raw(replica.bootstrap) as client:
                assert client.topic("pooled-kept").topic_id == topic_id
                assert client.configs("pooled-kept")["retention.ms"] == str(10**12)
                assert [each.value for each in client.read("pooled-kept", 2)] == [b"pooled-kept"]
                assert client.read(client.create("pooled-deleted", 3), 2) == []
