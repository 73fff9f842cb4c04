import copy
import random
from dataclasses import replace
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kremap.log import entry, snapshot
from kremap.log.entry import Checkpoint
from kremap.log.events import Aborted, Halt, Passed, Placed, Reset
from kremap.log.forgetting import prune
from kremap.log.ledger import Ledger
from kremap.log.scope import Scope
from kremap.wire.batch import TRANSACTIONAL, NewRecord, Stamp, at_offset
from tests.support.batches import altered, batch, records_in
from tests.support.logs import LANES, REGISTRATION, SCOPE, Log, data_entry, waypoint_entry

ONE = batch([b"v"])


def random_log(seed):
    """A log of every kind of record, and the values that each lane must show at each offset."""
    draw, log = random.Random(seed), Log()
    expected, ends = {lane: {} for lane in LANES}, dict.fromkeys(LANES, 0)
    for _ in range(draw.randint(1, 25)):
        producer, records = draw.choice([-1, 1, 2]), []
        if producer == 2 and draw.random() < 0.4:
            log.mark(producer, 0, commit=draw.random() < 0.5)
            continue
        for _ in range(draw.randint(1, 4)):
            kind = draw.choices(["entry", "foreign", "waypoint", "malformed"], [6, 2, 1, 1])[0]
            lane, values = draw.choice(LANES), [draw.randbytes(3) for _ in range(draw.randint(1, 3))]
            if kind == "entry":
                skip = draw.choice([0, 0, 0, 5])
                records.append(
                    data_entry(lane, batch(values, producer=(producer, 0), sequence=ends[lane]), skip=skip)
                )
                ends[lane] += skip
            elif kind == "foreign":
                lane, values = LANES[0], values[:1]
                records.append(NewRecord(0, draw.choice([None, b"key"]), values[0]))
            else:
                records.append(
                    waypoint_entry(Checkpoint(0, {})) if kind == "waypoint" else data_entry(lane, b"junk")
                )
                continue
            expected[lane] |= dict(enumerate(values, start=ends[lane]))
            ends[lane] += len(values)
        log.append(*records, stamp=Stamp(producer, 0, log.end, TRANSACTIONAL * (producer == 2)))
    return log, expected, {lane: end for lane, end in ends.items() if end}


def shown(events):
    lanes = {lane: {} for lane in LANES}
    for placed in (event for event in events if isinstance(event, Placed)):
        lanes[placed.lane] |= {record.offset: record.value for record in records_in(placed.data)}
    return lanes


@given(st.integers())
def test_each_lane_counts_what_it_has_used_and_leaves_no_offset_unaccounted_for(seed):
    log, expected, ends = random_log(seed)
    ledger = Ledger(SCOPE, 0)
    events = log.feed(ledger)
    assert (shown(events), ledger.counters, ledger.position) == (expected, ends, log.end)
    for lane in LANES:
        spans = [(each.offset, each.end) for each in events if isinstance(each, Placed) and each.lane == lane]
        assert [start for start, _ in spans] == [0, *(end for _, end in spans)][: len(spans)]


@given(st.integers(), st.data())
def test_the_fold_is_the_same_from_a_checkpoint_anywhere_even_inside_a_batch(seed, data):
    log, expected, _ = random_log(seed)
    first = Ledger(SCOPE, 0)
    events = log.feed(first, data.draw(st.integers(0, log.end)))
    assert shown(events + log.feed(Ledger.at(SCOPE, first.checkpoint()))) == expected


@given(st.integers(), st.data())
def test_a_snapshot_and_the_rest_of_the_log_give_the_same_state_as_the_whole_log(seed, data):
    log, _, _ = random_log(seed)
    whole, part = Ledger(SCOPE, 0), Ledger(SCOPE, 0)
    log.feed(whole)
    for each in log.batches[: data.draw(st.integers(0, len(log.batches)))]:
        part.apply(each)
    restored = snapshot.decode_snapshot(SCOPE, snapshot.encode_snapshot(part))
    log.feed(restored)
    assert replace(restored, malformed=0) == replace(whole, malformed=0)


def key(**changes):
    fields = {
        "version": b"\1",
        "kind": b"\1",
        "lane": b"\0\0\0\3",
        "unique": bytes(8),
        "optional": b"",
    } | changes
    return entry.MAGIC + b"".join(fields.values())


@pytest.mark.parametrize(
    "record",
    [
        NewRecord(0, entry.MAGIC, ONE),
        NewRecord(0, key(optional=b"\1\x08cut"), ONE),
        data_entry(2, ONE),
        data_entry(-1, ONE),
        data_entry(3, ONE[:-1]),
        data_entry(3, altered(ONE, last_offset_delta=-5)),
        data_entry(3, altered(ONE, attributes=0x20)),
        data_entry(3, ONE, skip=2**63 - 1),
        NewRecord(0, key(kind=b"\3"), b"junk"),
        waypoint_entry(Checkpoint(0, {3: 99}), entry.Kind.RESET, replace(REGISTRATION, topic_id=UUID(int=8))),
    ],
)
def test_a_malformed_entry_takes_no_offset(record):
    log, ledger = Log(), Ledger(SCOPE, 0)
    log.append(record, data_entry(3, ONE))
    assert [(each.lane, each.offset) for each in log.feed(ledger)] == [(3, 0)]
    assert ledger.malformed == 1


