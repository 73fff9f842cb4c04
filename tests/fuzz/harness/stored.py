"""Targets for what the proxy keeps in Kafka: entries, snapshots, and the records of its own topics."""

from copy import deepcopy
from dataclasses import replace
from uuid import UUID

import cramjam
import msgpack

from kremap.log import commits, entry, state
from kremap.log.commit_pages import Commits
from kremap.log.deltas import apply_delta, encode_delta, span_of
from kremap.log.entry import Checkpoint, Kind, UnknownFormat, Waypoint
from kremap.log.events import Halt, Placed
from kremap.log.ledger import Ledger
from kremap.log.registration import Registration, id_to_text
from kremap.log.saved import KINDS
from kremap.log.scope import Scope
from kremap.log.snapshot import decode_snapshot, encode_snapshot, snapshot_position
from kremap.mapping import PartitionRemapper
from kremap.wire import batch as batches
from kremap.wire.batch import NewRecord, Stamp
from tests.fuzz.harness.records import example_batches, sealed
from tests.fuzz.harness.target import Target, joined, parts_of, pick, picking, with_odd_values
from tests.support.batches import SOME_TIME, batch

TOPIC_ID = UUID(int=1)
REGISTRATION = Registration.of(TOPIC_ID, "orders", PartitionRemapper(4, 2))
_SCOPES = [
    Scope(replace(REGISTRATION, **changes), 0)
    for changes in ({}, {"strategy": "block"}, {"adopted_at": (3, 0)})
]
WAYPOINT = entry.encode_waypoint(Waypoint(REGISTRATION, 0, Checkpoint(0, {0: 3, 2: 5})))
_SNAPSHOT_HEAD_BYTES = 9
_DELTA_HEAD_BYTES = 17
_PAGE = commits.PageId("group", TOPIC_ID, 0)
((_, _PACKED),) = commits.encode_packed({2: commits.Commit(5, "m", SOME_TIME), 4: None})
_PACKED_HEAD = _PACKED[:9]


def physical(*records, stamp=batches.ANONYMOUS):
    return b"".join(batches.build_batch([NewRecord(SOME_TIME, *record) for record in records], stamp))


def example_log():
    inner = batch([b"a", b"b"], producer=(7, 0), sequence=0, transactional=True)
    data = entry.encode_key(Kind.DATA, 2, 1, skip=3, floor=1), inner
    abort = bytes(4), bytes(6)
    return [
        example_batches()[0],
        physical((entry.encode_key(Kind.WAYPOINT, 0, 2), WAYPOINT), (b"no entry", b"value")),
        physical(data, stamp=Stamp(7, 0, 0, batches.TRANSACTIONAL)),
        physical(abort, stamp=Stamp(7, 0, -1, batches.TRANSACTIONAL | batches.CONTROL)),
        physical(
            (entry.encode_key(Kind.RESET, 0, 3), WAYPOINT), stamp=Stamp(attributes=batches.LOG_APPEND_TIME)
        ),
    ]


_ORDINARY = example_log()[2]


def _fold(scope, log):
    """A halt changes nothing, a lane's offsets have no holes, and the state survives a snapshot."""
    ledger = Ledger(scope, 0)
    for data in log:
        before = deepcopy(ledger)
        try:
            events = ledger.apply(memoryview(sealed(data, base_offset=ledger.position)))
        except Halt:
            assert ledger == before
            raise
        if all(isinstance(event, Placed) for event in events):
            for placed in events:
                assert before.counters.get(placed.lane, 0) == placed.offset < placed.end
                before.counters[placed.lane] = placed.end
            assert ledger.counters == before.counters
    assert decode_snapshot(scope, encode_snapshot(ledger)) == replace(ledger, malformed=0)
    return ledger


def _parse_log(data):
    scope, log = pick(_SCOPES, data)
    _fold(scope, parts_of(log))


def _log_seeds():
    logs = [example_log(), example_batches(), *([each] for each in example_log())]
    return [picking(_SCOPES, scope) + joined(*log) for scope in _SCOPES for log in logs]


def _parse_entry(data):
    key, value = parts_of(data, 2)
    entry.decode_key(memoryview(entry.MAGIC + key))
    entry.decode_waypoint(memoryview(value))
    _fold(_SCOPES[0], [_ORDINARY, physical((entry.MAGIC + key, value)), _ORDINARY])


def entry_input(kind, value, **numbers):
    return joined(entry.encode_key(kind, 2, 1, **numbers).removeprefix(entry.MAGIC), value)


def _entry_seeds():
    fields = msgpack.unpackb(WAYPOINT, strict_map_key=False)
    waypoints = with_odd_values(fields)
    waypoints += [fields | {"mapping": mapping} for mapping in with_odd_values(fields["mapping"])]
    return [
        entry_input(Kind.DATA, example_batches()[0], skip=3, floor=1),
        entry_input(Kind.WAYPOINT, WAYPOINT),
        *(entry_input(Kind.RESET, msgpack.packb(each)) for each in waypoints),
    ]


