"""Writing. With V = 4 and P = 2, partitions 0 and 2 share a physical one."""

import gzip
import time

import pytest

from kremap.upstream import client_ids
from kremap.wire import messages
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import CODECS, SOME_TIME, altered, batch, field, records_in, with_body
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw, ms
from tests.support.relay import Relay
from tests.support.waiting import eventually


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_is_served_byte_for_byte_from_its_own_partition(client, topic, codec):
    first, second = (
        batch([text * 200] * 3, codec=codec, key=b"k", headers=[("h", b"v")]) for text in (b"a", b"b")
    )
    client.produce(topic, {0: first, 2: second})
    assert client.write(topic, 2, first) == 3
    rows = client.fetch(topic, {0: 0, 1: 0, 2: 0})
    assert rows[0].records == altered(first, leader_epoch=-1)
    assert rows[1].records == b""
    assert rows[2].records == altered(second, leader_epoch=-1) + altered(
        first, leader_epoch=-1, base_offset=3
    )


@pytest.mark.parametrize("version", range(3, 14))
def test_every_version_writes(client, topic, version):
    version = min(version, client.versions()[Api.PRODUCE][-1])
    assert [client.write(topic, 3, batch([b"v"]), version=version, acks=acks) for acks in (1, -1)] == [0, 1]


GOOD = batch([b"one", b"two"])
BAD_BATCHES = {
    "no records": b"",
    "null": None,
    "cut short": GOOD[:-3],
    "a wrong CRC": GOOD[:-1] + b"\1",
    "magic 1": altered(GOOD, magic=1),
    "magic 3": altered(GOOD, magic=3),
    "two batches": GOOD + GOOD,
    "a base offset": altered(GOOD, base_offset=7),
    "a tiny length": altered(GOOD, length=3),
    "a negative length": altered(GOOD, length=-5),
    "a short header": altered(GOOD, length=30)[:42],
    "too many records declared": altered(GOOD, count=3, last_offset_delta=2),
    "too few records declared": altered(GOOD, count=1, last_offset_delta=0),
    "offsets that don't match the count": altered(GOOD, last_offset_delta=5),
    "a count of zero": altered(GOOD, count=0, last_offset_delta=-1),
    "a control batch": altered(GOOD, attributes=0x20),
    "an unknown codec": altered(GOOD, attributes=0x06),
    "a producer without a sequence": altered(GOOD, producer_id=5),
    "garbage for records": with_body(GOOD, b"\x7f" * 20),
    "a record longer than the batch": with_body(GOOD, b"\x7e" + GOOD[62:]),
    "a far future": batch([b"v"], times=[SOME_TIME * 2]),
    "too large": batch([bytes(1_048_588)]),
    "garbage for gzip": with_body(altered(GOOD, attributes=1), b"not gzip at all"),
    "garbage for snappy": with_body(altered(GOOD, attributes=2), b"\x05not snappy at all"),
    "garbage for lz4": with_body(altered(GOOD, attributes=3), b"not lz4 at all"),
    "garbage for zstd": with_body(altered(GOOD, attributes=4), b"not zstd at all"),
    "gzip of garbage": with_body(altered(GOOD, attributes=1), gzip.compress(b"\x7f" * 20)),
}


@pytest.fixture(scope="module")
def pair(proxy):
    with Raw(proxy.bootstrap) as client:
        return client.create(unique("x2"), 4), client.create(unique("real"), 4)


@pytest.mark.parametrize("fault", BAD_BATCHES)
def test_a_bad_batch_gets_kafkas_own_error_and_stores_nothing(client, direct, pair, fault):
    remapped, real = pair
    before = client.offset(remapped, 0)
    rows = client.produce(remapped, {2: BAD_BATCHES[fault], 0: GOOD})
    if fault == "null":  # which a broker can't parse
        assert rows[2].error_code == ErrorCode.invalid_record
    else:
        assert rows[2].error_code == direct.produce(real, {2: BAD_BATCHES[fault]})[2].error_code != 0
    assert (rows[0].error_code, rows[0].base_offset) == (0, before)
    assert client.offset(remapped, 2) == 0


