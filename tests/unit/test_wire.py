"""The hand-written codecs, against kio and kafka-python."""

import struct
from dataclasses import astuple
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kremap.wire import batch as batches
from kremap.wire import fetch, list_offsets, messages, metadata, produce, walk
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, ErrorCode
from kremap.wire.frames import FrameReader, in_chunks
from kremap.wire.hints import Endpoint, Leader
from kremap.wire.validation import Limits, validate
from tests.support.batches import CODECS, batch, records_in
from tests.support.uncompiled import source_of

int32, int64 = st.integers(-(2**31), 2**31 - 1), st.integers(-(2**63), 2**63 - 1)
natural, text, payloads = st.integers(0, 2**31 - 1), st.text(max_size=150), st.binary(max_size=300)
errors = st.sampled_from([int(code) for code in ErrorCode])
leaders = st.builds(Leader, natural, natural)
endpoints = st.lists(st.builds(Endpoint, int32, text, int32, st.none() | text), max_size=2)


def topics(version, rows):
    keys = st.uuids().filter(lambda each: each.int) if version >= 13 else text
    return st.lists(st.tuples(keys, st.lists(rows, max_size=3)), max_size=3)


def named(key, name_field):
    return {name_field: key} if isinstance(key, str) else {"topic_id": key}


def hint(leader):
    return {"current_leader": {"leader_id": leader.broker_id, "leader_epoch": leader.epoch}} if leader else {}


