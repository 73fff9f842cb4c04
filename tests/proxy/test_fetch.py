"""Reading: long polls, limits, sessions and mixed requests."""

import select
import uuid

import pytest

from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import SOME_TIME, batch, records_in
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw

FOR_EVER_MS = 600_000


def values(response):
    """By partition, for those that the response names."""
    return {
        row.partition_index: [each.value for each in records_in(row.records)]
        for topic in response.responses
        for row in topic.partitions
    }


def is_waiting(client):
    return not select.select([client.socket], [], [], 0.4)[0]


@pytest.fixture
def writer(proxy):
    with Raw(proxy.bootstrap) as connection:
        yield connection


@pytest.mark.parametrize("version", range(4, 19))
def test_every_version_reads(client, topic, version):
    version = min(version, client.versions()[Api.FETCH][-1])
    client.produce(topic, {0: batch([b"zero"]), 2: batch([b"two"])})
    response = client.receive(client.send_fetch({topic: {2: 0, 1: 0, 0: 1}}, version=version))
    assert values(response) == {2: [b"two"], 1: [], 0: []}


def test_records_are_empty_and_never_null(client, topic):
    rows = client.fetch(topic, {0: 0, 1: 5, 4: 0})
    assert [(row.error_code, row.records) for row in rows.values()] == [(0, b""), (1, b""), (3, b"")]


def test_an_unknown_topic_gets_the_error_for_its_name_or_id(client):
    assert client.fetch(unique("x2"), {0: 0})[0].error_code == ErrorCode.unknown_topic_or_partition
    for topic_id in (uuid.uuid4(), uuid.UUID(int=0)):
        assert client.fetch(topic_id, {0: 0}, version=13)[0].error_code == ErrorCode.unknown_topic_id


def test_a_long_poll_wakes_only_for_its_own_lanes(client, writer, topic):
    sent = client.send_fetch({topic: {0: 0}}, wait_ms=FOR_EVER_MS)
    writer.write(topic, 2, batch([b"a neighbour's"]))
    assert is_waiting(client)
    writer.write(topic, 0, batch([b"its own"]))
    assert values(client.receive(sent)) == {0: [b"its own"]}


def test_a_long_poll_waits_for_min_bytes(client, writer, topic):
    writer.write(topic, 0, batch([b"a" * 100]))
    sent = client.send_fetch({topic: {0: 0, 1: 0}}, wait_ms=FOR_EVER_MS, min_bytes=1000)
    assert is_waiting(client)
    writer.write(topic, 1, batch([b"b" * 900]))
    assert values(client.receive(sent)) == {0: [b"a" * 100], 1: [b"b" * 900]}


def test_a_poll_that_runs_out_gives_what_there_is(client, topic):
    client.write(topic, 0, batch([b"little"]))
    assert values(client.receive(client.send_fetch({topic: {0: 0}}, wait_ms=100, min_bytes=10**6))) == {
        0: [b"little"]
    }


def test_limits_are_kept_but_the_first_batch_always_goes(client, topic):
    data = batch([bytes(1000)])
    for _ in range(3):
        client.produce(topic, dict.fromkeys(range(4), data))

    def counts(offsets, **limits):
        return [len(records_in(row.records)) for row in client.fetch(topic, offsets, **limits).values()]

    assert counts({0: 0, 2: 0}, partition_bytes=2 * len(data)) == [2, 2]
    assert counts({3: 0, 0: 0}, max_bytes=1) == [1, 0]
    assert counts({0: 3, 1: 0, 2: 0}, partition_bytes=1, max_bytes=2**20) == [0, 1, 0]
    assert counts({1: 0, 0: 0, 3: 0}, max_bytes=3 * len(data) + 10) == [3, 0, 0]


def test_a_session_sends_only_what_changed(client, writer, topic):
    def poll(epoch, offsets=None, **more):
        wanted = {topic: offsets} if offsets else {}
        return client.receive(client.send_fetch(wanted, session_id=session, session_epoch=epoch, **more))

    opened = client.receive(client.send_fetch({topic: dict.fromkeys(range(4), 0)}, session_epoch=0))
    session = opened.session_id
    assert session and values(opened) == {index: [] for index in range(4)}
    assert values(poll(1)) == {}
    writer.write(topic, 2, batch([b"new"]))
    assert values(poll(2, wait_ms=FOR_EVER_MS)) == {2: [b"new"]}
    assert values(poll(3)) == {2: [b"new"]}, "the client has not moved on"
    assert values(poll(4, {2: 1})) == {}
    writer.produce(topic, {0: batch([b"dropped"]), 1: batch([b"kept"])})
    assert values(poll(5, forgotten_topics_data=[{"topic": topic, "partitions": [0]}])) == {1: [b"kept"]}
    assert poll(9).error_code == ErrorCode.invalid_fetch_session_epoch
    session += 1
    assert poll(6).error_code == ErrorCode.fetch_session_id_not_found


