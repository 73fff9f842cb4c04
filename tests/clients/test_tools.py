"""The programs behind Kafka's own scripts."""

import json
import re
import subprocess

import pytest

from kremap.demo.jars import KAFKA_VERSION, classpath, kafka_classpath
from kremap.wire.errors import ErrorCode
from tests.clients.harness.group import Group, assert_holds
from tests.clients.harness.programs import jvm, running
from tests.clients.harness.topic import Topic
from tests.support.batches import SOME_TIME, batch
from tests.support.proxies import unique
from tests.support.waiting import eventually

TOPICS = "org.apache.kafka.tools.TopicCommand"
GROUPS = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
GET_OFFSETS = "org.apache.kafka.tools.GetOffsetShell"
CONFIGS = "kafka.admin.ConfigCommand"
CONSOLE_PRODUCER = "org.apache.kafka.tools.ConsoleProducer"
CONSOLE_CONSUMER = "org.apache.kafka.tools.consumer.ConsoleConsumer"
VERIFIABLE_PRODUCER = "org.apache.kafka.tools.VerifiableProducer"
VERIFIABLE_CONSUMER = "org.apache.kafka.tools.VerifiableConsumer"


@pytest.fixture
def tool(proxy):
    """Runs one through the proxy, and returns what it printed."""

    def run(program, arguments, *, lines="", fails=False):
        command = jvm(kafka_classpath(), program, "--bootstrap-server", proxy.bootstrap, *arguments.split())
        result = subprocess.run(
            command, input=lines, capture_output=True, text=True, timeout=120, check=False
        )
        assert bool(result.returncode) == fails, result.stdout + result.stderr
        return result.stdout + result.stderr if fails else result.stdout

    return run


@pytest.fixture
def topic(proxy):
    return Topic.create(proxy, "x3", 6)


def table(output):
    heading, *rows = (line.split() for line in output.splitlines() if line.strip())
    return [dict(zip(heading, row, strict=True)) for row in rows]


def events(output, name):
    return [event for event in map(json.loads, output.splitlines()) if event["name"] == name]


@pytest.mark.soak
def test_kafka_topics_creates_describes_grows_lists_and_deletes(tool, client, direct):
    name = unique("x10")
    tool(TOPICS, f"--create --topic {name} --partitions 20 --config retention.ms=123456789")
    client.await_ready(name)
    tool(TOPICS, f"--alter --topic {name} --partitions 30")
    described = tool(TOPICS, f"--describe --topic {name}")
    assert "PartitionCount: 30" in described
    assert "retention.ms=123456789" in described
    assert re.findall(r"Partition: (\d+)\s+Leader: 1\s+Replicas: 1\s", described) == [*map(str, range(30))]
    assert len(direct.topic(name).partitions) == 2
    assert name in tool(TOPICS, "--list").split()
    tool(TOPICS, f"--delete --topic {name}")
    eventually(lambda: direct.topic(name).error_code == ErrorCode.unknown_topic_or_partition)
    assert name not in tool(TOPICS, "--list").split()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_kafka_consumer_groups_describes_members_and_their_offsets(tool, topic, librdkafka, protocol):
    topic.write(librdkafka)
    with Group(librdkafka, topic, protocol=protocol, brisk=True) as group:
        group.join()
        group.join()
        group.await_balance()
        group.wait_until(lambda: topic.committed(group.name) == topic.ends)
        rows = table(tool(GROUPS, f"--describe --group {group.name}"))
        held = sorted([partition for _, partition in share] for share in group.holdings.values())
    shown = {
        int(row["PARTITION"]): (row["CURRENT-OFFSET"], row["LOG-END-OFFSET"], row["LAG"]) for row in rows
    }
    assert shown == {partition: (str(end), str(end), "0") for partition, end in topic.ends.items()}
    members = {row["CONSUMER-ID"] for row in rows}
    shares = [sorted(int(row["PARTITION"]) for row in rows if row["CONSUMER-ID"] == one) for one in members]
    assert sorted(shares) == held


def test_kafka_consumer_groups_resets_and_deletes_offsets_and_groups(tool, topic, librdkafka):
    topic.write(librdkafka)
    group, expected = unique("group"), dict(topic.ends)
    topic.commit(group, expected)

    tool(GROUPS, f"--reset-offsets --group {group} --topic {topic.name}:2,5 --shift-by -2 --execute")
    expected |= {2: expected[2] - 2, 5: expected[5] - 2}
    assert topic.committed(group) == expected
    lags = {
        int(row["PARTITION"]): int(row["LAG"]) for row in table(tool(GROUPS, f"--describe --group {group}"))
    }
    assert lags == {0: 0, 1: 0, 2: 2, 3: 0, 4: 0, 5: 2}

    tool(GROUPS, f"--delete-offsets --group {group} --topic {topic.name}:4")
    del expected[4]
    assert topic.committed(group) == expected

    tool(GROUPS, f"--reset-offsets --group {group} --topic {topic.name} --to-earliest --execute")
    assert topic.committed(group) == dict.fromkeys(range(6), 0)

    assert "was successful" in tool(GROUPS, f"--delete --group {group}")
    assert topic.committed(group) == {}


