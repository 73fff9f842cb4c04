"""How ledgers are kept in the state topic: in parts, and as changes."""

import random
from collections import Counter

import pytest

from kremap.log import saved
from kremap.log.forgetting import MAX_PAIRS, MAX_PRODUCERS, prune
from kremap.log.ledger import Ledger
from kremap.log.levels import PACKED_STATE_LEVEL
from kremap.log.producers import Producer
from kremap.log.snapshot import decode_snapshot, encode_snapshot
from kremap.log.state import State, level_record
from kremap.wire.batch import TRANSACTIONAL, Stamp
from tests.support.batches import batch
from tests.support.logs import LANES, REGISTRATION, SCOPE, Log, data_entry

OWNER = REGISTRATION.topic_id, SCOPE.partition


def ledger_at(position, producers):
    draw = random.Random(position)
    known = {each: Producer(0, 1, {1: draw.randbytes(130)}, each) for each in range(producers)}
    return Ledger(SCOPE, position, {1: position}, producers=known)


def records_for(state, position, producers=5000, **options):
    return state.snapshot_records(OWNER, encode_snapshot(ledger_at(position, producers)), **options)


def fold(state, records):
    for key, value in records:
        assert len(value or b"") <= saved.RECORD_BYTES
        state.apply(key, value)
    return next(state.saved(OWNER).snapshots().ledgers(SCOPE), None)


def test_a_whole_snapshot_is_there_however_little_of_the_next_was_written():
    state = State()
    assert fold(state, records_for(state, 10)) == ledger_at(10, 5000)
    for record in records_for(state, 20):
        loaded = fold(state, [record])
        assert loaded == ledger_at(loaded.position, 5000)
    assert (loaded.position, state.saved(OWNER).position) == (20, 20)


def test_the_one_record_still_has_the_counters_and_the_latest_producers():
    state = State()
    fold(state, records_for(state, 10))
    short = decode_snapshot(SCOPE, state.saved(OWNER).snapshots().bases[-1])
    assert short.counters == {1: 10} and 4999 in short.producers and 0 not in short.producers


def test_parts_go_behind_a_later_snapshot_a_repair_or_their_topic_and_not_behind_a_laggard():
    state = State()
    fold(state, records_for(state, 20))
    assert fold(state, records_for(state, 10, producers=1)).position == 20
    assert fold(state, records_for(state, 10, producers=1, voids_later=True)).position == 10
    fold(state, records_for(state, 30))
    assert fold(state, records_for(state, 40, producers=1)).position == 40
    fold(state, records_for(state, 50))
    for key, value in state.tombstones(OWNER[0]):
        state.apply(key, value)
    assert not state.ledgers


def test_two_replicas_that_save_at_one_position_leave_a_whole_snapshot():
    state = State()
    fold(state, records_for(state, 10))
    saved, snapshot = state.saved(OWNER), encode_snapshot(ledger_at(20, 5000))
    rivals = [saved.base(snapshot, for_first_release=False) for _ in range(2)]
    fold(state, [record for base in rivals for record in base.parts])
    assert fold(state, [record for base in rivals for record in saved.outdated_by(base)]) == ledger_at(
        20, 5000
    )
    assert saved.base_bytes == len(snapshot)


def packed_state():
    state = State()
    state.apply(*level_record(PACKED_STATE_LEVEL, "active", 0))
    return state


def changes(state, ledger):
    saved = state.saved(OWNER)
    rest = (
        [delta]
        if (delta := saved.delta_record(ledger))
        else state.snapshot_records(OWNER, encode_snapshot(ledger))
    )
    return [*saved.counters_records(ledger), *rest]


class Busy:
    """Producers that write to random lanes, some in transactions."""

    def __init__(self, seed, producers):
        self.draw, self.log, self.ledger = random.Random(seed), Log(), Ledger(SCOPE, 0)
        self._epochs, self._sequences = dict.fromkeys(range(producers), 0), Counter()

    def write(self, count):
        for _ in range(count):
            who, lane = self.draw.choice(list(self._epochs)), self.draw.choice(LANES)
            epoch, kind = self._epochs[who], TRANSACTIONAL if who % 3 == 0 else 0
            if who in self.ledger.transactions and self.draw.random() < 0.3:
                self.log.mark(who, epoch, commit=self.draw.random() < 0.5)
                self._epochs[who] += self.draw.randrange(2)
            else:
                data = batch([b"v"], producer=(who, epoch), sequence=self._sequences[who, lane])
                self._sequences[who, lane] += 1
                self.log.append(data_entry(lane, data), stamp=Stamp(who, epoch, self.log.end, kind))
            self.ledger.apply(self.log.batches[-1])


@pytest.mark.parametrize("seed", range(10))
def test_a_base_and_its_chain_are_the_ledger(seed):
    state, busy, longest = packed_state(), Busy(seed, producers=30), 0
    for _ in range(100):
        busy.write(busy.draw.randint(1, 12))
        loaded = fold(state, changes(state, busy.ledger))
        assert loaded == busy.ledger and list(loaded.transactions) == list(busy.ledger.transactions)
        longest = max(longest, len(state.saved(OWNER).chain))
    assert longest > 5 and state.saved(OWNER).size < 4 * len(encode_snapshot(busy.ledger))


def test_a_save_costs_by_what_has_changed():
    state, busy = packed_state(), Busy(1, producers=2000)
    busy.write(10_000)
    fold(state, changes(state, busy.ledger))
    busy.write(3)
    assert sum(len(value) for _, value in changes(state, busy.ledger)) < 400 < state.saved(OWNER).size / 100


def test_a_producer_that_was_forgotten_unsaved_is_not_left_half_known():
    state, busy = packed_state(), Busy(1, producers=3)
    busy.write(50)
    fold(state, changes(state, busy.ledger))
    busy.write(50)
    busy.ledger.forget(1)
    assert fold(state, changes(state, busy.ledger)) == busy.ledger


def test_a_damaged_delta_leaves_the_base_and_a_repair_voids_all_that_is_later():
    state, busy = packed_state(), Busy(1, producers=30)
    busy.write(100)
    early = encode_snapshot(busy.ledger)
    fold(state, changes(state, busy.ledger))
    busy.write(1)
    counters, (key, delta) = changes(state, busy.ledger)
    assert fold(state, [counters, (key, delta[:-4])]).position == 100 < state.saved(OWNER).position
    assert fold(state, [(key, delta)]).position == 101
    assert fold(state, state.snapshot_records(OWNER, early, voids_later=True)).position == 100
    assert state.saved(OWNER).position == 100


@pytest.mark.parametrize(("producers", "lanes"), [(MAX_PRODUCERS, 1), (MAX_PAIRS // 1000, 1000)])
def test_no_producer_is_forgotten_up_to_the_limits_and_the_idlest_beyond_them(producers, lanes):
    def producer(position):
        return Producer(0, 1, dict.fromkeys(range(lanes), b""), position)

    ledger = Ledger(SCOPE, 10**6, producers={each: producer(each) for each in range(producers)})
    ledger.transactions[0] = ledger.checkpoint()
    assert prune(ledger).over_limit == 0 and len(ledger.producers) == producers
    ledger.producers[-1] = producer(producers)
    assert prune(ledger).over_limit == 1 and ledger.producers.keys() >= {-1, 0, 2}
    assert prune(ledger, idle_before=3).over_limit == 0 and ledger.producers.keys().isdisjoint({1, 2})
