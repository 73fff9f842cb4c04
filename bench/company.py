"""Thousands of groups and producers, each case at a tenth of its size and in full, as CPU and bytes."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from bench.bystander import Bystander
from bench.meters import MB, cpu_seconds, peak_megabytes
from kremap.wire import frames, messages, offsets
from kremap.wire.api import Api
from tests.support.batches import batch
from tests.support.proxies import unique
from tests.support.raw import Raw
from tests.support.registry import read_state
from tests.support.transactions import Transactional
from tests.support.waiting import eventually

_VERSION = 8
_COMMIT_SECONDS = 5


class Group:
    """It commits all lanes at once, as Java's auto-commit does. kio would be slower than the proxy."""

    def __init__(self, topic, lanes):
        self.name, self._topic, self._lanes = unique("group"), topic, list(range(lanes))
        self._draw = random.Random(self.name)
        self.positions = [self._draw.randrange(10**9) for _ in self._lanes]
        empty = messages.encode_request(Api.OFFSET_COMMIT, _VERSION, {"group_id": self.name, "topics": []})
        self._request = offsets.decode_commit_request(Api.OFFSET_COMMIT, _VERSION, empty)

    def move_on(self):
        self.positions = [at + self._draw.getrandbits(10) + 1 for at in self.positions]

    def commit(self, client):
        """Whether all of it was stored."""
        count = len(self._lanes)
        rows = offsets.TopicOffsets(self._topic, self._lanes, self.positions, [-1] * count, [""] * count)
        body = offsets.encode_commit_request(
            Api.OFFSET_COMMIT, _VERSION, self._request._replace(topics=[rows])
        )
        answer = _exchange(client, Api.OFFSET_COMMIT, body)
        ((_, errors),) = offsets.decode_commit_response(Api.OFFSET_COMMIT, _VERSION, answer).topics
        return not any(error for _, error in errors)

    def is_served(self, client):
        asked = {"group_id": self.name, "topics": [{"name": self._topic, "partition_indexes": self._lanes}]}
        body = [messages.encode_request(Api.OFFSET_FETCH, _VERSION, {"groups": [asked]})]
        rows = [(lane, at, -1, "", 0) for lane, at in enumerate(self.positions)]
        right = offsets.encode_fetch_response(
            _VERSION, [offsets.FetchedGroup(self.name, [(self._topic, rows)], 0, 0)]
        )
        return _exchange(client, Api.OFFSET_FETCH, body) == b"".join(right)


def _exchange(client, api, body):
    client.socket.sendall(b"".join(frames.encode_request_frame(api, _VERSION, 0, "bench", body)))
    return frames.decode_response_frame(memoryview(client.read_frame()), api, _VERSION)[1]


@contextmanager
def _serving(site, lanes, ratio=10):
    with site.topic(lanes, ratio) as topic, site.proxy() as proxy, Raw(proxy.bootstrap) as client:
        client.coordinator("any").close()
        yield topic, proxy, client


def _bystander(proxy, load):
    """In a run of its own, since a bystander's writes cost CPU and bytes too."""
    with Bystander(proxy) as bystander:
        load()
    return bystander.result()


def one_commit(site, share):
    lanes, turns, results = round(1000 * share), 200, {}
    with _serving(site, lanes) as (topic, proxy, client), site.proxy() as other:
        group = Group(topic, lanes)
        eventually(lambda: group.commit(client))
        for name, change in (("all changed", group.move_on), ("unchanged", lambda: None)):
            cpu, stored = (
                [cpu_seconds(each.process.pid) for each in (proxy, other)],
                site.stored_bytes("_kremap_offsets"),
            )
            for _ in range(turns):
                change()
                assert group.commit(client)
            own, others = (
                cpu_seconds(each.process.pid) - at for each, at in zip((proxy, other), cpu, strict=True)
            )
            results[name] = {
                "ms of CPU": round(1000 * own / turns, 1),
                "on another replica": round(1000 * others / turns, 1),
                "bytes stored": (site.stored_bytes("_kremap_offsets") - stored) // turns,
            }
    return results


def busy_groups(site, share):
    """Each has its own connection, and all commit at the same moment. Every lane has moved each time."""
    with _serving(site, 1000) as (topic, proxy, client), ExitStack() as stack:
        groups = [Group(topic, 1000) for _ in range(round(200 * share))]
        connections = [stack.enter_context(Raw(proxy.bootstrap)) for _ in groups]
        pool, stored = stack.enter_context(ThreadPoolExecutor(len(groups))), []

        def rounds(count):
            for _ in range(count):
                ends_at = time.monotonic() + _COMMIT_SECONDS
                for group in groups:
                    group.move_on()
                stored.extend(pool.map(Group.commit, groups, connections))
                time.sleep(max(ends_at - time.monotonic(), 0))

        eventually(lambda: groups[0].commit(client))
        cpu = cpu_seconds(proxy.process.pid)
        rounds(6)
        results = {
            "% of a core": round(100 * (cpu_seconds(proxy.process.pid) - cpu) / (6 * _COMMIT_SECONDS), 1)
        }
        results |= _bystander(proxy, lambda: rounds(2))
        assert all(group.is_served(client) for group in groups)
        return results | {"commits stored": f"{sum(stored)} of {len(stored)}"}


