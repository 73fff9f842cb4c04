"""The hand-written codecs of commits, against kio."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kremap.wire import messages, offsets
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, ErrorCode
from tests.support.raw import ms
from tests.support.uncompiled import source_of

int32, int64, text = st.integers(-(2**31), 2**31 - 1), st.integers(-(2**63), 2**63 - 1), st.text(max_size=150)
errors = st.sampled_from([int(code) for code in ErrorCode])
codecs = st.sampled_from([offsets, source_of(offsets)])
commit_versions = st.sampled_from(
    [(api, version) for api in (Api.OFFSET_COMMIT, Api.TXN_OFFSET_COMMIT) for version in api.versions]
)


def topics(version, rows):
    keys = st.uuids().filter(lambda each: each.int) if version >= offsets.FIRST_WITH_TOPIC_IDS else text
    return st.lists(st.tuples(keys, st.lists(rows, max_size=3)), max_size=3)


def for_kio(drawn, *names):
    return [
        {"name" if isinstance(key, str) else "topic_id": key}
        | {"partitions": [dict(zip(("partition_index", *names), row, strict=True)) for row in rows]}
        for key, rows in drawn
    ]


@given(codecs, commit_versions, st.data())
def test_commit_requests(codec, kind, data):
    drawn = data.draw(topics(kind[1], st.tuples(int32, int64, int32, st.none() | text)))
    head = {
        "group_id": text,
        "member_id": text,
        "group_instance_id": st.none() | text,
        "transactional_id": text,
    }
    fields = data.draw(st.fixed_dictionaries(head | {"producer_id": int64, "producer_epoch": st.just(3)}))
    rows = for_kio(drawn, "committed_offset", "committed_leader_epoch", "committed_metadata")
    theirs = messages.encode_request(*kind, fields | {"topics": rows})
    ours = codec.decode_commit_request(*kind, theirs)
    assert b"".join(codec.encode_commit_request(*kind, ours)) == theirs and ours.group == fields["group_id"]
    assert [
        (each.key, list(zip(each.partitions, each.offsets, each.metadata, strict=True)))
        for each in ours.topics
    ] == [(key, [(row[0], row[1], row[3]) for row in its]) for key, its in drawn]
    is_transactional = kind[0] is Api.TXN_OFFSET_COMMIT
    assert ours.transaction == (
        (fields["transactional_id"], fields["producer_id"], 3) if is_transactional else None
    )
    with pytest.raises(BadFrame):
        codec.decode_commit_request(*kind, theirs[:-1])


@given(codecs, commit_versions, st.data())
def test_commit_responses(codec, kind, data):
    drawn = data.draw(topics(kind[1], st.tuples(int32, errors)))
    theirs = messages.encode_response(*kind, {"topics": for_kio(drawn, "error_code"), "throttle_time": ms(7)})
    assert b"".join(codec.encode_commit_response(*kind, codec.CommitResponse(drawn, 7))) == theirs
    assert codec.decode_commit_response(*kind, theirs).topics == drawn


@given(codecs, st.sampled_from(Api.OFFSET_FETCH.versions), errors, st.data())
def test_fetch_responses(codec, version, error, data):
    drawn = data.draw(topics(version, st.tuples(int32, int64, int32, st.none() | text, errors)))
    rows = for_kio(drawn, "committed_offset", "committed_leader_epoch", "metadata", "error_code")
    group = {"group_id": "g", "topics": rows, "error_code": error}
    theirs = messages.encode_response(
        Api.OFFSET_FETCH, version, group | {"groups": [group], "throttle_time": ms(7)}
    )
    assert (
        b"".join(codec.encode_fetch_response(version, [codec.FetchedGroup("g", drawn, error, 7)])) == theirs
    )
