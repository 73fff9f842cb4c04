"""`kremap plan --write-config`, then `kremap migrate --all --cutover --drop-source`, under live clients."""

import asyncio
import sys

import pytest

from kremap.config import load_config
from kremap_pipeline.migration import migrate
from tests.pipeline.test_migrate_faults import running
from tests.pipeline.whole_cluster import FULL_SHAPE, whole_cluster


def test_a_cluster_at_its_cap_shrinks_in_waves(command, broker_settings, kafka_version, monkeypatch):
    monkeypatch.setattr(migrate, "NOTICE_SECONDS", 0)
    shape = [(1, "delete"), (3, "delete"), (5, "compact"), (10, "delete"), *[(15, "delete")] * 4]
    with whole_cluster(shape, 100_000, broker_settings, kafka_version) as cluster:
        cluster.cap(spare=1)
        with cluster.in_use():
            report, _ = cluster.shrink(command, "--quick", "--partition-price", "1")
        cluster.assert_nothing_lost()
        assert [each["dropped"] for each in report["topics"]] == [each["topic"] for each in report["topics"]]
        assert cluster.partitions == 2 + 6, "two pools, and kremap's own"

        cluster.add("late", 4, "delete", 0)
        cluster.cap(spare=-1000)
        command(
            "plan",
            "--quick",
            "--no-pools",
            "--partition-price",
            "1",
            "-c",
            cluster.config,
            "--write-config",
            later := cluster.config.with_name("later.yaml"),
        )
        refused = command("migrate", "--all", "--cutover", "--drop-source", "-c", later)
        assert refused.exit_code == 1
        assert "late: the cluster refuses late." in refused.stderr and "free that many" in refused.stderr
        assert len(cluster.direct.topic("late").partitions) == 4


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_run_that_is_killed_in_a_shared_pause_resumes(command, broker_settings, kafka_version):
    with whole_cluster([(15, "delete")] * 30, 200_000, broker_settings, kafka_version) as cluster:
        command(
            "plan", "--quick", "--no-pools", "-c", cluster.proxy.config_file, "--write-config", cluster.config
        )
        migration = ["migrate", "--all", "--cutover", "--drop-source", "-c", cluster.config]

        async def await_second_pause(backend, _):
            while not {"live", "frozen"} <= {
                each.phase for each in backend.store.state.registrations.values()
            }:
                assert process.poll() is None
                await asyncio.sleep(0.02)

        with cluster.in_use():
            with running([sys.executable, "-m", "kremap", *migration]) as process:
                migrate.with_backend(load_config(cluster.config), await_second_pause)
            resumed = command(*migration)
            assert "Switched 6 topic(s)" in resumed.stdout and "Deleted 30 topic(s)" in resumed.stdout, (
                resumed.output
            )
            print(resumed.output)
        cluster.assert_nothing_lost()


@pytest.mark.soak
@pytest.mark.timeout(2400)
def test_a_company_of_287_topics_keeps_at_most_70_partitions(command, broker_settings, kafka_version):
    jvm = ("-Xmx1500m", "-XX:+UseParallelGC")
    with whole_cluster(FULL_SHAPE, 10**7, broker_settings, kafka_version, jvm_options=jvm) as cluster:
        with cluster.in_use():
            cluster.shrink(command)
        cluster.assert_nothing_lost()
        assert cluster.partitions <= 70
