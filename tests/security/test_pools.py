"""The broker's ACLs judge a pooled topic's own name. The oracle compares every API; here are the edges."""

import json
import time

import pytest

from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.security.secured import PREFIXED, log_in
from tests.support.batches import batch
from tests.support.heartbeats import Member, describe, settle
from tests.support.proxies import POOL_RULES, POOLS, kremap, unique
from tests.support.raw import ms
from tests.support.transactions import Transactional
from tests.support.waiting import eventually

DENIED = ErrorCode.topic_authorization_failed


@pytest.fixture(scope="module")
def proxy(secured, tmp_path_factory):
    """An administrator provisions. The proxy's principal has no right to any pooled topic's name."""
    config = tmp_path_factory.mktemp("pools") / "kremap.json"
    config.write_text(json.dumps({"kafka": {"bootstrap_servers": [secured.plain]}, "pools": POOLS}))
    assert not kremap("provision", "-c", config).returncode
    with secured.proxy(rules=POOL_RULES, pools=POOLS) as started:
        yield started


@pytest.fixture
def topic(secured, proxy):
    secured.revoke("bob")
    with secured.connect(proxy.bootstrap, "alice") as alice:
        name = unique("pooled")
        assert not alice.try_create(name, 2).error_code
        eventually(lambda: not alice.produce(name, {0: batch([b"first"])})[0].error_code)
    return name


def outcomes(bob, topic, topic_id):
    return {
        "DESCRIBE": bob.list_offsets(topic, {0: -1})[0].error_code,
        "READ": bob.fetch(topic_id, {0: 0}, version=16)[0].error_code,
        "WRITE": bob.produce(topic_id, {0: batch([b"v"])}, version=13)[0].error_code,
        "ALTER": bob.grow(topic, 3).error_code,
        "ALTER_CONFIGS": bob.set_config(topic, retention_ms=10**12).error_code,
        "DELETE": bob.delete_records(topic, {0: -1})[0].error_code | bob.delete(topic).error_code,
    }


@pytest.mark.parametrize("right", [None, "DESCRIBE", "READ", "WRITE", "ALTER", "ALTER_CONFIGS", "DELETE"])
def test_each_right_gives_just_that(secured, proxy, topic, right):
    if right:
        secured.allow("bob", "topic", topic, right)
    with secured.connect(proxy.bootstrap, "alice") as alice, secured.connect(proxy.bootstrap, "bob") as bob:
        found = outcomes(bob, topic, alice.topic(topic).topic_id)
        assert bob.try_create(unique("pooled"), 1).error_code == DENIED
    allowed = {right} if right in (None, "ALTER_CONFIGS") else {right, "DESCRIBE"}
    assert found == {each: 0 if each in allowed else DENIED for each in found}


def test_a_client_commits_and_transacts_with_no_right_to_the_pool(secured, proxy, topic):
    secured.allow("bob", "topic", topic, "READ WRITE")
    secured.allow("bob", "group", group := unique("group"), "READ")
    secured.allow("bob", "transaction", name := unique("writer"), "WRITE")
    for protocol in (1, 2):
        with secured.connect(proxy.bootstrap, "bob") as bob:
            writer = Transactional(lambda bob=bob: bob, name, protocol=protocol)
            writer.write(topic, 1, b"v")
            assert writer.commit_offsets(group, topic, {0: protocol}) == {0: 0}
            assert not writer.end(commit=True)
            assert bob.committed(group, topic, [0], require_stable=True)[0].committed_offset == protocol
    with secured.connect(secured.sasl, "bob") as past_the_proxy:
        assert past_the_proxy.fetch("_kremap_pool.shared", {0: 0})[0].error_code == DENIED
        assert past_the_proxy.produce("_kremap_pool.shared", {0: batch([b"v"])})[0].error_code == DENIED


def test_the_doctor_names_who_else_has_a_right_to_a_pool(secured, proxy):
    secured.allow("kremap", "cluster", "kafka-cluster", "DESCRIBE")
    report = proxy.command("doctor").stdout
    assert "_kremap_pool.shared: has ACLs for others than kremap (allow User:alice All)" in report
    assert "_kremap_fence: exists, and every client may commit to it" in report
    assert "the broker judges the names of topics that it doesn't have" in report


