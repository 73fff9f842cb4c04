"""Version 1 of everything that is stored, as bytes. These must open in every later release."""

from dataclasses import replace
from pathlib import Path

import pytest

from kremap.log.commit_pages import Commits
from kremap.log.commits import Commit, PageId, encode_key, encode_single, partition_of
from kremap.log.entry import Checkpoint
from kremap.log.events import UNHEARD, Aborted, Halt, Passed, Placed
from kremap.log.ledger import Ledger
from kremap.log.producers import Landed
from kremap.log.snapshot import decode_snapshot
from kremap.log.state import State, mapping_record
from kremap.wire.batch import split_batches
from tests.support.batches import records_in
from tests.support.logs import REGISTRATION, SCOPE

FORMAT_1 = Path(__file__).with_name("format-1")
TOPIC = "AAAAAAAAAAAAAAAAAAAABw"
SLOT = REGISTRATION.topic_id, 3


def stored(name):
    return bytes.fromhex((FORMAT_1 / name).read_text())


def test_a_log_and_its_snapshot_open():
    ledger = Ledger(SCOPE, 0)
    events = [event for each in split_batches(stored("log.hex")) for event in ledger.apply(each)]
    shown = [
        (each.lane, record.offset, record.value)
        for each in events
        if isinstance(each, Placed)
        for record in records_in(each.data)
    ]
    assert shown == [(3, 0, b"a"), (3, 1, b"b"), (5, 10, b"c"), (1, 0, b"raw"), (3, 100, b"open")]
    assert Passed(Checkpoint(0, {})) in events
    assert (ledger.counters, ledger.floors, ledger.reset_at) == ({1: 50, 3: 101, 5: 200}, {5: 10}, 4)
    assert ledger.producers[9].last(3) == Landed(0, 7, 9, 0, 1_790_000_000_000)
    assert list(ledger.transactions) == [11]
    everywhere = {1: 50, 3: 100, 5: 200}  # version 1 doesn't say which lanes a transaction has written to
    expected = replace(
        ledger, touched={11: everywhere}, unstable=everywhere, aborts=[Aborted(UNHEARD, 0, ledger.position)]
    )
    assert decode_snapshot(SCOPE, stored("snapshot.hex")) == expected


def records_of_level_2(name):
    lines = (FORMAT_1.with_name("format-2") / name).read_text().splitlines()
    return [(key.encode(), bytes.fromhex(value)) for key, value in map(str.split, lines)]


def test_a_delta_opens():
    state = fold((f"snapshot/{TOPIC}/1".encode(), stored("snapshot.hex")), *records_of_level_2("state.txt"))
    saved = state.saved((SLOT[0], 1)).snapshots()
    ledger = next(saved.ledgers(SCOPE))
    assert state.levels.active == 2 and list(ledger.transactions) == [12]
    assert ledger.counters == saved.counted(SCOPE).counters == {1: 50, 3: 102, 5: 201}
    assert ledger.producers[9].last(3) == Landed(0, 9, 10, 101, 1_790_000_000_000)


def test_packed_commits_open_and_a_restatement_undoes_nothing():
    commits = Commits()
    for position, record in enumerate(records_of_level_2("offsets.txt")):
        commits.apply(*record, position)
    assert commits.groups["a/group"].in_topic(SLOT[0]) == {1024: (70, "", 6), 1030: (8, "", 5)}


def test_a_snapshot_of_a_later_release_halts_and_a_damaged_one_is_passed_over():
    with pytest.raises(Halt, match="upgrade"):
        decode_snapshot(SCOPE, b"\2" + stored("snapshot.hex")[1:])
    assert decode_snapshot(SCOPE, stored("snapshot.hex")[:-9]) is None


def fold(*records):
    state = State()
    for key, value in records:
        state.apply(key, value)
    return state


