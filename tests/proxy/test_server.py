"""The proxy as a process: handshake, bad frames, limits, HTTP, logs, start and stop."""

import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from kremap.demo.local import free_ports
from kremap.wire import messages
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch
from tests.support.proxies import Proxy, kremap, unique
from tests.support.raw import Raw
from tests.support.relay import Relay
from tests.support.waiting import eventually


def framed(data):
    return struct.pack(">i", len(data)) + data


def header(key, version):
    return struct.pack(">hhih", key, version, 1, -1)


def test_api_versions_at_an_unknown_version_is_answered_in_version_0_and_the_retry_works(client):
    client.socket.sendall(framed(header(18, 99) + b"\0whatever"))
    refusal = messages.decode_response(Api.API_VERSIONS, 0, client.read_frame()[4:])
    assert refusal.error_code == ErrorCode.unsupported_version
    assert [(each.api_key, each.min_version, each.max_version) for each in refusal.api_keys] == [(18, 0, 4)]
    retry = client.call(Api.API_VERSIONS, 3, client_software_name="test", client_software_version="1")
    assert "metadata.version" in [each.name for each in retry.finalized_features]


def test_produce_is_offered_from_version_0(client):
    assert client.versions()[Api.PRODUCE][0] == 0


def test_a_vendors_api_key_and_tagged_fields_do_no_harm(kafka):
    def edit(request, body):
        if request.api is Api.API_VERSIONS:
            response = messages.decode_response(request.api, request.version, body)
            rows = [*response.api_keys, {"api_key": 10_000, "min_version": 0, "max_version": 1}]
            return messages.encode_response(
                request.api, request.version, messages.revise(response, api_keys=rows)
            )
        return (
            bytes(body[:-1]) + b"\1\x90\x4e\2hi"
            if request.api is Api.METADATA and request.version >= 9
            else None
        )

    with Relay(kafka) as vendor:
        vendor.edit = edit
        with Proxy(vendor) as proxy, Raw(proxy.bootstrap) as client:
            assert max(client.versions()) < 10_000
            assert client.write(client.create(unique("x2"), 2), 1, batch([b"v"])) == 0


BAD_FRAMES = {
    "speaks HTTP": b"GET / HTTP/1.1\r\n\r\n",
    "speaks TLS": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
    "size is -1,": b"\xff\xff\xff\xff",
    "size is 2147483647": b"\x7f\xff\xff\xff",
    "ends early": framed(b"\0"),
    "unknown API key 777": framed(header(777, 0)),
    "Produce version 2 is not offered": framed(header(0, 2) + bytes(10)),
    "DescribeQuorum version 0 is not offered": framed(header(55, 0) + b"\0\1\0"),
    "not a MetadataRequest": framed(header(3, 1) + b"\x7f\xff\xff\xff"),
    "name is null": framed(header(0, 3) + b"\xff\xff" + struct.pack(">hii", 1, 0, 1) + b"\xff\xff"),
}


@pytest.mark.parametrize("cause", BAD_FRAMES)
def test_a_bad_frame_closes_that_connection_alone(proxy, client, cause):
    client.versions()
    with Raw(proxy.bootstrap) as bad:
        answered = bad.send(Api.API_VERSIONS, 0)
        bad.socket.sendall(BAD_FRAMES[cause])
        assert bad.receive(answered).api_keys
        assert bad.is_closed()
    assert client.versions()
    assert cause in proxy.log


def test_repeated_faults_are_one_log_line(proxy):
    for _ in range(20):
        with Raw(proxy.bootstrap) as bad:
            bad.socket.sendall(framed(header(0, 7) + b"\xff" * 12))
            assert bad.is_closed()
    assert proxy.log.count("an array is null") == 1


def test_a_flood_of_idle_sockets_keeps_no_client_out_but_busy_ones_are_limited(kafka):
    with Proxy(kafka, listen={"max_connections": 5}) as proxy, ExitStack() as stack:
        idle = [stack.enter_context(Raw(proxy.bootstrap)) for _ in range(50)]
        busy = []
        for _ in range(5):
            busy.append(stack.enter_context(Raw(proxy.bootstrap)))
            assert busy[-1].versions()
        assert all(each.is_closed() for each in idle)
        assert stack.enter_context(Raw(proxy.bootstrap)).is_closed()
        assert all(each.versions() for each in busy)
        assert proxy.log.count("max_connections is reached") == 1


