"""The native core gives what its plain twin does, on sound input and on damaged input."""

import random
import shlex
import subprocess
from dataclasses import replace

import pytest
from crc32c import crc32c

import kremap
from kremap.log.entry import Checkpoint, Kind
from kremap.log.events import Placed
from kremap.log.judge import Write
from kremap.log.ledger import Ledger
from kremap.log.run_batch import RunBatch
from kremap.log.scope import Scope
from kremap.wire.batch import (
    ANONYMOUS,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    NewRecord,
    Stamp,
    at_offset,
    build_batch,
    has_valid_crc,
    inflate_records,
    read_header,
)
from kremap.wire.primitives import INT64_MAX
from kremap.wire.produce import Outcome
from kremap.wire.validation import Limits
from tests.support import twins
from tests.support.batches import SOME_TIME, altered, batch
from tests.support.logs import LANES, REGISTRATION, SCOPE, Log, data_entry, waypoint_entry
from tests.support.packages import c_compiler

SEEDS = range(1500)
EDGES = (-(2**63), -(2**59) - 1, -2, -1, 0, 2**59, 2**59 + 1, INT64_MAX)
POOL = Scope(replace(REGISTRATION, layout="pool"), 1)
ADOPTED = Scope(replace(REGISTRATION, adopted_at=(0, 3)), 1)


def now_and_then(draw, usual, *others):
    return draw.choice(others) if draw.random() < 0.1 else usual


def some_batch(draw, producer=None):
    records = [
        NewRecord(
            now_and_then(draw, SOME_TIME + draw.randrange(200), *EDGES),
            now_and_then(draw, draw.randbytes(3), None, b""),
            now_and_then(
                draw, draw.randbytes(draw.randrange(200)), None, draw.randbytes(draw.randrange(9000))
            ),
            now_and_then(draw, b"\0", b"\2\2k\1", b"\4\2k\2v\0\0"),
        )
        for _ in range(draw.randint(1, 4))
    ]
    stamp = producer or now_and_then(draw, Stamp(7, 0, 3), ANONYMOUS, Stamp(7, 1, 2**31 - 1, TRANSACTIONAL))
    return b"".join(build_batch(records, stamp))


def damaged(draw, data, chance):
    """Mostly with a CRC to match."""
    if draw.random() >= chance:
        return data
    changed = bytearray(data)
    for _ in range(draw.randint(1, 2)):
        at = draw.randrange(draw.choice([len(data), min(len(data), 160)]))
        changed[at] = draw.choice([0, 1, 0x7F, 0x80, 0xFF, changed[at] ^ 1 << draw.randrange(8)])
    return now_and_then(
        draw, altered(changed), bytes(changed), data[: draw.randrange(len(data))], data + b"\0"
    )


def test_both_pass_the_same_batches():
    verdicts = []
    for draw in map(random.Random, SEEDS):
        limits = Limits(
            9,
            now_and_then(draw, 2**20, 300),
            walk=now_and_then(draw, True, False),
            earliest_timestamp=now_and_then(draw, None, SOME_TIME + 50, -5),
            latest_timestamp=now_and_then(draw, None, SOME_TIME + 150, INT64_MAX + SOME_TIME),
            append_time=now_and_then(draw, None, None, SOME_TIME),
            is_compacted=draw.random() < 0.3,
        )
        batches = [damaged(draw, some_batch(draw), 0.6) for _ in range(8)] + [batch([b"x"], codec="lz4"), b""]
        verdicts += twins.passed(batches, limits, now_and_then(draw, 2**20, -1, 2000))
    assert 0.2 < verdicts.count(None) / len(verdicts) < 0.8


def write_of(data, lane=1):
    return Write("t", lane, memoryview(data), read_header(data), Outcome(lane), SOME_TIME)


def test_both_wrap_to_the_same_bytes():
    for draw in map(random.Random, SEEDS):
        count = now_and_then(draw, draw.randrange(4), 70)
        writes = [write_of(some_batch(draw), draw.choice([0, 300, 2**31 - 1])) for _ in range(count)]
        lead = waypoint_entry(Checkpoint(5, {1: 2})) if not writes or draw.random() < 0.3 else None
        whole = twins.wrapped(draw.choice([ANONYMOUS, Stamp(2**62, 7, 9, TRANSACTIONAL)]), lead, writes)
        assert has_valid_crc(memoryview(whole), read_header(whole))


@pytest.mark.parametrize("size", [*range(1950, 2000), 65_536 - 51, 2**24 + 5])
def test_the_native_crc_is_the_librarys_at_each_size_where_its_method_changes(size):
    data = batch([random.Random(size).randbytes(size)])
    assert twins.passed([data], Limits(9, 2**30), 2**30) == [read_header(data)]
    twins.wrapped(ANONYMOUS, None, [write_of(data)])


def some_log(draw):
    log = Log()
    for _ in range(draw.randint(1, 12)):
        producer = draw.choice([ANONYMOUS, Stamp(7, draw.randrange(2), 0), Stamp(8, 0, 5, TRANSACTIONAL)])
        entries = [
            data_entry(
                now_and_then(draw, draw.choice(LANES), *LANES * 3, 2, -1, 1001),
                some_batch(draw, now_and_then(draw, producer, None)),
                skip=draw.choices([0, 3], [40, 1])[0],
            )
            for _ in range(draw.choice([1, 1, 2, 9]))
        ]
        counted = Checkpoint(log.end, {1: draw.randrange(50)})
        others = [waypoint_entry(counted)] * 3 + [
            waypoint_entry(counted, Kind.RESET),
            NewRecord(0, b"k", b"v"),
        ]
        entries[:0] = [draw.choice(others)] if draw.random() < 0.2 else []
        log.append(*entries, stamp=now_and_then(draw, producer, producer, Stamp(attributes=LOG_APPEND_TIME)))
        if draw.random() < 0.2:
            log.mark(8, 0, commit=draw.random() < 0.3)
    return log


