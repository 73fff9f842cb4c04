"""Loads that could hold a replica's event loop or its memory, each at a tenth of its size and in full."""

import re
import select
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import psutil

from bench.bystander import Bystander
from bench.meters import MB, cpu_seconds, forget_peak, peak_megabytes
from kremap.wire import frames, messages
from kremap.wire.api import Api
from tests.support.batches import SOME_TIME, batch, records_in, repeated
from tests.support.proxies import unique
from tests.support.raw import LATEST, Raw, ms, next_offset
from tests.support.transactions import Transactional

_MINUTE_MS = 60_000


@contextmanager
def _measured(proxy, results):
    """Adds what the proxy uses meanwhile."""
    pid = proxy.process.pid
    with Bystander(proxy) as bystander:
        fetched, cpu = _fetched_bytes(proxy), cpu_seconds(pid)
        forget_peak(pid)
        yield
        results["s of CPU"] = round(cpu_seconds(pid) - cpu, 2)
    results["peak MB"] = peak_megabytes(pid)
    results["MB from the broker"] = round((_fetched_bytes(proxy) - fetched) / MB)
    results |= bystander.result() | {"with all threads": bystander.longest_wait_all_threads_ms}


def _fetched_bytes(proxy):
    """`proxy.metric` parses the whole page, which takes long if that has lines for each lane."""
    return float(
        re.search(r"^kafka_proxy_fetched_bytes_total (.*)", proxy.get("/metrics")[1], re.MULTILINE)[1]
    )


def _exchange(proxy, client, api, version, **fields):
    """What one request costs, and its response. This process encodes and decodes outside the measurement."""
    frame, results, answer = client.frame(api, version, **fields), {}, None
    with _measured(proxy, results), suppress(ConnectionError):
        client.socket.sendall(frame)
        answer = memoryview(client.read_frame())
    if answer is None:
        return results | {"refused": "yes"}, None
    _, body = frames.decode_response_frame(answer, api, version)
    return results, messages.decode_response(api, version, body)


def _produce(proxy, client, topic, batches):
    rows = [{"index": index, "records": data} for index, data in batches.items()]
    fields = {"acks": -1, "timeout": ms(30_000), "topic_data": [{"name": topic, "partition_data": rows}]}
    results, answer = _exchange(proxy, client, Api.PRODUCE, 9, **fields)
    rows = answer.responses[0].partition_responses if answer else ()
    return results | {"batches stored": sum(not row.error_code for row in rows)}


def inflating(site, share, *, tiny_records=False):
    """One Produce of zstd batches that inflate to 50 MB each."""
    data = repeated(b"", 5_000_000) if tiny_records else batch([bytes(50 * MB)], codec="zstd")
    count = round((10 if tiny_records else 50) * share)
    with site.topic(50, 50) as topic, site.proxy() as proxy, Raw(proxy.bootstrap) as client:
        client.set_config(topic, max_message_bytes=20 * MB)
        time.sleep(1)
        return _produce(proxy, client, topic, dict.fromkeys(range(count), data))


def record_ahead(site, share):
    """ListOffsets by time for all 50 lanes of a log, whose first record is 30 minutes ahead."""
    with site.topic(50, 50) as topic, site.proxy() as proxy:
        with Raw(proxy.bootstrap) as client:
            client.write(topic, 0, batch([b"ahead"], times=[SOME_TIME + 30 * _MINUTE_MS]))
            rows = dict.fromkeys(range(50), batch([bytes(1000)] * 16))
            for _ in range(round(230 * share)):
                client.produce(topic, rows)
        proxy.stop()
        proxy.start()
        with Raw(proxy.bootstrap) as client:
            client.offset(topic, 0)
            results, answer = _list_offsets(proxy, client, topic, 50, SOME_TIME + _MINUTE_MS)
        assert [(row.error_code, row.offset) for row in answer.topics[0].partitions] == [
            (0, 0),
            *[(0, -1)] * 49,
        ]
        return results | {"MB in the log": round(site.stored_bytes(topic) / MB)}


def _list_offsets(proxy, client, topic, count, timestamp):
    rows = [{"partition_index": index, "timestamp": timestamp} for index in range(count)]
    topics = [{"name": topic, "partitions": rows}]
    return _exchange(proxy, client, Api.LIST_OFFSETS, 7, replica_id=-1, topics=topics)


