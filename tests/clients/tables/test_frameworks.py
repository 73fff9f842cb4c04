"""Kafka Streams and Connect, with all their internal topics in pools."""

import json
import shutil
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from urllib.request import Request, urlopen

import pytest
from confluent_kafka import Producer

from kremap.demo.jars import KAFKA_VERSION, classpath
from kremap.demo.local import LOOPBACK, free_ports
from kremap.wire.api import Api
from tests.clients.harness.programs import java_program, jvm, running
from tests.clients.harness.topic import Topic
from tests.clients.test_streams import steady_writes
from tests.support.proxies import unique
from tests.support.raw import EARLIEST, Raw
from tests.support.tables import COMPACT, read_to_end
from tests.support.waiting import eventually


def results(topic):
    found = defaultdict(list)
    with Raw(topic.bootstrap) as connection:
        for partition in range(topic.partitions):
            for record in connection.read(topic.name, partition, committed=True):
                found[tuple(record.key.decode().split())].append(record.value.decode())
    return found


def test_streams_is_exact_with_a_join_a_window_a_standby_wiped_state_and_kills(
    librdkafka, proxy, client, direct, tmp_path
):
    source, target, application = (
        Topic.create(proxy, "pooled", 3),
        Topic.create(proxy, "pooled", 2),
        unique("pooled"),
    )
    table, producer = (
        client.create(unique("pooled"), 3, COMPACT),
        Producer({"bootstrap.servers": proxy.bootstrap, "partitioner": "murmur2"}),
    )
    for byte in range(256):
        producer.produce(table, f"name-{byte}", str(byte), timestamp=1)
    assert not producer.flush(60)

    with ExitStack() as stack:

        def start(name):
            arguments = [proxy.bootstrap, application, source.name, table, target.name, tmp_path / name, name]
            return stack.enter_context(running([*java_program("Stores"), *arguments]))

        def await_results(records):
            eventually(
                lambda: (
                    any(each.poll() for each in instances.values())
                    or sum(map(len, results(target).values())) >= 3 * records
                ),
                120,
            )
            assert not any(each.poll() for each in instances.values())

        instances = {name: start(name) for name in "ab"}
        with steady_writes(librdkafka, source):
            await_results(len(source.written) + 1)
            proxy.restart()
            await_results(len(source.written) + 1)
            instances["a"].kill(), instances["a"].wait()
            shutil.rmtree(tmp_path / "a")
            instances["a"] = start("a")
            await_results(len(source.written) + 1)
            instances.pop("b").kill()
        await_results(len(source.written))

    found, expected = results(target), Counter(str(bytes.fromhex(each.key)[0]) for each in source.written)
    assert {key[1]: its for key, its in found.items() if key[0] == "name"} == {
        key: [f"name-{key}"] * count for key, count in expected.items()
    }
    for kind in ("count", "window"):
        counts = {key: list(map(int, its)) for key, its in found.items() if key[0] == kind}
        assert all(its == [*range(1, len(its) + 1)] for its in counts.values())
        assert Counter(key[1] for key, its in counts.items() for _ in its) == expected
    assert not [
        each.name for each in direct.call(Api.METADATA, 12, topics=None).topics if application in each.name
    ]
    with Raw(proxy.bootstrap) as fresh:
        assert fresh.offset(f"{application}-by-byte-repartition", 0, EARLIEST)


@pytest.mark.soak
def test_a_connect_worker_keeps_its_connectors_and_offsets(librdkafka, proxy, direct, tmp_path):
    source, name, port = Topic.create(proxy, "pooled", 3), unique("pooled"), free_ports(1)
    converter = "org.apache.kafka.connect.converters.ByteArrayConverter"
    settings = {
        "bootstrap.servers": proxy.bootstrap,
        "group.id": name,
        "listeners": f"http://{LOOPBACK}:{port}",
    }
    settings |= {"key.converter": converter, "value.converter": converter, "plugin.discovery": "service_load"}
    settings |= {
        "offset.flush.interval.ms": 200,
        "session.timeout.ms": 3000,
        "heartbeat.interval.ms": 500,
        "scheduled.rebalance.max.delay.ms": 0,
    }
    for kind in ("offset", "config", "status"):
        settings |= {f"{kind}.storage.topic": f"{name}-{kind}", f"{kind}.storage.replication.factor": 1}
    (properties := tmp_path / "worker.properties").write_text(
        "".join(f"{key}={its}\n" for key, its in settings.items())
    )
    jars = classpath(f"mirror-maker-{KAFKA_VERSION}", [f"org.apache.kafka:connect-mirror:{KAFKA_VERSION}"])
    worker = jvm(jars, "org.apache.kafka.connect.cli.ConnectDistributed", properties)
    connector = {
        "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
        "topics": source.name,
    }
    connector |= {"source.cluster.alias": name, "target.cluster.alias": "here", "replication.factor": 1}
    connector |= {f"{side}.cluster.bootstrap.servers": proxy.bootstrap for side in ("source", "target")}
    connector |= {
        "emit.offset-syncs.enabled": False,
        "sync.topic.acls.enabled": False,
        "sync.topic.configs.enabled": False,
    }

    def ask(path, body=None):
        request = Request(
            f"http://{LOOPBACK}:{port}/connectors/mirror/{path}",
            body and json.dumps(body).encode(),
            {"Content-Type": "application/json"},
            method="PUT" if body else "GET",
        )
        with suppress(OSError), urlopen(request) as answer:
            return json.load(answer)
        return {}

    def has_mirrored_all():
        return {
            each["partition"]["partition"]: each["offset"]["offset"] + 1
            for each in ask("offsets").get("offsets", ())
        } == source.ends

    for turn in range(2):
        source.write(librdkafka)
        with running(worker):
            eventually(lambda turn=turn: ask("config", None if turn else connector), 120)
            eventually(has_mirrored_all, 120)
    with Raw(proxy.bootstrap) as client:
        assert {
            index: len(read_to_end(client, f"{name}.{source.name}", index)) for index in range(3)
        } == source.ends
    assert direct.topic(f"{name}-offset").error_code
