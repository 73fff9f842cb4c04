"""What a replica still does while its state topic doesn't answer."""

from contextlib import ExitStack

import pytest

from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch, records_in
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.registry import cut_over
from tests.support.relay import Relay, is_own_fetch
from tests.support.waiting import eventually


@pytest.fixture
def relay(kafka):
    with Relay(kafka) as started:
        yield started


@pytest.fixture
def stalled(relay):
    with Proxy(relay, kafka={"request_timeout_ms": 600_000}) as started:
        yield started
        relay.hold = lambda request: False


@pytest.fixture
def connect(stalled):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Raw(stalled.bootstrap))


def is_barrier(request):
    return request.api is Api.LIST_OFFSETS and b"_kremap_state" in bytes(request.body)


def await_end_of_lease(proxy):
    eventually(lambda: proxy.get("/readyz") == (503, "out of touch\n"))


def taken(proxy, api):
    return proxy.metric("requests_total", api_key=api.label) or 0


def test_known_topics_are_written_until_the_lease_ends_and_read_after_that(relay, stalled, connect, direct):
    topics, new = [connect().create(unique(kind), 2) for kind in ("x2", "real")], unique("x2")
    for topic in topics:
        connect().write(topic, 1, batch([b"before"]))

    relay.hold = is_barrier
    assert [connect().write(topic, 1, batch([b"under lease"])) for topic in topics] == [1, 1]
    await_end_of_lease(stalled)
    assert (stalled.status()["state"], stalled.get("/healthz")[0]) == ("out of touch", 200)

    writer = connect()
    writing = writer.send_produce(topics[1], {1: batch([b"waits"])})
    assert [len(connect().read(topic, 1)) for topic in topics] == [2, 2]
    rows = connect().metadata(*topics, new, create=True).topics
    assert [(row.error_code, len(row.partitions)) for row in rows] == [
        (0, 2),
        (0, 2),
        (ErrorCode.leader_not_available, 0),
    ]
    assert (direct.offset(topics[1], 1), direct.topic(new).partitions) == (2, ())

    relay.hold = lambda request: False
    assert writer.produced(writing)[1].base_offset == 2
    assert stalled.get("/readyz") == (200, "serving\n")


def test_a_cut_over_that_it_has_missed_costs_no_write_and_no_position(
    relay, stalled, connect, client, direct
):
    topic = client.create(unique("real"), 4)
    old, new, reader = connect(), connect(), connect()
    old.offset(topic, 1)
    relay.hold = lambda request: is_barrier(request) or is_own_fetch(request)
    await_end_of_lease(stalled)
    cut_over(direct, topic)
    client.await_ready(topic)
    client.write(topic, 3, batch([b"read", b"unread"]))

    assert not new.fetch(topic, {1: 0})[1].error_code, "the source is still read"
    writes = {
        old: old.send_produce(topic, {1: batch([b"v"])}),
        new: new.send_produce(topic, {2: batch([b"v"])}),
    }
    past_the_source = reader.send_fetch({topic: {3: 1}})
    eventually(lambda: (taken(stalled, Api.PRODUCE), taken(stalled, Api.FETCH)) == (2, 2))
    connect().fetch(topic, {1: 0})  # by now the source has said that the offset is out of range
    relay.hold = lambda request: False

    assert [row.error_code for each, sent in writes.items() for row in each.produced(sent).values()] == [0, 0]
    (row,) = reader.receive(past_the_source).responses[0].partitions
    if row.error_code == ErrorCode.not_leader_or_follower:  # the consumer keeps its position, and asks again
        row = eventually(lambda: (again := reader.fetch(topic, {3: 1})[3]).records and again)
    assert row.error_code == 0 and records_in(row.records)[-1].value == b"unread"
    assert [client.offset(topic, index) for index in range(4)] == [0, 1, 1, 2]
    assert [direct.offset(topic, index) for index in range(4)] == [0] * 4
