"""Takes one client connection's batches into the log.

The writer works in rounds. A round plans one physical batch per physical partition from all that is
waiting, sends them as one Produce on the client's own connection, and then waits for the ledger. Only what
the ledger shows is acknowledged: the broker also acknowledges a batch that it dropped because another
replica wrote other data under the same sequence number. Such a *lost swap* is planned again.
"""

import asyncio

from kremap.access.gate import Fault, Gate
from kremap.log.judge import Plan, Verdict, Write
from kremap.log.producers import sequence_after
from kremap.log.stalls import Stalls
from kremap.produce.flights import Departure, Flight, flight_for, in_need_of_barrier, plan_round, settle_shown
from kremap.produce.queues import TIMED_OUT, Queue, Submission, drop_empty, enqueue
from kremap.storage.cache import Cache
from kremap.storage.packed import Partition
from kremap.upstream import requests
from kremap.upstream.tasks import spawn
from kremap.wire.api import Api
from kremap.wire.batch import TRANSACTIONAL, Stamp
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.produce import Outcome

_SEQUENCE_ERRORS = (
    ErrorCode.out_of_order_sequence_number,
    ErrorCode.duplicate_sequence_number,
    ErrorCode.unknown_producer_id,
)
_CONTENT_ERRORS = (
    ErrorCode.message_too_large,
    ErrorCode.record_list_too_large,
    ErrorCode.invalid_timestamp,
    ErrorCode.invalid_record,
    ErrorCode.corrupt_message,
)
_TOO_EARLY = Verdict(ErrorCode.not_enough_replicas, message="an earlier batch may still be on its way")
_RESYNC_PAUSE_SECONDS = 0.05
_BYTES_PER_BATCH = 1500  # roughly what Python needs for one that waits, beside its frame


