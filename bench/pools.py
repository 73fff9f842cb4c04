"""Thousands of topics in one pool: python -m bench.pools [500] [5000] [quiet]"""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from bench import throughput
from bench.clients import lean, lean_client
from bench.meters import MB, cores_awake, cpu_seconds, in_turns, peak_megabytes, spread
from bench.site import Site
from kremap.wire import produce
from tests.support.batches import batch
from tests.support.proxies import PoolProxy, unique
from tests.support.raw import Raw
from tests.support.waiting import eventually

_PARTITIONS, _PHYSICAL = 6, 30
_TOPICS_PER_REQUEST = 100
_IDLE_SECONDS = 20
_RATE = 200
_TURNS = 5
_LEAN = throughput.Case("lean", client="lean")


def _proxy(site, physical, ratio=1):
    rules = {"pooled-.*": {"pools": ["bench"]}, "own-.*": {"compression_ratio": ratio}}
    return PoolProxy(site.kafka, rules, {"bench": {"physical_partitions": physical}})


def _create(admin, count):
    names = [unique("pooled") for _ in range(count)]
    for first in range(0, count, _TOPICS_PER_REQUEST):
        asked = [NewTopic(name, _PARTITIONS) for name in names[first : first + _TOPICS_PER_REQUEST]]
        for created in admin.create_topics(asked).values():
            created.result()
    return names


def _timed(work):
    began = time.monotonic()
    return work(), round(time.monotonic() - began, 2)


def _write_everywhere(proxy, names):
    """Until every partition has taken a write."""
    rows = [(index, [batch([b"next"])]) for index in range(_PARTITIONS)]
    with Raw(proxy.bootstrap) as client:
        for first in range(0, len(names), 500):
            request = produce.ProduceRequest(None, -1, 30_000, [(name, rows) for name in names[first:][:500]])
            eventually(lambda request=request: lean.is_accepted(client, request))


def _trickle(driver, side, pid):
    """Each topic is so quiet that its rights have lapsed by its next record, at 5,000 topics."""
    job = {"topic": side.topic, "settings": side.settings, "records": _RATE * _IDLE_SECONDS, "rate": _RATE}
    with ThreadPoolExecutor() as threads, cores_awake():
        following = threads.submit(driver.ask, "follow", **job)
        time.sleep(12)
        yield f"{_RATE} records a second, % of a core", _share_of_core(pid, 10)
        ranks = statistics.quantiles(following.result(), n=100)
    yield "their delay, p50 and p99 ms", [round(1000 * ranks[rank - 1], 1) for rank in (50, 99)]


def _share_of_core(pid, seconds):
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return round(100 * (cpu_seconds(pid) - before) / seconds, 1)


def many(site, driver, count):
    with _proxy(site, _PHYSICAL, count * _PARTITIONS // _PHYSICAL) as proxy:
        admin, pid = AdminClient({"bootstrap.servers": proxy.bootstrap}), proxy.process.pid
        names, seconds = _timed(lambda: _create(admin, count))
        yield "creating all, s", seconds
        yield "listing all, s", spread([_timed(admin.list_topics)[1] for _ in range(_TURNS)], 2)
        admin = None  # or it would go on asking for all topics

        producer = Producer({"bootstrap.servers": proxy.bootstrap, "enable.idempotence": True})
        producer.list_topics()
        for _, name, index in product(range(3), names, range(_PARTITIONS)):
            producer.produce(name, bytes(500), partition=index)
        assert not producer.flush(600)
        del producer
        pooled = site.through(proxy, names)._replace(name="pooled")
        with ThreadPoolExecutor() as threads:
            job = {
                "topic": names,
                "settings": pooled.settings,
                "records": 10**9,
                "seconds": _IDLE_SECONDS + 8,
            }
            waiting = threads.submit(driver.ask, "read", **job)
            time.sleep(8)
            yield "idle, % of a core", _share_of_core(pid, _IDLE_SECONDS)
            waiting.result()
        yield from _trickle(driver, pooled, pid)
        yield "MB, with every topic in use", peak_megabytes(pid)

        with Raw(proxy.bootstrap) as client:
            own = site.through(proxy, client.create(unique("own"), count * _PARTITIONS))._replace(name="own")
        for action, megabytes in (("write", 250), ("read", 750)):

            def measure(side, action=action, records=megabytes * MB // _LEAN.size):
                return throughput.turn(_LEAN, site, driver, proxy, side, action, records)

            with cores_awake():
                yield (
                    f"MB/s to {action}",
                    throughput.each_side(in_turns([pooled, own], _TURNS, measure), "speed"),
                )
        yield "MB, at full speed", peak_megabytes(pid)

        def restart():
            proxy.restart()
            _write_everywhere(proxy, names)

        yield "serving again, s", spread([_timed(restart)[1] for _ in range(_TURNS)], 1)


def quiet(site, driver):
    """100 batches of one lane lie scattered among 5 GB of 3,000 others, in one physical partition."""
    with _proxy(site, 1) as proxy:
        lonely, *names = _create(AdminClient({"bootstrap.servers": proxy.bootstrap}), 501)
        side = site.through(proxy, names)
        for _ in range(100):
            with Raw(proxy.bootstrap) as client:
                client.write(lonely, 0, batch([bytes(500)]))
            throughput.turn(_LEAN, site, driver, proxy, side, "write", 50 * MB // _LEAN.size)
        proxy.stop()
        proxy.start()
        with Raw(proxy.bootstrap) as client:
            records, seconds = _timed(lambda: client.read(lonely, 0))
        stored = site.stored_bytes("_kremap_pool.bench")
        yield "records, s", (len(records), seconds)
        yield "MB of log", round(stored / MB)
        yield "% of it fetched", round(100 * proxy.metric("fetched_bytes_total") / stored, 2)


if __name__ == "__main__":
    for case in sys.argv[1:] or ("500", "5000", "quiet"):
        with Site() as started, lean_client() as driver:
            measured = quiet(started, driver) if case == "quiet" else many(started, driver, int(case))
            for measure, figure in measured:
                print(f"{case}: {measure}: {json.dumps(figure)}", flush=True)