@pytest.mark.soak
def test_kafka_get_offsets_tells_the_earliest_the_latest_and_those_at_a_time(tool, topic, client):
    for partition in range(6):
        times = range(SOME_TIME - partition, SOME_TIME + 2)
        client.write(topic.name, partition, batch([b"value"] * len(times), times=times))

    def offsets(time):
        rows = [line.split(":") for line in tool(GET_OFFSETS, f"--topic {topic.name} --time {time}").split()]
        return {int(partition): int(offset) for _, partition, offset in rows}

    assert offsets("earliest") == dict.fromkeys(range(6), 0)
    assert offsets("latest") == {partition: partition + 2 for partition in range(6)}
    assert offsets(SOME_TIME) == {partition: partition for partition in range(6)}


@pytest.mark.soak
def test_kafka_configs_changes_and_shows_a_topics_settings_and_explains_a_refusal(tool, topic, client):
    entity = f"--entity-type topics --entity-name {topic.name}"
    tool(CONFIGS, f"{entity} --alter --add-config max.message.bytes=20000,retention.ms=123456789")
    eventually(lambda: client.configs(topic.name)["retention.ms"] == "123456789")
    shown = dict(
        re.findall(r"^\s+(\S+)=(\S+) sensitive", tool(CONFIGS, f"{entity} --describe"), re.MULTILINE)
    )
    assert (shown["max.message.bytes"], shown["retention.ms"]) == ("20000", "123456789")
    refusal = tool(CONFIGS, f"{entity} --alter --add-config cleanup.policy=compact", fails=True)
    assert "a remapped topic can't be compacted" in refusal


def test_kafka_configs_shows_no_address_of_a_broker(tool, kafka):
    shown = tool(CONFIGS, "--entity-type brokers --entity-name 1 --describe --all")
    assert "advertised.listeners=" in shown
    assert kafka.bootstrap not in shown


@pytest.mark.soak
def test_the_console_clients_put_each_key_where_a_real_topic_has_it(tool, proxy, topic):
    lines = [f"key-{index % 40}\tvalue-{index}" for index in range(200)]
    printing = " ".join(f"--formatter-property print.{each}=true" for each in ("partition", "offset", "key"))

    def round_trip(name):
        tool(CONSOLE_PRODUCER, f"--topic {name} --reader-property parse.key=true", lines="\n".join(lines))
        printed = tool(CONSOLE_CONSUMER, f"--topic {name} --from-beginning --max-messages 200 {printing}")
        return sorted(line for line in printed.splitlines() if line.startswith("Partition:"))

    remapped = round_trip(topic.name)
    assert sorted(line.split("\t", 2)[2] for line in remapped) == sorted(lines)
    assert remapped == round_trip(Topic.create(proxy, "real", 6).name)


def test_the_verifiable_consumer_reads_what_the_verifiable_producer_was_acknowledged(tool, topic):
    def places(found):
        return sorted((event["partition"], event["offset"], event["key"], event["value"]) for event in found)

    common, group = f"--topic {topic.name} --max-messages 1000", unique("group")
    sent = events(tool(VERIFIABLE_PRODUCER, f"{common} --repeating-keys 50"), "producer_send_success")
    read = events(tool(VERIFIABLE_CONSUMER, f"{common} --group-id {group} --verbose"), "record_data")
    assert len(sent) == 1000
    assert places(read) == places(sent)
    assert topic.committed(group) == topic.served_ends()


@pytest.mark.soak
def test_mirror_maker_copies_a_remapped_topic_to_a_real_one(kafka, direct, topic, librdkafka, tmp_path):
    source, target = unique("source"), unique("target")
    settings = {
        "clusters": f"{source},{target}",
        f"{source}.bootstrap.servers": topic.bootstrap,
        f"{target}.bootstrap.servers": kafka.bootstrap,
        f"{source}->{target}.enabled": "true",
        f"{source}->{target}.topics": topic.name,
        "emit.heartbeats.enabled": "false",
        "emit.checkpoints.enabled": "false",
        "sync.topic.acls.enabled": "false",
        "plugin.discovery": "service_load",
        "offset.storage.partitions": 1,
        "status.storage.partitions": 1,
        "replication.factor": 1,
    }
    for kind in ("offset-syncs.topic", "offset.storage", "status.storage", "config.storage"):
        settings[f"{kind}.replication.factor"] = 1
    properties = tmp_path / "mirror.properties"
    properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    jars = classpath(f"mirror-maker-{KAFKA_VERSION}", [f"org.apache.kafka:connect-mirror:{KAFKA_VERSION}"])

    mirrored = Topic(kafka, f"{source}.{topic.name}", topic.partitions)
    topic.write(librdkafka)
    with running(jvm(jars, "org.apache.kafka.connect.mirror.MirrorMaker", properties)):
        eventually(lambda: len(direct.topic(mirrored.name).partitions) == topic.partitions, seconds=120)
        topic.write(librdkafka)
        assert_holds(librdkafka, mirrored, [record._replace(topic=mirrored.name) for record in topic.written])
