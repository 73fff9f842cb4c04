"""At format level 1 the broker assigns physical partitions, until the level is raised under the group."""

import pytest

from kremap.demo.local import LocalKafka
from kremap.log.levels import OWNERS_LEVEL
from kremap.log.state import level_record
from kremap.wire.errors import ErrorCode
from tests.support.heartbeats import Member, settle
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.registry import cut_over, start_at_level_1, write_state
from tests.support.waiting import eventually

RENAMED = {"renamed": {"virtual_partitions": 4, "physical_partitions": 2, "physical_topic": "renamed.packed"}}


@pytest.fixture(scope="module")
def kafka(kafka_version, broker_settings):
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        with Raw(started.bootstrap) as direct:
            start_at_level_1(direct)
            direct.coordinator("any").close()
        yield started


@pytest.fixture(scope="module")
def proxy(kafka):
    with Proxy(kafka, RENAMED) as started:
        yield started


@pytest.fixture
def member(client):
    group = unique("group")
    return lambda *topics, **settings: Member(lambda: client, group, *topics, **settings)


@pytest.mark.parametrize(("prefix", "is_refused"), [("x2", False), ("x3", True), ("real", True)])
def test_range_is_refused_where_it_would_not_co_partition(client, member, prefix, is_refused):
    topics = [client.create(unique(each), 6) for each in ("x2", prefix)]
    joining = member(*topics, server_assignor="range")
    if is_refused:
        answer = joining.send()
        assert answer.error_code == ErrorCode.unsupported_assignor
        assert all(each in answer.error_message for each in (*topics, "kremap upgrade"))
    else:
        assert settle([joining], 12) == [12]


def test_a_pattern_that_matches_only_the_brokers_name_is_refused(client, member):
    client.create("renamed", 4)
    assert member(subscribed_topic_regex="renamed[.].*").beat() == ErrorCode.invalid_regular_expression
    assert settle([member(subscribed_topic_regex="renamed")], 4) == [4]


def test_a_group_follows_a_migration(client, direct, member):
    topic = client.create(unique("real"), 4)
    settle(members := [member(topic), member(topic)], 4)
    copy_id = direct.topic(cut_over(direct, topic)).topic_id
    eventually(lambda: settle(members, 4) and all(len(each.partitions(copy_id)) == 2 for each in members))


def test_members_beyond_the_physical_partitions_are_idle_until_the_upgrade(client, direct, proxy, member):
    """It must be the last here."""
    topic = client.create(unique("x3"), 6)
    members = [member(topic) for _ in range(3)]
    assert settle(members, 6) == [0, 3, 3]
    assert proxy.metric("idle_group_members", group=members[0].group) == 1
    before = [each.holds for each in members]
    write_state(direct, level_record(OWNERS_LEVEL, "active", 0))
    eventually(lambda: settle(members, 6) == [2, 2, 2])
    assert all(each.holds < held for each, held in zip(members, before, strict=True) if held)
    assert proxy.metric("idle_group_members", group=members[0].group) == 0