@pytest.mark.parametrize("limit", ["idle_timeout_secs", "max_connection_age_secs"])
def test_a_connection_ends_at_its_limit_but_not_in_the_middle_of_a_request(kafka, client, topic, limit):
    with Proxy(kafka, listen={limit: 1}) as proxy, Raw(proxy.bootstrap) as limited:
        assert limited.fetch(topic, {0: 0}, wait_ms=3000)[0].error_code == 0
        assert limited.is_closed()


def test_a_client_that_never_reads_and_one_that_never_finishes_a_frame_hold_up_nobody(proxy, client, topic):
    for _ in range(20):
        client.write(topic, 0, batch([bytes(900_000)]))
    with Raw(proxy.bootstrap) as deaf, Raw(proxy.bootstrap) as liar:
        liar.socket.sendall(struct.pack(">i", 90 * 2**20) + bytes(100))
        for _ in range(100):
            deaf.send_fetch({topic: {0: 0}}, partition_bytes=2**30)
        eventually(lambda: proxy.metric("buffered_bytes") > 3 * 2**20)
        assert client.write(topic, 0, batch([bytes(900_000)])) == 20
        assert len(client.read(topic, 0)) == 21
        assert proxy.metric("buffered_bytes") < 20 * 2**20
    eventually(lambda: proxy.metric("buffered_bytes") == 0)


def test_writers_wait_for_the_memory_budget_and_all_get_through(kafka):
    with (
        Proxy(kafka, cache={"max_bytes": "1MiB"}) as proxy,
        ExitStack() as stack,
        ThreadPoolExecutor(30) as pool,
    ):
        clients = [stack.enter_context(Raw(proxy.bootstrap)) for _ in range(30)]
        topic, data = clients[0].create(unique("x10"), 30), batch([bytes(1_000_000)])

        def write(partition):
            sent = [clients[partition].send_produce(topic, {partition: data}) for _ in range(3)]
            return [clients[partition].produced(each)[partition].base_offset for each in sent]

        assert list(pool.map(write, range(30))) == [[0, 1, 2]] * 30
        assert proxy.metric("buffered_bytes") == 0


def test_a_client_with_many_batches_waiting_is_not_read_and_their_memory_comes_back_when_it_is_cut(kafka):
    with Relay(kafka) as relay, Proxy(relay) as proxy, Raw(proxy.bootstrap) as client:
        topic, data = client.create(unique("x50"), 200), batch([b"v"])
        client.write(topic, 0, data)
        before = proxy.metric("requests_total", api_key="Produce")

        def taken_in():
            return proxy.metric("requests_total", api_key="Produce") - before

        relay.hold = lambda request: request.api is Api.PRODUCE
        for count in (1, 2):
            client.send_produce(topic, dict.fromkeys(range(200), data))
            eventually(lambda count=count: taken_in() == count)
        client.send_produce(topic, {0: data})
        assert proxy.metric("buffered_bytes") > 400 * 1000
        assert taken_in() == 2
        relay.cut()
        relay.hold = lambda request: False
        eventually(lambda: proxy.metric("buffered_bytes") == 0)


