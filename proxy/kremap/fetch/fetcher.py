"""Drives one connection's fetches: passes over its lanes, the relay of other partitions, and the wait."""

import asyncio
from typing import NamedTuple

from kremap.access.rights import Right, Rights
from kremap.access.view import View
from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.fetch.fetch_pass import FetchPass
from kremap.fetch.session import UNREADABLE, Session, SessionCursor
from kremap.log.entry import MAGIC
from kremap.storage.cache import Cache
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode
from kremap.wire.fetch import Fetched, FetchRequest, FetchResponse
from kremap.wire.primitives import TopicKey
from kremap.wire.walk import any_batch_begins_with_key

# The broker serves a connection one request at a time, and lanes may get news meanwhile.
_MIXED_WAIT_MS = 20
_NOTHING = FetchResponse([])


class Answers(NamedTuple):
    own: dict[SessionCursor, Fetched]
    has_errors: bool  # among its own
    relayed: FetchResponse


class Fetcher:
    def __init__(
        self, cluster: Cluster, upstream: Connection, view: View, rights: Rights, cache: Cache
    ) -> None:
        self.session = Session(self._end_wait)
        self._cluster = cluster
        self._upstream = upstream
        self._view = view
        self._rights = rights
        self._cache = cache
        self._waiter: asyncio.Future[None] | None = None
        self._is_ending = False

    def end(self) -> None:
        """The connection is ending, so no Fetch should wait."""
        self._is_ending = True
        self.session.notify()

    async def fetch(self, version: int, asked: FetchRequest) -> Answers:
        """For a request that the session has taken in. If a topic moves meanwhile, it starts over."""
        deadline = now() + asked.max_wait_ms / 1000
        while True:
            self.session.bind(await self._readable(await self._view.routes(self.session.topics)))
            if answers := await self._gather(version, asked, deadline):
                return answers

    async def _readable(self, routes: dict[TopicKey, Route]) -> dict[TopicKey, Route]:
        """A broker checks the right to read a topic before it looks whether that, or a partition, exists."""
        unproven = {
            key: route.stored_name
            for key, route in routes.items()
            if (isinstance(route, Remapped) or (isinstance(route, Refusal) and route.is_missing))
            and route.stored_name is not None
            and not self._rights.has(Right.READ, route.stored_name)
        }
        refused = await self._rights.refusals(Right.READ, set(unproven.values())) if unproven else {}
        for key, name in unproven.items():
            if name in refused:
                routes[key] = Refusal(refused[name].error, refused[name].message, routes[key].name)
        return routes

    async def _gather(self, version: int, asked: FetchRequest, deadline: float) -> Answers | None:
        session, errors = self.session, self._errors()
        passing = [cursor for cursor in session.unattached if cursor not in errors]
        has_lanes = any(cursor.log is not None for cursor in session.cursors())
        cannot_wait = any(each.error not in UNREADABLE for each in errors.values()) or not (
            has_lanes or passing
        )
        min_bytes, relayed = min(asked.min_bytes, asked.max_bytes), _NOTHING
        caught_up: dict[SessionCursor, Fetched] = {}  # no later pass looks at these, unless they get news
        while True:
            session.has_news = False
            lanes = FetchPass(session, asked, self._cluster, self._cache)
            await lanes.run(self._upstream, self._rights)
            result, left_ms = lanes.result, int((deadline - now()) * 1000)
            # Kafka, too, answers at once where a partition is read from an older segment.
            has_enough = result.available >= min_bytes or result.is_full() or result.is_replay
            is_done = has_enough or cannot_wait or result.has_errors or left_ms <= 0 or self._is_ending
            if passing:
                wait_ms = 0 if is_done else min(left_ms, _MIXED_WAIT_MS) if has_lanes else left_ms
                relayed = await self._relay(
                    version, asked, passing, result.size, min_bytes - result.available, wait_ms
                )
                is_done = is_done or not has_lanes or _is_worth_sending(relayed, min_bytes - result.available)
                if not is_done and (unreadable := self._unreadable(relayed)):  # else the broker may not wait
                    errors |= unreadable
                    passing, relayed = [each for each in passing if each not in errors], _NOTHING
            elif not is_done:
                await self._await_news(deadline - now())
            if self._has_moved():
                for cursor in session.cursors():  # the answers so far are dropped
                    cursor.wake()
                return None
            if is_done:
                lanes.account()
                lanes.read_ahead()
                return Answers(
                    caught_up | result.answers | errors, result.has_errors or bool(errors), relayed
                )
            caught_up.update([(cursor, result.answers[cursor]) for cursor in result.caught_up])

    def _has_moved(self) -> bool:
        return not all(
            isinstance(route, Refusal) or route.is_current for route in self.session.routes.values()
        )

    def _errors(self) -> dict[SessionCursor, Fetched]:
        errors = {}
        for cursor in self.session.unattached:
            route = self.session.routes[cursor.key]
            if not isinstance(route, PassThrough):
                error = (
                    route.partition_error
                    if isinstance(route, Refusal)
                    else ErrorCode.unknown_topic_or_partition
                )
                errors[cursor] = Fetched(cursor.lane, error)
        return errors

    def _unreadable(self, relayed: FetchResponse) -> dict[SessionCursor, Fetched]:
        topics = self.session.topics
        return {
            topics[key][row.partition]: row
            for key, rows in relayed.topics
            for row in rows
            if row.error in UNREADABLE
        }

    async def _relay(
        self,
        version: int,
        asked: FetchRequest,
        cursors: list[SessionCursor],
        size: int,
        min_bytes: int,
        wait_ms: int,
    ) -> FetchResponse:
        """Without a session of its own on the broker."""
        topics = list(grouped((cursor.key, cursor.wanted) for cursor in cursors).items())
        max_bytes = min(max(asked.max_bytes - size, 0), max(2 * self._cache.response_bytes, asked.min_bytes))
        request = FetchRequest(
            topics, wait_ms, max(min_bytes, 0), max_bytes, asked.read_committed, rack=asked.rack
        )
        response = await self._upstream.fetch(version, request)
        unattached, may_hold_entries = self.session.unattached, False
        for key, rows in response.topics:
            if served := [row for row in rows if row.records]:
                may_hold_entries = may_hold_entries or _may_hold_entries(self.session.routes[key], served)
            for cursor in [self.session.topics[key][row.partition] for row in served]:
                unattached[cursor] = unattached.pop(
                    cursor
                )  # last in the next request, as in a broker's session
        if (
            may_hold_entries
        ):  # the topic was registered, and another replica wrote before this one heard of it
            await self._view.catch_up()
        return response

    async def _await_news(self, seconds: float) -> None:
        if not self.session.has_news:
            loop = asyncio.get_running_loop()
            self._waiter, timer = loop.create_future(), loop.call_later(seconds, self._end_wait)
            try:
                await self._waiter
            finally:
                timer.cancel()

    def _end_wait(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


def _may_hold_entries(route: Route, rows: list[Fetched]) -> bool:
    """A broker may compress entries. No batch is inflated: that is suspected wherever a rule remaps."""
    if_compressed = isinstance(route, PassThrough) and route.has_rule
    return any(any_batch_begins_with_key(memoryview(row.records[0]), MAGIC, if_compressed) for row in rows)


def _is_worth_sending(response: FetchResponse, min_bytes: int) -> bool:
    rows = [fetched for _, rows in response.topics for fetched in rows if fetched.error not in UNREADABLE]
    if response.throttle_ms or any(row.error or row.diverging or row.preferred_replica >= 0 for row in rows):
        return True
    return sum(len(part) for row in rows for part in row.records) >= min_bytes
