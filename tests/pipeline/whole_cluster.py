"""A whole cluster of small topics, its clients, and the two commands that shrink it."""

import hashlib
import itertools
import json
import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic, time

from confluent_kafka import Consumer, Producer

from kremap.demo.jars import KAFKA_VERSION, broker_classpath, require
from kremap.demo.local import LocalKafka
from kremap.wire.api import Api
from tests.pipeline.moves import commit, positions
from tests.pipeline.shape import TOPICS
from tests.support.batches import batch, field
from tests.support.packages import cached, run
from tests.support.proxies import Proxy
from tests.support.raw import Raw, next_offset
from tests.support.waiting import eventually

FULL_SHAPE = [(partitions, policy) for _, partitions, policy in TOPICS]

_POLICY = Path(__file__).with_name("java") / "PartitionCap.java"
_RECORD_BYTES = 1000
_BATCH_RECORDS = 16
_DAY_MS = 86_400_000
_LIVE_GROUPS = {"live-classic": "classic", "live-consumer": "consumer"}


def _policy_class(version):
    def fill(folder):
        javac = require("javac", "a JDK, version 17 or later")
        run([javac, "-cp", broker_classpath(version), "-d", folder, _POLICY], folder)

    return str(cached(f"partition-cap-{hashlib.sha256(_POLICY.read_bytes()).hexdigest()[:12]}", fill))


@contextmanager
def whole_cluster(shape, topic_bytes, settings, version=KAFKA_VERSION, **options):
    """One broker with these topics, each with an idle group half-way through, and a proxy with no rules."""
    settings = settings | {
        "create.topic.policy.class.name": "PartitionCap",
        "auto.create.topics.enable": "false",
        "log.index.size.max.bytes": 2**16,
        "log.segment.delete.delay.ms": 0,
    }
    kafka = LocalKafka(settings=settings, version=version, plugins=[_policy_class(version)], **options)
    with kafka, Raw(kafka.bootstrap) as direct, Proxy(kafka) as proxy:
        cluster = WholeCluster(kafka, direct, proxy)
        for number, (partitions, policy) in enumerate(shape):
            cluster.add(f"team-{number % 7}.events-{number}", partitions, policy, topic_bytes)
        yield cluster


