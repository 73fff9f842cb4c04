"""Frames and responses of many megabytes count in full, take turns, and hold up no ordinary request."""

import socket
import ssl
import struct
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import pytest

from kremap.wire.api import Api
from tests.support.batches import batch, records_in
from tests.support.certificates import Authority
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.relay import Relay
from tests.support.waiting import eventually

SIZE = 20_000_000
LARGE, ORDINARY = batch([bytes(SIZE)]), batch([bytes(900_000)])
CONFIG = {"max.message.bytes": 2 * SIZE}
BUDGET = {"max_bytes": "1MiB"}  # far less than a frame


@pytest.fixture(scope="module")
def proxy(kafka):
    with Proxy(kafka, cache=BUDGET) as started:
        yield started


@pytest.fixture
def topic(client):
    return client.create(unique("x2"), 12, CONFIG)


@pytest.mark.soak
def test_large_frames_take_turns_while_ordinary_ones_pass(kafka):
    with Relay(kafka) as relay, Proxy(relay, cache=BUDGET) as proxy, ExitStack() as stack:
        client = stack.enter_context(Raw(proxy.bootstrap))
        topic = client.create(unique("x2"), 12, CONFIG)
        writers = [stack.enter_context(Raw(proxy.bootstrap, "large")) for _ in range(6)]
        relay.hold = lambda request: request.api is Api.PRODUCE and request.client_id == "large"
        with ThreadPoolExecutor(6) as pool:
            offsets = pool.map(lambda lane: [writers[lane].write(topic, lane, LARGE) for _ in "ab"], range(6))
            eventually(lambda: relay.held)
            assert [client.write(topic, 11, ORDINARY) for _ in range(5)] == [*range(5)]
            assert (relay.held, proxy.metric("buffered_bytes") // SIZE) == (1, 3)
            relay.hold = lambda request: False
            assert list(offsets) == [[0, 1]] * 6
        assert proxy.metric("buffered_bytes") == 0


def test_large_and_small_frames_of_one_connection_keep_their_order(client, topic):
    sent = [client.send_produce(topic, {0: data}) for data in (ORDINARY, LARGE, batch([b"v"]), LARGE)]
    assert [client.produced(each)[0].base_offset for each in sent] == [0, 1, 2, 3]


def test_frames_of_every_size_arrive_whole_over_tls(kafka, tmp_path):
    identity = Authority(tmp_path / "authority").issue("server")
    listen = {"security": {"protocol": "SSL", "tls": identity}}
    tls = ssl.create_default_context(cafile=identity["ca_cert_path"])
    with Proxy(kafka, cache=BUDGET, listen=listen) as proxy, Raw(proxy.bootstrap, tls=tls) as client:
        client.another = lambda address: Raw(address, tls=tls)
        topic = client.create(unique("x2"), 2, CONFIG)
        sent = [client.send_produce(topic, {0: data}) for data in (LARGE, batch([b"v"]), ORDINARY, LARGE)]
        assert [client.produced(each)[0].base_offset for each in sent] == [0, 1, 2, 3]
        assert proxy.metric("buffered_bytes") == 0


def test_clients_that_only_announce_huge_frames_take_no_turn(proxy, client, topic):
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(Raw(proxy.bootstrap)).socket.sendall(struct.pack(">i", 90 * 2**20) + bytes(9))
        assert [client.write(topic, 0, data) for data in (ORDINARY, LARGE)] == [0, 1]
        assert proxy.metric("active_client_connections") > 40


@pytest.mark.parametrize("trickle", [b"", bytes(100)], ids=["stalled", "slow"])
@pytest.mark.parametrize(
    ("senders", "size", "data"), [(1, 90 * 2**20, LARGE), (4, 4 * 2**20, ORDINARY)], ids=["large", "ordinary"]
)
@pytest.mark.soak
def test_a_sender_that_is_too_slow_loses_its_turn(kafka, trickle, senders, size, data):
    with Proxy(kafka, cache=BUDGET) as proxy, ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        client, *slow = (stack.enter_context(Raw(proxy.bootstrap)) for _ in range(1 + senders))
        topic = client.create(unique("x2"), 2, CONFIG)
        for each in slow:
            each.socket.sendall(struct.pack(">i", size) + bytes(100_000))
        eventually(lambda: proxy.metric("buffered_bytes") >= senders * size)
        written = pool.submit(client.write, topic, 0, data)
        while not wait([written], 0.1).done:
            for each in slow:
                with suppress(ConnectionError):
                    each.socket.sendall(trickle)
        assert written.result() == 0
        assert "it is too slow, and others wait for its memory" in proxy.log


def test_large_responses_count_and_one_that_is_not_read_loses_its_turn(proxy, client, topic):
    for lane in range(4):
        client.write(topic, lane, LARGE)
    with ExitStack() as stack:
        deaf = stack.enter_context(Raw(proxy.bootstrap))
        deaf.send_fetch({topic: {0: 0}})
        eventually(lambda: proxy.metric("buffered_bytes") > SIZE)
        misses = proxy.metric("cache_misses_total")
        reader = stack.enter_context(Raw(proxy.bootstrap))
        sent = reader.send_fetch({topic: dict.fromkeys(range(1, 4), 0)})
        assert [client.write(topic, 11, ORDINARY) for _ in range(5)] == [*range(5)]
        assert proxy.metric("cache_misses_total") == misses
        assert [bool(row.records) for row in reader.receive(sent).responses[0].partitions].count(True) == 1
        assert proxy.metric("cache_misses_total") == misses + 1
    eventually(lambda: proxy.metric("buffered_bytes") == 0)


def test_one_consumer_gets_every_large_record_of_several_physical_partitions(client, topic):
    for lane in range(3):
        for data in (batch([b"v"]), LARGE):
            client.write(topic, lane, data)
    sizes = {lane: [] for lane in range(3)}
    for _ in range(12):
        for lane, row in client.fetch(topic, {lane: len(seen) for lane, seen in sizes.items()}).items():
            sizes[lane] += [len(each.value) for each in records_in(row.records)]
    assert list(sizes.values()) == [[1, SIZE]] * 3


def test_a_stopping_replica_sends_the_whole_of_a_large_response_over_tls(kafka, tmp_path):
    authority, data = Authority(tmp_path), batch([bytes(900_000)])
    listen = {"security": {"protocol": "SSL", "tls": authority.issue("server")}}
    with Proxy(kafka, listen=listen) as proxy, Raw(proxy.bootstrap, tls=authority.client_context()) as client:
        client.another = lambda address: Raw(address, tls=authority.client_context())
        topic = client.create(unique("x10"), 10)
        client.produce(topic, dict.fromkeys(range(10), data))
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        client.send_fetch({topic: dict.fromkeys(range(10), 0)}, max_bytes=2**25)
        left = int.from_bytes(client.socket.recv(4))
        assert left > 9_000_000
        proxy.process.terminate()
        while left and (chunk := client.socket.recv(2**14)):
            left -= len(chunk)
            time.sleep(0.002)  # a slow reader
        assert not left
