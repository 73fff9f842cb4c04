"""The shipped write path keeps its promises under any interleaving, and needs each of its rules."""

import pytest

from kremap.log import appender, judge, saved
from kremap.log.judge import Verdict
from kremap.log.stalls import Stalls
from kremap.log.state import State
from tests.simulation import replica
from tests.simulation.world import simulate
from tests.support.uncompiled import source_of

SEEDS = range(1000)


@pytest.fixture(autouse=True)
def small_records(monkeypatch):
    """So that a few producers make a snapshot too large for one."""
    monkeypatch.setattr(saved, "RECORD_BYTES", 190)


@pytest.fixture
def plain_appender(monkeypatch):
    """The appender's module as plain Python, which can be changed."""
    module = source_of(appender)
    module.PhysicalBatch = appender.PhysicalBatch
    monkeypatch.setattr(replica, "PackedAppender", module.PackedAppender)
    return module


@pytest.mark.parametrize("seeds", [SEEDS, pytest.param(range(1000, 40_000), marks=pytest.mark.soak)], ids=str)
def test_nothing_is_lost_doubled_or_reordered(seeds):
    assert simulate(seeds) > 10 * len(seeds)


def test_it_finds_the_doubled_retry_if_a_snapshot_may_leave_producers_out(monkeypatch):
    whole = saved.Saved.snapshots
    monkeypatch.setattr(saved.Saved, "snapshots", lambda self: saved.Snapshots(whole(self).bases[-1:]))
    monkeypatch.setattr(State, "is_packed", False)
    monkeypatch.setattr("tests.simulation.producer.is_retriable", lambda _: True)  # to see what follows
    assert any("doubled" in failure_of(seed) for seed in SEEDS)


def failure_of(seed):
    try:
        simulate([seed])
    except AssertionError as error:
        return str(error)
    return ""


def test_it_fails_without_the_read_back(plain_appender):
    plain_appender.PackedAppender.read_back = lambda self, batch, *_: [
        Verdict(offset=write.offset) for write in batch.writes
    ]
    with pytest.raises(AssertionError, match="seed"):
        simulate(SEEDS)


def test_it_fails_if_a_new_epoch_may_carry_batches_of_an_old_one(plain_appender):
    lenient = source_of(judge)
    lenient.Plan, lenient.Verdict = judge.Plan, Verdict
    lenient._can_join = lambda plan, write, *_: write.header.producer_epoch <= plan.stamp.epoch
    plain_appender.plan_writes = lenient.plan_writes
    with pytest.raises(AssertionError, match="seed"):
        simulate(SEEDS)


def test_it_fails_if_batches_may_overtake_one_that_timed_out(monkeypatch):
    monkeypatch.setattr(Stalls, "error_for", lambda *_: 0)
    with pytest.raises(AssertionError, match="seed"):
        simulate(SEEDS)
