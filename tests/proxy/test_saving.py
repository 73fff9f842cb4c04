"""What is stored of ledgers and commits, at a company's size and when a write fails."""

import asyncio
import signal
import time

import pytest

from kremap.backend import Backend
from kremap.config import load_config
from kremap.demo.local import LocalKafka
from kremap.groups import tidying
from kremap.log import commit_plans
from kremap.log.commits import OFFSETS_PARTITIONS, Commit, PageId, encode_key, encode_single, partition_of
from kremap.log.forgetting import MAX_PRODUCERS
from kremap.log.registration import LONG_LEASE_SECONDS
from kremap.log.scope import Scope
from kremap.wire.api import Api
from tests.support.batches import batch
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.registry import read_state
from tests.support.relay import Relay, is_own_fetch
from tests.support.waiting import eventually

RULES = {"wide-.*": {"compression_ratio": 500}}


@pytest.fixture(scope="module")
def kafka(kafka_version, broker_settings):
    """No other test's proxy saves its partitions."""
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


@pytest.fixture
def proxy(kafka):
    with Proxy(kafka, RULES) as started:
        yield started


def saved(direct, topic):
    return read_state(direct).saved((direct.topic(topic).topic_id, 0))


def is_saved(direct, topic):
    return saved(direct, topic).whole_position == direct.offset(topic, 0)


def write_everywhere(client, topic, producers):
    """Returns each producer's batches and their offsets."""
    written = []
    for _ in range(producers):
        producer = client.new_producer()
        batches = {
            lane: batch([b"v"], producer=producer, sequence=0, times=[hash((producer, lane)) % 2**40])
            for lane in range(500)
        }
        written.append((batches, offsets_of(client, topic, batches)))
    return written


def offsets_of(client, topic, batches):
    return {lane: row.base_offset for lane, row in client.produce(topic, batches).items()}


def test_a_retry_is_known_from_a_delta_after_its_log_is_gone(proxy, client, direct):
    topic = client.create(unique("wide"), 500)
    written = write_everywhere(client, topic, 10)
    eventually(lambda: is_saved(direct, topic))
    written += write_everywhere(client, topic, 1)
    eventually(lambda: is_saved(direct, topic))
    assert saved(direct, topic).chain
    proxy.kill()
    direct.delete_records(topic, {0: -1})
    proxy.start()
    with Raw(proxy.bootstrap) as again:
        assert all(offsets_of(again, topic, batches) == offsets for batches, offsets in written)
        assert again.offset(topic, 7) == 11


def test_counters_and_other_partitions_are_saved_though_the_broker_refuses_a_snapshot(proxy, client, direct):
    large, small = client.create(unique("wide"), 500), client.create(unique("x2"), 2)
    direct.set_config("_kremap_state", max_message_bytes=5000)
    try:
        eventually(lambda: direct.configs("_kremap_state")["max.message.bytes"] == "5000")
        client.write(small, 0, batch([b"v"]))
        write_everywhere(client, large, 2)
        eventually(
            lambda: is_saved(direct, small) and saved(direct, large).position == direct.offset(large, 0)
        )
        eventually(lambda: proxy.metric("failed_saves_total") and "can't save a ledger" in proxy.log)
        assert not is_saved(direct, large)
        proxy.kill()
    finally:
        direct.set_config("_kremap_state", max_message_bytes=2**20)
    direct.delete_records(large, {0: -1})
    proxy.start()
    with Raw(proxy.bootstrap) as again:
        assert again.write(large, 7, batch([b"next"])) == 2


@pytest.mark.soak
def test_producers_beyond_the_limit_are_counted_and_logged(proxy, client, direct):
    topic, first = client.create(unique("x2"), 2), 10**12
    for start in range(first, first + MAX_PRODUCERS + 100, 100):
        sent = [
            direct.send_produce(topic, {0: batch([b"v"], producer=(each, 0), sequence=0)})
            for each in range(start, start + 100)
        ]
        assert not any(direct.produced(each)[0].error_code for each in sent)
    assert client.offset(topic, 0) == MAX_PRODUCERS + 100
    eventually(lambda: proxy.metric("forgotten_producers_total") == 100)
    assert "forgetting the idlest producers" in proxy.log
    eventually(lambda: proxy.metric("remembered_bytes") > 2**20)
    proxy.stop()
    scope = Scope(read_state(direct).registrations[direct.topic(topic).topic_id], 0)
    assert first + 100 in next(saved(direct, topic).snapshots().ledgers(scope)).producers