class Writer:
    def __init__(self, gate: Gate, cache: Cache, stalls: Stalls) -> None:
        self._gate = gate
        self._cache = cache
        self._stalls = stalls
        self._queues: dict[Partition, Queue] = {}
        self._task: asyncio.Task[None] | None = None

    def submit(self, submission: Submission) -> None:
        held = len(submission.writes) * _BYTES_PER_BATCH
        self._cache.hold(held)
        submission.done.add_done_callback(lambda _: self._cache.hold(-held))
        enqueue(self._queues, submission, self._stalls)
        if self._task is None or self._task.done():
            self._task = spawn(self._run())

    def abandon_transactions(self) -> None:
        """The client is gone, and may end its transaction: a batch must not land after that."""
        for submission in self._submissions():
            if submission.transaction:
                submission.deadline = 0

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        for submission in self._submissions():
            submission.done.cancel()

    def _submissions(self) -> set[Submission]:
        return {submission for queue in self._queues.values() for submission in queue.writes.values()}

    async def _run(self) -> None:
        try:
            while waiting := drop_empty(self._queues):
                await self._round(waiting)
        except Exception as error:
            for submission in self._submissions():
                if not submission.done.done():
                    submission.done.set_exception(error)
                    submission.done.exception()
            self._queues = {}

    async def _round(self, queues: list[Queue]) -> None:
        if behind := in_need_of_barrier(queues, self._gate):
            await self._run_barriers(behind)
        flights, unready = plan_round(queues, self._gate)
        for queue, plan in unready:
            try:
                if plan.settled:
                    await self._answer_from_ledger(queue, plan)
                if plan.merged and plan.stamp == queue.lost_with:
                    flights += await self._resync(queue, plan.stamp)
                elif plan.merged:
                    flights.append(flight_for(queue, plan))
            except KafkaError as error:
                queue.fail(list(queue.writes), Fault(error.code, error.message))
        if (departure := Departure(flights)).flights:
            await self._fly(departure)

    async def _run_barriers(self, queues: list[Queue]) -> None:
        waiting = [write for queue in queues for write in queue.writes]
        faults = await self._gate.barrier([queue.partition for queue in queues])
        for write in waiting:
            write.after_barrier = True
        for queue in queues:
            queue.needs_barrier = False
            if fault := faults.get(queue.partition):
                queue.fail(list(queue.writes), fault)

    async def _answer_from_ledger(self, queue: Queue, plan: Plan) -> None:
        fault = await self._gate.prove_write(queue.partition.topic)
        for write, verdict in plan.settled:
            if fault:
                queue.settle(write, Verdict(fault.error))
            elif verdict.error == ErrorCode.out_of_order_sequence_number and self._may_be_early(queue, write):
                queue.settle(write, _TOO_EARLY)
            else:
                queue.settle(write, verdict)

    def _may_be_early(self, queue: Queue, write: Write) -> bool:
        """librdkafka can send a new leader the next batch while it takes one back from the old leader.

        A sequence error would make it double records, so the gap must be there a second time.
        """
        has_come_back = self._stalls.has_come_back(write.topic, write.lane, write.header)
        return queue.partition.has_new_leader and not has_come_back

    async def _resync(self, queue: Queue, stamp: Stamp) -> list[Flight]:
        """The swap was lost, and a barrier has shown no rival: the ledger pruned this producer, or lags.

        A waypoint at the sequence number that the broker expects holds no data, so it is always safe. Once
        it has landed, the ledger knows the number.
        """
        partition, queue.lost_with = queue.partition, None
        known = await requests.producer_state(self._gate.cluster, partition.place, stamp.producer_id)
        if known and known.producer_epoch >= stamp.epoch:
            sequence = sequence_after(known.last_sequence, 1)
            actual = stamp._replace(epoch=known.producer_epoch, sequence=sequence)
            if actual != stamp and (actual.epoch == stamp.epoch or not stamp.attributes & TRANSACTIONAL):
                waypoint = partition.waypoint(queue.head().header.max_timestamp)
                return [Flight(queue, queue.writes[queue.head()], actual, [], [waypoint])]
        await asyncio.sleep(_RESYNC_PAUSE_SECONDS)
        return []

    async def _fly(self, departure: Departure) -> None:
        upstream = self._gate.upstream
        version = departure.transaction[1] if departure.transaction else upstream.best_version(Api.PRODUCE)
        try:
            response = await upstream.produce(version, departure.take_off(version))
            self._gate.cluster.learn_brokers(response.endpoints)
            answered = iter(departure.outcomes(version, response, self._gate))
            while unsettled := settle_shown(answered):
                flight, outcome = unsettled
                if outcome.error:
                    await self._refused(flight, outcome)
                else:
                    await self._read_back(flight, outcome, departure.deadline)
        finally:
            departure.end()

    async def _read_back(self, flight: Flight, outcome: Outcome, deadline: float) -> None:
        try:
            await flight.queue.partition.reach(outcome.base_offset + 1, deadline)
        except KafkaError:
            flight.queue.fail(flight.writes or [flight.queue.head()], TIMED_OUT)
        else:
            flight.settle(outcome)

    async def _refused(self, flight: Flight, outcome: Outcome) -> None:
        queue, partition, error = flight.queue, flight.queue.partition, outcome.error
        is_plain = not flight.stamp.attributes & TRANSACTIONAL
        writes = flight.writes or [queue.head()]
        was_shared = not writes[0].alone and (len(flight.records) > 1 or not flight.writes)
        if error in _SEQUENCE_ERRORS or (error == ErrorCode.invalid_producer_epoch and is_plain):
            flight.lose_swap()
        elif error in _CONTENT_ERRORS and was_shared:
            for write in writes:
                write.alone = True
            await partition.topic.read_settings()
        elif error in (ErrorCode.unknown_topic_id, ErrorCode.inconsistent_topic_id):
            partition.topic.retire()
            queue.fail(list(queue.writes), Fault(ErrorCode.unknown_topic_or_partition))
        else:
            if error == ErrorCode.not_leader_or_follower:
                self._gate.shut(partition)
            queue.fail(writes, Fault(error, outcome.message, outcome.leader))
