"""Real clients keep their promises while replicas, links and brokers fail."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.chaos.harness import faults, memory
from tests.chaos.harness.checker import check
from tests.chaos.harness.history import Acknowledged, Audited, Bumped, Copied, Failed, Shared, Stored, only
from tests.chaos.harness.load import Load
from tests.chaos.harness.migration import migrate
from tests.support.waiting import eventually

SEED = int(os.environ.get("KREMAP_CHAOS_SEED", "1"))
SOAK_SECONDS = int(os.environ.get("KREMAP_CHAOS_SECONDS", 30 * 60))


def assert_clean(history):
    violations = check(history)
    assert not violations, "\n".join(map(str, [Counter(each.kind for each in violations), *violations[:10]]))
    assert (
        only(history, Acknowledged)
        and only(history, Audited)
        and only(history, Copied)
        and only(history, Shared)
    )


def run_chaos(site, folder, seconds, *, pause, into_pool=False, **size):
    """Returns the load, a summary, and each second's sample of memory.

    The migration starts after a sixth of the time, and the faults last at least until its cut-over.
    """
    with Load(site, seed=SEED, impatient=True, **size) as load, ThreadPoolExecutor(3) as pool:
        load.await_progress()
        began, samples = time.monotonic(), []

        def migrate_in_time():
            time.sleep(seconds / 6)
            return migrate(site, load, folder, into_pool=into_pool)

        def is_over():
            return migration.done() and (migration.exception() or time.monotonic() > began + seconds)

        migration = pool.submit(migrate_in_time)
        running = [
            pool.submit(faults.inflict, each, site, random.Random(SEED), is_over, pause)
            for each in (faults.NEAR_THE_PROXY, faults.IN_THE_CLUSTER)
        ]
        while wait(running, 1).not_done:
            samples.append(memory.sample(site.replicas[0]))
        inflicted = Counter(name for each in running for name in each.result())
        gave_up = migration.result()
        load.await_progress()
        history = load.finish()
    summary = [
        f"seed {SEED}",
        f"faults: {inflicted.total()}, {dict(inflicted)}",
        f"cut-overs that gave up: {gave_up}",
        f"events: {dict(Counter(type(event).__name__ for event in history))}",
        f"errors that applications saw: {dict(Counter(only(history, Failed)))}",
        f"lost swaps at a worker that was never killed: {site.replicas[0].metric('lost_swaps_total')}",
    ]
    return load, "\n".join(summary), samples


def assert_survived(load):
    history, idempotent = load.history, {each.name for each in load.idempotent_writers}
    assert_clean(history)
    assert not [each for each in only(history, Failed) if each.client in idempotent]
    assert idempotent <= {each.record.writer for each in only(history, Audited)}
    aborted = {each.record for each in only(history, Acknowledged, Stored)} - {
        each.record for each in only(history, Audited)
    }
    assert aborted, "no aborted record reached the log, so none could have been seen"


@pytest.mark.soak
def test_a_rolling_restart_under_load_causes_no_client_error(site):
    with Load(site, seed=SEED, impatient=False) as load:
        load.await_progress()
        settled = len(load.history)  # the group's first rebalance refuses commits, with Kafka alone too
        for replica in site.replicas:
            eventually(lambda replica=replica: site.balancer.connections(replica))
            assert replica.stop() == 0
            load.await_progress()
            replica.start()
            eventually(lambda replica=replica: site.balancer.is_up(replica))
            load.await_progress()
        errors = only(load.history[settled:], Failed)
        assert_clean(load.finish())
    assert not errors


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "way",
    [
        pytest.param({}, id="to another ratio"),
        pytest.param({"into_pool": True}, id="into a pool", marks=pytest.mark.soak),
        pytest.param({"pooled": ("topic", "copy")}, id="out of a pool", marks=pytest.mark.soak),
    ],
)
def test_no_record_and_no_offset_is_harmed_by_one_round_of_every_fault(site, tmp_path, way):
    load, summary, _ = run_chaos(site, tmp_path, 0, pause=1.5, crowd=20, **way)
    print(summary)
    assert_survived(load)


@pytest.mark.soak
@pytest.mark.timeout(SOAK_SECONDS + 1800)
def test_no_record_and_no_offset_is_harmed_by_half_an_hour_of_faults(site, tmp_path, capsys):
    load, summary, samples = run_chaos(site, tmp_path, SOAK_SECONDS, pause=4, ratio=100, crowd=200)
    workers = list(zip(*samples, strict=True))
    with capsys.disabled():
        print(f"\n{summary}")
        for series in workers:
            print(f"a worker's MiB, by sixths: {memory.sixths(series)}, peak {max(series):.1f}")
    assert_survived(load)
    assert not only(load.history, Bumped), "a faithful producer was told that its sequence was wrong"
    assert [complaint for series in workers for complaint in memory.complaints(series)] == []