def test_zstd_needs_version_7_and_acks_must_be_valid(client, direct, pair):
    for options in ({"version": 6}, {"acks": 2}):
        data = {1: batch([b"a" * 500], codec="zstd")}
        assert (
            client.produce(pair[0], data, **options)[1].error_code
            == direct.produce(pair[1], data, **options)[1].error_code
            != 0
        )


def test_a_batch_that_inflates_past_the_limit_is_refused(client, topic):
    row = client.produce(topic, {0: batch([bytes(2**20)] * 65, codec="zstd")})[0]
    assert row.error_code == ErrorCode.message_too_large
    assert "inflates" in row.error_message


def test_batches_that_fit_alone_both_succeed_and_the_limit_is_exact(client, direct):
    config = {"max.message.bytes": 10_000}
    topic = client.create(unique("x2"), 4, config)
    rows = client.produce(topic, {0: batch([bytes(6000)]), 2: batch([bytes(6000)])})
    assert [(row.error_code, row.base_offset) for row in rows.values()] == [(0, 0), (0, 0)]
    largest, too_large = batch([bytes(9928)]), batch([bytes(9929)])
    assert len(largest) == 10_000
    assert client.produce(topic, {0: too_large})[0].error_code == ErrorCode.message_too_large
    assert client.write(topic, 0, largest) == 1
    assert client.configs(topic)["max.message.bytes"] == "10000"
    assert direct.configs(topic)["max.message.bytes"] == "11024"


def test_a_limit_that_was_lowered_behind_the_proxy_fails_only_the_batch_that_is_too_large(
    client, direct, topic
):
    client.write(topic, 0, GOOD)
    direct.set_config(topic, max_message_bytes=10_000)
    eventually(lambda: direct.produce(topic, {1: batch([bytes(20_000)])})[1].error_code)
    producer = client.new_producer()
    sizes = {0: 6000, 2: 20_000}
    rows = client.produce(
        topic, {index: batch([bytes(sizes[index])], producer=producer, sequence=0) for index in sizes}
    )
    assert (rows[0].error_code, rows[2].error_code) == (0, ErrorCode.message_too_large)


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_a_largest_timestamp_of_minus_one_is_repaired(client, topic, codec):
    times = [SOME_TIME + 5, SOME_TIME + 9, SOME_TIME]
    client.write(topic, 2, altered(batch([b"v" * 99] * 3, codec=codec, times=times), max_timestamp=-1))
    found = client.list_offsets(topic, {2: SOME_TIME + 6})[2]
    assert (found.offset, found.timestamp) == (1, SOME_TIME + 9)
    served = client.fetch(topic, {2: 0})[2].records
    assert field(served, "max_timestamp") == SOME_TIME + 9
    assert [record.timestamp for record in records_in(served)] == times


def test_validation_headers_skips_the_walk_but_not_the_crc(kafka):
    name = unique("trusted")
    rule = {"virtual_partitions": 4, "physical_partitions": 2, "validation": "headers"}
    with Proxy(kafka, {name: rule}) as proxy, Raw(proxy.bootstrap) as client:
        client.create(name, 4)
        rows = client.produce(name, {0: BAD_BATCHES["garbage for records"], 2: BAD_BATCHES["a wrong CRC"]})
        assert (rows[0].error_code, rows[2].error_code) == (0, ErrorCode.corrupt_message)


def test_lanes_with_equal_sequence_numbers_lose_nothing(client, topic):
    producer = client.new_producer()
    for sequence in range(3):
        for partition in (0, 2):
            data = batch([b"%d/%d" % (partition, sequence)], producer=producer, sequence=sequence)
            assert client.write(topic, partition, data) == sequence
    assert [record.value for record in client.read(topic, 2)] == [b"2/0", b"2/1", b"2/2"]


