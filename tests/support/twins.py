"""Runs the native core and its plain twin on one input. Each function asserts that they agree."""

from copy import copy
from types import SimpleNamespace

from kremap.log import block, fold, portion, runs, wrap
from kremap.log.events import Aborted, Halt, Row
from kremap.log.ledger import Ledger
from kremap.wire import intake, output, walk
from kremap.wire.batch import read_header
from tests.support.uncompiled import source_of

_MODULES = {"block": block, "fold": fold, "intake": intake, "portion": portion, "runs": runs, "wrap": wrap}
NATIVE = SimpleNamespace(**_MODULES)
PLAIN = SimpleNamespace(**{name: source_of(module) for name, module in _MODULES.items()})
# Plain code can't call what is compiled for C alone.
PLAIN.runs.RecordCursor, PLAIN.runs.Output = source_of(walk).RecordCursor, source_of(output).Output

_ROW = ("lane", "offset", "timestamp", "position", "size", "records", "unique")
_PORTION = ("offset", "is_full", "size", "records", "payload", "hidden", "unserved")


def agreed(work):
    """What both give."""
    native, plain = work(NATIVE), work(PLAIN)
    assert native == plain
    return native


def passed(batches, limits, room):
    return agreed(lambda core: core.intake.pass_usual(batches, copy(limits), room))


def wrapped(stamp, lead, writes):
    return agreed(lambda core: b"".join(core.wrap.wrap(stamp, lead, writes)))


def split(batch, start, until):
    def work(core):
        try:
            return core.runs.split_runs(memoryview(batch), read_header(batch), start, until)
        except ValueError:
            return None

    return agreed(work)


def folded(scope, start, records, until, reads, **fields):
    """Folds a response into a new ledger with these fields, and then reads lanes of its block."""

    def work(core):
        ledger, its = Ledger.at(scope, start), core.block.Block(start)
        for name, value in fields.items():
            setattr(ledger, name, copy(value))
        data, at, batches, events, halt = memoryview(copy(records)), 0, 0, [], None
        try:
            while (step := core.fold.fold(ledger, data, at, its, until)).size:
                at, batches, events = at + step.size, batches + step.batches, events + step.events
        except Halt as error:
            halt = error.reason
        its.mark(each for each in events if isinstance(each, Aborted))
        portions = [_portion(core, its, *each) for each in reads]
        return SimpleNamespace(
            ledger=ledger,
            at=at,
            batches=batches,
            events=events,
            halt=halt,
            portions=portions,
            **_contents(its),
        )

    return agreed(work)


def _contents(its):
    rows, row = [], Row()
    for index in range(its.count):
        its.read_row(index, row)
        rows.append([getattr(row, name) for name in _ROW])
    lanes = {lane: its.batches_from(lane, -1) for lane in its.lanes}
    return {"rows": rows, "lanes": lanes, "payload": its.payload, "end": its.end_checkpoint()}


def _portion(core, its, lane, offset, span, *terms):
    if not its.holds(lane, offset):
        return None
    first, taken = (
        its.row_at(lane, offset).position,
        core.portion.Portion(lane, offset, offset + span, *terms),
    )
    taken.gather(its)
    taken.note_served()
    return first, b"".join(taken.parts), [getattr(taken, name) for name in _PORTION]
