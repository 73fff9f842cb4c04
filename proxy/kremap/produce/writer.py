"""Drives one connection's produce machine, on the client's own broker connection."""

import asyncio
from collections.abc import Sequence

from kremap.access.rights import Right, Rights
from kremap.log.producers import sequence_after
from kremap.log.stalls import Stalls
from kremap.produce.actions import (
    Action,
    AwaitPosition,
    BackOff,
    CheckPermission,
    DescribeProducer,
    ReadSettings,
    RunBarriers,
    Send,
)
from kremap.produce.machine import ProduceMachine
from kremap.produce.queue import Queue
from kremap.produce.submission import Submission
from kremap.storage.barriers import run_barriers
from kremap.storage.cache import Cache
from kremap.storage.lanes import Fault
from kremap.telemetry import metrics
from kremap.upstream import client_ids, requests
from kremap.upstream.connection import Connection
from kremap.upstream.express import FAR_SECONDS
from kremap.upstream.tailer import Tailer
from kremap.upstream.tasks import now, spawn
from kremap.wire.api import Api
from kremap.wire.batch import TRANSACTIONAL, Stamp
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.primitives import Buffer, size_of
from kremap.wire.produce import FIRST_WITH_TOPIC_IDS, Outcome, ProduceRequest

_BACK_OFF_SECONDS = 0.05
_BACK_OFFS = 20
_ROUNDS_AT_ONCE = 5  # as many as a producer has requests in flight
_LAST_EPOCH = 2**15 - 2
_BYTES_PER_BATCH = 1500  # roughly what Python needs for one that waits, beside its frame


