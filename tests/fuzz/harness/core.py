"""Targets for the native core, which must agree with its twin on any input."""

from dataclasses import replace

from kremap.log.entry import Checkpoint, Kind, encode_key
from kremap.log.judge import Write
from kremap.log.run_batch import RunBatch
from kremap.log.scope import Scope
from kremap.wire.batch import ANONYMOUS, HEADER_BYTES, TRANSACTIONAL, Stamp, read_header
from kremap.wire.primitives import INT64_MAX
from kremap.wire.produce import Outcome
from kremap.wire.validation import Limits
from tests.fuzz.harness.records import example_batches, sealed
from tests.fuzz.harness.stored import REGISTRATION, WAYPOINT, example_log, physical
from tests.fuzz.harness.target import Target, joined, parts_of, pick
from tests.support import twins
from tests.support.batches import SOME_TIME, batch

_LIMITS = [
    Limits(9, 2**20),
    Limits(9, 2**20, walk=False),
    Limits(9, 2**20, earliest_timestamp=SOME_TIME, latest_timestamp=SOME_TIME + 9),
    Limits(9, 2**20, is_compacted=True),
]
_FOLDS = [(layout, is_replay) for layout in ("packed", "pool", "keyed") for is_replay in (False, True)]
_READS = [(lane, 0, 9, room, True, True) for lane in (0, 2) for room in (100, 10**6)]


def _take_in(data):
    limits, offered = pick(_LIMITS, data)
    batches = [each for part in parts_of(offered) for each in (part, sealed(part))]
    headers = twins.passed(batches, limits, 2**20)
    writes = [
        Write("t", 2, memoryview(each), header, Outcome(2), SOME_TIME)
        for each, header in zip(batches, headers, strict=True)
        if header
    ]
    if writes:
        twins.wrapped(ANONYMOUS, None, writes)


def _fold(data):
    (layout, is_replay), log = pick(_FOLDS, data)
    *whole, cut = parts_of(log)
    records, position = bytearray(), 0
    for part in whole:
        records += (each := sealed(part, base_offset=position))
        position = read_header(each).next_offset
    scope = Scope(replace(REGISTRATION, layout=layout), 0)
    twins.folded(scope, Checkpoint(0, {}), records + cut, INT64_MAX, _READS, is_replay=is_replay)


def _usual_log():
    large, small = (batch([bytes(size)], producer=(7, 0), sequence=0) for size in (5000, 1))
    first, second = ((encode_key(Kind.DATA, lane, 9), each) for lane, each in ((0, large), (2, small)))
    lead = encode_key(Kind.WAYPOINT, 0, 2), WAYPOINT
    return [
        physical(lead, first),
        physical(second, second, stamp=Stamp(7, 0, 0, TRANSACTIONAL)),
        example_log()[3],
    ]


def _runs():
    sent, built = (
        batch([b"a", None], key=b"k", headers=[("h", b"v")]),
        RunBatch(SOME_TIME, 0, is_absolute=False),
    )
    built.add_receipt(2, 1, read_header(sent), 0, 9)
    built.add_records(2, 0, memoryview(sent)[HEADER_BYTES:], read_header(sent), range(2), INT64_MAX)
    built.add_mark(0, 0)
    return built.encode(ANONYMOUS)


def _fold_seeds():
    logs = _usual_log(), example_log(), [_runs()]
    return [bytes([index]) + joined(*log, b"") for index in range(len(_FOLDS)) for log in logs]


def _intake_seeds():
    batches = example_batches()[0], example_batches()[-1], batch([bytes(5000)], key=b"k")
    return [bytes([index]) + joined(*batches) for index in range(len(_LIMITS))]


TARGETS = {
    "native-intake": Target(_take_in, (), _intake_seeds),
    "native-fold": Target(_fold, (), _fold_seeds),
    "native-runs": Target(
        lambda data: twins.split(data.ljust(HEADER_BYTES), 0, INT64_MAX), (), lambda: [_runs()]
    ),
}