def aborted(site, share):
    """A `read_committed` replay of transactions over 10 lanes, half of which were aborted."""
    count, results = round(3000 * share), {}
    with site.topic(10, 10) as topic, site.proxy() as proxy:

        def transact(_):
            with Raw(proxy.bootstrap) as client:
                producer = Transactional(lambda: client, unique("txn"), protocol=2)
                for turn in range(count // 10):
                    producer.produce(topic, dict.fromkeys(range(10), (b"v",)))
                    producer.end(commit=bool(turn % 2))

        with ThreadPoolExecutor(10) as pool:
            list(pool.map(transact, range(10)))
        proxy.stop()
        proxy.start()
        with Raw(proxy.bootstrap) as client:
            client.offset(topic, 0)
            with _measured(proxy, results):
                served = _replay(client, topic, dict.fromkeys(range(10), 0), committed=True)
        assert sum(len(records_in(each)) for each in served) == count // 2 * 10
    return results


def _replay(client, topic, offsets, **options):
    """The batches of these lanes from these offsets on, as they came."""
    served = []
    while offsets:
        for lane, row in client.fetch(topic, offsets, **options).items():
            assert not row.error_code, row
            if row.records:
                served.append(row.records)
                offsets[lane] = next_offset(row.records)
            if offsets[lane] >= row.high_watermark:
                del offsets[lane]
    return served


def single_lanes(site, share):
    """20 consumers each replay one lane of 50 on 1, from places far apart in a log of 1 GB."""
    turns, results = round(1250 * share), {}
    with site.topic(50, 50) as topic, site.proxy() as proxy, ThreadPoolExecutor(20) as pool:
        with Raw(proxy.bootstrap) as client:
            rows = dict.fromkeys(range(50), batch([bytes(1000)] * 16))
            for _ in range(turns):
                client.produce(topic, rows)

        def consume(lane):
            with Raw(proxy.bootstrap) as client:
                return sum(map(len, _replay(client, topic, {lane: 16 * turns * lane // 20})))

        with _measured(proxy, results):
            results["MB served"] = round(sum(pool.map(consume, range(20))) / MB)
    return results


def large_records(site, share):
    """Ten connections each write three records of 50 MB to a physical partition, and then read them."""
    data = batch([bytes(round(50 * MB * share))])
    with site.topic(20, 2) as topic, site.proxy() as proxy, ThreadPoolExecutor(10) as pool:

        def write(lane):
            with Raw(proxy.bootstrap) as client:
                for _ in range(3):
                    client.write(topic, lane, data)

        def read(lane, pause_seconds=0):
            with Raw(proxy.bootstrap) as client:
                for offset in range(3):
                    client.send_fetch({topic: {lane: offset}})
                    select.select([client.socket], [], [])
                    time.sleep(pause_seconds)
                    assert len(client.read_frame()) > len(data)

        with Raw(proxy.bootstrap) as admin:
            admin.set_config(topic, max_message_bytes=60 * MB)
        results = {}
        for name, job in (("write", write), ("read", read), ("read late", partial(read, pause_seconds=0.5))):
            proxy.stop()
            proxy.start()
            with _measured(proxy, results.setdefault(name, {})):
                list(pool.map(job, range(10)))
    return results


def many_lanes(site, share):
    """One request of each kind, for all of 100,000 lanes on 200."""
    count, results = round(100_000 * share), {}
    with site.topic(count, 500) as topic, site.proxy() as proxy, Raw(proxy.bootstrap) as client:
        ask, named = partial(_exchange, proxy, client), [{"name": topic}]
        results["Metadata"], _ = ask(Api.METADATA, 12, topics=named)
        results["DescribeTopicPartitions"], _ = ask(Api.DESCRIBE_TOPIC_PARTITIONS, 0, topics=named)
        results["Produce"] = _produce(proxy, client, topic, dict.fromkeys(range(count), batch([b"v"])))
        results["ListOffsets"], _ = _list_offsets(proxy, client, topic, count, LATEST)
        results["ListOffsets by time"], _ = _list_offsets(proxy, client, topic, count, SOME_TIME)
        rows = [{"partition": index, "partition_max_bytes": 2**20} for index in range(count)]
        wanted = [{"topic": topic, "partitions": rows}]
        results["Fetch"], _ = ask(Api.FETCH, 12, max_wait=ms(0), max_bytes=2**26, topics=wanted)
    return results


def lanes_in_metrics(site, share):
    """`/metrics` with lines for each of 100,000 lanes."""
    count, results = round(100_000 * share), {}
    with site.topic(count, 500) as topic, site.proxy(metrics={"per_virtual_partition": True}) as proxy:
        with Raw(proxy.bootstrap) as client:
            client.produce(topic, dict.fromkeys(range(count), batch([b"v"])))
        with _measured(proxy, results):
            results["lines"] = proxy.get("/metrics")[1].count("\n")
    return results


def many_rows(site, share):
    """Requests for partitions and topics that don't exist: just within the limits, and far beyond."""
    results = {}
    with site.topic(10, 10) as topic, site.proxy() as proxy:
        for name, count in (("249,000", 249_000), ("a million", 1_000_000)):
            with Raw(proxy.bootstrap) as client:
                costs, _ = _list_offsets(proxy, client, topic, round(count * share), LATEST)
                results[f"ListOffsets of {name} partitions"] = costs
        names = [{"name": f"missing-{index}"} for index in range(round(20_000 * share))]
        with Raw(proxy.bootstrap) as client:
            results["Metadata of 20,000 topics"], _ = _exchange(
                proxy, client, Api.METADATA, 12, topics=names, allow_auto_topic_creation=False
            )
        with Raw(proxy.bootstrap) as client:
            asked = [each | {"partitions": [{"partition_index": 0, "timestamp": LATEST}]} for each in names]
            results["ListOffsets of 20,000 topics"], _ = _exchange(
                proxy, client, Api.LIST_OFFSETS, 7, replica_id=-1, topics=asked
            )
    return results


def tiny_batches(site, share):
    """The tailer folds 6 MiB of batches with one tiny record each, which another replica wrote."""
    results, data = {}, batch([b"v"])
    with (
        site.topic(5000, 500) as topic,
        site.proxy() as proxy,
        site.proxy() as other,
        Raw(proxy.bootstrap) as reader,
        Raw(other.bootstrap) as writer,
    ):
        reader.list_offsets(topic, dict.fromkeys(range(10), LATEST))
        with _measured(proxy, results):
            psutil.Process(proxy.process.pid).suspend()
            for _ in range(round(12 * share)):
                writer.produce(topic, dict.fromkeys(range(5000), data))
            psutil.Process(proxy.process.pid).resume()
            reader.list_offsets(topic, dict.fromkeys(range(10), LATEST))
    return results


CASES = {
    "batches that inflate": inflating,
    "batches of tiny records that inflate": partial(inflating, tiny_records=True),
    "one record ahead": record_ahead,
    "aborted transactions": aborted,
    "replays of single lanes": single_lanes,
    "large records": large_records,
    "many lanes": many_lanes,
    "lanes in /metrics": lanes_in_metrics,
    "many rows": many_rows,
    "tiny batches at the tail": tiny_batches,
}
