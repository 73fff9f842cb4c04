"""What one release stores, the other serves: side by side, after a restart, and in its place."""

import json
from contextlib import contextmanager

import pytest

from tests.releases.harness.traffic import Traffic
from tests.support.proxies import unique
from tests.support.raw import Raw

both_ways = pytest.mark.parametrize("names", ["old current", "current old"])


@pytest.fixture
def releases(request, names):
    return [request.getfixturevalue(name) for name in names.split()]


@contextmanager
def serving(release, kafka):
    """A connection to a new replica, which is drained in the end, and so saves its snapshots."""
    with release.proxy(kafka) as replica:
        with Raw(replica.bootstrap) as connection:
            yield connection
        assert replica.stop() == 0


@pytest.fixture
def migration(kafka, tmp_path):
    """Gives a function that runs a release's `kremap migrate` or `verify` on a topic."""
    copy = unique("packed")

    def run(release, command, traffic, *flags):
        rule = {"virtual_partitions": 4, "physical_partitions": 2, "physical_topic": copy}
        config = {
            "kafka": {"bootstrap_servers": [kafka.bootstrap]},
            "mapping": {"topics": {traffic.topic: rule}},
        }
        (tmp_path / "kremap.yaml").write_text(json.dumps(config))
        return release.report(command, traffic.topic, "-c", tmp_path / "kremap.yaml", "--json", *flags)

    return run


def take_turns(traffics, *connections):
    """Each writes, and all must then serve that."""
    for traffic in traffics:
        for writer in connections:
            traffic.assert_served(writer)
            traffic.write_and_commit(writer)
            for reader in reversed(connections):
                traffic.assert_served(reader)


@pytest.mark.timeout(600)
def test_the_current_code_runs_beside_the_old_release_and_then_replaces_it(old, current, kafka, migration):
    with serving(old, kafka) as through_old:
        traffics = remapped, migrated = Traffic(through_old, "x2"), Traffic(through_old, "real")
        for traffic in traffics:
            traffic.write_and_commit(through_old)
        assert migration(old, "migrate", migrated, "--cutover")["phase"] == "live"
        take_turns(traffics, through_old)
        assert migration(current, "verify", migrated)["matches"]

        with serving(current, kafka) as through_current:
            traffics += (Traffic(through_current, "x2"),)
            through_old.await_ready(traffics[-1].topic)
            take_turns(traffics, through_current, through_old)
        take_turns([remapped], through_old)

    with serving(current, kafka) as through_current:
        take_turns(traffics, through_current)


@pytest.mark.soak
def test_an_old_replica_follows_a_cut_over_by_the_current_code(old, current, kafka, migration, direct):
    with serving(old, kafka) as through_old:
        traffic = Traffic(through_old, "real")
        traffic.write_and_commit(through_old)
        assert migration(old, "migrate", traffic)["phase"] == "copying"
        traffic.write_and_commit(through_old)
        assert migration(current, "migrate", traffic, "--cutover")["phase"] == "live"
        source_end = direct.offset(traffic.topic, 0)
        take_turns([traffic], through_old)
        assert direct.offset(traffic.topic, 0) == source_end
        assert migration(old, "verify", traffic)["matches"]


@both_ways
def test_a_release_goes_on_from_the_snapshots_of_the_other(releases, kafka, direct):
    """The log is emptied, so only the snapshot knows the counters and the producer's last batches."""
    first, second = releases
    with serving(first, kafka) as connection:
        emptied, unfinished = Traffic(connection, "x2"), Traffic(connection, "x2")
        take_turns([emptied, unfinished], connection)
        abort, commit = unfinished.begin(connection, 1), unfinished.begin(connection, 2)
        stable = connection.offset(unfinished.topic, 0, committed=True)
        assert stable < connection.offset(unfinished.topic, 0)
    emptied.expire(direct)

    with serving(second, kafka) as connection:
        assert connection.offset(unfinished.topic, 0, committed=True) == stable
        abort(connection, commits=False)
        commit(connection, commits=True)
        take_turns([emptied, unfinished], connection)
