"""Snapshots that are too large for one record."""

import random

from kremap.log import saved
from kremap.log.ledger import Ledger
from kremap.log.producers import Producer
from kremap.log.snapshot import decode_snapshot, encode_snapshot
from kremap.log.state import State
from tests.support.logs import REGISTRATION, SCOPE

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
    return decode_snapshot(SCOPE, state.snapshots_of(OWNER)[0])


def test_a_whole_snapshot_is_there_however_little_of_the_next_was_written():
    state = State()
    assert fold(state, records_for(state, 10)) == ledger_at(10, 5000)
    for record in records_for(state, 20):
        loaded = fold(state, [record])
        assert loaded == ledger_at(loaded.position, 5000)
    assert (loaded.position, state.saved_position(OWNER)) == (20, 20)


def test_the_one_record_still_has_the_counters_and_the_latest_producers():
    state = State()
    fold(state, records_for(state, 10))
    short = decode_snapshot(SCOPE, state.snapshots[OWNER])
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
    assert state.snapshots_of(OWNER) == []
