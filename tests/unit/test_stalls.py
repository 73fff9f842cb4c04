"""A batch is held back for exactly as long as one before it is owed, in whatever order they were answered."""

import random

import pytest

from kremap.log import stalls as stalls_module
from kremap.log.stalls import Stalls
from kremap.wire.batch import read_header
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch

RETRY = ErrorCode.request_timed_out


def header(sequence, *, epoch=0, producer=7):
    return read_header(batch([b"v"] * 2, producer=(producer, epoch), sequence=sequence % 2**31))


@pytest.mark.parametrize("start", [0, 2**31 - 5])
def test_no_batch_overtakes_one_that_is_owed(start):
    """A refusal is noted as its batch arrives, and so before the writer has answered those ahead of it."""
    batches = [header(start + 2 * each) for each in range(6)]
    for seed in range(300):
        draw, stalls, landed = random.Random(seed), Stalls(), 0
        while landed < len(batches):
            sent = range(landed, min(landed + draw.randint(1, 5), len(batches)))
            refused = [each for each in sent if draw.random() < 0.2]
            for each in refused:
                stalls.note("t", 0, batches[each], RETRY)
            for each in (each for each in sent if each not in refused):
                assert bool(stalls.error_for("t", 0, batches[each])) == (each > landed), seed
                error = RETRY if each > landed or draw.random() < 0.2 else 0
                stalls.note("t", 0, batches[each], error)
                landed += not error
        assert not stalls.lanes, seed


def test_a_stall_holds_back_only_its_own_topic_lane_producer_and_epoch():
    stalls = Stalls()
    stalls.note("t", 0, header(0), RETRY)
    assert stalls.error_for("t", 0, header(2)) == RETRY
    others = [("u", 0, header(2)), ("t", 1, header(2)), ("t", 0, header(2, producer=8))]
    assert not any(stalls.error_for(*each) for each in [*others, ("t", 0, header(2, epoch=1))])
    stalls.rename("t", "u")
    assert (stalls.error_for("t", 0, header(2)), stalls.error_for("u", 0, header(2))) == (0, RETRY)


def test_a_batch_that_is_refused_for_good_is_owed_no_longer():
    stalls = Stalls()
    stalls.note("t", 0, header(0), RETRY)
    stalls.note("t", 0, header(0), ErrorCode.message_too_large)
    assert not stalls.error_for("t", 0, header(2))


def test_only_the_first_batch_that_is_owed_has_come_back():
    stalls = Stalls()
    assert not stalls.has_come_back("t", 0, header(2))
    for sequence in (2, 4):
        stalls.note("t", 0, header(sequence), RETRY)
    batches = [header(0), header(2), header(4), header(2, epoch=1)]
    assert [stalls.has_come_back("t", 0, each) for each in batches] == [False, True, False, False]


def test_the_oldest_stalls_are_forgotten_first(monkeypatch):
    monkeypatch.setattr(stalls_module, "MAX_LANES", 2)
    stalls = Stalls()
    for lane in range(3):
        stalls.note("t", lane, header(0), RETRY)
    assert [stalls.error_for("t", lane, header(2)) for lane in range(3)] == [0, RETRY, RETRY]
