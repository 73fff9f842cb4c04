"""Groups with `group.protocol=consumer`."""

import re

import pytest

from kremap.demo.local import LocalKafka
from tests.clients.harness.group import Group
from tests.clients.harness.topic import Topic
from tests.support.proxies import POOL_RULES, POOLS, PoolProxy, Proxy, unique

each_library = pytest.mark.parametrize("library", ["java", "librdkafka", "franz-go"])

RENAMED = [unique("renamed") for _ in range(30)]  # a rule with `physical_topic` is for one topic


@pytest.fixture(scope="module")
def kafka(kafka_version, broker_settings):
    """Other tests count on the shared broker having no pools."""
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


@pytest.fixture(scope="module")
def proxy(kafka):
    rule = {"virtual_partitions": 12, "physical_partitions": 3}
    rules = {name: rule | {"physical_topic": f"{name}.packed"} for name in RENAMED}
    with PoolProxy(kafka):  # for its pools: it would create the renamed topics too
        pass
    with Proxy(kafka, rules | POOL_RULES, pools=POOLS) as started:
        yield started


@pytest.fixture(scope="module")
def unused_names():
    return iter(RENAMED)


@pytest.fixture
def renamed(proxy, unused_names):
    """Not created yet."""
    return Topic(proxy, next(unused_names), 12)


@pytest.fixture(params=[pytest.param("x2", marks=pytest.mark.soak), "pooled", "under another name"])
def planned(request, proxy):
    """Not created yet."""
    if request.param == "under another name":
        return request.getfixturevalue("renamed")
    return Topic(proxy, unique(request.param), 6)


@pytest.fixture
def topic(planned):
    return planned.created()


pooled_only = pytest.mark.parametrize("planned", ["pooled"], indirect=True)


def consumer_group(driver, *topics):
    return Group(driver, *topics, protocol="consumer", brisk=True)


@each_library
def test_each_lane_has_one_member_through_rebalances_and_growth(driver, topic):
    with consumer_group(driver, topic) as group:
        group.grow_and_shrink(lambda: topic.write(driver))
        group.join()
        group.await_balance()
        topic.grow(topic.partitions + 6)
        group.await_balance()
        topic.write(driver)
        group.finish()
    assert not group.held_twice


@each_library
def test_a_pattern_matches_the_names_that_clients_use(driver, proxy, topic):
    passing = Topic.create(proxy, "real", 2)
    pattern = f"({topic.name}|{passing.name})$"
    with consumer_group(driver, topic, passing) as group:
        group.join(topic=pattern, is_pattern=True)
        group.await_balance()
        for each in group.topics:
            each.write(driver)
        group.finish()


@pytest.mark.parametrize("library", ["java"])
def test_a_pattern_that_matches_only_the_brokers_name_for_a_topic_gets_none_of_it(driver, proxy, renamed):
    renamed.created().write(driver)
    wanted = Topic(proxy, f"{renamed.name}.wanted", 2).created()
    with consumer_group(driver, wanted) as group:
        group.join(topic=f"{renamed.name}[.].*", is_pattern=True)
        group.await_balance()
        wanted.write(driver)
        group.finish()


@pytest.mark.parametrize("library", ["java"])
@pytest.mark.soak
def test_a_pattern_matches_a_topic_that_is_created_later(driver, proxy, planned):
    first = Topic.create(proxy, "x2", 4)
    with consumer_group(driver, first) as group:
        group.join(topic=f"({first.name}|{planned.name})$", is_pattern=True)
        group.await_balance()
        group.topics.append(planned.created())
        group.await_balance()
        planned.write(driver)
        first.write(driver)
        group.finish()


@pytest.mark.parametrize(
    ("prefix", "count"), [("pooled", 12), pytest.param("x10", 100, marks=pytest.mark.soak)]
)
@each_library
def test_as_many_members_as_partitions_are_all_busy(driver, proxy, prefix, count):
    topic = Topic.create(proxy, prefix, count)
    with Group(driver, topic, protocol="consumer") as group:
        for _ in range(count):
            group.join()
        group.await_balance()
        topic.write(driver)
        group.finish()
    assert not group.held_twice


@pooled_only
@pytest.mark.parametrize(("first", "second"), [("classic", "consumer"), ("consumer", "classic")])
@each_library
def test_a_member_with_the_other_protocol_gets_an_error_and_the_group_reads_on(driver, topic, first, second):
    with Group(driver, topic, protocol=first, brisk=True) as group:
        group.join()
        group.await_balance()
        error = group.await_failure(group.join(protocol=second))
        assert re.search("can't mix|invalid request|inconsistent.?group.?protocol", error, re.IGNORECASE)
        topic.write(driver)
        group.finish()