class WholeCluster:
    def __init__(self, kafka, direct, proxy):
        self.kafka, self.direct, self.proxy = kafka, direct, proxy
        self.topics = {}  # with their partitions
        self.config = kafka.directory / "planned.yaml"
        self._filled = {}  # by topic: each partition's end, and a digest of its batches

    def add(self, name, partitions, policy, size):
        self.topics[self.direct.create(name, partitions, {"cleanup.policy": policy})] = partitions
        rounds, filler = max(size // (_RECORD_BYTES * _BATCH_RECORDS * partitions), 1), random.randbytes(968)
        digests, now_ms = defaultdict(hashlib.sha256), int(time() * 1000)
        for number in range(rounds):  # over a day: a burst would make each topic too hot for a pool
            times = [now_ms - _DAY_MS * (rounds - number) // rounds] * _BATCH_RECORDS
            keys = {index: f"{name}/{index}/{number}".encode().ljust(32) for index in range(partitions)}
            batches = {
                index: batch([filler] * _BATCH_RECORDS, key=key, times=times) for index, key in keys.items()
            }
            assert not any(row.error_code for row in self.direct.produce(name, batches).values())
            for index, data in batches.items():
                _add(digests[index], number * _BATCH_RECORDS, data)
        end = rounds * _BATCH_RECORDS
        commit(self.direct, f"idle-{name}", name, dict.fromkeys(range(partitions), end // 2), name)
        for group in _LIVE_GROUPS:
            commit(self.direct, group, name, dict.fromkeys(range(partitions), end))
        if policy == "delete":
            self._filled[name] = end, {index: each.digest() for index, each in digests.items()}

    @property
    def partitions(self):
        """Those that the broker holds, but for Kafka's own."""
        topics = self.direct.call(Api.METADATA, 12, topics=None).topics
        return sum(len(each.partitions) for each in topics if not each.name.startswith("__"))

    def cap(self, spare):
        """From now on the broker has room for so many more partitions of users' topics."""
        (self.kafka.directory / "cap").write_text(str(sum(self.topics.values()) + spare))

    def shrink(self, command, *plan_flags):
        """The two commands. Returns the second's report, and how long that took."""
        planned = command("plan", "-c", self.proxy.config_file, "--write-config", self.config, *plan_flags)
        assert not planned.exit_code, planned.stderr
        began = monotonic()
        moved = command("migrate", "--all", "--cutover", "--drop-source", "-c", self.config, "--json")
        assert not moved.exit_code, moved.stderr
        return json.loads(moved.stdout), monotonic() - began

    def assert_nothing_lost(self):
        """Of what was there before the clients began."""
        with Raw(self.proxy.bootstrap) as client:
            for name, (end, digests) in self._filled.items():
                assert {index: _digest(client, name, index, end) for index in digests} == digests, name
                assert positions(client, f"idle-{name}", name) == dict.fromkeys(digests, (end // 2, name))

    @contextmanager
    def in_use(self):
        """An idempotent producer writes to all partitions, and a group of each protocol reads them."""
        clients = _Clients(self.proxy.bootstrap, self.topics, _LIVE_GROUPS)
        with ThreadPoolExecutor() as pool, ExitStack() as stack:
            stack.callback(clients.reading.clear)
            running = [pool.submit(clients.read, *each) for each in _LIVE_GROUPS.items()]
            stack.callback(clients.writing.clear)
            writer = pool.submit(clients.write)
            eventually(lambda: all(clients.records.values()), 120)
            yield clients
            clients.writing.clear()
            writer.result()
            eventually(lambda: all(clients.written <= set(each) for each in clients.records.values()), 120)
        for each in running:
            each.result()
        for group, records in clients.records.items():
            assert sorted(records) == sorted(clients.written), f"{group} has read some twice"


def _add(digest, offset, data):
    digest.update(b"%d" % offset)
    digest.update(data[21:])  # all that the batch's CRC covers


def _digest(client, topic, partition, end):
    digest, offset = hashlib.sha256(), 0
    while offset < end:
        row = eventually(
            lambda at=offset: (row := client.fetch(topic, {partition: at})[partition]).records and row
        )
        rest = memoryview(row.records)
        while offset < end and len(rest) > 12 and len(rest) >= (size := 12 + field(rest, "length")):
            _add(digest, field(rest, "base_offset"), rest[:size])
            offset, rest = next_offset(bytes(rest[:size])), rest[size:]
    return digest.digest()


class _Clients:
    def __init__(self, bootstrap, topics, groups):
        self.written = set()  # topic, partition, offset and value
        self.records = {group: [] for group in groups}
        self.longest_wait = 0  # of one record for its acknowledgement
        self.writing, self.reading = threading.Event(), threading.Event()
        self.writing.set(), self.reading.set()
        self._common = {"bootstrap.servers": bootstrap, "log_level": 0}
        self._topics = topics

    def write(self):
        """200 records a second, to one partition after another."""
        producer, errors = Producer(self._common | {"enable.idempotence": True}), []
        places = [(name, index) for name, count in self._topics.items() for index in range(count)]
        random.shuffle(places)
        producer.list_topics(timeout=60)

        def note(error, message):
            errors.extend([error] if error else [])
            self.written.add(_identity(message))
            self.longest_wait = max(self.longest_wait, message.latency() or 0)

        began = monotonic()
        for number, (name, index) in enumerate(itertools.cycle(places)):
            if not self.writing.is_set():
                break
            producer.produce(name, b"%d" % number, b"%d" % number, partition=index, on_delivery=note)
            while (early := began + number / 200 - monotonic()) > 0.02:
                producer.poll(early)
        assert not producer.flush(120) and not errors, errors[:3]

    def read(self, group, protocol):
        options = {"group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"}
        consumer = Consumer(self._common | options)
        consumer.subscribe(list(self._topics))
        while self.reading.is_set():
            self.records[group] += [
                _identity(each) for each in consumer.consume(1000, 0.2) if not each.error()
            ]
        consumer.close()


def _identity(message):
    return message.topic(), message.partition(), message.offset(), message.value()
