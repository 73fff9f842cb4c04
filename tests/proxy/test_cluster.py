"""Three brokers: addresses, leader hints, and leaders that move, hang or die."""

from contextlib import ExitStack

import pytest

from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, is_retriable
from tests.support.batches import batch
from tests.support.brokers import hung, move_leader
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def proxy(cluster):
    with Proxy(cluster) as started:
        yield started


@pytest.fixture
def direct(cluster):
    with Raw(cluster.bootstrap) as connection:
        yield connection


def endpoints(response):
    return {each.node_id: f"{each.host}:{each.port}" for each in response.node_endpoints}


def test_no_response_holds_a_brokers_own_address(proxy, client, direct):
    brokers = client.brokers()
    assert brokers == {broker: f"127.0.0.1:{proxy.port + broker}" for broker in (1, 2, 3)}
    described = client.call(Api.DESCRIBE_CLUSTER, 1).brokers
    assert {each.broker_id: f"{each.host}:{each.port}" for each in described} == brokers
    client.coordinator("any").close()
    for found in client.call(Api.FIND_COORDINATOR, 4, coordinator_keys=list("abcdef")).coordinators:
        assert f"{found.host}:{found.port}" == brokers[found.node_id]
    with Raw(brokers[1]) as first:
        shown = first.configs("1", resource_type=4)
    assert shown["num.partitions"] == "1"
    assert not [name for name, value in shown.items() if "127.0.0.1" in (value or "")]


def test_replicas_give_a_broker_the_same_distance_from_their_advertised_port(cluster, client):
    distances = {
        broker: int(address.split(":")[1]) - int(client.address.split(":")[1])
        for broker, address in client.brokers().items()
    }
    with (
        Proxy(cluster, listen={"advertised_address": "kafka.example:30000"}) as behind,
        Raw(behind.bootstrap) as other,
    ):
        assert other.brokers() == {
            broker: f"kafka.example:{30000 + distance}" for broker, distance in distances.items()
        }
        assert behind.metric("free_broker_ports") == 13


@pytest.mark.parametrize("prefix", ["x2", "real"])
def test_a_non_leader_hints_at_the_leader_by_the_proxys_address(client, prefix):
    topic = client.create(unique(prefix), 4, replicas=1)
    brokers, leader = client.brokers(), client.topic(topic).partitions[0].leader_id
    partition = client.topic(topic).partitions[0].partition_index
    with Raw(brokers[leader % 3 + 1]) as wrong:
        produced = wrong.receive(wrong.send_produce(topic, {partition: batch([b"v"])}, version=10))
        fetched = wrong.receive(wrong.send_fetch({topic: {partition: 0}}, version=16))
    for response, row in (
        (produced, produced.responses[0].partition_responses[0]),
        (fetched, fetched.responses[0].partitions[0]),
    ):
        assert (row.error_code, row.current_leader.leader_id) == (ErrorCode.not_leader_or_follower, leader)
        assert endpoints(response) == {leader: brokers[leader]}


def test_share_apis_hint_by_the_proxys_address_too(client):
    topic = client.topic(client.create(unique("real"), 1, replicas=1))
    brokers, leader = client.brokers(), topic.partitions[0].leader_id
    asked = {
        "group_id": unique("share"),
        "member_id": "AAAAAAAAAAAAAAAAAAAAAQ",
        "max_bytes": 1000,
        "max_records": 1,
        "batch_size": 1,
    }
    with Raw(brokers[leader % 3 + 1]) as wrong:
        response = wrong.call(
            Api.SHARE_FETCH,
            1,
            topics=[{"topic_id": topic.topic_id, "partitions": [{"partition_index": 0}]}],
            **asked,
        )
    assert response.responses[0].partitions[0].error_code == ErrorCode.not_leader_or_follower
    assert endpoints(response) == {leader: brokers[leader]}


def test_when_a_leader_moves_all_its_lanes_get_the_hint_and_go_on(client, direct):
    topic, producer = client.create(unique("x2"), 4), client.new_producer()
    before = client.topic(topic).partitions[0]
    successor = before.leader_id % 3 + 1

    def batches(sequence):
        return {index: batch([b"%d" % sequence], producer=producer, sequence=sequence) for index in (0, 2)}

    with client.leader(topic, 0) as old, client.leader(topic, 0) as reader:
        old.produce(topic, batches(0))
        waiting = reader.send_fetch(
            {topic: {0: 1, 2: 1}}, version=16, wait_ms=600_000, leader_epoch=before.leader_epoch
        )
        move_leader(direct, topic, 0, successor)
        produced, fetched = (
            old.receive(old.send_produce(topic, batches(1), version=10)),
            reader.receive(waiting),
        )
    for response, rows in (
        (produced, produced.responses[0].partition_responses),
        (fetched, fetched.responses[0].partitions),
    ):
        assert [(row.error_code, row.current_leader.leader_id) for row in rows] == [(6, successor)] * 2
        assert endpoints(response) == {successor: client.brokers()[successor]}
    client.await_ready(topic)  # a new leader doesn't know its high watermark at once
    with client.leader(topic, 0) as new:
        for sequence in (0, 1):
            assert [row.base_offset for row in new.produce(topic, batches(sequence)).values()] == [
                sequence
            ] * 2
        stale = new.fetch(topic, {2: 0}, leader_epoch=before.leader_epoch)[2]
        assert (stale.error_code, stale.current_leader.leader_id) == (
            ErrorCode.fenced_leader_epoch,
            successor,
        )
        assert [each.value for each in new.read(topic, 2)] == [b"0", b"1"]