def test_both_fold_to_the_same_ledger_and_block_and_gather_the_same_bytes():
    results = []
    for draw in map(random.Random, SEEDS):
        log, is_replay = some_log(draw), draw.random() < 0.5
        records = b"".join(damaged(draw, bytes(each), 0.05) for each in log.batches)
        counters = now_and_then(draw, {}, {1: 4}, {3: INT64_MAX - 3})
        reads = [
            (draw.choice(LANES), draw.randrange(9), draw.randint(1, 30), draw.choice([0, 700, 10**6]), *flags)
            for flags in ((True, True), (True, False), (False, True), (False, False))
        ]
        result = twins.folded(
            draw.choice([SCOPE, SCOPE, POOL, ADOPTED]),
            Checkpoint(now_and_then(draw, 0, 1, 2), counters),
            draw.choice([bytes, bytearray])(records),
            now_and_then(draw, INT64_MAX, draw.randrange(log.end)),
            reads,
            is_replay=is_replay,
            closed=now_and_then(draw, [], [2, 3]),
        )
        results.append(result)
    assert {each.halt for each in results} == {None, "corrupt", "gap", "unknown_format"}
    assert sum(len(each.rows) for each in results) > 10 * len(SEEDS)
    assert sum(portion is not None for each in results for portion in each.portions) > len(SEEDS)


def test_the_native_fold_takes_a_whole_response_in_one_step():
    log = Log()
    for lane in LANES * 100:
        log.append(data_entry(lane, batch([b"tiny"])))
    start, native = Checkpoint(0, {}), twins.NATIVE
    ledger, block = Ledger.at(SCOPE, start), native.block.Block(start)
    assert native.fold.fold(ledger, memoryview(b"".join(log.batches)), 0, block, INT64_MAX).batches == 300
    assert ledger.counters == dict.fromkeys(LANES, 100)


def test_a_block_counts_the_room_that_a_closed_lanes_entries_take():
    (log := Log()).append(data_entry(1, batch([b"kept"])), data_entry(5, batch([bytes(100_000)])))
    ledger, block = Ledger(POOL, 0, closed=[2, 3]), twins.NATIVE.block.Block(Checkpoint(0, {}))
    twins.NATIVE.fold.fold(ledger, log.batches[0], 0, block, INT64_MAX)
    assert block.payload < 100 and block.size > 100_000


def test_the_crc_is_the_same_on_a_processor_without_an_instruction_for_it(tmp_path):
    source, program = tmp_path / "crc.c", tmp_path / "crc"
    source.write_text("""
        #include <stdio.h>
        #include "wire/crc32c.h"
        int main(void) {
            uint8_t data[5000];
            crc_has_instruction = 0;
            printf("%u", crc_extend(0, data, fread(data, 1, sizeof data, stdin)));
        }""")
    subprocess.run([*shlex.split(c_compiler()), f"-I{kremap.__path__[0]}", source, "-o", program], check=True)
    data = random.Random(0).randbytes(4099)
    assert int(subprocess.check_output([program], input=data)) == crc32c(data)


@pytest.mark.parametrize("core", [twins.NATIVE, twins.PLAIN], ids=["native", "plain"])
def test_an_adopted_batch_that_two_blocks_share_is_gathered_once(core):
    data, portion = at_offset(batch([b"a", b"b", b"c"]), 4), core.portion.Portion(1, 4, 7, 10**6, False, True)
    for offset, end in ((4, 5), (5, 7)):
        (block := core.block.Block(Checkpoint(offset, {}))).add(Placed(1, offset, end, 0, data, 4))
        portion.gather(block)
    assert (portion.parts, portion.offset, portion.records) == ([data], 7, 3)


def test_both_split_a_compacted_pools_batch_into_the_same_runs():
    items = []
    for draw in map(random.Random, SEEDS):
        built = RunBatch(SOME_TIME, now_and_then(draw, 0, 3), is_absolute=draw.random() < 0.3)
        for _ in range(draw.randint(1, 4)):
            lane, shift, values = draw.choice(LANES), draw.choice([0, 1000]), [b"value", None, bytes(200)]
            sent = batch(values[: draw.randint(1, 3)], key=b"k", headers=[("h", b"v")][: draw.randrange(2)])
            sent = altered(sent, attributes=now_and_then(draw, 0, LOG_APPEND_TIME), producer_id=7, sequence=4)
            header = read_header(sent)
            if draw.random() < 0.8:
                built.add_receipt(lane, shift + 1, header, 2, 2**63 + 5)
            kept = range(now_and_then(draw, 0, 1), 3)
            built.add_records(lane, shift, inflate_records(memoryview(sent), header), header, kept, INT64_MAX)
            if draw.random() < 0.2 or not built.count:
                built.add_mark(lane, shift)
        stored = at_offset(built.encode(Stamp(7, 0, 0, now_and_then(draw, 0, TRANSACTIONAL))), 10)
        stored = damaged(draw, stored, 0.5).ljust(HEADER_BYTES)
        items += twins.split(stored, now_and_then(draw, 0, 12), now_and_then(draw, INT64_MAX, 13)) or []
    assert {type(each).__name__ for each in items} == {"Placed", "Receipt", "Mark", "Other"}
