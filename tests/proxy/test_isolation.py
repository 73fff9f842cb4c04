"""No request holds the event loop for long, and work that is sliced or moved gives the same answers."""

import random
import select
import struct

import pytest

from kremap.log.registration import Registration
from kremap.log.state import mapping_record
from kremap.mapping import PartitionRemapper
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support import codecs
from tests.support.batches import CODECS, SOME_TIME, altered, batch, records_in, repeated, with_body
from tests.support.proxies import Proxy, unique
from tests.support.raw import LATEST, Raw, ms
from tests.support.transactions import Transactional
from tests.support.waiting import eventually

INFLATING = batch([bytes(50_000_000)], codec="zstd")


def is_answered(client):
    return bool(select.select([client.socket], [], [], 0)[0])


def test_another_client_is_served_while_batches_inflate_and_each_connection_keeps_its_order(
    proxy, client, topic
):
    wide = client.create(unique("x50"), 50)
    client.write(topic, 0, batch([b"v"]))
    with Raw(proxy.bootstrap) as heavy:
        heavy.write(wide, 0, batch([b"before"]))
        taken_in = proxy.metric("requests_total", api_key="Produce")
        slow = heavy.send_produce(wide, dict.fromkeys(range(50), INFLATING), timeout_ms=1)
        quick = heavy.send_produce(wide, dict.fromkeys(range(50), batch([b"after"])))
        eventually(lambda: proxy.metric("requests_total", api_key="Produce") > taken_in)
        assert [client.write(topic, 0, batch([b"v"])) for _ in range(3)] == [1, 2, 3]
        assert not is_answered(heavy)
        assert [row.base_offset for row in heavy.produced(slow).values()] == [1, *[0] * 49]
        assert [row.base_offset for row in heavy.produced(quick).values()] == [2, *[1] * 49]


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_that_is_checked_off_the_loop_gets_the_same_verdict(client, codec):
    topic = client.create(unique("x5"), 5, {"max.message.bytes": 10_000_000})
    values = [bytes(1_000_000)] * 6
    good = batch(values, codec=codec, times=[SOME_TIME + each for each in range(6)])
    batches = [batch([b"v"]), altered(good, count=5, last_offset_delta=4), altered(good, max_timestamp=-1)]
    rows = client.produce(topic, dict(enumerate([*batches, b"no batch", batch([b"v"]), batch([b"v"])])))
    invalid, unknown = ErrorCode.invalid_record, ErrorCode.unknown_topic_or_partition
    assert [row.error_code for row in rows.values()] == [0, invalid, 0, invalid, 0, unknown]
    assert [each.value for each in client.read(topic, 2)] == values
    assert client.offset(topic, 2, SOME_TIME + 4) == 4


def test_a_fetch_that_is_served_in_slices_has_each_lane_once(kafka):
    with Proxy(kafka, {"wide-.*": {"compression_ratio": 2000}}) as proxy, Raw(proxy.bootstrap) as client:
        topic, lanes = client.create(unique("wide"), 10_000), range(10_000)
        assert errors_of(client.produce(topic, {lane: batch([b"%d" % lane]) for lane in lanes})) == {0}
        rows = client.fetch(topic, dict.fromkeys(lanes, 0))
        served = {lane: [each.value for each in records_in(row.records)] for lane, row in rows.items()}
        assert served == {lane: [b"%d" % lane] for lane in lanes}


def begin_slow_produce(proxy, client, topic, data=INFLATING, **options):
    """Returns once the proxy has begun to check 200 batches, which takes it seconds."""
    taken_in = proxy.metric("requests_total", api_key="Produce") or 0
    sent = client.send_produce(topic, dict.fromkeys(range(200), data), **options)
    eventually(lambda: (proxy.metric("requests_total", api_key="Produce") or 0) > taken_in)
    return sent


def errors_of(rows):
    return {row.error_code for row in rows.values()}


@pytest.mark.soak
def test_a_topic_that_goes_while_its_batches_are_checked_gets_none_of_them(proxy, client):
    topic = client.create(unique("x50"), 200)
    with Raw(proxy.bootstrap) as heavy:
        heavy.write(topic, 0, batch([b"before"]))
        sent = begin_slow_produce(proxy, heavy, topic)
        client.call(Api.DELETE_TOPICS, 5, topic_names=[topic], timeout=ms(30_000))
        assert errors_of(heavy.produced(sent)) == {ErrorCode.unknown_topic_or_partition}


