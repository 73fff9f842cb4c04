"""Drives one connection's fetches: passes over its lanes, the relay of other partitions, and the wait."""

import asyncio
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from kremap.access.rights import Right, Rights
from kremap.access.view import View
from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.fetch.fetch_pass import FetchPass
from kremap.fetch.relay import BRIEF_WAIT_MS, STANDING_WAIT_MS, Question, Relay, is_urgent
from kremap.fetch.session import UNREADABLE, Session, SessionCursor
from kremap.log.entry import MAGIC
from kremap.storage.cache import Cache
from kremap.storage.cursors import FetchResult
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode
from kremap.wire.fetch import NO_SESSION, Fetched, FetchRequest, FetchResponse
from kremap.wire.primitives import TopicKey, size_of
from kremap.wire.walk import any_batch_begins_with_key

WIDE_PARTITIONS = 2000  # a request that names more takes milliseconds

_PAUSE_MS_PER_PARTITION = 0.03
_TRICKLE_BYTES = 256 * 1024
_RIGHTS_AHEAD_SECONDS = 2 * STANDING_WAIT_MS / 1000
_FEW_TOPICS = 50
_BOUND_SECONDS_PER_TOPIC = 0.01
_NOTHING = FetchResponse([])


class Answers(NamedTuple):
    own: dict[SessionCursor, Fetched]
    has_errors: bool  # among its own
    relayed: FetchResponse
    throttle_ms: int  # of a replay


