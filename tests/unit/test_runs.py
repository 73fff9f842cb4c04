"""The format of compacted pools, with no broker."""

from pathlib import Path
from uuid import UUID

from hypothesis import given
from hypothesis import strategies as st

from kremap.log.events import Placed
from kremap.log.ledger import Ledger
from kremap.log.registration import Registration
from kremap.log.run_batch import RunBatch
from kremap.log.scope import Scope
from kremap.wire.batch import ANONYMOUS, Stamp, at_offset, inflate_records, read_header
from tests.support.batches import CODECS, SOME_TIME, Record, altered, batch, records_in

POOL = Registration(
    topic_id=UUID(int=7),
    name="p",
    physical_topic="p",
    virtual_partitions=32,
    physical_partitions=1,
    layout="keyed",
)
STORED = Path(__file__).with_name("format-2") / "runs.hex"
RECORDS = st.lists(
    st.tuples(st.binary(max_size=200), st.none() | st.binary(max_size=200), st.integers(-1, 2**50)),
    min_size=1,
    max_size=9,
)


def add(into, lane, shift, data, number):
    header = read_header(data)
    into.add_receipt(lane, shift + 1, header, number % 5, number)
    span = range(header.base_offset, header.next_offset)
    into.add_records(lane, shift, inflate_records(memoryview(data), header), header, span, 2**30)


def served(ledger, stored, until=2**62):
    found = [each for each in ledger.apply(memoryview(stored), until) if isinstance(each, Placed)]
    return [(each.lane, record) for each in found for record in records_in(each.data)]


@given(
    st.lists(st.tuples(st.integers(0, 2), RECORDS), min_size=1, max_size=5),
    st.sampled_from([*CODECS]),
    st.data(),
)
def test_any_part_of_a_batch_reads_as_it_was_written(writes, codec, data):
    shifts, position, expected = [-1001, 0, 2**40], 1000, []
    physical = RunBatch(SOME_TIME, CODECS[codec], is_absolute=False)
    for number, (lane, records) in enumerate(writes):
        keys, values, times = zip(*records, strict=True)
        add(
            physical,
            lane,
            shifts[lane],
            batch(values, keys=keys, times=times, codec=codec, headers=[("h", None)]),
            number,
        )
        for at, (key, value, time) in enumerate(records, position + 1):
            expected.append((lane, Record(at + shifts[lane], time, key, value, (("h", None),))))
        position += 1 + len(records)
    stored, ledger = at_offset(physical.encode(ANONYMOUS), 1000), Ledger(Scope(POOL, 0), 1000)
    assert len(records_in(stored)) == position - 1000
    assert served(ledger, stored, data.draw(st.integers(1000, position))) + served(ledger, stored) == expected
    assert ledger.counters == {lane: record.offset + 1 for lane, record in expected} and not ledger.gap_at


def known_batches():
    copied, own = RunBatch(SOME_TIME, 0, is_absolute=True), RunBatch(SOME_TIME, 0, is_absolute=False)
    header = read_header(old := altered(batch([b"old", None], keys=[b"a", b"b"]), base_offset=40))
    copied.add_records(1, 0, memoryview(old)[61:], header, range(40, 42), 2**30)
    copied.add_mark(1, 50)
    add(own, 1, 46, batch([b"new"], key=b"a", headers=[("h", b"v")], producer=(9, 2), sequence=7), 3)
    return [copied.encode(ANONYMOUS), at_offset(own.encode(Stamp(9, 0, 0)), 3)]


def test_stored_runs_keep_opening():
    stored, ledger = [bytes.fromhex(each) for each in STORED.read_text().split()], Ledger(Scope(POOL, 0), 0)
    assert known_batches() == stored
    assert [each[1] for one in stored for each in served(ledger, one)] == [
        Record(40, SOME_TIME, b"a", b"old"),
        Record(41, SOME_TIME, b"b", None),
        Record(50, SOME_TIME, b"a", b"new", (("h", b"v"),)),
    ]
    last = ledger.producers[9].last(1)
    assert (last.epoch, last.first_sequence, last.offset, ledger.producers[9].slots) == (2, 7, 50, {1: 3})
