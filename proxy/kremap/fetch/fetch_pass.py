"""One pass over the dirty lanes of a fetch session, which fills a response."""

import asyncio
from collections import deque
from collections.abc import Collection
from itertools import islice

from kremap.access.rights import Right, Rights
from kremap.control.routes import Remapped
from kremap.fetch.session import Session, SessionCursor
from kremap.pacing import rest
from kremap.storage.barriers import check_epoch, run_barriers
from kremap.storage.cache import Cache
from kremap.storage.cursors import FetchResult
from kremap.storage.lanes import Barrier, Fault, LaneLog
from kremap.telemetry import metrics
from kremap.upstream.cluster import Cluster
from kremap.upstream.connection import Connection
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import now
from kremap.wire.errors import ErrorCode
from kremap.wire.fetch import OPEN_SESSION, FetchRequest

_LOADS_AT_ONCE = 16
_SLICE_LANES = 4096
_START_SECONDS = 0.1  # for earliest offsets, which a response tells and no client needs
_LOADING_SECONDS = 0.25  # after this, what is at hand goes out without the lanes that are still missing

Lanes = dict[LaneLog, Collection[SessionCursor]]
_Line = deque[tuple[LaneLog, Collection[SessionCursor]]]


class FetchPass:
    def __init__(self, session: Session, request: FetchRequest, cluster: Cluster, cache: Cache) -> None:
        """Small responses keep a replay's blocks in the cache, and let the client work meanwhile."""
        enough = cache.response_bytes
        max_bytes = min(request.max_bytes, max(2 * enough, request.min_bytes))
        self.result = FetchResult(
            request.read_committed, min(max_bytes, max(enough, request.min_bytes)), max_bytes
        )
        self._session = session
        self._request = request
        self._cluster = cluster
        self._cache = cache

    async def run(self, upstream: Connection, rights: Rights | None) -> None:
        """Without `rights`, the caller checks them for the lanes that were answered."""
        lanes, result = await self._admit(upstream, rights), self.result
        result.client_id = upstream.client_id
        if self._client_chooses_order():
            lanes = self._in_request_order(lanes)
        if self._session.starved is not None:
            lanes = _starved_first(lanes, self._session.starved)
        line, began = deque(lanes.items()), now()
        missing = await self._serve(line, {})
        while missing and not result.is_full() and not (result.size and now() - began > _LOADING_SECONDS):
            chosen = dict(islice(missing.items(), self._loads_that_fit(missing)))
            held = result.size + sum([log.load_bytes(len(cursors)) for log, cursors in chosen.items()])
            self._cache.loading += held
            try:
                loaded = await asyncio.gather(*[log.load(cursors, result) for log, cursors in chosen.items()])
            finally:
                self._cache.loading -= held
            line.extendleft(reversed(missing.items()))
            missing = await self._serve(line, dict(zip(chosen, loaded, strict=True)))
            if result.throttle_ms:
                return

    def account(self) -> None:
        """The answers are going out."""
        first_served, starved = 0, self.result.passed_over
        if starved is None and not self._client_chooses_order():
            starved = self.result.crowded_out
        self._session.starved = None if starved is None else (starved.log, starved.lane)
        for cursor, traffic, portion in self.result.served:
            self._session.put_last(cursor)
            traffic.count(portion.records, portion.payload)
            first_served += portion.unserved
            portion.note_served()
        if lanes := len(self.result.served):
            metrics.cache_hits.value += self.result.cache_hits
            metrics.wanted_bytes.value += first_served
            metrics.partitions_remapped.value += lanes
            metrics.offsets_translated.value += lanes

    def read_ahead(self) -> None:
        """While the client works on this response, loads the blocks for the next two.

        A response ends only past its limit, so blocks for one would leave it waiting for its last.
        """
        room = 2 * self.result.enough_bytes if self.result.is_replay else 0
        smallest = room // _LOADS_AT_ONCE
        for log, cursors in self._session.dirty.items():
            if room <= 0:
                break
            room -= max(log.load_bytes(len(cursors)), smallest)
            log.read_ahead(cursors, self.result.client_id)

    def _loads_that_fit(self, missing: Lanes) -> int:
        log, cursors = next(iter(missing.items()))
        room = min(self.result.enough_bytes - self.result.size, self._cache.response_bytes)
        return min(max(room // log.load_bytes(len(cursors)), 0) + 1, _LOADS_AT_ONCE)

    async def _admit(self, upstream: Connection, rights: Rights | None) -> Lanes:
        """Answers the lanes that this client can't read here and now, and returns the others."""
        session = self._session
        names = [
            route.stored_name
            for route in (session.routes.values() if rights else ())
            if isinstance(route, Remapped)
        ]
        refused = await rights.refusals(Right.READ, names) if rights else {}
        lanes: Lanes = dict(session.dirty)
        faults: dict[LaneLog, Fault] = {}
        for cursor in session.cursors() if refused else ():
            if cursor.log is not None and (
                fault := refused.get(session.routes[cursor.key].stored_name or "")
            ):
                cursor.wake()
                self.result.fail(cursor, fault.error)
        if doubtful := self._doubtful(lanes, faults):
            faults |= self._note(await run_barriers(self._cluster, upstream, doubtful))
            if starts := list(filter(None, [log.start_finding() for log in doubtful])):
                await asyncio.wait(starts, timeout=_START_SECONDS)
            for log in lanes.keys() - faults.keys():
                if (
                    session.barrier_of(log) is None
                ):  # it was interrupted meanwhile: the next pass runs another
                    del lanes[log]
                    session.notify()
        for log, fault in faults.items():
            for cursor in lanes.pop(log):
                self.result.fail(cursor, fault.error, fault.leader)
        return lanes

    def _note(self, results: dict[LaneLog, Barrier | Fault]) -> dict[LaneLog, Fault]:
        """Keeps the barriers that were passed, and returns the faults."""
        earlier = {
            log: each for log, each in self._session.barriers.items() if log.in_use and log not in results
        }
        self._session.barriers = earlier | {
            log: each for log, each in results.items() if isinstance(each, Barrier)
        }
        return {log: each for log, each in results.items() if isinstance(each, Fault)}

    def _client_chooses_order(self) -> bool:
        """One does that names every partition, and limits the response itself."""
        request = self._request
        return request.session_epoch <= OPEN_SESSION and request.max_bytes <= self.result.enough_bytes

    def _in_request_order(self, lanes: Lanes) -> Lanes:
        topics = self._session.topics
        listed = (topics[key][wanted.partition] for key, rows in self._request.topics for wanted in rows)
        dirty = {cursor for cursors in lanes.values() for cursor in cursors}
        pairs = [(each.log, each) for each in dict.fromkeys(listed) if each in dirty and each.log is not None]
        return dict(
            grouped(sorted(pairs, key=lambda pair: pair[1].wanted.offset >= pair[0].bounds(pair[1].lane).end))
        )

    def _doubtful(self, lanes: Lanes, faults: dict[LaneLog, Fault]) -> list[LaneLog]:
        return [log for log, cursors in lanes.items() if log not in faults and self._in_doubt(log, cursors)]

    def _in_doubt(self, log: LaneLog, cursors: Collection[SessionCursor]) -> bool:
        """Whether the client may know more than the ledger does."""
        if (barrier := self._session.barrier_of(log)) is None:
            return True
        if self._session.checked.get(log) == barrier.generation:
            return False
        epoch = barrier.leader_epoch
        for cursor in cursors:  # as a loop, it compiles to far less
            if cursor.wanted.leader_epoch > epoch:
                return True
        if log.is_behind(cursors):
            return True
        self._session.checked[log] = barrier.generation
        return False

    async def _serve(self, line: _Line, loaded: dict[LaneLog, object]) -> Lanes:
        """Answers the lanes that it can from memory, and returns those whose next batch is not there."""
        missing: Lanes = {}
        while self._serve_slice(line, loaded, missing):
            await rest()
        return missing

    def _serve_slice(self, line: _Line, loaded: dict[LaneLog, object], missing: Lanes) -> bool:
        """Returns whether another must follow.

        An incremental response needn't name every lane. So once it is full, or the missing blocks are as
        many as will be loaded at once, the rest stay in the line.
        """
        result, is_incremental, lanes = self.result, self._request.session_epoch > OPEN_SESSION, 0
        while line and not (
            is_incremental
            and (result.is_full() or (missing and len(missing) >= self._loads_that_fit(missing)))
        ):
            if lanes >= _SLICE_LANES:
                return True
            log, cursors = line.popleft()
            lanes += len(cursors)
            clean_before, readable = len(result.caught_up), self._readable(log, cursors)
            if readable and (unserved := log.read(readable, result, loaded.get(log))):
                missing[log] = unserved
            for cursor in result.caught_up[clean_before:]:
                self._session.mark_clean(cursor)
        return False

    def _readable(self, log: LaneLog, cursors: Collection[SessionCursor]) -> list[SessionCursor]:
        """Fails the others."""
        barrier, result, readable = self._session.barrier_of(log), self.result, []
        epoch = -1 if barrier is None else barrier.leader_epoch
        for cursor in cursors:
            if result.has_errors and cursor in result.answers and result.answers[cursor].error:
                continue
            if barrier is None:
                result.fail(cursor, ErrorCode.not_leader_or_follower)
            elif cursor.wanted.leader_epoch not in (epoch, -1) and (
                fault := check_epoch(self._cluster, log, barrier, cursor.wanted.leader_epoch)
            ):
                result.fail(cursor, fault.error, fault.leader)
            else:
                readable.append(cursor)
        return readable


def _starved_first(lanes: Lanes, starved: tuple[LaneLog, int]) -> Lanes:
    """Only a response's first batch may be of any size, and busy neighbours could keep that place."""
    log, lane = starved
    if log not in lanes:
        return lanes
    ordered: Lanes = {log: sorted(lanes[log], key=lambda cursor: cursor.lane != lane)}
    return ordered | {other: cursors for other, cursors in lanes.items() if other is not log}
