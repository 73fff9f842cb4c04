"""Topics and their configs, in virtual terms."""

import pytest

from kremap.handlers.table import HANDLERS
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw, ms
from tests.support.waiting import eventually

NAMED, AUTO, RENAMED, FIXED = unique("named"), unique("auto"), unique("renamed"), unique("fixed")
SIX_ON_TWO = {"virtual_partitions": 6, "physical_partitions": 2}


@pytest.fixture(scope="module")
def proxy(kafka):
    rules = {
        NAMED: SIX_ON_TWO | {"config": {"retention.ms": "123456789000"}},
        AUTO: SIX_ON_TWO,
        RENAMED: SIX_ON_TWO | {"physical_topic": f"{RENAMED}.packed"},
        f"{FIXED}-.*": SIX_ON_TWO,
    }
    with Proxy(kafka, rules) as started:
        yield started


def counts(client, direct, name):
    """How many partitions clients see, and how many the broker holds."""
    return len(client.topic(name).partitions), len(direct.topic(name).partitions)


def grow(client, name, count, **more):
    topics = [{"name": name, "count": count, "assignments": None}]
    return client.call(Api.CREATE_PARTITIONS, 3, topics=topics, timeout=ms(30_000), **more).results[0]


def delete(client, name):
    return client.call(Api.DELETE_TOPICS, 6, topics=[{"name": name}], timeout=ms(30_000)).responses[0]


def listed(client):
    return {each.name: each for each in client.call(Api.METADATA, 12, topics=None).topics}


def test_every_api_that_the_broker_offers_is_handled_or_refused_on_purpose(client, direct):
    theirs, ours = direct.versions(), client.versions()
    assert [Api(key).label for key in theirs if key not in HANDLERS] == []
    assert ours.keys() == {key for key in theirs if HANDLERS[key].treatment != "refused"}
    assert all(ours[key][-1] <= theirs[key][-1] for key in ours)


def test_a_named_rule_creates_p_partitions_with_its_configs(client, direct):
    for wrong in ({"partitions": 5}, {"partitions": 6, "config": {"cleanup.policy": "compact"}}):
        assert "kremap has a rule" in client.try_create(NAMED, **wrong).error_message
    trial = client.try_create(NAMED, 6, validate_only=True)
    assert (trial.error_code, trial.num_partitions, direct.topic(NAMED).error_code) == (0, 6, 3)
    client.create(NAMED, -1)
    assert counts(client, direct, NAMED) == (6, 2)
    assert client.configs(NAMED)["retention.ms"] == "123456789000"
    assert client.try_create(NAMED, 6).error_code == ErrorCode.topic_already_exists


@pytest.mark.parametrize(
    ("prefix", "asked", "config", "expected"),
    [
        ("x10", 200, {}, (200, 20)),
        ("x10", 25, {}, (25, 25)),
        ("x10", 20, {"cleanup.policy": "compact"}, (20, 20)),
        (FIXED, 6, {}, (6, 2)),
        (FIXED, 5, {}, (5, 5)),
        ("unmatched", 10, {}, (10, 10)),
    ],
    ids=["ratio", "indivisible", "compacted", "pattern", "another count", "no rule"],
)
def test_a_topic_that_a_pattern_cannot_remap_is_created_as_asked(
    client, direct, prefix, asked, config, expected
):
    assert counts(client, direct, client.create(unique(prefix), asked, config)) == expected


@pytest.mark.parametrize("version", [1, 12])
def test_auto_creation_follows_the_rules(client, direct, version):
    expected = {unique(FIXED): (6, 2), unique("x10"): (1, 1), unique("unmatched"): (1, 1)}
    for name in expected:
        assert client.topic(name).error_code == ErrorCode.unknown_topic_or_partition
    eventually(
        lambda: (
            not any(
                each.error_code for each in client.metadata(*expected, create=True, version=version).topics
            )
        )
    )
    assert {name: counts(client, direct, name) for name in expected} == expected
    assert (
        client.metadata("no such/name", create=True).topics[0].error_code == ErrorCode.invalid_topic_exception
    )


def test_a_pattern_registers_an_unwritten_topic_only_when_it_is_asked_for_by_name(client, direct):
    fresh, written, odd = (direct.create(unique(FIXED), count) for count in (2, 2, 3))
    direct.write(written, 0, batch([b"v"]))
    assert len(listed(client)[fresh].partitions) == 2
    assert [len(client.topic(name).partitions) for name in (fresh, written, odd)] == [6, 2, 3]
    assert len(listed(client)[fresh].partitions) == 6
    assert listed(client)["_kremap_state"].is_internal


