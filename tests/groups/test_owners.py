"""Who owns which lane under `group.protocol=consumer`. Each request may go to another replica."""

import random
from contextlib import ExitStack
from itertools import pairwise

import pytest

from kremap.demo.local import LocalKafka
from kremap.log.commits import partition_of
from kremap.log.owners import Owners, swap_records
from kremap.log.register import Register
from kremap.upstream.tasks import wall_ms
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch
from tests.support.heartbeats import Member, describe, settle
from tests.support.proxies import PoolProxy, unique
from tests.support.raw import Raw
from tests.support.transactions import Transactional
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def kafka(kafka_version, broker_settings):
    """Other tests count on the shared broker having no pools."""
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


@pytest.fixture(scope="module")
def replicas(kafka):
    with PoolProxy(kafka, kafka={"group_sweep_interval_secs": 1}) as one, PoolProxy(kafka) as other:
        yield [one, other]


@pytest.fixture
def connect(replicas):
    draw = random.Random(1)
    with ExitStack() as stack:
        connections = [stack.enter_context(Raw(each.bootstrap)) for each in replicas]
        connections[0].coordinator("any").close()
        yield lambda: draw.choice(connections)


@pytest.fixture
def group():
    return unique("group")


@pytest.fixture
def make(connect):
    """Returns the new topic's name and id."""
    return lambda prefix, count: (
        name := connect().create(unique(prefix), count),
        connect().topic(name).topic_id,
    )


def test_uniform_is_even_over_every_kind_of_topic_and_a_stable_group_writes_nothing(
    connect, group, make, direct
):
    topics = dict(make(*each) for each in [("x10", 10), ("pooled", 9), ("real", 5)])
    members = [Member(connect, group, *topics) for _ in range(4)]
    assert settle(members, 24) == [6] * 4
    members += [Member(connect, group, *topics) for _ in range(8)]
    assert settle(members, 24) == [2] * 12
    described = {each.member_id: each for each in describe(connect(), group).members}
    for member in members:
        for assignment in (described[member.id].assignment, described[member.id].target_assignment):
            rows = assignment.topic_partitions
            assert {(topics[row.topic_name], at) for row in rows for at in row.partitions} == member.holds
        assert sorted(described[member.id].subscribed_topic_names) == sorted(topics)
    end = direct.offset("_kremap_offsets", partition_of(group))
    for _ in range(3):
        settle(members, 24)
    assert direct.offset("_kremap_offsets", partition_of(group)) == end
    for member in members[3:]:
        member.leave()
    assert settle(members[:3], 24) == [8] * 3


def test_range_is_co_partitioned_over_every_kind_of_topic(connect, group, make):
    topics = dict(make(prefix, 12) for prefix in ("x2", "x3", "block3", "pooled", "real"))
    members = []
    for _ in range(5):
        members.append(Member(connect, group, *topics, server_assignor="range"))
        settle(members, 60)
        for member in members:
            assert all(one == other != [] for one, other in pairwise(map(member.partitions, topics.values())))


def test_a_static_member_restarts_and_nothing_moves(connect, group, make):
    topic, _ = make("pooled", 9)
    members = [Member(connect, group, topic, instance_id=name) for name in "abc"]
    settle(members, 9)
    before = [each.holds for each in members]
    members[0].leave()
    for member in members[1:] * 2:
        assert not member.beat()
    members[0] = Member(connect, group, topic, instance_id="a")
    assert not members[0].beat()
    assert [each.holds for each in members] == before


def test_a_member_that_never_lets_go_is_fenced_and_so_is_one_that_claims_anothers_lane(connect, group, make):
    topic, topic_id = make("pooled", 4)
    stuck, other = Member(connect, group, topic, rebalance_ms=1000), Member(connect, group, topic)
    settle([stuck], 4)
    stuck.lets_go = False
    assert not other.beat()
    assert eventually(lambda: other.beat() or other.holds or stuck.beat()) == ErrorCode.fenced_member_epoch
    settle([other, greedy := Member(connect, group, topic)], 4)
    greedy.holds = {(topic_id, index) for index in range(4)}
    assert greedy.beat() == ErrorCode.fenced_member_epoch
    assert settle([other], 4) == [4]