@pytest.mark.soak
def test_a_replica_that_thaws_leaps_to_what_another_has_saved(kafka, proxy, client, direct):
    topic = client.create(unique("x2"), 2)
    with Proxy(kafka) as frozen, Raw(frozen.bootstrap) as waiting:
        waiting.write(topic, 1, batch([b"first"]))
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(LONG_LEASE_SECONDS)  # as it would take to write more
            for _ in range(200):
                client.write(topic, 0, batch([bytes(1_000_000)]))
            proxy.stop()
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        assert eventually(lambda: max(waiting.produce(topic, {0: batch([b"v"])})[0].base_offset, 0)) == 200
        assert frozen.metric("fetched_bytes_total") < 50_000_000


def test_a_replica_that_lags_saves_nothing_over_a_later_snapshot(kafka, proxy, client, direct):
    topic = client.create(unique("x2"), 2)
    with Relay(kafka) as relay, Proxy(relay) as lagging:
        with Raw(lagging.bootstrap) as early:
            early.write(topic, 0, batch([b"first"]))
            eventually(lambda: is_saved(direct, topic))
            early.write(topic, 0, batch([b"unsaved"]))
        relay.hold = is_own_fetch
        eventually(lambda: relay.held)
        for _ in range(3):
            client.write(topic, 0, batch([b"later"]))
        proxy.stop()
        lagging.stop()
    assert is_saved(direct, topic)


def test_a_commit_stores_only_what_has_changed(proxy, client, direct):
    def stored():
        return sum(direct.offset("_kremap_offsets", index) for index in range(OFFSETS_PARTITIONS))

    topic, group = client.create(unique("wide"), 2500), unique("group")
    offsets = {lane: lane * 1000 for lane in range(2500)}
    client.coordinator(group).close()
    eventually(lambda: not direct.call(Api.OFFSET_FETCH, 7, group_id=group, topics=None).error_code)
    before = stored()
    for changes, records in (({}, 3), ({}, 3), ({2000: 1}, 4), ({2000: 2, 5: 2}, 6)):
        offsets |= changes
        assert not any(client.commit(group, topic, offsets).values())
        assert stored() - before == records
    assert proxy.metric("commit_bytes_total") < 20_000
    proxy.restart()
    with Raw(proxy.bootstrap) as again:
        assert {lane: row.committed_offset for lane, row in again.committed(group, topic).items()} == offsets
        assert not again.call(Api.DELETE_GROUPS, 2, groups_names=[group]).results[0].error_code
        assert again.committed(group, topic) == {}


def test_commits_of_level_1_are_packed_and_then_removed(proxy, client, direct, monkeypatch):
    topic, group = client.create(unique("x10"), 100), unique("group")
    page, partition = PageId(group, direct.topic(topic).topic_id, 0), partition_of(group)
    for lane in range(100):
        single = batch([encode_single(Commit(lane, "", int(time.time() * 1000)))], key=encode_key(page, lane))
        direct.write("_kremap_offsets", partition, single)
    monkeypatch.setattr(commit_plans, "_SETTLING_SECONDS", 0)
    monkeypatch.setattr(tidying, "REMOVAL_SECONDS", 0)

    async def tidy():
        async with Backend(load_config(str(proxy.config_file)), serves=False) as backend:
            tidier = tidying.Tidier(backend.offsets, backend.offsets.journals[partition])
            for _ in range(3):
                await tidier.tidy_offsets()
            return list((await backend.offsets.read(group)).pages[page].records)

    (number,) = asyncio.run(tidy())
    assert number < 0
    client.coordinator(group).close()
    eventually(lambda: not client.call(Api.OFFSET_FETCH, 7, group_id=group, topics=None).error_code)
    assert [row.committed_offset for row in client.committed(group, topic).values()] == list(range(100))