def test_a_named_topic_that_cannot_be_registered_is_refused_with_the_reason(proxy, client, direct):
    direct.create(AUTO, 3)
    assert client.topic(AUTO).error_code == ErrorCode.invalid_topic_exception
    assert "has 3 partitions" in client.produce(AUTO, {0: batch([b"v"])})[0].error_message
    assert {"topic": AUTO, "reason": "it has 3 partitions, and its rule needs 2"} in proxy.status()["refused"]
    assert proxy.metric("partition_unavailable", topic=AUTO) == 1
    assert not delete(client, AUTO).error_code


def test_the_registered_mapping_wins_over_another_config_or_none(kafka, client, direct):
    name = client.create(unique(FIXED), 6)
    client.write(name, 4, batch([b"v"]))
    for rules in ({name: {"virtual_partitions": 8, "physical_partitions": 2, "strategy": "block"}}, {}):
        with Proxy(kafka, rules) as other, Raw(other.bootstrap) as elsewhere:
            assert counts(elsewhere, direct, name) == (6, 2)
            assert [each.value for each in elsewhere.read(name, 4)] == [b"v"]


def test_v_grows_at_once_with_no_new_physical_partition(client, direct, topic):
    client.write(topic, 2, batch([b"stays"]))
    assert [grow(client, topic, count).error_code for count in (4, 2, 7)] == [
        ErrorCode.invalid_partitions
    ] * 3
    assert not grow(client, topic, 8, validate_only=True).error_code
    assert counts(client, direct, topic) == (4, 2)
    assert not grow(client, topic, 8).error_code
    assert counts(client, direct, topic) == (8, 2)
    assert (client.write(topic, 6, batch([b"new"])), client.read(topic, 2)[0].value) == (0, b"stays")
    assert "block" in grow(client, client.create(unique("block3"), 3), 6).error_message


def test_partitions_added_behind_the_proxy_refuse_the_topic_until_a_repair(proxy, client, direct, topic):
    client.write(topic, 3, batch([b"v"]))
    grow(direct, topic, 3)
    eventually(lambda: client.topic(topic).error_code == ErrorCode.invalid_topic_exception)
    assert client.fetch(topic, {3: 0})[3].error_code == ErrorCode.not_leader_or_follower
    assert proxy.command("repair", topic, "--yes").returncode == 0
    assert counts(client, direct, topic) == (4, 3)
    assert client.write(topic, 3, batch([b"v"])) == 1


@pytest.mark.parametrize("deleter", ["client", "direct"])
def test_a_topic_that_is_deleted_and_created_again_starts_afresh(request, client, deleter):
    name, group = client.create(unique(FIXED), 6), unique("group")
    client.coordinator(group).close()
    client.write(name, 4, batch([b"old"] * 3))
    eventually(lambda: not client.commit(group, name, {4: 3})[4])
    assert not delete(request.getfixturevalue(deleter), name).error_code
    eventually(lambda: client.fetch(name, {4: 0})[4].error_code == ErrorCode.unknown_topic_or_partition)
    client.create(name, 6)
    assert client.write(name, 4, batch([b"new"])) == 0
    assert [each.value for each in client.read(name, 4)] == [b"new"]
    assert client.committed(group, name, [4])[4].committed_offset == -1


def test_a_config_that_would_break_a_remapped_topic_is_refused(client, direct, topic):
    for change in ({"cleanup_policy": "delete,compact"}, {"unclean_leader_election_enable": "TRUE"}):
        assert client.set_config(topic, **change).error_code == ErrorCode.invalid_config
    assert not client.set_config(topic, max_message_bytes=5000, retention_bytes=10**9).error_code
    eventually(lambda: direct.configs(topic)["max.message.bytes"] == "6024")
    assert (
        client.configs(topic).items() >= {"max.message.bytes": "5000", "retention.bytes": str(10**9)}.items()
    )
    eventually(
        lambda: client.produce(topic, {0: batch([bytes(5100)])})[0].error_code == ErrorCode.message_too_large
    )


def test_the_proxys_own_topics_cannot_be_changed(client):
    name = "_kremap_state"
    refusals = [
        client.set_config(name, cleanup_policy="delete"),
        delete(client, name),
        grow(client, name, 2),
        client.delete_records(name, {0: 0})[0],
    ]
    assert [each.error_code for each in refusals] == [ErrorCode.invalid_topic_exception] * 4


