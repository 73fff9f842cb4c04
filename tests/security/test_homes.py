"""Where a topic lives never depends on who asks, and the proxy needs only its least ACLs."""

import pytest

from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch
from tests.support.proxies import unique
from tests.support.registry import cut_over
from tests.support.waiting import eventually


@pytest.fixture
def proxy(secured):
    with secured.proxy() as started:
        yield started
    secured.revoke("bob")


def as_user(secured, proxy, user, act):
    """On a new connection, as a session lasts five seconds."""
    with secured.connect(proxy.bootstrap, user) as connection:
        return act(connection)


def test_a_right_to_the_source_alone_writes_nothing_and_evicts_nothing(secured, proxy):
    with secured.admin() as admin:
        name = admin.create(unique("x2"), 4)
        cut_over(admin, name)
        secured.allow("bob", "topic", name, "WRITE READ")
        assert as_user(secured, proxy, "alice", lambda alice: alice.write(name, 2, batch([b"a"]))) == 0
        cached = proxy.metric("cache_bytes")
        row = as_user(secured, proxy, "bob", lambda bob: bob.produce(name, {2: batch([b"b"])})[2])
        assert (row.error_code, admin.offset(name, 2)) == (ErrorCode.topic_authorization_failed, 0)
        listed = as_user(secured, proxy, "bob", lambda bob: bob.call(Api.METADATA, 12, topics=None).topics)
        assert listed == () and proxy.metric("cache_bytes") == cached > 0


def test_a_partition_that_was_emptied_uncounted_goes_on_by_a_clients_right_to_write(secured, proxy):
    def write(value):
        rows = as_user(secured, proxy, "alice", lambda alice: alice.produce(topic, {1: batch([value])}))
        return [row for row in rows.values() if not row.error_code]

    topic = as_user(secured, proxy, "alice", lambda alice: alice.try_create(unique("x2"), 2)).name
    eventually(lambda: write(b"a"))
    proxy.stop()
    with secured.admin() as admin:
        admin.delete_records(topic, {0: admin.write(topic, 0, batch([b"uncounted"])) + 1})
    proxy.start()
    (row,) = eventually(lambda: write(b"b"))
    read = as_user(secured, proxy, "alice", lambda alice: alice.read(topic, 1, 1))
    assert [(each.offset, each.value) for each in read] == [(row.base_offset, b"b")]


def test_a_right_to_create_the_physical_topic_hides_no_topic_that_awaits_its_migration(secured):
    with secured.admin() as admin:
        name = admin.create(unique("x2"), 4)
        rule = {"virtual_partitions": 4, "physical_partitions": 2, "physical_topic": f"{name}.packed"}
        secured.allow("carol", "topic", rule["physical_topic"], "CREATE")
        admin.write(name, 3, batch([b"kept"]))
        with secured.proxy(rules={name: rule}) as proxy:
            result = as_user(secured, proxy, "carol", lambda carol: carol.try_create(name, 4))
            assert result.error_code == ErrorCode.topic_authorization_failed
            assert as_user(secured, proxy, "alice", lambda alice: alice.offset(name, 3)) == 1
    secured.revoke("carol")


def test_deleting_a_lanes_offset_leaves_the_fence_that_its_neighbour_needs(secured, proxy):
    def create_and_commit(alice):
        topic = alice.try_create(unique("x2"), 2).name
        eventually(lambda: alice.commit(group, topic, {0: 5, 1: 6}) == {0: 0, 1: 0})
        return topic

    group = unique("group")
    topic = as_user(secured, proxy, "alice", create_and_commit)
    secured.allow("bob", "topic", topic, "READ")
    secured.allow("bob", "group", group, "DELETE")
    asked = {"group_id": group, "topics": [{"name": topic, "partitions": [{"partition_index": 0}]}]}
    answer = as_user(secured, proxy, "bob", lambda bob: bob.call(Api.OFFSET_DELETE, 0, **asked))
    assert not answer.error_code and not answer.topics[0].partitions[0].error_code
    assert as_user(secured, proxy, "alice", lambda alice: alice.committed(group, topic)).keys() == {1}
    with secured.admin() as admin:
        assert admin.committed(group, topic).keys() == {0}
