"""A broker that hangs, and consumers that wait on both kinds of topic at once."""

import random
import statistics
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import pairwise

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from bench.bystander import Bystander
from bench.meters import cpu_seconds, spread
from tests.support.batches import batch
from tests.support.brokers import hung, move_leader
from tests.support.proxies import unique
from tests.support.raw import Raw
from tests.support.waiting import eventually

_STATE_TOPIC = "_kremap_state"
_HANGS = 3
_PAUSE_SECONDS = 0.05
_IDLE_SECONDS = 15
_PARTITIONS = 4
_RECORDS, _WARM_UP_RECORDS = 110, 10
_TIME = struct.Struct("d")


@contextmanager
def _repeating(actions):
    """Runs each action over and over, in a thread. Yields for each the times at which it returned true."""
    stopping, times = threading.Event(), {name: [] for name in actions}

    def repeat(name):
        while not stopping.wait(_PAUSE_SECONDS):
            if actions[name]():
                times[name].append(time.monotonic())

    with ThreadPoolExecutor(len(actions)) as pool:
        running = [pool.submit(repeat, name) for name in actions]
        try:
            yield times
        finally:
            stopping.set()
        for each in running:
            each.result()


def hung_broker(site, *, leads_state):
    """The longest time without a success, in seconds, for clients that retry at once and never time out."""
    turns = [_hang_once(site, leads_state) for _ in range(_HANGS)]
    return {name: spread([turn[name] for turn in turns], 1) for name in turns[0]}


def _hang_once(site, leads_state):
    with site.proxy() as proxy, Raw(site.kafka.bootstrap) as direct, Bystander(proxy) as bystander:
        victim = 3 if direct.topic(bystander.topic).partitions[0].leader_id == 2 else 2
        move_leader(direct, _STATE_TOPIC, 0, victim if leads_state else 1)
        first_broker = f"127.0.0.1:{proxy.port + 1}"
        with Raw(first_broker) as admin:
            led, remapped, plain = (admin.create(unique(kind), 2) for kind in ("x2", "x2", "real"))
        move_leader(direct, led, 0, victim)
        for topic in (remapped, plain):
            move_leader(direct, topic, 0, 1, among=[1])
        actions = {
            "writes, led by it, s": partial(_write, first_broker, led),
            "writes, remapped elsewhere, s": partial(_write, first_broker, remapped),
            "writes, pass-through elsewhere, s": partial(_write, first_broker, plain),
            "reads, remapped elsewhere, s": partial(_read, first_broker, remapped),
            "ready, s": lambda: proxy.get("/readyz")[0] == 200,
        }
        with _repeating(actions) as times:
            eventually(lambda: all(times.values()))
            with hung(site.kafka, victim):
                stopped_at = time.monotonic()
                eventually(lambda: victim not in direct.brokers())
                dropped_at = time.monotonic()
                eventually(lambda: all(each[-1] > dropped_at + 2 for each in times.values()), seconds=120)
        eventually(lambda: len(direct.topic(_STATE_TOPIC).partitions[0].isr_nodes) == site.brokers)
    gaps = {name: max(later - earlier for earlier, later in pairwise(each)) for name, each in times.items()}
    return {"until Kafka drops it, s": dropped_at - stopped_at} | gaps | bystander.result()


def _write(address, topic):
    """On new connections, which must look the topic up. Open ones have it easier."""
    with suppress(OSError, KeyError), Raw(address) as client, client.leader(topic, 0) as leader:
        return not leader.produce(topic, {0: batch([b"v"])})[0].error_code
    return False


def _read(address, topic):
    with suppress(OSError), Raw(address) as client:
        return bool(client.fetch(topic, {0: 0}, partition_bytes=1)[0].records)
    return False


def idle_consumers(site, count):
    """librdkafka consumers that each read all partitions of both topics, and of either topic alone."""
    with site.topic(_PARTITIONS, 2) as remapped, site.topic(_PARTITIONS) as plain, site.proxy() as proxy:
        choices = {"both": [remapped, plain], "remapped alone": [remapped], "pass-through alone": [plain]}
        kinds, results = {remapped: "remapped", plain: "pass-through"}, {}
        for name, topics in choices.items():
            with _consuming(proxy, topics, count) as delays:
                result = results[name] = _idle_shares(proxy, site.kafka)
                _trickle(proxy, topics)
                eventually(lambda: all(len(each) == count * _RECORDS for each in delays.values()))
                for topic, each in delays.items():
                    ranks = statistics.quantiles(each[count * _WARM_UP_RECORDS :], n=100)
                    result[f"{kinds[topic]}, p50 and p99 ms"] = [
                        round(1000 * ranks[at], 1) for at in (49, 98)
                    ]
                with Bystander(proxy) as bystander:
                    time.sleep(3)
                result |= bystander.result()
    return results


@contextmanager
def _consuming(proxy, topics, count):
    """Yields for each topic the seconds from a record's write until a consumer had it."""
    stopping, delays = threading.Event(), {topic: [] for topic in topics}
    places = [TopicPartition(topic, index, OFFSET_END) for topic in topics for index in range(_PARTITIONS)]
    settings = {"bootstrap.servers": proxy.bootstrap, "group.id": "bench", "enable.auto.commit": False}

    def consume():
        with closing(Consumer(settings)) as consumer:
            consumer.assign(places)
            while not stopping.is_set():
                if (record := consumer.poll(1)) is not None:
                    delays[record.topic()].append(time.monotonic() - _TIME.unpack(record.value())[0])

    with ThreadPoolExecutor(count) as pool, ExitStack() as stack:
        stack.callback(stopping.set)
        for _ in range(count):
            pool.submit(consume)
        time.sleep(5)
        yield delays


def _idle_shares(proxy, kafka):
    processes = {"proxy": [proxy.process.pid], "broker": kafka.process_ids}
    before = {name: cpu_seconds(*ids) for name, ids in processes.items()}
    time.sleep(_IDLE_SECONDS)
    return {
        f"{name}, % of a core": round(100 * (cpu_seconds(*ids) - before[name]) / _IDLE_SECONDS, 1)
        for name, ids in processes.items()
    }


def _trickle(proxy, topics):
    """The pauses are long enough for the consumers to be waiting again."""
    dice = random.Random(1)
    with Raw(proxy.bootstrap) as writer:
        for topic in dice.sample(topics * _RECORDS, len(topics) * _RECORDS):
            time.sleep(dice.uniform(0.05, 0.15))
            writer.write(topic, 0, batch([_TIME.pack(time.monotonic())]))


# Name, brokers, and a function of a site.
CASES = [
    ("outage, a hung leader", 3, partial(hung_broker, leads_state=False)),
    ("outage, a hung leader of the state topic too", 3, partial(hung_broker, leads_state=True)),
    ("2 consumers of both kinds", 1, partial(idle_consumers, count=2)),
    ("20 consumers of both kinds", 1, partial(idle_consumers, count=20)),
]