def test_what_lanes_cannot_do_alone_is_refused_for_good_and_logged(proxy, client, topic):
    moves = [{"name": topic, "partitions": [{"partition_index": 2, "replicas": [1]}]}]
    (moved,) = client.call(Api.ALTER_PARTITION_REASSIGNMENTS, 0, topics=moves).responses[0].partitions
    assert (moved.error_code, "physical" in moved.error_message) == (ErrorCode.policy_violation, True)
    joined = client.call(
        Api.SHARE_GROUP_HEARTBEAT, 1, group_id="g", member_id="m", subscribed_topic_names=[topic]
    )
    assert (joined.error_code, "share group" in joined.error_message) == (ErrorCode.invalid_request, True)
    assert "share group" in proxy.log
    elected = client.call(Api.ELECT_LEADERS, 2, topic_partitions=[{"topic": topic, "partitions": [2, 3, 4]}])
    errors = {
        row.partition_id: row.error_code for row in elected.replica_election_results[0].partition_result
    }
    assert errors == {2: ErrorCode.election_not_needed, 3: ErrorCode.election_not_needed, 4: 3}


def sizes(connection, name, partitions=None):
    asked = partitions and [{"topic": name, "partitions": partitions}]
    (directory,) = connection.call(Api.DESCRIBE_LOG_DIRS, 4, topics=asked).results
    return {
        row.partition_index: row.partition_size
        for each in directory.topics
        if each.name == name
        for row in each.partitions
    }


def test_log_dirs_list_virtual_partitions_whose_sizes_add_up(client, direct, topic):
    client.write(topic, 2, batch([bytes(1001)]))
    virtual, physical = sizes(client, topic), sizes(direct, topic)
    assert (virtual[0] + virtual[2], virtual[1] + virtual[3]) == (physical[0], physical[1])
    assert sizes(client, topic, [2, 9]) == {2: virtual[2]}


def test_a_physical_topic_is_hidden_and_its_name_translated_in_every_api(client, direct):
    stored, group = f"{RENAMED}.packed", unique("group")
    client.create(RENAMED, 6)
    assert (len(direct.topic(stored).partitions), direct.topic(RENAMED).error_code) == (2, 3)
    assert RENAMED in listed(client) and stored not in listed(client)
    assert client.metadata(stored, create=True).topics[0].error_code == ErrorCode.unknown_topic_or_partition
    assert client.produce(stored, {0: batch([b"v"])})[0].error_code == ErrorCode.unknown_topic_or_partition
    assert client.try_create(RENAMED, 6).error_code == ErrorCode.topic_already_exists
    by_id = client.call(Api.METADATA, 12, topics=[{"name": None, "topic_id": direct.topic(stored).topic_id}])
    assert by_id.topics[0].name == RENAMED

    assert [client.write(RENAMED, 4, batch([b"v"]), version=version) for version in (9, 13)] == [0, 1]
    assert [len(client.read(RENAMED, 4, version=version)) for version in (12, 13)] == [2, 2]
    assert client.offset(RENAMED, 4) == 2
    client.coordinator(group).close()
    for version in (8, 10):
        eventually(lambda: client.commit(group, RENAMED, {4: version}, version=version) == {4: 0})  # noqa: B023
        for asked in ([4], None):
            assert client.committed(group, RENAMED, asked, version=version)[4].committed_offset == version
    assert not client.set_config(RENAMED, retention_bytes=10**9).error_code
    eventually(lambda: client.configs(RENAMED)["retention.bytes"] == str(10**9))
    resources = client.call(Api.LIST_CONFIG_RESOURCES, 1, resource_types=[2]).config_resources
    assert [each.resource_name for each in resources if RENAMED in each.resource_name] == [RENAMED]
    (page,) = client.call(Api.DESCRIBE_TOPIC_PARTITIONS, 0, topics=[{"name": RENAMED}], cursor=None).topics
    assert (page.name, len(page.partitions), len(sizes(client, RENAMED))) == (RENAMED, 6, 6)
    assert not grow(client, RENAMED, 8).error_code
    assert delete(client, RENAMED).name == RENAMED
    eventually(lambda: direct.topic(stored).error_code)


@pytest.mark.soak
def test_fifty_thousand_partitions_on_a_hundred_work(kafka):
    name = unique("wide")
    with (
        Proxy(kafka, {name: {"virtual_partitions": 50_000, "physical_partitions": 100}}) as proxy,
        Raw(proxy.bootstrap) as client,
    ):
        client.try_create(name, -1)
        assert len(eventually(lambda: client.topic(name).partitions)) == 50_000
        assert eventually(lambda: not client.produce(name, {49_999: batch([b"last"])})[49_999].error_code)
        rows = eventually(
            lambda: (
                (rows := client.fetch(name, dict.fromkeys(range(50_000), 0)))
                and not any(row.error_code for row in rows.values())
                and rows
            )
        )
        assert [index for index, row in rows.items() if row.records] == [49_999]
        delete(client, name)