class Fetcher:
    def __init__(
        self, cluster: Cluster, upstream: Connection, view: View, rights: Rights, cache: Cache
    ) -> None:
        self.session = Session(self._end_wait)
        self.relay = Relay(upstream, self._end_wait)
        self._cluster = cluster
        self._upstream = upstream
        self._view = view
        self._rights = rights
        self._cache = cache
        self._waiter: asyncio.Future[None] | None = None
        self._is_ending = False
        self._muted_until = 0.0
        self._bound_until, self._changes = 0.0, 0

    def end(self) -> None:
        """The connection is ending, so no Fetch should wait."""
        self._is_ending = True
        self.session.notify()

    async def fetch(self, version: int, asked: FetchRequest) -> Answers:
        """For a request that the session has taken in. If a topic moves meanwhile, it starts over."""
        while now() < self._muted_until and not self._is_ending:  # as a broker does to a client it throttles
            self.session.has_news = False
            await self._await_news(self._muted_until - now())
        deadline = now() + asked.max_wait_ms / 1000
        while True:
            if not self._is_bound():
                await self._bind()
            if answers := await self._gather(version, asked, deadline):
                self._muted_until = now() + max(answers.throttle_ms, _pause_ms(asked, answers)) / 1000
                return answers

    def _is_bound(self) -> bool:
        """A session of very many topics is looked through only now and then, or when something has changed.

        Each topic's route and right are still checked before any news of it goes out.
        """
        session, view = self.session, self._view
        return (
            now() < self._bound_until
            and view.changes == self._changes
            and view.is_leased
            and not session.unattached
        )

    async def _bind(self) -> None:
        session, self._changes = self.session, self._view.changes
        routes = await self._readable(await self._view.routes(session.topics, is_screened=True))
        session.bind(routes)
        is_calm = len(routes) > _FEW_TOPICS and not any(
            isinstance(each, Refusal) or each.migration for each in routes.values()
        )
        self._bound_until = now() + len(routes) * _BOUND_SECONDS_PER_TOPIC if is_calm else 0

    async def _may_answer(self, answers: dict[SessionCursor, Fetched]) -> bool:
        keys = {cursor.key for cursor, fetched in answers.items() if cursor.would_be_news(fetched)}
        routes = [self.session.routes[key] for key in keys]
        names = [route.stored_name for route in routes if isinstance(route, Remapped)]
        return not await self._rights.refusals(Right.READ, names) and all(map(_is_current, routes))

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
            await lanes.run(self._upstream, None if self._bound_until else self._rights)
            result, left_ms = lanes.result, int((deadline - now()) * 1000)
            # Kafka, too, answers at once where a partition is read from an older segment.
            has_enough = result.available >= min_bytes or result.is_full() or result.is_replay
            is_done = has_enough or cannot_wait or result.has_errors or left_ms <= 0 or self._is_ending
            if passing:
                wanted = {cursor: cursor.wanted for cursor in passing}
                question = Question(version, asked.read_committed, asked.rack, asked.max_bytes, wanted)
                if is_done:
                    relayed = await self._relay_at_once(question, asked, result)
                else:
                    relayed, is_done = await self._relay_waiting(question, asked, result, deadline, has_lanes)
                if not is_done and (unreadable := self._unreadable(relayed)):  # else the broker may not wait
                    errors |= unreadable
                    passing, relayed = [each for each in passing if each not in errors], _NOTHING
            elif not is_done:
                await self._await_news(deadline - now())
            if is_done and _resets(result.answers.values() if result.has_errors else (), relayed):
                await self._view.confirm(session.routes.values())
            is_unproven = (
                is_done and self._bound_until and not await self._may_answer(caught_up | result.answers)
            )
            if is_unproven or self._has_moved():
                self._bound_until = 0
                for cursor in session.cursors():  # the answers so far are dropped
                    cursor.wake()
                return None
            if is_done:
                lanes.account()
                lanes.read_ahead()
                return Answers(
                    caught_up | result.answers | errors,
                    result.has_errors or bool(errors),
                    relayed,
                    result.throttle_ms,
                )
            caught_up.update([(cursor, result.answers[cursor]) for cursor in result.caught_up])

    def _has_moved(self) -> bool:
        if self._bound_until and self._view.changes == self._changes:
            return False
        return not all(map(_is_current, self.session.routes.values()))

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
                errors[cursor] = Fetched(cursor.wanted.partition, error)
        return errors

    def _unreadable(self, relayed: FetchResponse) -> dict[SessionCursor, Fetched]:
        topics = self.session.topics
        return {
            topics[key][row.partition]: row
            for key, rows in relayed.topics
            for row in rows
            if row.error in UNREADABLE
        }

    async def _relay_at_once(
        self, question: Question, asked: FetchRequest, lanes: FetchResult
    ) -> FetchResponse:
        """What the lanes have goes out without waiting for a standing Fetch."""
        is_pressing = lanes.size or lanes.has_errors or self._is_ending
        if is_pressing and self.relay.is_standing and (quiet := self.relay.quiet_answer(question)):
            return quiet
        await self.relay.make_way()
        return await self._ask(question, asked, lanes, 0)

    async def _relay_waiting(
        self, question: Question, asked: FetchRequest, lanes: FetchResult, deadline: float, has_lanes: bool
    ) -> tuple[FetchResponse, bool]:
        """The broker's answer, and whether the client gets that now. If not, the lanes have a pass first."""
        relay, missing = self.relay, _missing_bytes(asked, lanes)
        if relay.is_standing:
            stands = relay.quiet_answer(question) is not None
        else:
            stands = has_lanes and relay.may_stand(question) and await self._renew_rights()
        if not stands:
            await relay.make_way()
            left_ms = max(int((deadline - now()) * 1000), 0)
            answer = await self._ask(
                question, asked, lanes, min(left_ms, BRIEF_WAIT_MS) if has_lanes else left_ms
            )
            return answer, not has_lanes or _is_worth_sending(answer, missing)
        if self.session.has_news:
            return _NOTHING, False
        relay.stand(question, self._room(asked, 0), _ms_until(deadline))
        try:
            await self._await_news(None)
        finally:
            taken = relay.take()
        if taken is None or lanes.size:  # a standing Fetch leaves no room for the lanes' records
            return _NOTHING, False
        await self._note_served(taken)
        return taken, _is_worth_sending(taken, missing) or (now() >= deadline and not self.session.has_news)

    async def _renew_rights(self) -> bool:
        """Early, since a probe behind a standing Fetch would hold the lanes up. Returns whether all hold."""
        topics = [route.stored_name for route in self.session.routes.values() if isinstance(route, Remapped)]
        return not await self._rights.refusals(Right.READ, topics, ahead=_RIGHTS_AHEAD_SECONDS)

    def _room(self, asked: FetchRequest, taken: int) -> int:
        return min(max(asked.max_bytes - taken, 0), max(2 * self._cache.response_bytes, asked.min_bytes))

    async def _ask(
        self, question: Question, asked: FetchRequest, lanes: FetchResult, wait_ms: int
    ) -> FetchResponse:
        room, missing = self._room(asked, lanes.size), _missing_bytes(asked, lanes)
        response = await self.relay.ask(question, room, missing, wait_ms)
        await self._note_served(response)
        return response

    async def _note_served(self, response: FetchResponse) -> None:
        """Those that had records come last in the next request, as in a broker's session."""
        unattached, may_hold_entries = self.session.unattached, False
        for key, rows in response.topics:
            if served := [row for row in rows if row.records]:
                may_hold_entries = may_hold_entries or _may_hold_entries(self.session.routes[key], served)
            for cursor in [self.session.topics[key][row.partition] for row in served]:
                unattached[cursor] = unattached.pop(cursor)
        if may_hold_entries:  # another replica registered the topic, and wrote before this one heard of it
            await self._view.catch_up()

    async def _await_news(self, seconds: float | None) -> None:
        if not self.session.has_news:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = None if seconds is None else loop.call_later(seconds, self._end_wait)
            try:
                await self._waiter
            finally:
                if timer:
                    timer.cancel()

    def _end_wait(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


def _pause_ms(asked: FetchRequest, answers: Answers) -> float:
    """A client with no session names all its partitions in each Fetch. At the tail of thousands, it would ask
    without end for a few records each time, and leave little of the event loop to anyone else.
    """
    width = sum([len(rows) for _, rows in asked.topics]) if asked.session_epoch == NO_SESSION else 0
    if width <= WIDE_PARTITIONS:
        return 0
    rows = chain(answers.own.values(), *[its for _, its in answers.relayed.topics])
    is_trickle = 0 < sum([size_of(row.records) for row in rows if row.records]) < _TRICKLE_BYTES
    return min(width * _PAUSE_MS_PER_PARTITION, asked.max_wait_ms) if is_trickle else 0


def _is_current(route: Route) -> bool:
    return isinstance(route, Refusal) or route.is_current


def _missing_bytes(asked: FetchRequest, lanes: FetchResult) -> int:
    return min(asked.min_bytes, asked.max_bytes) - lanes.available


def _ms_until(deadline: float) -> int:
    """Rounded up, and the broker's clock counts whole milliseconds too."""
    return max(int((deadline - now()) * 1000) + 2, 0)


def _resets(own: Iterable[Fetched], relayed: FetchResponse) -> bool:
    """Whether a consumer would give up its position. That may be one in a copy that has taken over."""
    rows = [*own, *(row for _, its in relayed.topics for row in its)]
    return any(row.error == ErrorCode.offset_out_of_range or row.diverging for row in rows)


def _may_hold_entries(route: Route, rows: list[Fetched]) -> bool:
    """A broker may compress entries. No batch is inflated: that is suspected wherever a rule remaps."""
    if_compressed = isinstance(route, PassThrough) and route.has_rule
    return any(any_batch_begins_with_key(memoryview(row.records[0]), MAGIC, if_compressed) for row in rows)


def _is_worth_sending(response: FetchResponse, min_bytes: int) -> bool:
    rows = [fetched for _, rows in response.topics for fetched in rows if fetched.error not in UNREADABLE]
    if response.throttle_ms or any(map(is_urgent, rows)):
        return True
    return sum(len(part) for row in rows for part in row.records) >= min_bytes