def agree(codec, kind, api, version, ours, fields):
    """Our bytes are kio's, and what we decode from them encodes to the same. Each cut is a bad frame."""
    encode, decode = getattr(codec, f"encode_{kind}"), getattr(codec, f"decode_{kind}")
    theirs = getattr(messages, f"encode_{kind}")(api, version, fields)
    assert b"".join(encode(version, ours)) == theirs
    assert b"".join(encode(version, decode(version, theirs))) == theirs
    for length in (0, len(theirs) // 2, len(theirs) - 1):
        with pytest.raises(BadFrame):
            decode(version, theirs[:length])


@given(st.sampled_from(Api.PRODUCE.versions), st.data())
def test_produce_requests(version, data):
    rows = st.tuples(int32, st.lists(payloads, max_size=2))
    ours = data.draw(
        st.builds(
            produce.ProduceRequest, st.none() | text, st.integers(-1, 1), natural, topics(version, rows)
        )
    )
    topic_data = [
        named(key, "name")
        | {
            "partition_data": [
                {"index": index, "records": b"".join(parts) if parts else None} for index, parts in listed
            ]
        }
        for key, listed in ours.topics
    ]
    fields = {
        "transactional_id": ours.transactional_id,
        "acks": ours.acks,
        "timeout": timedelta(milliseconds=ours.timeout_ms),
    }
    agree(produce, "request", Api.PRODUCE, version, ours, fields | {"topic_data": topic_data})


@given(st.sampled_from(Api.PRODUCE.versions), st.data())
def test_produce_responses(version, data):
    record_errors = st.lists(st.tuples(int32, st.none() | text), max_size=2)
    rows = st.builds(
        produce.Outcome,
        int32,
        errors,
        int64,
        int64,
        int64,
        record_errors,
        st.none() | text,
        st.none() | leaders,
    )
    ours = data.draw(st.builds(produce.ProduceResponse, topics(version, rows), natural, endpoints))

    def row(each):
        listed = [
            {"batch_index": index, "batch_index_error_message": why} for index, why in each.record_errors
        ]
        names = ("index", "error_code", "base_offset", "log_append_time", "log_start_offset")
        return (
            dict(zip(names, astuple(each), strict=False))
            | {"record_errors": listed, "error_message": each.message}
            | hint(each.leader)
        )

    fields = {
        "responses": [
            named(key, "name") | {"partition_responses": list(map(row, listed))}
            for key, listed in ours.topics
        ],
        "throttle_time": timedelta(milliseconds=ours.throttle_ms),
        "node_endpoints": [each._asdict() for each in ours.endpoints],
    }
    agree(produce, "response", Api.PRODUCE, version, ours, fields)


@given(st.sampled_from(Api.FETCH.versions), st.data())
def test_fetch_requests(version, data):
    rows = st.builds(fetch.FetchPartition, int32, st.just(-1) | natural, int64, int32, int32)
    ours = data.draw(
        st.builds(
            fetch.FetchRequest,
            topics(version, rows),
            natural,
            int32,
            int32,
            st.booleans(),
            int32,
            int32,
            topics(version, int32),
            text,
        )
    )
    names = ("partition", "current_leader_epoch", "fetch_offset", "last_fetched_epoch", "partition_max_bytes")
    fields = ours._asdict() | {
        "topics": [
            named(key, "topic")
            | {"partitions": [dict(zip(names, astuple(each), strict=True)) for each in listed]}
            for key, listed in ours.topics
        ],
        "max_wait": timedelta(milliseconds=ours.max_wait_ms),
        "isolation_level": int(ours.read_committed),
        "forgotten_topics_data": [
            named(key, "topic") | {"partitions": listed} for key, listed in ours.forgotten
        ],
        "rack_id": ours.rack,
    }
    agree(fetch, "request", Api.FETCH, version, ours, fields)


@given(st.sampled_from(Api.FETCH.versions), st.data())
def test_fetch_responses(version, data):
    aborted, diverging = (
        st.none() | st.lists(st.tuples(int64, int64), max_size=2),
        st.none() | st.tuples(natural, natural),
    )
    rows = st.builds(
        fetch.Fetched,
        int32,
        errors,
        int64,
        int64,
        int64,
        st.lists(payloads, max_size=2),
        aborted,
        int32,
        diverging,
        st.none() | leaders,
    )
    ours = data.draw(st.builds(fetch.FetchResponse, topics(version, rows), errors, int32, natural, endpoints))

    def row(each):
        names = ("partition_index", "error_code", "high_watermark", "last_stable_offset", "log_start_offset")
        fields = dict(zip(names, astuple(each), strict=False)) | hint(each.leader)
        if each.diverging:
            fields["diverging_epoch"] = dict(zip(("epoch", "end_offset"), each.diverging, strict=True))
        listed = each.aborted and [{"producer_id": who, "first_offset": first} for who, first in each.aborted]
        return fields | {
            "records": b"".join(each.records),
            "aborted_transactions": listed,
            "preferred_read_replica": each.preferred_replica,
        }

    fields = {
        "responses": [
            named(key, "topic") | {"partitions": list(map(row, listed))} for key, listed in ours.topics
        ],
        "error_code": ours.error,
        "session_id": ours.session_id,
        "throttle_time": timedelta(milliseconds=ours.throttle_ms),
        "node_endpoints": [each._asdict() for each in ours.endpoints],
    }
    agree(fetch, "response", Api.FETCH, version, ours, fields)


@pytest.mark.parametrize("version", Api.METADATA.versions)
def test_a_metadata_response_lists_each_row_under_the_indexes_of_its_lanes(version):
    rows = [{"partition_index": index, "leader_id": 7 + index, "replica_nodes": [1, 2]} for index in (1, 0)]
    topics = [{"name": name, "partitions": rows, "topic_authorized_operations": 5} for name in "ab"]
    response = {"brokers": [{"host": "h"}], "cluster_authorized_operations": 9, "error_code": 3}
    encoded = messages.encode_response(Api.METADATA, version, {"topics": topics})
    remapped, other = messages.decode_response(Api.METADATA, version, encoded).topics
    for count in (300, 300, 400):  # remembered, and then grown
        lanes = [range(1, count, 2), range(0, count, 2)]
        ours = metadata.encode_response(
            version, response, [metadata.Listed(remapped, lanes), metadata.Listed(other)]
        )
        expanded = [rows[1 - index % 2] | {"partition_index": index} for index in range(count)]
        theirs = response | {"topics": [topics[0] | {"partitions": expanded}, topics[1]]}
        assert b"".join(ours) == messages.encode_response(Api.METADATA, version, theirs)


@pytest.mark.parametrize("version", [4, 12])
def test_null_records_from_a_broker_are_read_as_none_at_all(version):
    theirs = messages.encode_response(
        Api.FETCH, version, {"responses": [{"topic": "t", "partitions": [{"records": None}]}]}
    )
    assert fetch.decode_response(version, theirs).topics[0][1][0].records == ()


def test_unknown_tags_and_error_codes_and_extreme_times_do_not_stop_a_message():
    encoded = messages.encode_response(Api.HEARTBEAT, 4, {"error_code": 0})
    assert messages.decode_response(Api.HEARTBEAT, 4, encoded[:-1] + b"\1\7\2hi").error_code == 0
    assert messages.decode_response(Api.HEARTBEAT, 4, encoded[:4] + b"\x27\x10\0").error_code == -1
    encoded = messages.encode_request(Api.OFFSET_COMMIT, 2, {"retention_time": 2**63 - 1})
    assert messages.decode_request(Api.OFFSET_COMMIT, 2, encoded).retention_time == 2**63 - 1


@given(
    st.lists(st.binary(max_size=20) | st.integers(4000, 9000).map(bytes), max_size=6),
    st.sampled_from([1, 3, 4095, 10**6]),
)
def test_frames_come_out_whole_however_the_bytes_arrive(sent, step):
    stream, reader, received = (
        b"".join(struct.pack(">i", len(each)) + each for each in sent),
        FrameReader(9000),
        [],
    )
    while stream:
        buffer = reader.buffer()
        count = min(step, len(buffer), len(stream))
        buffer[:count], stream = stream[:count], stream[count:]
        received += map(bytes, reader.advance(count))
    assert received == sent


WALKS = [walk, source_of(walk)]
maybe_bytes = st.none() | payloads


@given(
    st.lists(st.tuples(st.integers(0, 2**62), maybe_bytes), min_size=1, max_size=8),
    maybe_bytes,
    st.sampled_from(list(CODECS)),
)
def test_a_valid_batch_passes_untouched_and_its_records_are_found(rows, key, codec):
    times, values = zip(*rows, strict=True)
    data = batch(values, codec=codec, times=times, key=key, headers=[("h", None), ("", b"v")])
    checked, header = validate(data, Limits(9, 2**20))
    assert (checked, header.max_timestamp) == (data, max(times))
    for each in WALKS:
        records = batches.inflate_records(checked, header)
        assert each.check_records(records, len(rows), -1 - times[0]) == (
            min(times) - times[0],
            max(times) - times[0],
        )
        assert [record[1:4] for record in each.split_records(records, len(rows))] == [
            (at - times[0], key, value) for at, value in rows
        ]


@given(st.lists(st.tuples(st.integers(0, 2**62), maybe_bytes, maybe_bytes), min_size=1, max_size=200))
def test_a_built_batch_is_what_another_client_reads(rows):
    data = b"".join(batches.build_batch([batches.NewRecord(*row) for row in rows]))
    assert [record[:4] for record in records_in(data)] == [(index, *row) for index, row in enumerate(rows)]


@pytest.mark.parametrize("version", Api.LIST_OFFSETS.versions)
def test_the_proxys_own_list_offsets(version):
    asked = {"a": [(0, -1), (7, 2**62)], "ü": [(1, -2)]}
    topics = [
        {"name": name, "partitions": [{"partition_index": index, "timestamp": time} for index, time in rows]}
        for name, rows in asked.items()
    ]
    fields = {"replica_id": -1, "isolation_level": 1, "topics": topics, "timeout": timedelta(seconds=30)}
    ours = b"".join(list_offsets.encode_request(version, asked, True))
    assert ours == messages.encode_request(Api.LIST_OFFSETS, version, fields)

    row = {"partition_index": 7, "error_code": 6, "timestamp": 5, "offset": 2**40, "leader_epoch": 3}
    fields = {"throttle_time": timedelta(seconds=2), "topics": [{"name": "ü", "partitions": [row]}]}
    response = list_offsets.decode_response(
        version, messages.encode_response(Api.LIST_OFFSETS, version, fields)
    )
    assert response == ({("ü", 7): (6, 5, 2**40, 3 if version >= 4 else -1)}, 2000 if version >= 2 else 0)


@given(st.lists(st.binary(max_size=30), max_size=8), st.integers(1, 12))
def test_chunks_are_the_same_bytes_at_one_size(parts, size):
    whole = b"".join(parts)
    assert list(in_chunks(parts, size)) == [whole[at : at + size] for at in range(0, len(whole), size)]