def test_under_a_new_leader_a_gap_is_believed_only_the_second_time(client, direct):
    topic, producer = client.create(unique("x2"), 4), client.new_producer()

    def errors(connection, *sequences):
        batches = [batch([b"%d" % each], producer=producer, sequence=each) for each in sequences]
        sent = [connection.send_produce(topic, {2: each}) for each in batches]
        return [connection.produced(each)[2].error_code for each in sent]

    retry, gap = ErrorCode.not_enough_replicas, ErrorCode.out_of_order_sequence_number
    client.await_ready(topic)
    with client.leader(topic, 2) as old:
        assert errors(old, 0, 2) == [0, gap]
    move_leader(direct, topic, 0, client.topic(topic).partitions[0].leader_id % 3 + 1)
    client.await_ready(topic)
    with client.leader(topic, 2) as new:
        assert errors(new, 2, 3) == [retry, retry]  # 1 has failed at the old leader
        assert errors(new, 1, 2, 3) == [0, 0, 0]
        assert errors(new, 5) + errors(new, 5) == [retry, gap]
        assert [each.value for each in new.read(topic, 2)] == [b"0", b"1", b"2", b"3"]


def test_writes_go_on_without_loss_when_a_broker_dies_and_returns(cluster, proxy):
    with Raw(proxy.bootstrap) as client:
        topic, producer = client.create(unique("x2"), 6), client.new_producer()
        addresses = client.brokers()

    def write(partition, sequence):
        data = batch([b"%d" % sequence], producer=producer, sequence=sequence)
        try:
            with Raw(proxy.bootstrap) as client, client.leader(topic, partition) as leader:
                row = leader.produce(topic, {partition: data}, timeout_ms=2000)[partition]
        except (ConnectionError, KeyError):
            return False
        assert (row.error_code, row.base_offset) == (0, sequence) or is_retriable(row.error_code)
        return not row.error_code

    for sequence, event in enumerate(
        [None, lambda: cluster.stop(3, gracefully=False), lambda: cluster.start(3)]
    ):
        if event:
            event()
        for partition in range(6):
            eventually(lambda: write(partition, sequence), seconds=120)  # noqa: B023
    with Raw(proxy.bootstrap) as client:
        eventually(lambda: client.brokers() == addresses)
        for partition in range(6):
            with client.leader(topic, partition) as leader:
                assert [each.value for each in leader.read(topic, partition)] == [b"0", b"1", b"2"]


def test_a_broker_that_hangs_is_given_up_once_the_cluster_has_dropped_it(cluster, client, direct):
    """No timeout ends within the test. The broker leads the state topic, and is the bootstrap server."""
    topics, groups = [client.create(unique(kind), 2) for kind in ("x2", "real")], list("abcdef")
    for name in ("_kremap_state", *topics):
        move_leader(direct, name, 0, 2)
    patient = {"request_timeout_ms": 600_000, "connection_timeout_ms": 600_000}
    bootstrap = {"bootstrap_servers": [direct.brokers()[2]]}

    def commit_all(client, offset):
        def commit(group):
            with client.coordinator(group) as coordinator:
                return not coordinator.commit(group, topics[0], {0: offset})[0]

        for group in groups:
            eventually(lambda: commit(group))  # noqa: B023

    with Proxy(cluster, kafka=patient | bootstrap) as proxy, ExitStack() as stack:
        healthy, *waiting = (
            stack.enter_context(Raw(f"127.0.0.1:{proxy.port + broker}")) for broker in (1, 2, 2, 2, 2, 2)
        )
        writers, readers, newcomer = waiting[:2], waiting[2:4], waiting[4]
        for topic, writer, reader in zip(topics, writers, readers, strict=True):
            healthy.await_ready(topic)
            writer.write(topic, 0, batch([b"before"]))
            reader.read(topic, 0)
        commit_all(healthy, 0)

        with hung(cluster, 2):
            for topic, writer, reader in zip(topics, writers, readers, strict=True):
                writer.send_produce(topic, {0: batch([b"unanswered"])}, timeout_ms=600_000)
                reader.send_fetch({topic: {0: 1}}, wait_ms=600_000)
            newcomer.send(Api.API_VERSIONS, 2)
            assert [each.is_closed() for each in waiting] == [True] * 5

            eventually(lambda: 2 not in healthy.brokers())
            for topic in (*topics, healthy.create(unique("x2"), 2, replicas=2)):
                healthy.await_ready(topic)
                with healthy.leader(topic, 0) as leader:
                    leader.write(topic, 0, batch([b"after"]))
                    values = [each.value for each in leader.read(topic, 0)]
                    assert values == [b"before"] * (topic in topics) + [b"after"]
            commit_all(healthy, 1)