def test_a_purge_takes_delete_and_is_written_by_whoever_may_write(secured, proxy):
    secured.revoke("bob")
    with secured.connect(proxy.bootstrap, "alice") as alice, secured.connect(proxy.bootstrap, "bob") as bob:
        name = unique("x2")
        assert not alice.try_create(name, 2).error_code
        eventually(lambda: not alice.produce(name, {0: batch([b"a", b"b"])})[0].error_code)
        secured.allow("bob", "topic", name, "WRITE")
        assert bob.delete_records(name, {0: 1})[0].error_code == DENIED
        assert alice.delete_records(name, {0: 1})[0].low_watermark == 1
        secured.revoke("bob")
        secured.allow("bob", "topic", name, "DELETE")
        secured.allow("kremap", "topic", name, "WRITE")
        assert bob.delete_records(name, {0: 2})[0].low_watermark == 2
        assert not alice.try_create(plain := f"{name}-repartition", 2).error_code
    with secured.admin() as admin:
        assert len(eventually(lambda: admin.topic(plain).partitions)) == 2


def test_a_busy_writer_of_many_topics_loses_one_right_in_time_and_keeps_the_others(secured, proxy):
    names = [unique("pooled"), *(unique("pooled-kept") for _ in range(8))]
    with secured.connect(proxy.bootstrap, "alice") as alice:
        assert not any(alice.try_create(name, 1).error_code for name in names)
    secured.allow("bob", "topic", "pooled-", "WRITE", PREFIXED)
    with secured.connect(proxy.bootstrap, "bob") as bob:

        def errors():
            time.sleep(1.1)  # a login holds for five seconds, and Kafka takes one a second
            assert not log_in(bob, "bob").error_code
            return [bob.produce(name, {0: batch([b"v"])})[0].error_code for name in names]

        eventually(lambda: not any(errors()))
        secured.revoke("bob")
        secured.allow("bob", "topic", "pooled-kept", "WRITE", PREFIXED)
        has_lapsed_at = time.monotonic() + 5
        while time.monotonic() < has_lapsed_at:
            assert not any(errors()[1:])
        assert errors() == [DENIED] + [0] * 8


def test_a_session_of_many_topics_gets_nothing_once_a_right_is_gone(secured, proxy):
    prefix, at = unique("pooled"), {0: 0}
    secured.revoke("bob")
    secured.allow("bob", "topic", prefix, "READ", PREFIXED)
    with secured.connect(proxy.bootstrap, "alice") as alice:
        names = [f"{prefix}-{number}" for number in range(900)]
        rows = [{"name": each, "num_partitions": 1, "replication_factor": 1} for each in names]
        alice.call(Api.CREATE_TOPICS, 7, topics=rows, timeout=ms(30_000))
    with secured.connect(proxy.bootstrap, "bob") as bob:
        session = bob.receive(bob.send_fetch(dict.fromkeys(names, at), session_epoch=0)).session_id
        secured.revoke("bob")
        for _ in range(2):  # a right holds for five seconds, and so does a login
            time.sleep(2.6)
            assert not log_in(bob, "bob").error_code
        with secured.connect(proxy.bootstrap, "alice") as alice:
            alice.write(names[7], 0, batch([b"secret"]))
        answer = bob.receive(bob.send_fetch({}, session_id=session, session_epoch=1, wait_ms=5000))
    assert {
        (row.error_code, row.records or None) for each in answer.responses for row in each.partitions
    } == {(DENIED, None)}


def test_a_group_gets_and_shows_only_the_topics_that_a_client_may_see(secured, proxy, topic):
    group, seen = unique("group"), unique("pooled")
    secured.allow("bob", "group", group, "READ")
    secured.allow("bob", "topic", seen, "READ")
    with secured.connect(proxy.bootstrap, "alice") as alice, secured.connect(proxy.bootstrap, "bob") as bob:
        bob.coordinator(group).close()
        seen_id = alice.try_create(seen, 3).topic_id
        eventually(lambda: not bob.topic(seen).error_code)
        assert Member(lambda: bob, group, topic).beat() == DENIED
        member = Member(lambda: bob, group, subscribed_topic_regex=f"{topic}|{seen}")
        settle([member], 3)
        assert member.partitions(seen_id) == [0, 1, 2]
        secured.allow("alice", "group", group, "READ")
        eventually(lambda: not Member(lambda: alice, group, topic).beat())
        hidden = describe(bob, group)
        assert hidden.error_code == DENIED and not hidden.members
