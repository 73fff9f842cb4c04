import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.clients.harness.programs import java_program, running
from tests.clients.harness.topic import Topic
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.waiting import eventually

KILLS = 3


@contextmanager
def steady_writes(driver, topic):
    enough = threading.Event()

    def write():
        while not enough.wait(0.1):
            topic.write(driver, each=10)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            enough.set()
        writing.result()


def committed_counts(topic):
    counts = defaultdict(list)
    with Raw(topic.bootstrap) as connection:
        for partition in range(topic.partitions):
            for record in connection.read(topic.name, partition, committed=True):
                counts[int.from_bytes(record.key)].append(int.from_bytes(record.value))
    return counts


@pytest.mark.soak
@pytest.mark.parametrize("library", ["java"])
def test_kafka_streams_counts_exactly_once_while_the_proxy_is_killed(driver, kafka, direct, tmp_path):
    with Proxy(kafka) as proxy:
        source, target = Topic.create(proxy, "x3", 6), Topic.create(proxy, "x2", 4)
        application = unique("x2")  # so that a rule matches its repartition topic
        arguments = [proxy.bootstrap, application, source.name, target.name, tmp_path]
        with running([*java_program("Counter"), *arguments]) as streams:

            def await_while_running(condition):
                eventually(lambda: streams.poll() is not None or condition(), seconds=120)
                assert streams.poll() is None

            def await_counts(number):
                await_while_running(lambda: sum(map(len, committed_counts(target).values())) >= number)

            with steady_writes(driver, source):
                for _ in range(KILLS):
                    await_counts(len(source.written) + 1)
                    proxy.restart()
            await_while_running(lambda: source.committed(application) == source.ends)
            await_counts(len(source.written))
        expected = Counter(bytes.fromhex(record.key)[0] for record in source.written)
        assert committed_counts(target) == {key: [*range(1, count + 1)] for key, count in expected.items()}
    assert len(direct.topic(f"{application}-by-byte-repartition").partitions) == source.partitions / 2