def test_an_unknown_optional_field_and_a_lane_beyond_todays_v_are_counted():
    log = Log()
    log.append(NewRecord(0, key(optional=b"\x63\3abc"), ONE), data_entry(7, ONE))
    assert [(each.lane, each.end) for each in log.placed()] == [(3, 1), (7, 1)]


@pytest.mark.parametrize(
    ("reason", "record", "change"),
    [
        ("unknown_format", NewRecord(0, key(version=b"\2"), ONE), bytes),
        ("unknown_format", NewRecord(0, key(kind=b"\x09"), ONE), bytes),
        ("gap", data_entry(3, ONE), lambda data: at_offset(data, 2)),
        ("gap", data_entry(3, ONE), lambda data: altered(data, last_offset_delta=4)),
        ("corrupt", data_entry(3, ONE), lambda data: bytes(data[:-2]) + b"x\0"),
    ],
)
def test_the_ledger_halts_and_changes_nothing_where_it_cannot_be_sure(reason, record, change):
    log, ledger = Log(), Ledger(SCOPE, 0)
    log.append(data_entry(1, ONE))
    log.feed(ledger)
    log.append(data_entry(1, ONE), record, stamp=Stamp(5, 0, 0, TRANSACTIONAL))
    before = copy.deepcopy(ledger)
    with pytest.raises(Halt) as raised:
        ledger.apply(memoryview(change(log.batches[1])))
    assert (raised.value.reason, ledger) == (reason, before)


def test_a_reset_sets_the_counters_and_voids_older_waypoints():
    log, ledger = Log(), Ledger(SCOPE, 0)
    log.append(data_entry(3, ONE), waypoint_entry(Checkpoint(0, {3: 100}), entry.Kind.RESET))
    log.append(waypoint_entry(Checkpoint(1, {3: 1})), data_entry(3, ONE))
    log.append(waypoint_entry(Checkpoint(4, {3: 101})))
    _, reset, placed, passed = log.feed(ledger)
    assert (reset, placed.offset, passed) == (
        Reset(Checkpoint(1, {3: 100})),
        100,
        Passed(Checkpoint(4, {3: 101})),
    )


def test_the_oldest_open_transaction_bounds_a_lanes_stable_offset_and_is_never_pruned():
    log, ledger = Log(), Ledger(SCOPE, 0)
    for producer, attributes in ((1, 0), (2, TRANSACTIONAL), (3, TRANSACTIONAL)):
        log.append(data_entry(3, ONE), stamp=Stamp(producer, 0, 0, attributes))
    log.feed(ledger)
    prune(ledger, idle_before=99)
    assert (ledger.unstable, list(ledger.producers)) == ({3: 1}, [2, 3])
    log.mark(2, 1, commit=False)
    assert log.feed(ledger) == [Aborted(2, 1, 3)]
    assert (ledger.unstable, ledger.counters, ledger.producers[2].next_sequence) == ({3: 2}, {3: 3}, 0)


def test_a_skip_and_a_floor_keep_a_migrated_partitions_offsets():
    log, ledger = Log(), Ledger(SCOPE, 0)
    log.append(data_entry(3, batch([b"a", b"b"]), skip=1000, floor=1001), data_entry(3, None, skip=8))
    assert [(each.offset, each.end, len(records_in(each.data))) for each in log.feed(ledger)] == [
        (0, 1000, 0),
        (1000, 1002, 2),
        (1002, 1010, 0),
    ]
    assert ledger.floors == {3: 1001}


def test_below_the_adoption_offset_the_log_is_the_first_lanes_markers_and_all():
    log, ledger = Log(), Ledger(Scope(replace(REGISTRATION, adopted_at=(0, 2)), 1), 0)
    log.append(data_entry(3, ONE))
    log.mark(4, 0, commit=True)
    log.append(data_entry(1, ONE))
    assert [(each.lane, each.offset) for each in log.feed(ledger)] == [(1, 0), (1, 1), (1, 2)]


def test_many_producers_never_keep_the_counters_from_being_saved():
    draw, log, ledger = random.Random(1), Log(), Ledger(SCOPE, 0)
    for _ in range(30_000):
        producer, sequence = draw.getrandbits(62), draw.getrandbits(30)
        log.append(
            data_entry(3, altered(ONE, producer_id=producer, sequence=sequence)), stamp=Stamp(producer, 0, 0)
        )
    log.feed(ledger)
    saved = snapshot.abridged(snapshot.encode_snapshot(ledger), 256 * 1024)
    restored = snapshot.decode_snapshot(SCOPE, saved)
    assert len(saved) <= 256 * 1024 and restored.counters == {3: 30_000}
    assert producer in restored.producers and len(restored.producers) < 30_000