def test_the_state_topics_records_open():
    mapping = (
        f'{{"version":1,"topic_id":"{TOPIC}","name":"t","physical_topic":"t.packed","virtual_partitions":6,'
        '"physical_partitions":2,"strategy":"modulo","layout":"packed","owner":"ns/shop","phase":"copying",'
        '"revision":0,"adopted_at":[4,5],"spare_partitions":1,"a_later_field":true}'
    )
    records = {
        f"mapping/{TOPIC}/00": mapping,
        f"limit/{TOPIC}": '{"version":1,"max_message_bytes":10000}',
        "intent/t": '{"version":1,"virtual_partitions":6,"physical_partitions":2,"time_ms":5}',
        "ports/1": '{"version":1,"distances":{"1001":2}}',
        "replica/abc/ns/shop": '{"version":1,"address":"a:1","zone":null,"time_ms":5}',
        "a-later-kind/x": "?",
    }
    state = fold(*((key.encode(), value.encode()) for key, value in records.items()))
    changes = {
        "physical_topic": "t.packed",
        "owner": "ns/shop",
        "phase": "copying",
        "adopted_at": (4, 5),
        "spare_partitions": 1,
    }
    assert state.registrations == {SLOT[0]: replace(REGISTRATION, **changes)}
    assert (state.limits, state.intents) == ({SLOT[0]: 10_000}, {"t": (6, 2, 5)})
    assert state.ports[1].distances == {1001: 2}
    assert state.heartbeats == {("ns/shop", "abc"): ("a:1", None, 5, 1, None)}
    for old, new in (('"version":1', '"version":2'), ('"packed"', '"striped"'), ("copying", "melting")):
        assert (
            "upgrade"
            in fold((f"mapping/{TOPIC}/00".encode(), mapping.replace(old, new).encode())).unreadable[SLOT[0]]
        )


def test_the_first_mapping_wins_and_later_ones_only_grow_it_or_move_it_on():
    later = [
        {"strategy": "block", "virtual_partitions": 8},
        {"physical_partitions": 3, "virtual_partitions": 9},
        {"virtual_partitions": 10, "owner": "another"},
        {"virtual_partitions": 4},
        {"phase": "retired", "revision": 2},
        {"phase": "frozen", "revision": 1},
        {"phase": "retired", "revision": 1},
    ]
    records = [mapping_record(replace(REGISTRATION, **changes)) for changes in [{}, *later]]
    assert len({key for key, _ in records}) == len(records), "or compaction would drop the first"
    state = fold(*records)
    assert state.registrations[SLOT[0]] == replace(
        REGISTRATION, virtual_partitions=10, phase="frozen", revision=1
    )
    assert fold(*records, *state.tombstones(SLOT[0])).registrations == {}


def test_a_commit_opens_and_its_group_keeps_its_partition():
    record = f"commit/{TOPIC}/3/a/group".encode(), b'{"version":1,"offset":7,"metadata":"m","time_ms":5}'
    assert (encode_key(PageId("a/group", SLOT[0], 0), 3), encode_single(Commit(7, "m", 5))) == record
    commits = Commits()
    commits.apply(*record, 0)
    assert commits.groups["a/group"].in_topic(SLOT[0]) == {3: (7, "m", 5)}
    assert [partition_of(group) for group in ("a", "b", "c", "orders")] == [0, 0, 3, 2]


def test_the_commit_that_is_later_in_the_topic_wins_as_it_does_under_compaction():
    commits, key = Commits(), f"commit/{TOPIC}/3/g".encode()
    for position, (offset, transaction) in enumerate([(1, 70), (2, None), (3, 71)]):
        commits.apply(key, encode_single(Commit(offset, "", 0)), position, transaction)
    commits.end_transaction(70, committed=True)
    group = commits.groups["g"]
    assert (group.in_topic(SLOT[0])[3].offset, group.unstable(SLOT[0])) == (2, {3})
    commits.end_transaction(71, committed=True)
    assert (group.in_topic(SLOT[0])[3].offset, group.unstable(SLOT[0])) == (3, set())