def test_sequence_numbers_wrap_around(client, topic):
    producer = client.new_producer()
    assert client.write(topic, 0, batch([b"a", b"b"], producer=producer, sequence=2**31 - 1)) == 0
    assert client.write(topic, 0, batch([b"c"], producer=producer, sequence=1)) == 2


def test_one_request_may_hold_two_epochs(client, topic):
    producer_id, _ = client.new_producer()
    client.produce(topic, {index: batch([b"old"], producer=(producer_id, 0), sequence=0) for index in (0, 2)})
    mixed = {
        0: batch([b"new"], producer=(producer_id, 1), sequence=0),
        2: batch([b"on"], producer=(producer_id, 0), sequence=1),
    }
    assert [(row.error_code, row.base_offset) for row in client.produce(topic, mixed).values()] == [
        (0, 1),
        (0, 1),
    ]
    stale = batch([b"stale"], producer=(producer_id, 0), sequence=1)
    assert client.produce(topic, {0: stale})[0].error_code == ErrorCode.invalid_producer_epoch


def test_ten_thousand_writes_without_acks_get_no_response(proxy, client, topic):
    with Raw(proxy.bootstrap, client_id=None) as silent:
        for index in range(10_000):
            silent.send_produce(topic, {index % 4: batch([b"%d" % index])}, acks=0)
        assert silent.topic(topic).name == topic  # the first response on the socket
    assert [int(record.value) for record in client.read(topic, 2)] == list(range(2, 10_000, 4))


def test_writes_without_acks_land_even_if_the_client_hangs_up_at_once(proxy, client, topic):
    with Raw(proxy.bootstrap) as hasty:
        for index in range(50):
            hasty.send_produce(topic, {2: batch([b"%d" % index])}, acks=0)
    eventually(lambda: client.offset(topic, 2) == 50)


def test_a_failed_write_without_acks_closes_the_connection(client, topic):
    client.send_produce(topic, {9: GOOD}, acks=0)
    assert client.is_closed()


def test_pipelined_requests_are_answered_and_written_in_order(client, topic):
    sent = [
        client.send_fetch({topic: {0: 0}}, wait_ms=500),
        client.send_produce(topic, {0: batch([bytes(900_000)])}),
        client.send_produce(topic, {0: batch([b"small"])}),
        client.send(Api.API_VERSIONS, 0),
    ]
    assert client.receive(sent[0]).responses[0].partitions[0].records == b""
    assert [client.produced(each)[0].base_offset for each in sent[1:3]] == [0, 1]
    assert client.receive(sent[3]).api_keys


def test_a_produce_waits_for_no_read_back_but_that_of_its_own_physical_partition(kafka, direct):
    with Relay(kafka) as relay, Proxy(relay) as proxy, Raw(proxy.bootstrap) as client:
        topic, producer = client.create(unique("x2"), 4), client.new_producer()
        client.produce(topic, dict.fromkeys(range(4), batch([b"first"], producer=producer, sequence=0)))
        ends = {index: direct.offset(topic, index) for index in (0, 1)}
        relay.hold = lambda request: request.client_id == client_ids.READ_BACK
        direct.write(topic, 0, GOOD)  # which ends the poll that is at the broker
        eventually(lambda: relay.held)

        data = batch([b"second"], producer=producer, sequence=1)
        sent = [client.send_produce(topic, {2: data})]
        eventually(lambda: direct.offset(topic, 0) == ends[0] + 3)
        sent += [client.send_produce(topic, {index: data}) for index in (0, 1)]
        eventually(lambda: direct.offset(topic, 1) == ends[1] + 1)
        assert direct.offset(topic, 0) == ends[0] + 3

        relay.hold = lambda request: False
        rows = [row for each in sent for row in client.produced(each).values()]
        assert [(row.index, row.error_code, row.base_offset) for row in rows] == [
            (2, 0, 1),
            (0, 0, 3),
            (1, 0, 1),
        ]