def test_the_http_routes_and_the_metrics(kafka):
    with Proxy(kafka, metrics={"per_virtual_partition": True}) as proxy, Raw(proxy.bootstrap) as client:
        topic = client.create(unique("x2"), 4)
        client.produce(topic, {0: batch([bytes(10_000)]), 2: batch([bytes(5000)] * 2), 9: batch([b"v"])})
        client.read(topic, 2)
        assert [proxy.get(path)[0] for path in ("/healthz", "/readyz", "/status", "/metrics", "/other")] == [
            200
        ] * 4 + [404]
        assert {"name": topic, "virtual_partitions": 4}.items() <= next(
            each for each in proxy.status()["mappings"] if each["name"] == topic
        ).items()
        assert proxy.status()["compiled"]
        assert proxy.metric("requests_total", api_key="Produce") == 1
        assert proxy.metric("request_duration_seconds_count", api_key="Produce") == 1
        assert (
            proxy.metric("requests_errors_total", api_key="Produce", error_type="UNKNOWN_TOPIC_OR_PARTITION")
            == 1
        )
        eventually(lambda: proxy.metric("active_client_connections") == 1)
        assert proxy.metric("physical_records_total", topic=topic, partition="0", direction="in") == 3
        assert proxy.metric("virtual_records_total", topic=topic, partition="2", direction="out") == 2
        assert proxy.metric("tailer_lag", topic=topic) == 0
        assert 0.5 <= proxy.metric("filtering_ratio") <= 1
        counted = (
            "active_broker_connections partitions_remapped_total offsets_translated_total "
            "bytes_received_total"
        )
        for name in [
            *counted.split(),
            "bytes_sent_total",
            "partitions_saved",
            "cache_hits_total",
            "free_broker_ports",
        ]:
            assert proxy.metric(name) > 0, name


@pytest.mark.parametrize("as_json", [True, False])
def test_a_log_line_about_a_request_says_which_and_a_client_id_cannot_forge_one(kafka, topic, as_json):
    forger = 'x"\n2030-01-01 [error] forged'
    with (
        Proxy(kafka, logging={"json": as_json, "level": "trace"}) as proxy,
        Raw(proxy.bootstrap, forger) as client,
    ):
        client.produce(topic, {3: b"not a batch"})
        lines = proxy.log.splitlines()
    assert not any(line.startswith("2030") for line in lines)
    (line,) = (each for each in lines if "INVALID_RECORD" in each)
    expected = {
        "client_id": forger,
        "correlation_id": 1,
        "api": "Produce",
        "topic": topic,
        "virtual_partition": 3,
        "physical_partition": 1,
    }
    assert (
        json.loads(line).items() >= expected.items()
        if as_json
        else all(f"{key}={value!r}" in line for key, value in expected.items())
    )


def test_sigterm_answers_what_is_in_flight_and_exits_with_0(kafka, topic):
    with (
        Relay(kafka) as relay,
        Proxy(relay) as proxy,
        Raw(proxy.bootstrap) as reader,
        Raw(proxy.bootstrap) as writer,
    ):
        reader.fetch(topic, {1: 0})
        polling = reader.send_fetch({topic: {1: 0}}, wait_ms=600_000)
        relay.hold = lambda request: request.api is Api.PRODUCE and request.client_id == "test"
        writing = writer.send_produce(topic, {2: batch([b"in flight"])})
        eventually(lambda: relay.held)
        proxy.process.terminate()
        assert reader.receive(polling).responses and reader.is_closed()
        assert (proxy.get("/readyz")[0], proxy.get("/healthz")[0]) == (503, 200)
        relay.hold = lambda request: False
        assert writer.produced(writing)[2].base_offset == 0
        assert proxy.process.wait() == 0


def serve(bootstrap, port):
    environment = {"KREMAP_KAFKA__BOOTSTRAP_SERVERS": bootstrap, "KREMAP_METRICS__ENABLED": "false"}
    return kremap("serve", "--listen", f"127.0.0.1:{port}", env=environment)


def test_an_unreachable_broker_is_one_clear_line():
    port = free_ports(18)
    result = serve(f"127.0.0.1:{port}", port + 1)
    assert (result.returncode, result.stderr) == (
        1,
        f"Error: can't reach Kafka at 127.0.0.1:{port}: Connection refused\n",
    )


@pytest.mark.parametrize(("distance", "key"), [(0, "listen.address"), (5, "listen.broker_ports")])
def test_a_port_in_use_is_one_clear_line(kafka, distance, key):
    port = free_ports(17)
    with socket.create_server(("127.0.0.1", port + distance)):
        result = serve(kafka.bootstrap, port)
    assert (result.returncode, result.stderr) == (
        1,
        f"Error: can't listen on 127.0.0.1:{port + distance} ({key}): Address already in use\n",
    )
