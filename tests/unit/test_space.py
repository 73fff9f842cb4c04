"""Where a log is cut, on logs in memory."""

import asyncio
from types import SimpleNamespace
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from kremap.log.appender import PackedAppender
from kremap.log.bounds import Bounded, bounds_entry
from kremap.log.events import Passed
from kremap.log.ledger import Ledger
from kremap.storage import scan, space
from kremap.upstream import requests
from kremap.wire.batch import read_header
from tests.support.batches import batch
from tests.support.logs import LANES, REGISTRATION, SCOPE, Log, data_entry, waypoint_entry

STEPS = st.lists(st.tuples(st.sampled_from("wwwfp"), st.sampled_from(LANES), st.integers(0, 12)), max_size=60)


@given(STEPS, st.integers(0, 60))
def test_no_cut_takes_a_record_that_is_shown_or_passes_the_snapshot(steps, saved_to):
    log, appender, cuts = Log(), PackedAppender(REGISTRATION), []
    ledger = appender.ledger = Ledger(SCOPE, 0)
    for kind, lane, offset in steps:
        entries = {"w": data_entry(lane, batch([b"v"])), "f": bounds_entry(Bounded({lane: offset}), 1, 0)}
        log.append(entries.get(kind) or waypoint_entry(ledger.checkpoint()))
        log.feed(ledger)

    async def read(position, _size):
        return [each for each in log.batches if read_header(each).next_offset > position], []

    async def write(_cluster, _place, entry):
        return log.append(entry)

    async def cut(position):
        cuts.append(position)

    scanner = scan.Scanner(None, ("t", REGISTRATION.topic_id, 1), SCOPE)
    scanner.read, store = read, mock.Mock()
    store.state.saved.return_value = SimpleNamespace(whole_position=saved_to)
    with (
        mock.patch.object(space, "write_entries", write),
        mock.patch.object(requests, "offset", mock.AsyncMock(return_value=0)),
    ):
        asyncio.run(space.Space(scanner, appender, store).reclaim(cut))

    shown = [each.position for each in log.placed() if each.end > ledger.floors.get(each.lane, 0)]
    waypoints = [each.checkpoint.position for each in log.feed(Ledger(SCOPE, 0)) if isinstance(each, Passed)]
    assert all(each in waypoints and each <= min([*shown, saved_to]) for each in cuts)
    if ledger.floors and not shown and saved_to >= ledger.position:
        assert cuts == [ledger.position]
