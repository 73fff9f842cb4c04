"""Raising the format level, from the first release to a level that the current code doesn't know."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest

from kremap.demo.local import LocalKafka
from kremap.log.commits import OFFSETS_PARTITIONS
from kremap.log.levels import HIGHEST_LEVEL, level_key
from kremap.log.state import level_record
from kremap.wire.api import Api
from tests.releases.harness.traffic import Traffic
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.registry import read_state, write_state
from tests.support.waiting import eventually

LANES = range(20)
ROUTED = {"routing": {"group": "replicas"}}


@pytest.fixture(scope="module")
def kafka(kafka_version, broker_settings):
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


def offsets(connection, group, topic):
    return {lane: row.committed_offset for lane, row in connection.committed(group, topic).items()}


@contextmanager
def committing(replicas, group, topic, held):
    """Commits through each replica in turn, and another must have each commit at once. Updates `held`."""
    stopping = threading.Event()

    def commit():
        with Raw(replicas[0].bootstrap) as one, Raw(replicas[1].bootstrap) as other:
            for turn in count(2):
                changes = {lane: turn for lane in LANES[1:] if turn % lane == 0}
                assert not any(one.commit(group, topic, held | changes).values())
                held.update(changes)
                assert offsets(other, group, topic) == held
                one, other = other, one
                if stopping.wait(0.02):
                    return

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(commit)
        try:
            yield
        finally:
            stopping.set()
        running.result()


def stored_versions(direct):
    values = (
        each.value for index in range(OFFSETS_PARTITIONS) for each in direct.read("_kremap_offsets", index)
    )
    return {1 if value.startswith(b"{") else value[0] for value in values if value}


@pytest.mark.timeout(600)
@pytest.mark.soak
def test_the_level_is_raised_under_load_and_stops_whoever_lacks_it(old, kafka, direct):
    group, held = unique("group"), dict.fromkeys(LANES, 1)
    with old.proxy(kafka, **ROUTED) as first, Raw(first.bootstrap) as connection:
        topic, traffic = connection.create(unique("x2"), len(LANES)), Traffic(connection, "x2")
        traffic.write_and_commit(connection)
        assert not any(connection.commit(group, topic, held).values())
        with Proxy(kafka) as current:
            refused = current.command("upgrade", "--yes")
        assert refused.returncode == 1 and first.bootstrap in refused.stderr

    with Proxy(kafka, **ROUTED) as one, Proxy(kafka) as other:
        with committing([one, other], group, topic, held):
            assert one.command("upgrade").returncode == 1 and one.status()["format_level"] == 1
            assert stored_versions(direct) == {1}
            report = json.loads(one.command("upgrade", "--yes", "--json").stdout)
            assert (report["level_before"], report["level"], report["blocking_replicas"]) == (1, 2, [])
            eventually(lambda: stored_versions(direct) == {1, 2})
        with Raw(one.bootstrap) as connection:
            traffic.write_and_commit(connection)
        one.stop()
        assert any(saved.counters_bytes for saved in read_state(direct).ledgers.values())
        other.restart()
        with Raw(other.bootstrap) as connection:
            assert offsets(connection, group, topic) == held and held[0] == 1 < held[1]
            traffic.assert_served(connection)
        assert other.metric("format_level") == 2

    with old.proxy(kafka) as stray, Raw(stray.bootstrap) as connection:
        asked = {"group_id": group, "topics": [{"name": topic, "partition_indexes": [1]}]}
        assert connection.call(Api.OFFSET_FETCH, 7, **asked).error_code, "it refuses, and misreads nothing"

    with Proxy(kafka) as replica, Raw(replica.bootstrap) as connection:
        connection.topic(topic)
        write_state(direct, level_record(HIGHEST_LEVEL + 1, "announced", 0))
        assert connection.is_closed()
        status, reason = replica.get("/readyz")
        assert status == 503 and "upgrade kremap" in reason and replica.status()["state"] == "too old"
        assert "upgrade kremap" in replica.command("inspect", topic).stderr
        write_state(direct, (level_key(HIGHEST_LEVEL + 1, "announced"), None))
        eventually(lambda: replica.get("/readyz")[0] == 200)