@pytest.mark.soak
def test_a_topic_that_is_frozen_while_its_batches_are_checked_gets_none_of_them(proxy, client, direct):
    topic = client.create(unique("x50"), 200)
    source, copy = direct.topic(topic).topic_id, direct.create(f"{topic}.packed", 2)
    more = {"physical_topic": copy, "source_id": source, "phase": "frozen", "expires_ms": 2**62}
    key, value = mapping_record(
        Registration.of(direct.topic(copy).topic_id, topic, PartitionRemapper(200, 2), **more)
    )
    client.write(topic, 0, batch([b"before"]))
    sent = begin_slow_produce(proxy, client, topic)
    direct.write("_kremap_state", 0, batch([value], key=key))
    assert errors_of(client.produced(sent)) == {ErrorCode.not_enough_replicas}
    assert client.offset(topic, 0) == 1


@pytest.mark.soak
def test_a_producer_that_is_fenced_while_its_batches_are_checked_writes_none_of_them(proxy, client):
    topic = client.create(unique("x50"), 200)
    with Raw(proxy.bootstrap) as heavy:
        zombie = Transactional(lambda: heavy, unique("txn"), protocol=1)
        zombie.add(topic, list(range(200)))
        data = batch(
            [bytes(50_000_000)], codec="zstd", producer=zombie.producer, sequence=0, transactional=True
        )
        sent = begin_slow_produce(proxy, heavy, topic, data, transactional_id=zombie.name)
        client.new_producer(zombie.name)
        assert errors_of(heavy.produced(sent)) == {ErrorCode.invalid_producer_epoch}
    assert client.offset(topic, 0) == 0


@pytest.mark.parametrize(("blocks", "error"), [(2**17 - 1, 0), (2**17 + 1, ErrorCode.message_too_large)])
def test_a_batch_may_have_so_many_compressed_blocks(client, topic, blocks, error):
    plain = batch([bytes(blocks - 11)])
    assert len(plain) - 61 == blocks
    body = codecs.XERIAL + b"".join(struct.pack(">iBBB", 3, 1, 0, each) for each in plain[61:])
    data = altered(with_body(plain, body), attributes=CODECS["snappy"])
    assert client.produce(topic, {0: data})[0].error_code == error


def test_times_are_found_for_all_lanes_in_one_pass_behind_a_record_that_is_ahead(kafka):
    with Proxy(kafka, cache={"max_bytes": "1MiB"}) as proxy, Raw(proxy.bootstrap) as client:
        topic = client.create(unique("x10"), 10)
        client.write(topic, 0, batch([b"ahead"], times=[SOME_TIME + 30 * 60_000]))
        for turn in range(100):
            client.produce(topic, dict.fromkeys(range(10), batch([bytes(10_000)], times=[SOME_TIME + turn])))
        stored = proxy.metric("fetched_bytes_total")
        rows = client.list_offsets(topic, {lane: SOME_TIME + 95 + lane for lane in range(10)})
        assert [row.offset for row in rows.values()] == [0, 96, 97, 98, 99, *[-1] * 5]
        assert proxy.metric("fetched_bytes_total") <= 2 * stored


def test_times_in_any_order_are_found_as_in_a_real_topic(kafka, direct):
    draw = random.Random(2)
    with Proxy(kafka, cache={"max_bytes": "200KiB"}) as proxy, Raw(proxy.bootstrap) as client:
        ours, real = client.create(unique("x5"), 10), direct.create(unique("real"), 10)
        for turn in range(150):
            times = [SOME_TIME + 10 * turn + draw.choice([0, 5, -300, 40]) for _ in range(3)]
            data = batch([draw.randbytes(3000)] * 3, times=times, codec=draw.choice(list(CODECS)))
            batches = dict.fromkeys(draw.sample(range(9), 3), data)
            client.produce(ours, batches)
            direct.produce(real, batches)
        for _ in range(15):
            asked = {lane: SOME_TIME + draw.randrange(-400, 1600) for lane in draw.sample(range(10), 6)}
            found, expected = (
                {lane: (row.error_code, row.offset, row.timestamp) for lane, row in rows.items()}
                for rows in (client.list_offsets(ours, asked), direct.list_offsets(real, asked))
            )
            assert found == expected


