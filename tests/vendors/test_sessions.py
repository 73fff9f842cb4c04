"""What a replica keeps open to a vendor's brokers, and what it asks of them."""

import time
from contextlib import ExitStack

import pytest

from kremap.demo.local import LocalKafka
from kremap.wire.api import Api
from tests.support.batches import batch
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.waiting import eventually
from tests.vendors.shim import Shim


@pytest.mark.soak
def test_a_client_stays_connected_while_each_token_is_another_principals(serverless):
    """Each of the proxy's sessions lasts 6 seconds. The writes have no sequence numbers to hide a repeat."""
    with serverless.proxy() as proxy, Raw(proxy.bootstrap) as client, serverless.direct() as direct:
        topic = unique("x2")
        assert not client.try_create(topic, 2).error_code
        plain, written = direct.create(unique("real"), 1), 0
        direct.await_ready(topic)

        def logins():
            return sum(count for key, count in serverless.shim.requests.items() if key[1:] == handshake)

        client.client_id = unique("steady")
        handshake = client.client_id, Api.SASL_HANDSHAKE
        while logins() < 4:  # twice refused, and twice begun anew
            sent = [client.send_produce(each, {0: batch([b"v"])}) for each in (topic, plain, plain, topic)]
            offsets = [client.produced(each)[0].base_offset for each in sent]
            assert offsets == [written, written, written + 1, written + 1]
            written += 2
            time.sleep(0.01)
        assert len(client.read(topic, 0)) == len(client.read(plain, 0)) == written
        assert "closing a client's connection" not in proxy.log


@pytest.fixture
def unused_kafka(kafka_version, broker_settings):
    """A new replica would give back the space that other tests have left hidden."""
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


@pytest.mark.parametrize(("replicas", "topics", "beats"), [(2, 20, 15), (5, 300, 30)])
@pytest.mark.soak
def test_an_idle_replica_sends_a_broker_at_most_two_requests_a_second(unused_kafka, replicas, topics, beats):
    """This broker leads everything. Heartbeats, one in two seconds, are the clock."""
    kafka, routing = unused_kafka, {"group": unique("group")}
    with Shim(kafka) as shim, ExitStack() as stack:
        for _ in range(replicas - 1):
            stack.enter_context(Proxy(kafka, routing=routing))
        proxy = stack.enter_context(Proxy(shim, routing=routing))
        with Raw(proxy.bootstrap) as client:
            for _ in range(topics):
                client.read(client.create(unique("x2"), 2), 0)
        eventually(lambda: shim.requests[kafka.ports[1], "kremap-offsets", Api.FETCH] >= 4)
        wait_for_beats(shim, 8)
        before = shim.requests.copy()
        wait_for_beats(shim, beats)
        sent = shim.requests - before
        assert sent.total() <= 4 * beats, sent
        if beats > 25:
            assert shim.connections.total() <= 6


def wait_for_beats(shim, count):
    def beats():
        return sum(
            its for key, its in shim.requests.copy().items() if key[1:] == ("kremap-state", Api.PRODUCE)
        )

    until = beats() + count
    eventually(lambda: beats() >= until, 200)
