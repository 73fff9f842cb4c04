"""The partitions of a Fetch that pass through, asked for on the client's own connection with no session.

The broker serves a connection one request at a time, and a Fetch can't be called back. So beside lanes, which
may get news at any moment, these partitions are polled briefly until they are found *quiet*. After that a
*standing* Fetch waits at the broker. If the lanes get news first, the client is answered without it, and it
goes on standing for the client's next Fetch.

An answer is used only for the very question that it was given to. One that nobody waits for is dropped, which
loses nothing: the client's position hasn't moved, and is asked for again.
"""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from kremap.fetch.session import SessionCursor
from kremap.upstream.connection import Connection, Unreachable
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import now, spawn
from kremap.wire.errors import BadFrame
from kremap.wire.fetch import Fetched, FetchPartition, FetchRequest, FetchResponse

BRIEF_WAIT_MS = 20
STANDING_WAIT_MS = 500  # the longest that another request can be held up

_SHARED_SECONDS = 30  # for which no Fetch stands, once one has held a request up


class Question(NamedTuple):
    """All that an answer depends on, but for the time and the order of the partitions."""

    version: int
    read_committed: bool
    rack: str
    max_bytes: int  # the client's, for the whole response
    wanted: dict[SessionCursor, FetchPartition]


class Relay:
    def __init__(self, upstream: Connection, on_answer: Callable[[], None]) -> None:
        self._upstream = upstream
        self._on_answer = on_answer
        self._quiet: tuple[Question, FetchResponse] | None = None  # the last answer, if it had no news
        self._standing: asyncio.Task[None] | None = None  # it asks the question that was quiet
        self._answer: FetchResponse | None = None
        self._is_awaited = False
        self._shared_until = 0.0

    @property
    def is_standing(self) -> bool:
        return self._standing is not None

    def quiet_answer(self, question: Question) -> FetchResponse | None:
        return self._quiet[1] if self._quiet and self._quiet[0] == question else None

    def may_stand(self, question: Question) -> bool:
        return now() >= self._shared_until and self.quiet_answer(question) is not None

    def note_other_use(self) -> None:
        """Something else needs the connection."""
        if self._standing:
            self._shared_until = now() + _SHARED_SECONDS

    async def make_way(self) -> None:
        self.note_other_use()
        if self._standing:
            await asyncio.shield(self._standing)

    async def ask(self, question: Question, max_bytes: int, min_bytes: int, wait_ms: int) -> FetchResponse:
        topics = list(grouped((cursor.key, wanted) for cursor, wanted in question.wanted.items()).items())
        request = FetchRequest(
            topics, wait_ms, max(min_bytes, 0), max_bytes, question.read_committed, rack=question.rack
        )
        response = await self._upstream.fetch(question.version, request)
        rows = (row for _, its in response.topics for row in its)
        has_news = (
            response.error or response.throttle_ms or any(row.records or is_urgent(row) for row in rows)
        )
        self._quiet = None if has_news else (question, response)
        return response

    def stand(self, question: Question, max_bytes: int, wait_ms: int) -> None:
        """Unless a Fetch stands already. Its answer is kept only if it comes before `take`."""
        self._is_awaited = True
        if self._standing is None:
            self._standing = spawn(self._stand(question, max_bytes, min(wait_ms, STANDING_WAIT_MS)))

    def take(self) -> FetchResponse | None:
        answer, self._answer, self._is_awaited = self._answer, None, False
        return answer

    async def _stand(self, question: Question, max_bytes: int, wait_ms: int) -> None:
        try:
            answer = await self.ask(question, max_bytes, 1, wait_ms)
            self._answer = answer if self._is_awaited else None
        except (Unreachable, BadFrame) as error:  # the next request on the connection raises it
            self._quiet = None
            self._upstream.close(str(error))
        finally:
            self._standing = None
            self._on_answer()


def is_urgent(row: Fetched) -> bool:
    """Whether a broker would answer at once for this row."""
    return bool(row.error or row.diverging or row.preferred_replica >= 0)
