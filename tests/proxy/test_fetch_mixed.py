"""One Fetch for lanes and for partitions that pass through."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from kremap.fetch.relay import BRIEF_WAIT_MS
from kremap.wire import fetch
from kremap.wire.api import Api
from tests.support.batches import batch, records_in
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.relay import Relay
from tests.support.waiting import eventually

FOR_EVER_MS = 600_000


@pytest.fixture
def plain(client):
    return client.create(unique("real"), 1)


@pytest.fixture(scope="module")
def relayed(kafka):
    with Relay(kafka) as relay, Proxy(relay) as proxy:
        yield relay, proxy


@pytest.fixture
def relay(relayed):
    relay, _ = relayed
    relay.held = 0
    yield relay
    relay.hold, relay.edit = lambda request: False, lambda request, response: None


@pytest.fixture
def consumer(relayed):
    with Raw(relayed[1].bootstrap, "consumer") as connection:
        yield connection


def is_consumers_fetch(request):
    return request.api is Api.FETCH and request.client_id == "consumer"


def is_standing(request):
    return is_consumers_fetch(request) and (
        fetch.decode_request(request.version, request.body).max_wait_ms > BRIEF_WAIT_MS
    )


def values(response):
    rows = [(each.topic, row) for each in response.responses for row in each.partitions]
    assert not any(row.error_code or row.high_watermark < 0 for _, row in rows), rows
    return {name: [each.value for each in records_in(row.records)] for name, row in rows if row.records}


def test_an_idle_fetch_waits_at_the_broker_and_does_not_poll(relay, consumer, topic, plain):
    seen = []
    relay.edit = lambda request, _: seen.append(is_consumers_fetch(request))
    assert values(consumer.receive(consumer.send_fetch({topic: {0: 0}, plain: {0: 0}}, wait_ms=1000))) == {}
    assert sum(seen) <= 5  # a probe, a brief wait, two that stand, and one at the deadline


def test_lanes_are_served_while_a_fetch_stands_at_the_broker(relay, consumer, client, topic, plain):
    relay.hold = is_standing
    for offset in range(3):
        waiting = consumer.send_fetch({topic: {0: offset}, plain: {0: 0}}, wait_ms=FOR_EVER_MS)
        eventually(lambda: relay.held)
        client.write(topic, 0, batch([b"%d" % offset]))
        assert values(consumer.receive(waiting)) == {topic: [b"%d" % offset]}

    waiting = consumer.send_fetch({topic: {0: 3}, plain: {0: 0}}, wait_ms=FOR_EVER_MS)
    client.write(plain, 0, batch([b"plain"]))
    relay.hold = lambda request: False
    assert values(consumer.receive(waiting)) == {plain: [b"plain"]}


def test_after_a_seek_the_answer_of_the_standing_fetch_is_not_used(relay, consumer, client, topic, plain):
    client.write(plain, 0, batch([b"first"]))
    relay.hold = is_standing
    waiting = consumer.send_fetch({topic: {0: 0}, plain: {0: 1}}, wait_ms=FOR_EVER_MS)
    eventually(lambda: relay.held)
    client.write(topic, 0, batch([b"lane"]))
    consumer.receive(waiting)

    client.write(plain, 0, batch([b"second"]))
    waiting = consumer.send_fetch({topic: {0: 1}, plain: {0: 0}}, wait_ms=FOR_EVER_MS)
    relay.hold = lambda request: False
    assert values(consumer.receive(waiting)) == {plain: [b"first", b"second"]}


@pytest.mark.parametrize("min_bytes", [1, 200])
def test_both_topics_are_read_once_and_in_order_however_they_take_turns(
    proxy, client, topic, plain, min_bytes
):
    dice = random.Random(min_bytes)
    turns = [(dice.choice([topic, plain]), b"%d" % index) for index in range(60)]
    read = {topic: [], plain: []}

    def write():
        for name, value in turns:
            client.fetch(topic, {1: 0}, wait_ms=dice.choice([0, 2 * BRIEF_WAIT_MS]))  # as a pause
            client.write(name, 0, batch([value]))

    with ThreadPoolExecutor() as pool, Raw(proxy.bootstrap) as consumer:
        writing = pool.submit(write)
        while sum(map(len, read.values())) < len(turns) and not (writing.done() and writing.exception()):
            wanted = {name: {0: len(its)} for name, its in read.items()}
            response = consumer.receive(consumer.send_fetch(wanted, wait_ms=200, min_bytes=min_bytes))
            for name, its in values(response).items():
                read[name] += its
        writing.result()
    assert read == {name: [value for its, value in turns if its == name] for name in read}