class Writer:
    def __init__(
        self, tailer: Tailer, upstream: Connection, rights: Rights, cache: Cache, stalls: Stalls
    ) -> None:
        self._machine = ProduceMachine(stalls)
        self._tailer, self._cluster = tailer, tailer.cluster
        self._upstream = upstream
        self._second: Connection | None = None
        self._dialling = asyncio.Lock()
        self._rights = rights
        self._cache = cache
        self._waiting: dict[Submission, asyncio.Future[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # each drives one round after another
        self._is_starting = False  # one of them has yet to run, and will take all that waits by then

    def submit(self, submission: Submission) -> asyncio.Future[None]:
        """The future is done once all the submission's outcomes are filled in."""
        self._cache.buffers.hold(len(submission.writes) * _BYTES_PER_BATCH)
        done = self._waiting[submission] = asyncio.Future()
        self._machine.submit(submission)
        self._add_driver()
        return done

    def abandon_resendable(self) -> None:
        self._machine.abandon_resendable()

    def close(self) -> None:
        if self._second:
            self._second.close()
        for done in self._stop():
            done.cancel()

    def _stop(self) -> list[asyncio.Future[None]]:
        while self._tasks:
            self._tasks.pop().cancel()
        self._is_starting = False
        self._machine.stop()
        self._machine.finished.clear()
        return [done for done in map(self._release, list(self._waiting)) if not done.done()]

    def _release(self, submission: Submission) -> asyncio.Future[None]:
        self._cache.buffers.hold(-len(submission.writes) * _BYTES_PER_BATCH)
        return self._waiting.pop(submission)

    def _has_room(self) -> bool:
        """What is sent can't be called back. So while the broker is slow, batches wait here."""
        links = filter(None, (self._upstream, self._second))
        return not self._tasks or (
            len(self._tasks) < _ROUNDS_AT_ONCE
            and not any(each.throttle_ms or each.is_overdue for each in links)
        )

    def _add_driver(self) -> None:
        if not self._is_starting and self._machine.can_begin() and self._has_room():
            self._is_starting = True
            self._tasks.add(spawn(self._drive()))

    async def _drive(self) -> None:
        machine, self._is_starting = self._machine, False
        try:
            while (begun := machine.begin_round(now())) is not None:
                while (action := machine.next_action(begun)) is not None:
                    self._report()
                    self._add_driver()
                    await self._carry_out(action)
            self._report()
        except Exception as error:  # the connection is closed, so the client knows that all is in doubt
            for done in self._stop():
                done.set_exception(error)
                done.exception()
        finally:
            self._tasks.discard(asyncio.current_task())

    def _report(self) -> None:
        machine = self._machine
        for submission in machine.finished:
            if not (done := self._release(submission)).done():
                done.set_result(None)
        machine.finished.clear()
        metrics.lost_swaps.value += machine.lost_swaps
        machine.lost_swaps = 0

    async def _carry_out(self, action: Action) -> None:
        if isinstance(action, Send):
            await self._send(action)
        elif isinstance(action, AwaitPosition):
            try:
                await action.queue.log.reach(action.position, action.deadline)
            except KafkaError:
                self._machine.position_missed(action.queue)
        elif isinstance(action, RunBarriers):
            logs = [queue.log for queue in action.queues]
            for log in [log for log in logs if log.halt]:
                await log.recover(self._upstream)
            self._machine.barriers_ran(action, await run_barriers(self._cluster, self._upstream, logs))
        else:
            try:
                await self._prepare(action)
            except KafkaError as error:
                self._machine.failed(action.queue, Fault(error.code, error.message))

    async def _prepare(self, action: CheckPermission | DescribeProducer | BackOff | ReadSettings) -> None:
        queue, place = action.queue, action.queue.log.place
        if isinstance(action, CheckPermission):
            refusals = await self._rights.refusals(Right.WRITE, [place.topic])
            self._machine.permission_checked(queue, refusals.get(place.topic))
        elif isinstance(action, DescribeProducer):
            self._machine.producer_described(queue, await self._next_of(queue, action.producer_id))
        else:
            await (
                asyncio.sleep(_BACK_OFF_SECONDS)
                if isinstance(action, BackOff)
                else queue.topic.read_settings()
            )
            self._machine.resumed(queue)

    async def _next_of(self, queue: Queue, producer_id: int) -> tuple[int, int] | None:
        """The epoch and sequence number that the broker will take of a producer that the ledger forgot.

        Where the broker can't be asked, a later epoch will do, since that starts at 0. In a transaction only
        the client may take one, and a sequence error makes it abort and do so.
        """
        if Api.DESCRIBE_PRODUCERS in self._upstream.versions:
            known = await requests.producer_state(self._cluster, queue.log.place, producer_id)
            return (known.producer_epoch, sequence_after(known.last_sequence, 1)) if known else None
        lost = queue.lost_with
        assert lost is not None
        queue.guesses += 1
        later = queue.guesses - _BACK_OFFS * queue.log.is_pool
        if _may_guess(queue, lost) and later > 0 and lost.epoch + later <= _LAST_EPOCH:
            return lost.epoch + later, 0
        if queue.guesses > _BACK_OFFS:  # before that, a rival's batch may only be waiting for its replicas
            queue.lost_with, queue.guesses = None, 0
            raise KafkaError(ErrorCode.out_of_order_sequence_number, "kremap has forgotten this producer")
        return None

    async def _send(self, action: Send) -> None:
        """The client has no right to a pool. So that gets a second connection, with only the client's id."""
        pooled = (
            [queue for queue in action.queues if queue.log.is_pool] if self._upstream.is_clients_own else []
        )
        own = [queue for queue in action.queues if not queue.log.is_pool] if pooled else action.queues
        if own:
            await self._send_via(self._upstream, action._replace(queues=own))
        if pooled:
            async with self._dialling:
                if self._second is None or not self._second.is_open:
                    self._second = await self._cluster.dial_again(self._upstream)
            self._second.client_id = client_ids.on_behalf_of(self._upstream.client_id)
            await self._send_via(self._second, action._replace(queues=pooled))

    async def _send_via(self, via: Connection, action: Send) -> None:
        transactional_id, version = action.transaction or (None, via.best_version(Api.PRODUCE))
        request = ProduceRequest(transactional_id, -1, max(int((action.deadline - now()) * 1000), 1), [])
        by_topic: dict[str, list[tuple[int, Sequence[Buffer]]]] = {}  # by name, as hashing an id is slow
        for queue in action.queues:
            place, batch = queue.log.place, queue.batch
            assert batch is not None
            if (rows := by_topic.get(place.topic)) is None:
                rows = by_topic[place.topic] = []
                request.topics.append((place.key(by_id=version >= FIRST_WITH_TOPIC_IDS), rows))
            rows.append((place.partition, batch.encode()))
        if via.round_trip >= FAR_SECONDS:
            size = sum([size_of(parts) for rows in by_topic.values() for _, parts in rows])
            self._tailer.expect([queue.log for queue in action.queues], size, via.round_trip)
        response = await via.produce(version, request)
        self._cluster.learn_brokers(response.endpoints)
        answers = dict(response.topics)
        outcomes: dict[str, dict[int, Outcome]] = {}
        for name, (key, _) in zip(by_topic, request.topics, strict=True):
            outcomes[name] = {outcome.partition: outcome for outcome in answers[key]}
            if [outcome for outcome in answers[key] if not outcome.error]:
                self._rights.note(Right.WRITE, name)
        places = [queue.log.place for queue in action.queues]
        self._machine.answered(
            action, [outcomes[each.topic][each.partition] for each in places], response.throttle_ms
        )


def _may_guess(queue: Queue, lost: Stamp) -> bool:
    """In a pool, a later epoch for a producer that the ledger knows might fence another tenant."""
    might_fence = queue.log.is_pool and not queue.log.appender.has_forgotten(lost.producer_id)
    return not (lost.attributes & TRANSACTIONAL or might_fence)