def test_one_request_may_name_remapped_real_and_missing_topics(client, direct, topic):
    real = client.create(unique("real"), 1)
    named = [(topic, 2), (real, 0), (unique("missing"), 0), ("_kremap_state", 0), ("_kremap_offsets", 0)]
    topics = [{"name": name, "partition_data": [{"index": index, "records": GOOD}]} for name, index in named]
    response = client.call(Api.PRODUCE, 9, acks=-1, timeout=ms(30_000), topic_data=topics)
    errors = {each.name: each.partition_responses[0].error_code for each in response.responses}
    assert [errors[name] for name, _ in named] == [0, 0, 3, 17, 17]
    assert direct.fetch(real, {0: 0})[0].records == altered(GOOD, leader_epoch=0)


def test_a_record_written_past_the_proxy_belongs_to_the_first_lane(client, direct, topic):
    client.produce(topic, {1: batch([b"before"]), 3: batch([b"other"])})
    direct.write(topic, 1, batch([b"raw" * 50] * 2, codec="gzip", key=b"k"))
    assert client.write(topic, 1, batch([b"after"])) == 3
    assert [record.value for record in client.read(topic, 1)] == [
        b"before",
        b"raw" * 50,
        b"raw" * 50,
        b"after",
    ]
    assert [record.value for record in client.read(topic, 3)] == [b"other"]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_topic_that_the_broker_compresses_keeps_the_producers_batches(client, codec):
    topic = client.create(unique("x2"), 4, {"compression.type": codec})
    data = batch([b"v" * 300] * 4, codec="lz4")
    client.produce(topic, {0: GOOD, 2: data})
    assert client.fetch(topic, {2: 0})[2].records == altered(data, leader_epoch=-1)


def test_a_producers_claim_of_log_append_time_is_treated_as_a_broker_would(client, topic):
    claiming = {0: altered(GOOD, attributes=0x08)}
    assert client.produce(topic, claiming)[0].error_code == 0
    assert client.fetch(topic, {0: 0})[0].records == altered(GOOD, leader_epoch=-1)
    stamped = client.create(unique("x2"), 4, {"message.timestamp.type": "LogAppendTime"})
    assert client.produce(stamped, claiming)[0].error_code == ErrorCode.invalid_timestamp


def test_log_append_time_reaches_the_records(client):
    topic = client.create(unique("x2"), 4, {"message.timestamp.type": "LogAppendTime"})
    data, before = (
        batch([b"a" * 99, b"b" * 99], codec="gzip", producer=client.new_producer(), sequence=0),
        time.time(),
    )
    stamp = client.produce(topic, {2: data})[2].log_append_time
    assert before - 1 < stamp / 1000 < time.time() + 1
    assert [record.timestamp for record in client.read(topic, 2)] == [stamp] * 2
    assert client.produce(topic, {2: data})[2].log_append_time == stamp
    assert (client.offset(topic, 2, stamp), client.offset(topic, 2, stamp + 1)) == (0, -1)


def test_the_timestamp_limits_hold_for_every_record(client, direct):
    config = {"message.timestamp.before.max.ms": 60_000, "message.timestamp.after.max.ms": 60_000}
    remapped, real = client.create(unique("x2"), 4, config), client.create(unique("real"), 4, config)
    moment = int(time.time() * 1000)
    for deltas in ([0, 0], [-120_000, 0], [0, 120_000], [0, -1 - moment], [-120_000] * 2):
        data = {
            0: batch([b"v"], times=[moment]),
            2: batch([b"v"] * 2, times=[moment + delta for delta in deltas]),
        }
        ours, theirs = client.produce(remapped, data), direct.produce(real, data)
        assert {index: row.error_code for index, row in ours.items()} == {
            index: row.error_code for index, row in theirs.items()
        }