@pytest.mark.parametrize("prefix", ["x2", "pooled"])
def test_a_commit_counts_for_the_lanes_that_a_member_has_kept_and_for_no_other(connect, group, make, prefix):
    topic, topic_id = make(prefix, 4)
    first, second = Member(connect, group, topic), Member(connect, group, topic)
    settle([first], 4)
    old_epoch = first.epoch
    settle([first, second], 4)
    kept, lost = first.partitions(topic_id)[0], second.partitions(topic_id)[0]
    assert first.commit(topic, {kept: 1, lost: 1}) == {kept: 0, lost: ErrorCode.stale_member_epoch}
    assert first.commit(topic, {kept: 2}, old_epoch) == {kept: 0}
    producer = Transactional(connect, unique("txn"), protocol=2)
    own = {"member_id": first.id, "generation_id": old_epoch}
    assert producer.commit_offsets(group, topic, {kept: 3}, **own) == {kept: 0}
    own["generation_id"] = first.epoch
    assert producer.commit_offsets(group, topic, {lost: 3}, **own) == {lost: ErrorCode.illegal_generation}
    producer.end(commit=True)
    second.leave()
    settle([first], 4)
    assert first.commit(topic, {lost: 4}, old_epoch) == {lost: ErrorCode.stale_member_epoch}  # it has it anew
    eventually(lambda: connect().committed(group, topic, [kept])[kept].committed_offset == 3)
    assert connect().committed(group, topic, [lost])[lost].committed_offset == -1


def test_a_pattern_follows_topics_as_they_come_grow_and_go(connect, group, make):
    stem = unique("seen")
    members = [Member(connect, group, subscribed_topic_regex=f".*{stem}.*|_kremap_pool.*") for _ in range(3)]
    settle(members, 0)
    pooled, _ = make(f"pooled-{stem}", 3)
    assert settle(members, 3) == [1, 1, 1]
    make(f"x3-{stem}", 3)
    assert not connect().grow(pooled, 6).error_code
    assert settle(members, 9) == [3, 3, 3]
    assert not connect().delete(pooled).error_code
    assert settle(members, 3) == [1, 1, 1]


def test_a_lane_moves_when_its_member_subscribes_to_a_plain_topic_instead(connect, group, make):
    (pooled, pooled_id), (plain, plain_id) = make("pooled", 4), make("real", 2)
    first, second = Member(connect, group, pooled), Member(connect, group, pooled)
    settle([first, second], 4)
    first.settings["subscribed_topic_names"] = [plain]
    assert not first.beat(subscribed_topic_names=[plain])
    settle([first, second], 6)
    assert (first.partitions(plain_id), second.partitions(pooled_id)) == ([0, 1], [0, 1, 2, 3])
    assert first.commit(pooled, {0: 1}) == {0: ErrorCode.stale_member_epoch}


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"server_assignor": "mine"}, ErrorCode.unsupported_assignor),
        ({"subscribed_topic_regex": "("}, ErrorCode.invalid_regular_expression),
    ],
)
def test_a_bad_join_gets_kafkas_error_and_the_group_reads_on(connect, group, make, settings, error):
    for prefix in ("real", "pooled"):
        topic, _ = make(prefix, 2)
        settle([member := Member(connect, f"{group}-{prefix}", topic)], 2)
        assert Member(connect, member.group, topic, **settings).beat() == error
        assert settle([member], 2) == [2]


def test_a_lane_that_a_member_never_took_moves_on_and_a_late_report_fences_nobody(replicas, group, make):
    topic, _ = make("pooled", 4)
    with Raw(replicas[0].bootstrap) as client:
        slow, other = (Member(lambda: client, group, topic, rebalance_ms=10_000) for _ in range(2))
        eventually(lambda: not slow.beat() and slow.told)
        everything, slow.holds = slow.told, set()
        assert not other.beat()
        assert not slow.beat(topic_partitions=[])
        assert not other.beat() and not other.holds
        slow.holds = everything
        assert not slow.beat()
        assert settle([slow, other], 4) == [2, 2]
        other.leave()
        eventually(lambda: not slow.beat() and len(slow.told) == 4)
        slow.holds = set(sorted(everything)[:2])  # as it has reported, and as it will be told next
        third = Member(lambda: client, group, topic)
        assert not third.beat()
        assert settle([slow, third], 4) == [2, 2]


def test_members_join_and_stay_while_the_register_cannot_be_written(connect, group, make, direct):
    topic, _ = make("pooled", 4)
    ((key, value),) = swap_records(group, Register(), Owners(closed_ms=wall_ms()))
    direct.write("_kremap_offsets", partition_of(group), batch([value], key=key))
    members = [Member(connect, group, topic, instance_id=name) for name in "abcd"]
    for member in members * 2:
        assert not member.beat()
    direct.write("_kremap_offsets", partition_of(group), batch([None], key=key))
    assert settle(members, 4) == [1] * 4


@pytest.mark.soak
def test_the_register_goes_with_its_group_and_the_name_can_be_used_again(connect, group, make, direct):
    def is_removed():
        last = {each.key: each.value for each in direct.read("_kremap_offsets", partition_of(group))}
        return not any(value for key, value in last.items() if key.endswith(group.encode()))

    topic, _ = make("pooled", 2)
    settle([member := Member(connect, group, topic)], 2)
    assert not is_removed()
    member.leave()
    assert not connect().call(Api.DELETE_GROUPS, 2, groups_names=[group]).results[0].error_code
    eventually(is_removed)
    assert settle([Member(connect, group, topic), Member(connect, group, topic)], 2) == [1, 1]