def _parse_snapshot(data):
    """As it is, and with its body compressed, so that the fuzzer reaches the fields."""
    head, body = data[:_SNAPSHOT_HEAD_BYTES], data[_SNAPSHOT_HEAD_BYTES:]
    for snapshot in (data, head + bytes(cramjam.zstd.compress(body))):
        ledger = snapshot and decode_snapshot(_SCOPES[0], snapshot)
        assert not ledger or ledger.position == snapshot_position(snapshot)


def _snapshot_seeds():
    snapshot = encode_snapshot(_fold(_SCOPES[0], example_log()[:3]))
    head, body = snapshot[:_SNAPSHOT_HEAD_BYTES], snapshot[_SNAPSHOT_HEAD_BYTES:]
    fields = msgpack.unpackb(bytes(cramjam.zstd.decompress(body)), strict_map_key=False)
    return [snapshot, *(head + msgpack.packb(each) for each in with_odd_values(fields))]


def _with_odd_json(key, value):
    return [joined(key, state.to_json(fields)) for fields in with_odd_values(state.from_json(value))]


def _parse_state(data):
    key, value = parts_of(data, 2)
    folded = state.State()
    for record in (state.mapping_record(REGISTRATION), (key, value), (key, value)):
        folded.apply(*record)
    first = folded.registrations[TOPIC_ID]
    assert first.physical_partitions == REGISTRATION.physical_partitions, "the first record wins"
    for registration in folded.registrations.values():
        assert registration.remapper().physical_partitions <= registration.broker_partitions
    folded.apply(key, None)


def _state_seeds():
    records = [
        state.mapping_record(REGISTRATION),
        state.intent_record("orders", state.Intent(4, 2, SOME_TIME)),
        state.heartbeat_record("group", "replica", state.Heartbeat("proxy:9092", "zone", SOME_TIME)),
        state.limit_record(TOPIC_ID, 2**20),
        state.ports_record(1, state.Ports({1: 1}, {1: 5})),
        state.level_record(2, "announced", SOME_TIME),
    ]
    seeds = [seed for record in records for seed in _with_odd_json(*record)]
    keys = [f"{kind}/{id_to_text(TOPIC_ID)}/0{more}" for kind in KINDS for more in ("", "/0", "/5/a/0/1")]
    return [*seeds, *(joined(key.encode(), b"snapshot") for key in keys)]


def _parse_commit(data):
    """A record means the same in a committed transaction as outside one."""
    key, value = parts_of(data, 2)
    plain, transactional = Commits(), Commits()
    plain.apply(key, value, 0)
    transactional.apply(key, value, 0, 7)
    assert not any(_held(transactional))
    transactional.end_transaction(7, committed=True)
    assert _held(transactional) == _held(plain)
    for held in _held(plain):
        assert all(tuple(map(type, commit)) == (int, str, int) for commit in held.values())


def _held(fold):
    return [group.in_topic(topic_id) for group in fold.groups.values() for topic_id in group.topic_ids]


def _parse_packed_commits(data):
    """The fuzzer writes the columns, which are compressed here."""
    value = _PACKED_HEAD + bytes(cramjam.zstd.compress(data))
    _parse_commit(joined(commits.encode_key(_PAGE, -1), value))


def _commit_seeds():
    single = commits.encode_key(_PAGE, 2), commits.encode_single(commits.Commit(5, "", SOME_TIME))
    return [*_with_odd_json(*single), joined(commits.encode_key(_PAGE, -1), _PACKED)]


def _packed_commit_seeds():
    return [bytes(cramjam.zstd.decompress(_PACKED[len(_PACKED_HEAD) :]))]


def _parse_delta(data):
    head, body = data[:_DELTA_HEAD_BYTES], data[_DELTA_HEAD_BYTES:]
    for delta in (data, head + bytes(cramjam.zstd.compress(body))):
        ledger = _fold(_SCOPES[0], example_log()[:1])
        assert not apply_delta(ledger, delta) or ledger.position == span_of(delta).stop


def _delta_seeds():
    later, earlier = (_fold(_SCOPES[0], example_log()[:count]) for count in (3, 1))
    delta = encode_delta(later, replace(earlier, floors=later.floors))
    head, body = delta[:_DELTA_HEAD_BYTES], delta[_DELTA_HEAD_BYTES:]
    fields = msgpack.unpackb(bytes(cramjam.zstd.decompress(body)), strict_map_key=False)
    return [delta, *(head + msgpack.packb(each) for each in with_odd_values(fields))]


TARGETS = {
    "entry": Target(_parse_entry, (UnknownFormat,), _entry_seeds),
    "ledger": Target(_parse_log, (Halt,), _log_seeds),
    "snapshot": Target(_parse_snapshot, (Halt,), _snapshot_seeds),
    "state": Target(_parse_state, (), _state_seeds),
    "delta": Target(_parse_delta, (), _delta_seeds),
    "commits": Target(_parse_commit, (commits.Unreadable,), _commit_seeds),
    "packed_commits": Target(_parse_packed_commits, (commits.Unreadable,), _packed_commit_seeds),
}
