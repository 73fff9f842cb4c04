"""Real producers and groups stay connected while their topic moves."""

from collections import Counter
from contextlib import ExitStack
from functools import partial

import pytest

from kremap.wire.api import Api
from kremap_pipeline.migration import migrate
from tests.clients.harness.catalog import CLIENTS
from tests.clients.harness.group import Group
from tests.clients.harness.topic import Topic, in_order
from tests.pipeline.moves import Move
from tests.pipeline.writers import Writers
from tests.support.proxies import Proxy
from tests.support.raw import Raw, ms
from tests.support.waiting import eventually

KINDS = [
    ("java", {}),
    ("java", {"protocol": "consumer"}),
    ("java", {"protocol": "consumer", "is_pattern": True}),
    ("librdkafka", {"protocol": "consumer"}),
]


def move_under_load(topic, switches, kinds=KINDS):
    """Each switch is a `Move` and flags. Every group must read what was acknowledged, once and in order."""
    with ExitStack() as stack:
        java, librdkafka = (stack.enter_context(CLIENTS[name].start()) for name in ("java", "librdkafka"))
        drivers = {"java": java, "librdkafka": librdkafka}
        groups = [
            stack.enter_context(Group(drivers[name], topic, read_committed=True, **options))
            for name, options in kinds
        ]
        for group in groups:  # without offsets, librdkafka would ask for each partition's earliest in turn
            topic.commit(group.name, dict.fromkeys(range(topic.partitions), 0))
            group.join(), group.join()
        for group in groups:
            group.await_balance()
        with Writers(topic, java) as writers:
            for moving, *flags in switches:
                writers.await_progress()
                is_in = not moving.is_plain and "--cutover" in flags
                assert moving.run(*flags)["phase"] == ("live" if is_in else "retired")
                writers.await_progress()
                newest = max(writers.acknowledged, key=lambda each: int(bytes.fromhex(each.value)))
                for group in groups:
                    group.wait_until(partial(holds_all, group, topic))
                    group.wait_until(partial(has_read, group, newest))
        faults = []
        for group, kind in zip(groups, kinds, strict=True):
            group.wait_until(lambda group=group: len(group.records) >= len(writers.acknowledged))
            if in_order(group.records) != in_order(writers.acknowledged) or group.held_twice:
                faults.append((kind, differences(group.records, writers.acknowledged), group.held_twice))
        assert not faults


def differences(read, written):
    """Partitions and offsets."""
    got, wanted = (Counter((each.partition, each.offset) for each in side) for side in (read, written))
    return {"doubled": sorted(got - wanted), "missing": sorted(wanted - got)}


def holds_all(group, topic):
    """Under a pattern the shares may be uneven."""
    return sum(map(len, group.holdings.values())) == topic.partitions


def has_read(group, record):
    return any(each.value == record.value for each in reversed(group.records))


def there_and_back_and_on(move, topic, physical, fewer):
    first, second, third = (move(topic.name, topic.partitions, each) for each in (physical, physical, fewer))
    return [(first, "--cutover"), (first, "--rollback"), (second, "--cutover"), (third, "--cutover")]


def test_a_live_topic_moves_and_rolls_back_and_changes_its_ratio(move, proxy):
    topic = Topic.create(proxy, "real", 40)
    move_under_load(topic, there_and_back_and_on(move, topic, 4, 2))


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_live_topic_of_1000_partitions_moves_to_100_and_back_and_on_to_20(move, proxy):
    topic = Topic.create(proxy, "real", 1000)
    move_under_load(topic, there_and_back_and_on(move, topic, 100, 20))


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_clients_follow_to_other_leaders_with_lower_epochs(command, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(migrate, "NOTICE_SECONDS", 0)
    with Proxy(cluster) as proxy:
        topic = Topic.create(proxy, "real", 12)
        for broker in (2, 3):
            cluster.stop(broker)
            cluster.start(broker)
        with Raw(cluster.bootstrap) as direct:

            def has_new_leaders():
                direct.call(Api.ELECT_LEADERS, 2, topic_partitions=None, timeout=ms(30_000))
                rows = direct.topic(topic.name).partitions
                return all(row.leader_id == row.replica_nodes[0] and len(row.isr_nodes) == 3 for row in rows)

            eventually(has_new_leaders)
            assert max(row.leader_epoch for row in direct.topic(topic.name).partitions) >= 2
        move = partial(Move, command, {"bootstrap_servers": [cluster.bootstrap]}, tmp_path)
        more = [("librdkafka", {})]
        move_under_load(topic, there_and_back_and_on(move, topic, 4, 2)[:2], KINDS + more)
