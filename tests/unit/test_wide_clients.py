"""What keeps a client of thousands of partitions from taking the whole event loop."""

import asyncio
from types import SimpleNamespace
from uuid import uuid4

import pytest

from kremap.access import view
from kremap.control.routes import PassThrough
from kremap.fetch.fetcher import Answers, _pause_ms
from kremap.wire.fetch import NO_SESSION, Fetched, FetchPartition, FetchRequest, FetchResponse


@pytest.mark.parametrize(
    ("partitions", "epoch", "wait_ms", "served_bytes", "pause_ms"),
    [
        (3000, NO_SESSION, 500, 1000, 90),
        (3000, NO_SESSION, 10, 1000, 10),
        (3000, NO_SESSION, 500, 0, 0),
        (3000, NO_SESSION, 500, 2**18, 0),
        (2000, NO_SESSION, 500, 1000, 0),
        (3000, 1, 500, 1000, 0),
    ],
)
def test_only_a_wide_fetch_with_no_session_rests_after_a_trickle(
    partitions, epoch, wait_ms, served_bytes, pause_ms
):
    rows = [FetchPartition(index, -1, 0, -1, 2**20) for index in range(partitions)]
    asked = FetchRequest([("topic", rows)], wait_ms, session_epoch=epoch)
    relayed = FetchResponse([("topic", [Fetched(0, records=[bytes(served_bytes)])])])
    assert _pause_ms(asked, Answers({}, False, relayed, 0)) == pytest.approx(pause_ms)


@pytest.mark.parametrize(
    ("asked_at", "last_barrier_at", "barriers"),
    [(99.0, 99.9, 0), (99.95, 99.9, 1), (99.0, 99.5, 1)],
    ids=["since the request came", "before the request came", "too long ago"],
)
def test_a_backlog_shares_only_a_barrier_that_is_recent_and_later_than_its_requests(
    monkeypatch, asked_at, last_barrier_at, barriers
):
    route, run = PassThrough("topic", uuid4()), []

    async def barrier():
        run.append(True)
        return True

    monkeypatch.setattr(view, "now", lambda: 100.0)
    catalog = SimpleNamespace(contact=SimpleNamespace(try_barrier=barrier), pooled_route=lambda _: route)
    cluster = SimpleNamespace(config=SimpleNamespace(request_timeout_ms=1000))
    seen = view.View(catalog, SimpleNamespace(cluster=cluster, known_at=last_barrier_at), None)
    seen.asked_at = asked_at
    assert asyncio.run(seen.routes(["topic"], is_screened=True)) == {"topic": route}
    assert len(run) == barriers