@pytest.mark.parametrize("prefix", ["x2", "real"])
def test_a_full_session_takes_turns_so_that_no_partition_starves(client, prefix):
    topic = client.create(unique(prefix), 4)
    for _ in range(4):
        client.produce(topic, dict.fromkeys(range(4), batch([b"v"])))
    response = client.receive(
        client.send_fetch({topic: dict.fromkeys(range(4), 0)}, session_epoch=0, max_bytes=1)
    )
    served = []
    for epoch in range(1, 5):
        (partition,) = (index for index, found in values(response).items() if found)
        served.append(partition)
        moved = {topic: {partition: served.count(partition)}}
        response = client.receive(
            client.send_fetch(moved, session_id=response.session_id, session_epoch=epoch, max_bytes=1)
        )
    assert sorted(served) == [0, 1, 2, 3]


@pytest.mark.parametrize("version", [11, 12, 16])
@pytest.mark.parametrize("written", ["remapped", "real"])
def test_a_mixed_poll_wakes_for_either_half(client, writer, topic, written, version):
    real = client.create(unique("real"), 8)
    sent = client.send_fetch({topic: {2: 0}, real: {7: 0}}, wait_ms=FOR_EVER_MS, version=version)
    assert is_waiting(client)
    target, partition = (topic, 2) if written == "remapped" else (real, 7)
    writer.write(target, partition, batch([b"news"]))
    assert values(client.receive(sent)) == {2: [], 7: []} | {partition: [b"news"]}


def test_leader_epochs_are_real_in_metadata_and_absent_from_offsets(client, topic):
    client.write(topic, 2, batch([b"v"] * 3))
    epoch = client.topic(topic).partitions[2].leader_epoch
    assert epoch == 0
    assert client.list_offsets(topic, {2: -1}, leader_epoch=epoch)[2].leader_epoch == -1
    assert client.fetch(topic, {2: 0}, leader_epoch=epoch + 1)[2].error_code == ErrorCode.unknown_leader_epoch
    rows = [{"partition": index, "leader_epoch": epoch, "current_leader_epoch": epoch} for index in (0, 2, 4)]
    response = client.call(Api.OFFSET_FOR_LEADER_EPOCH, 4, topics=[{"topic": topic, "partitions": rows}])
    found = [(row.error_code, row.leader_epoch, row.end_offset) for row in response.topics[0].partitions]
    assert found == [(0, epoch, 0), (0, epoch, 3), (3, -1, -1)]


def test_a_time_lookup_passes_over_other_lanes(client, topic):
    client.write(topic, 0, batch([b"v"], times=[SOME_TIME + 900]))
    client.write(
        topic, 2, batch([b"v"] * 3, times=[SOME_TIME + 1, SOME_TIME + 5, SOME_TIME + 3], codec="lz4")
    )
    rows = client.list_offsets(topic, {0: SOME_TIME + 901, 2: SOME_TIME + 2})
    assert [(row.offset, row.timestamp) for row in rows.values()] == [(-1, -1), (1, SOME_TIME + 5)]


def test_the_max_timestamp_query_is_refused_and_the_tiered_ones_are_served(client, topic):
    client.write(topic, 0, batch([b"v"]))
    rows = client.list_offsets(topic, {0: -3, 1: -4, 2: -5, 3: -77}, version=9)
    assert [(row.error_code, row.offset) for row in rows.values()] == [(35, -1), (0, 0), (0, -1), (35, -1)]


@pytest.mark.parametrize(
    "case", ["its batch is over the partition's limit", "its log has held a large batch"]
)
def test_busy_neighbours_keep_no_lane_from_being_read(kafka, case):
    sizes = (2_000_000, 1) if "limit" in case else (1, 5_000_000)
    with Proxy(kafka) as proxy:
        with Raw(proxy.bootstrap) as client:
            topic = client.create(unique("x2"), 4, {"max.message.bytes": 20_000_000})
            client.write(topic, 2, batch([bytes(sizes[0])]))
        proxy.stop()
        proxy.start()
        with Raw(proxy.bootstrap) as client:
            client.write(topic, 0, batch([bytes(sizes[1])]))
            positions = {1: 0, 0: 1, 2: 0}
            for _ in range(3):
                client.produce(topic, dict.fromkeys((0, 1), batch([b"v"])))
                for lane, row in client.fetch(topic, positions).items():
                    positions[lane] += len(records_in(row.records))
    assert positions[2] == 1
