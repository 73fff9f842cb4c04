"""An acknowledgement rests on the identity of a batch, and a commit never lands after its successor's."""

import random
import time
from contextlib import ExitStack

import pytest

from kremap.log.saved import RECORD_BYTES
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import SOME_TIME, batch
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.registry import read_state
from tests.support.relay import Relay
from tests.support.waiting import eventually


def test_workers_give_each_client_its_own_offsets(kafka):
    with Proxy(kafka, workers=2) as proxy, ExitStack() as stack:
        clients = [stack.enter_context(Raw(proxy.bootstrap)) for _ in range(10)]
        topic = clients[0].create(unique("x10"), 10)
        for round_ in range(120):
            sent = [
                each.send_produce(topic, {lane: batch([b"v"] * (lane + 1))})
                for lane, each in enumerate(clients)
            ]
            offsets = [each.produced(sent[lane])[lane].base_offset for lane, each in enumerate(clients)]
            assert offsets == [round_ * (lane + 1) for lane in range(10)]


@pytest.mark.soak
def test_every_producers_last_batches_are_duplicates_after_a_restart_however_many_there_are(kafka, direct):
    draw, lanes = random.Random(1), range(500)
    with Proxy(kafka, {"wide-.*": {"compression_ratio": 500}}) as proxy:
        with Raw(proxy.bootstrap) as client:
            topic, last = client.create(unique("wide"), 500), []
            for _ in range(40):
                producer = client.new_producer()
                for sequence in range(5):
                    times = [SOME_TIME + draw.randrange(2**20) for _ in lanes]
                    batches = {
                        lane: batch([b"v"], producer=producer, sequence=sequence, times=[times[lane]])
                        for lane in lanes
                    }
                    rows = client.produce(topic, batches)
                last.append((batches, {lane: row.base_offset for lane, row in rows.items()}))
        proxy.stop()
        assert read_state(direct).saved((direct.topic(topic).topic_id, 0)).size > RECORD_BYTES
        proxy.start()
        with Raw(proxy.bootstrap) as client:
            for batches, offsets in last:
                assert {
                    lane: row.base_offset for lane, row in client.produce(topic, batches).items()
                } == offsets
            assert client.offset(topic, 499) == 200


def test_a_commit_that_waited_behind_a_slow_write_is_not_stored(kafka, client, topic):
    slow, group = unique("group"), unique("group")
    client.coordinator(group).close()
    with (
        Relay(kafka) as relay,
        Proxy(relay) as stuck,
        Raw(stuck.bootstrap) as first,
        Raw(stuck.bootstrap) as second,
    ):
        for connection, its in ((first, slow), (second, group)):
            eventually(lambda: connection.commit(its, topic, {2: 1}) == {2: 0})  # noqa: B023

        def send_commit(connection, its):
            topics = [{"name": topic, "partitions": [{"partition_index": 2, "committed_offset": 5}]}]
            return connection.send(Api.OFFSET_COMMIT, 8, group_id=its, topics=topics)

        relay.hold = lambda request: request.api is Api.PRODUCE and slow.encode() in bytes(request.body)
        ahead = send_commit(first, slow)
        eventually(lambda: relay.held)
        behind = send_commit(second, group)
        time.sleep(2.5)  # past its fence
        assert client.commit(group, topic, {2: 9}) == {2: 0}
        relay.hold = lambda request: False
        first.receive(ahead)
        assert (
            second.receive(behind).topics[0].partitions[0].error_code
            == ErrorCode.coordinator_load_in_progress
        )
        assert client.committed(group, topic, [2])[2].committed_offset == 9


@pytest.mark.parametrize("kind", ["x2", "real"])
@pytest.mark.parametrize("held", [Api.LIST_OFFSETS, Api.METADATA], ids=["by a barrier", "by a look-up"])
def test_a_batch_that_is_held_back_is_dropped_when_its_producer_leaves(kafka, client, kind, held):
    """librdkafka gives up on it, and sends it again under a new epoch."""
    topic, producer = client.create(unique(kind), 2), client.new_producer()
    with Relay(kafka) as relay, Proxy(relay) as proxy:
        with Raw(proxy.bootstrap, "leaving") as leaving:
            leaving.versions()
            is_own = held is Api.METADATA or kind == "x2"
            relay.hold = lambda request: request.api is held and (request.client_id == "leaving") == is_own
            leaving.send_produce(topic, {0: batch([b"v"], producer=producer, sequence=0)})
            eventually(lambda: relay.held)
        time.sleep(0.3)  # for the proxy to see the connection close
        relay.hold = lambda request: False
        eventually(lambda: proxy.metric("active_client_connections") == 0)
    assert client.offset(topic, 0) == 0
