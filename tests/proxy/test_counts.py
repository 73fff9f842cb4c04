"""A topic gets the partitions that were asked for, and no request can take a replica down."""

from uuid import uuid4

import pytest

from kremap.wire import messages
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw, ms
from tests.support.relay import Relay
from tests.support.waiting import eventually

FIXED = {"virtual_partitions": 10, "physical_partitions": 1}


def grow(client, topic, count):
    rows = [{"name": topic, "count": count, "assignments": None}]
    return client.call(Api.CREATE_PARTITIONS, 3, topics=rows, timeout=ms(30_000)).results[0]


def test_a_topic_that_is_created_with_its_patterns_physical_count_stays_as_asked(kafka, direct):
    named = unique("named")
    with Proxy(kafka, {"fixed-.*": FIXED, named: FIXED}) as proxy:
        with Raw(proxy.bootstrap) as client:
            topic = client.create(unique("fixed"), 1)
            assert client.try_create(named, 1).error_code == ErrorCode.invalid_partitions
        proxy.restart()
        with Raw(proxy.bootstrap) as client:
            assert len(client.topic(topic).partitions) == 1
            client.write(topic, 0, batch([b"v"]))
            assert [each.value for each in direct.read(topic, 0)] == [b"v"]
            client.call(Api.DELETE_TOPICS, 5, topic_names=[topic], timeout=ms(30_000))
            eventually(lambda: client.topic(topic).error_code)
            assert len(client.topic(client.create(topic, 10)).partitions) == 10


def test_no_path_gives_a_topic_more_virtual_partitions_than_the_limit(kafka, client, direct, topic):
    refusal = grow(client, topic, 100_000_000)
    assert refusal.error_code == ErrorCode.invalid_partitions
    assert "mapping.max_virtual_partitions, 100000" in refusal.error_message
    with Proxy(kafka, mapping={"max_virtual_partitions": 50}) as proxy, Raw(proxy.bootstrap) as limited:
        assert [grow(limited, topic, count).error_code for count in (52, 50)] == [
            ErrorCode.invalid_partitions,
            0,
        ]
        assert limited.try_create(unique("x50"), 100).error_code == ErrorCode.invalid_partitions
        adoption = proxy.command("adopt", direct.create(unique("x50"), 2), "--yes")
        assert adoption.returncode == 1 and "max_virtual_partitions" in adoption.stderr


@pytest.mark.parametrize("error", [ErrorCode.unknown_server_error, ErrorCode.policy_violation])
def test_a_topic_grows_only_if_the_dry_run_succeeds(kafka, topic, error):
    def fail(request, _):
        rows = {"results": [{"name": topic, "error_code": error}]}
        return request.api is Api.CREATE_PARTITIONS and messages.encode_response(
            request.api, request.version, rows
        )

    with Relay(kafka) as relay, Proxy(relay) as proxy, Raw(proxy.bootstrap) as client:
        relay.edit = fail
        assert (grow(client, topic, 6).error_code, len(client.topic(topic).partitions)) == (error, 4)


def test_a_pattern_that_would_backtrack_is_matched_as_the_broker_matches_it(client):
    client.create(unique("x2") + "_" + "a" * 60, 2)
    group, regex = unique("group"), r"x2-(\w+\.?)+\.events"
    events = client.create("x2-" + uuid4().hex + ".events", 4)
    client.coordinator(group).close()
    member = {
        "group_id": group,
        "member_id": str(uuid4()),
        "member_epoch": 0,
        "rebalance_timeout": ms(60_000),
    }

    def assigned():
        answer = client.call(
            Api.CONSUMER_GROUP_HEARTBEAT, 1, subscribed_topic_regex=regex, topic_partitions=[], **member
        )
        member["member_epoch"] = answer.member_epoch
        return answer.assignment and {
            row.topic_id: row.partitions for row in answer.assignment.topic_partitions
        }

    assert eventually(assigned) == {client.topic(events).topic_id: (0, 1, 2, 3)}