def test_interleaved_aborts_are_left_out_at_the_tail_and_in_a_replay(kafka, proxy, client, topic):
    draw, committed = random.Random(3), set()
    producers = {Transactional(lambda: client, unique("txn"), protocol=2): [] for _ in range(4)}
    for turn in range(80):
        producer = draw.choice(list(producers))
        producers[producer].append(value := b"%d" % turn)
        producer.write(topic, draw.choice([0, 2]), value)
        if draw.random() < 0.4:
            producer.end(commit=(commits := draw.random() < 0.5))
            committed.update(producers[producer] if commits else ())
            producers[producer] = []
    for producer in [each for each in producers if producers[each]]:
        producer.end(commit=False)
    with Proxy(kafka, cache={"max_bytes": "4KiB"}) as other, Raw(other.bootstrap) as replayer:
        for reader in (client, replayer):
            reader.offset(topic, 0)
            values = [each.value for lane in (0, 2) for each in reader.read(topic, lane, committed=True)]
            assert sorted(values) == sorted(committed)


@pytest.mark.soak
def test_large_requests_and_pages_are_answered_in_full(kafka):
    count = 21_000
    rules, metrics = {"x500-.*": {"compression_ratio": 500}}, {"per_virtual_partition": True}
    with Proxy(kafka, rules, metrics=metrics) as proxy, Raw(proxy.bootstrap) as client:
        topic = client.create(unique("x500"), count)
        rows = client.produce(topic, {lane: batch([b"%d" % lane] * (1 + lane % 2)) for lane in range(count)})
        assert [(lane, row.base_offset) for lane, row in rows.items()] == [(lane, 0) for lane in range(count)]
        ends = client.list_offsets(topic, dict.fromkeys(range(count + 1500), LATEST))
        expected = {lane: 1 + lane % 2 if lane < count else -1 for lane in range(count + 1500)}
        assert {lane: row.offset for lane, row in ends.items()} == expected
        fetched = client.fetch(topic, dict.fromkeys(range(count), 0))
        assert all(records_in(fetched[lane].records)[0].value == b"%d" % lane for lane in range(0, count, 99))
        names = [*(f"missing-{index}" for index in range(1500)), topic]
        assert [each.name for each in client.metadata(*names).topics] == names
        assert proxy.metric("virtual_records_total", topic=topic, direction="in") == count * 3 // 2


def test_a_time_is_found_among_many_records_of_one_batch(client, topic):
    client.write(topic, 1, repeated(b"", 100_000))
    assert client.offset(topic, 1, SOME_TIME) == 0


def _listing(topics, rows):
    """A ListOffsets of version 1."""
    topic = struct.pack(">h1si", 1, b"t", rows) + bytes(12 * rows)
    return struct.pack(">hhihii", 2, 1, 1, -1, -1, topics) + topic * topics


def _producing(topics, rows):
    """A Produce of version 3."""
    topic = struct.pack(">h1si", 1, b"t", rows) + bytes(8 * rows)
    return struct.pack(">hhihhhii", 0, 3, 1, -1, -1, -1, 1000, topics) + topic * topics


def _fetching(topics, rows):
    """A Fetch of version 4."""
    topic = struct.pack(">h1si", 1, b"t", rows) + bytes(16 * rows)
    return struct.pack(">hhihiiiibi", 1, 4, 1, -1, -1, 0, 0, 1000, 0, topics) + topic * topics


@pytest.mark.parametrize("request_of", [_listing, _producing, _fetching])
@pytest.mark.parametrize(
    ("topics", "rows", "cause"),
    [(1, 250_000, "more than 250000 rows"), (20_001, 0, "more than 20000 topics"), (20_000, 0, None)],
)
def test_a_request_with_too_many_rows_or_topics_closes_its_connection(
    proxy, client, request_of, topics, rows, cause
):
    frame = request_of(topics, rows)
    client.socket.sendall(struct.pack(">i", len(frame)) + frame)
    assert client.is_closed() == bool(cause)
    assert not cause or cause in proxy.log