def many_groups(site, share):
    with _serving(site, 1000) as (topic, proxy, client):
        groups = [Group(topic, 1000) for _ in range(round(2000 * share))]
        for group in groups * 2:
            group.move_on()
            eventually(lambda group=group: group.commit(client))
        cpu = cpu_seconds(proxy.process.pid)
        time.sleep(20)
        results = {"idle % of a core": round(5 * (cpu_seconds(proxy.process.pid) - cpu), 1)}
        results["peak MB"] = peak_megabytes(proxy.process.pid)

        def ask_all():
            with Raw(proxy.bootstrap) as again:
                assert all(group.is_served(again) for group in groups)

        proxy.restart()
        ask_all()
        results["s of CPU from a restart until all are answered"] = round(cpu_seconds(proxy.process.pid), 1)
        results["peak MB after it"] = peak_megabytes(proxy.process.pid)
        proxy.restart()
        return results | _bystander(proxy, ask_all)


def trickle(site, share, ratio):
    """Each producer has five batches in each lane. Then they write half a megabyte a minute between them."""
    count, draw = round(100 * share), random.Random(1)
    with _serving(site, 1000, ratio) as (topic, proxy, client):
        sequences = {client.new_producer(): [5] * 1000 for _ in range(count)}

        def data(producer, sequence):
            return batch(
                [draw.randbytes(100)], producer=producer, sequence=sequence, times=[int(time.time() * 1000)]
            )

        def write(seconds):
            for _ in range(seconds * 4):
                ends_at = time.monotonic() + 0.25
                for _ in range(max(round(8 * share), 1)):
                    producer, lane = draw.choice(list(sequences)), draw.randrange(1000)
                    client.write(topic, lane, data(producer, sequences[producer][lane]))
                    sequences[producer][lane] += 1
                time.sleep(max(ends_at - time.monotonic(), 0))

        for producer in sequences:
            for sequence in range(5):
                client.produce(topic, dict.fromkeys(range(1000), data(producer, sequence)))
        for _ in range(2):  # so that each partition has the whole snapshot that all of this has called for
            write(12)
            client.produce(topic, dict.fromkeys(range(1000 // ratio), batch([b"v"])))
        write(12)
        before = {name: site.stored_bytes(name) for name in (topic, "_kremap_state")}
        write(60)
        grown = [round((site.stored_bytes(name) - size) / MB, 2) for name, size in before.items()]
        results = dict(zip(("data, MB a minute", "state, MB a minute"), grown, strict=True))
        return results | _bystander(proxy, lambda: write(12)) | {"peak MB": peak_megabytes(proxy.process.pid)}


def open_transactions(site, share):
    """All lanes are on one physical partition, and each has moved before a transaction begins."""
    count, draw = round(900 * share), random.Random(1)
    with (
        _serving(site, 200, 200) as (topic, proxy, client),
        site.topic(100, 10) as other,
        Raw(site.kafka.bootstrap) as direct,
    ):

        def is_saved(name, partitions):
            state, topic_id = read_state(direct), direct.topic(name).topic_id
            return all(
                state.saved((topic_id, at)).whole_position == direct.offset(name, at)
                for at in range(partitions)
            )

        def load():
            sizes = [batch([b""] * size, codec="gzip") for size in range(1, 200)]
            for _ in range(count):
                client.produce(topic, {lane: draw.choice(sizes) for lane in range(200)})
                Transactional(lambda: client, unique("id"), protocol=2, timeout_ms=900_000).write(
                    topic, 0, b"v"
                )
            client.produce(other, dict.fromkeys(range(100), sizes[0]))
            time.sleep(12)

        results = _bystander(proxy, load)
        results["all saved"] = eventually(lambda: is_saved(topic, 1) and is_saved(other, 10), 90)
        results["kB saved"] = read_state(direct).saved((direct.topic(topic).topic_id, 0)).size // 1000
        return results | {
            "failed saves": int(proxy.metric("failed_saves_total")),
            "peak MB": peak_megabytes(proxy.process.pid),
        }


CASES = {
    "one commit": one_commit,
    "busy groups": busy_groups,
    "many groups": many_groups,
    "trickle, 1,000 on 100": lambda site, share: trickle(site, share, 10),
    "trickle, 1,000 on 2": lambda site, share: trickle(site, share, 500),
    "open transactions": open_transactions,
}