def test_a_batch_behind_one_whose_topic_was_refused_for_now_gets_no_sequence_error(kafka):
    """That would make librdkafka bump its epoch, and write again what had landed without an answer."""

    def as_a_broker_that_has_just_started(request, body):
        if request.api is not Api.METADATA or request.client_id in client_ids.OWN:
            return None
        response = messages.decode_response(request.api, request.version, body)
        unknown = {"error_code": ErrorCode.unknown_topic_or_partition, "partitions": []}
        topics = [messages.revise(each, **unknown) for each in response.topics]
        return messages.encode_response(
            request.api, request.version, messages.revise(response, topics=topics)
        )

    with Relay(kafka) as relay, Proxy(relay) as proxy, Raw(proxy.bootstrap) as first:
        topic, producer = first.create(unique("x2"), 2), first.new_producer()
        sent = [batch([b"v"], producer=producer, sequence=each) for each in range(3)]
        first.write(topic, 0, sent[0])
        with Raw(proxy.bootstrap) as second:
            relay.edit = as_a_broker_that_has_just_started
            assert second.produce(topic, {0: sent[1]})[0].error_code == ErrorCode.unknown_topic_or_partition
            relay.edit = lambda request, response: None
            assert second.produce(topic, {0: sent[2]})[0].error_code == ErrorCode.not_enough_replicas
            assert [second.write(topic, 0, each) for each in sent[1:]] == [1, 2]


def test_a_batch_behind_one_that_must_be_retried_gets_no_sequence_error_from_a_new_route(kafka):
    def failing(api, error):
        def edit(request, body):
            if request.api is not api or request.client_id in client_ids.OWN:
                return None
            response = messages.decode_response(api, request.version, body)
            topics, rows = (
                ("responses", "partition_responses") if api is Api.PRODUCE else ("topics", "partitions")
            )
            failed = [
                messages.revise(each, **{rows: [messages.revise(getattr(each, rows)[0], error_code=error)]})
                for each in getattr(response, topics)
            ]
            return messages.encode_response(
                api, request.version, messages.revise(response, **{topics: failed})
            )

        return edit

    with Relay(kafka) as relay, Proxy(relay) as proxy, Raw(proxy.bootstrap) as first:
        topic, producer = first.create(unique("x2"), 2), first.new_producer()
        sent = [batch([b"v"], producer=producer, sequence=each) for each in range(3)]
        first.write(topic, 0, sent[0])
        with Raw(proxy.bootstrap) as second:
            relay.edit = failing(Api.LIST_OFFSETS, ErrorCode.kafka_storage_error)  # its first barrier
            assert second.produce(topic, {0: sent[1]})[0].error_code == ErrorCode.kafka_storage_error
            relay.edit = failing(Api.PRODUCE, ErrorCode.unknown_topic_id)  # which retires the route
            assert first.produce(topic, {1: GOOD})[1].error_code == ErrorCode.unknown_topic_or_partition
            relay.edit = lambda request, response: None
            assert second.produce(topic, {0: sent[2]})[0].error_code == ErrorCode.kafka_storage_error
            assert [second.write(topic, 0, each) for each in sent[1:]] == [1, 2]


@pytest.mark.parametrize("ending", ["a refused batch", "a malformed request"])
def test_what_was_sent_without_acks_before_a_bad_request_is_written(proxy, client, ending):
    def frame(index):
        topics = [{"name": topic, "partition_data": [{"index": index, "records": batch([b"v"])}]}]
        return sender.frame(Api.PRODUCE, 9, acks=0, timeout=ms(30_000), topic_data=topics)

    topic = client.create(unique("x2"), 4)
    with Raw(proxy.bootstrap) as sender:
        bad = frame(99) if ending == "a refused batch" else frame(1)[:-20] + b"\xff" * 20
        sender.socket.sendall(b"".join(frame(1) for _ in range(20)) + bad)
        assert sender.is_closed()
    eventually(lambda: client.offset(topic, 1) == 20)
