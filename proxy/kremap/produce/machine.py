"""The write path of one client connection, as a state machine: events in, actions out, no I/O and no clock.

It works in rounds, several at a time. A round takes the queues that are in no other, plans one physical
batch for each, and sends those as one Produce. A queue leaves it once that batch is settled. So the swap has
what it needs: one batch in flight for each producer and physical partition.

Only what the ledger shows is acknowledged: the broker also acknowledges a batch that it dropped because
another replica wrote other data under the same sequence number. Such a *lost swap* is planned again.

For each round that `begin_round` gives, the driver calls `next_action`, carries that out, reports the result,
and repeats.
"""

from collections import deque
from collections.abc import Mapping

from kremap.log.appender import PhysicalBatch
from kremap.log.judge import Plan, Verdict, Write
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
from kremap.produce.queue import Queue, State
from kremap.produce.submission import Submission, Topic
from kremap.storage.lanes import Barrier, Fault, LaneLog
from kremap.wire.batch import TRANSACTIONAL, Stamp
from kremap.wire.errors import ErrorCode
from kremap.wire.produce import Outcome

_ROUND_WRITES = 8192  # a round with so many takes no further queue, as others wait while it is planned

_TIMED_OUT = Fault(ErrorCode.request_timed_out, "the log didn't show the batch in time")
_MOVED = Fault(ErrorCode.not_leader_or_follower, "the topic has moved, or is gone")
_TOO_EARLY = Verdict(ErrorCode.not_enough_replicas, message="an earlier batch may still be on its way")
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


class Round:
    def __init__(self) -> None:
        self.agenda: deque[Queue] = deque()  # its queues
        self.send: Send | None = None  # until the driver has taken it
        self.deadline = 0.0  # of that


class ProduceMachine:
    def __init__(self, stalls: Stalls) -> None:
        self.finished: list[Submission] = []  # all their outcomes are filled in; the driver takes them out
        self.lost_swaps = 0  # likewise
        self._stalls = stalls
        self._queues: dict[LaneLog, Queue] = {}
        self._free: dict[Queue, None] = {}  # those in no round, which are ready; the longest waiting first
        self._passed: dict[LaneLog, int] = {}  # each log's generation at its last barrier
        self._topics: dict[str, Topic] = {}  # of the writes since the queues were last empty
        self._has_moved = False  # one of those, so a partition's batches may be in two queues
        self._current: Topic | None = None  # the last that was found to be so, while this round began

    def submit(self, submission: Submission) -> None:
        if not self._queues:
            self._topics = {}
        last = None
        for topic, log, write in submission.writes:
            if topic is not last:
                self._has_moved |= self._topics.get(write.topic, topic) is not topic
                last = self._topics[write.topic] = topic
            if (queue := self._queues.get(log)) is None:
                queue = self._queues[log] = Queue(topic, log)
                self._free[queue] = None
            if queue.topic is not topic:
                queue.topic = queue.topics[write.topic] = topic
            queue.writes[write] = submission

    def can_begin(self) -> bool:
        """After a move, the old home's batches are settled first, so that none is overtaken."""
        return bool(self._free) and (not self._has_moved or len(self._free) == len(self._queues))

    def begin_round(self, moment: float) -> Round | None:
        if not self.can_begin():
            return None
        self._current = None
        for queue in list(self._free) if self._has_moved else ():
            self._tidy(queue, moment)
        self._has_moved, begun = False, Round()
        while self._free and not begun.agenda:
            self._fill(begun, moment)
        return begun if begun.agenda else None

    def next_action(self, within: Round) -> Action | None:
        """None once the round has ended."""
        agenda, send, within.send = within.agenda, within.send, None
        if send is not None:
            return send
        while agenda:
            queue = agenda[0]
            if queue.state == "reading_back":
                assert queue.outcome is not None
                if queue.log.appender.position <= queue.outcome.base_offset:
                    return AwaitPosition(queue, queue.outcome.base_offset + 1, within.deadline)
                queue.enter(state := self._read_back(queue, queue.outcome))
                if state != "ready":  # the other read-backs come first
                    agenda.rotate(-1)
            elif queue.state != "ready":
                return _action_for(queue, agenda)
            elif agenda.popleft().writes:
                self._free[queue] = None
            else:
                del self._queues[queue.log]
        return None

    def abandon_resendable(self) -> None:
        """The client is gone. It may end its transaction, or send a batch again under a new epoch."""
        for queue in self._queues.values():
            for write, submission in queue.writes.items():
                if write.header.producer_id >= 0:
                    submission.deadline = 0

    def stop(self) -> None:
        """Drops all that waits, with no outcome."""
        for queue in self._queues.values():
            self._take_batch(queue)
        self._queues, self._free = {}, {}

    # The results of actions.

    def barriers_ran(self, action: RunBarriers, results: Mapping[LaneLog, Barrier | Fault]) -> None:
        self._passed = {log: generation for log, generation in self._passed.items() if log.in_use}
        for write in action.waiting:
            write.after_barrier = True
        for queue in action.queues:
            if isinstance(result := results[queue.log], Barrier):
                self._passed[queue.log] = result.generation
                queue.enter("ready")
            else:
                self._passed.pop(queue.log, None)
                self.failed(queue, result)

    def permission_checked(self, queue: Queue, refusal: Fault | None) -> None:
        if refusal:
            self.failed(queue, refusal)
        else:
            queue.may_answer = True
            queue.enter("ready")

    def producer_described(self, queue: Queue, known: tuple[int, int] | None) -> None:
        """`known` is the broker's epoch and next sequence. The ledger has pruned the producer, or lags."""
        lost, queue.lost_with = queue.lost_with, None
        assert lost is not None
        may_raise_epoch = (
            not lost.attributes & TRANSACTIONAL
        )  # in a transaction, a later epoch is a successor's
        if (
            known
            and known != lost[1:3]
            and (known[0] == lost.epoch or (known[0] > lost.epoch and may_raise_epoch))
        ):
            queue.resync_with = Stamp(lost.producer_id, known[0], known[1], lost.attributes)
        queue.enter("ready" if queue.resync_with else "backing_off")

    def resumed(self, queue: Queue) -> None:
        queue.enter("ready")

    def failed(self, queue: Queue, fault: Fault) -> None:
        """An action for a queue with nothing in flight couldn't be carried out."""
        self._fail(queue, list(queue.writes), fault)
        queue.enter("ready")

    def answered(self, action: Send, outcomes: list[Outcome], throttle_ms: int) -> None:
        for index, queue in enumerate(action.queues):
            outcome = outcomes[index]
            if throttle_ms:
                owner = queue.writes[self._sent_for(queue)[0]]
                owner.throttle_ms = max(owner.throttle_ms, throttle_ms)
            if outcome.error:
                queue.enter(self._refused(queue, outcome))
            else:
                queue.outcome = outcome
                queue.enter("reading_back")

    def position_missed(self, queue: Queue) -> None:
        self._fail(queue, self._sent_for(queue), _TIMED_OUT)
        self._take_batch(queue)
        queue.enter("ready")

    # A round.

    def _fill(self, begun: Round, moment: float) -> None:
        sending: list[Queue] = []
        others: list[Queue] = []
        transaction, deadline, room = None, float("inf"), _ROUND_WRITES
        for queue in list(self._free):
            if room <= 0:
                break
            batch = self._plan(queue, moment) if self._tidy(queue, moment) else None
            if queue.state != "ready":
                others.append(queue)
            elif batch is not None:
                owner = queue.writes[batch.writes[0] if batch.writes else queue.head()]
                if not sending or owner.transaction == transaction:  # else it goes in a later round
                    transaction, deadline = owner.transaction, min(deadline, owner.deadline)
                    queue.batch, queue.resync_with = batch, None
                    queue.log.appender.expect(batch)
                    queue.enter("in_flight")
                    sending.append(queue)
                    room -= len(batch.writes)
        for queue in sending + others:
            del self._free[queue]
            begun.agenda.append(queue)
        begun.send, begun.deadline = Send(sending, transaction, deadline) if sending else None, deadline

    def _tidy(self, queue: Queue, moment: float) -> bool:
        """Fails what can't be sent any more. False if that leaves nothing, and the queue is dropped."""
        if moved := [write for write in queue.writes if not self._is_current(queue.topics[write.topic])]:
            self._fail(queue, moved, _MOVED)
        if expired := [write for write, owner in queue.writes.items() if owner.deadline <= moment]:
            self._fail(queue, expired, _TIMED_OUT)
        if not queue.writes:
            del self._queues[queue.log], self._free[queue]
        return bool(queue.writes)

    def _is_current(self, topic: Topic) -> bool:
        if topic is not self._current:
            self._current = topic if topic.is_current else None
        return topic is self._current

    def _plan(self, queue: Queue, moment: float) -> PhysicalBatch | None:
        log, may_answer, queue.may_answer = queue.log, queue.may_answer, False
        if self._passed.get(log) != log.generation:
            queue.enter("needs_barrier")
            return None
        log.use()
        if queue.resync_with is not None:  # once a batch without data has landed, the ledger knows the number
            return log.appender.empty_batch(queue.resync_with, queue.head())
        plan, batch = log.appender.plan(queue.writes, self._stalls, queue.topic.physical_max_bytes)
        if plan.settled:
            if not (may_answer or log.is_pool):  # for a pool, the right was checked as the batches came
                queue.enter("needs_permission")
                return None
            self._answer_from_ledger(queue, plan, moment)
        if batch is None:
            if plan.needs_barrier:
                queue.enter("needs_barrier")
        elif queue.lost_with is not None and batch.stamp == queue.lost_with:
            queue.enter("needs_resync")
            return None
        return batch

    def _answer_from_ledger(self, queue: Queue, plan: Plan, moment: float) -> None:
        """librdkafka can send a new leader the next batch while it takes one back from the old leader.

        A sequence error would make it double records, so under a new leader a gap must be there a second
        time.
        """
        for write, verdict in plan.settled:
            may_be_early = (
                verdict.error == ErrorCode.out_of_order_sequence_number
                and moment < queue.log.leader_is_new_until
                and not self._stalls.has_come_back(write.topic, write.partition, write.header)
            )
            self._settle(queue, write, _TOO_EARLY if may_be_early else verdict)

    def _read_back(self, queue: Queue, outcome: Outcome) -> State:
        batch = queue.batch
        assert batch is not None
        verdicts = queue.log.appender.read_back(batch, outcome.base_offset, outcome.append_time >= 0)
        self._take_batch(queue)
        if verdicts is not None:
            for index, write in enumerate(batch.writes):
                self._settle(queue, write, verdicts[index])
        elif batch.stamp.producer_id >= 0:
            return self._lose_swap(queue, batch)
        else:  # with no sequence number, they must not be sent again
            self._fail(queue, batch.writes, _TIMED_OUT)
        queue.lost_with = None
        return "ready"

    def _refused(self, queue: Queue, outcome: Outcome) -> State:
        writes, batch, error = self._sent_for(queue), self._take_batch(queue), outcome.error
        assert batch is not None
        is_plain = not batch.stamp.attributes & TRANSACTIONAL
        if error in _SEQUENCE_ERRORS or (error == ErrorCode.invalid_producer_epoch and is_plain):
            return self._lose_swap(queue, batch)
        if (
            error in _CONTENT_ERRORS
            and not writes[0].alone
            and (batch.lead is not None or len(batch.writes) != 1)
        ):
            for write in writes:  # only the batch that is to blame gets the error
                write.alone = True
            return "needs_settings"
        if error in (ErrorCode.unknown_topic_id, ErrorCode.inconsistent_topic_id):
            queue.topic.retire()
            self._fail(queue, list(queue.writes), Fault(ErrorCode.unknown_topic_or_partition))
            return "ready"
        if error == ErrorCode.not_leader_or_follower:
            self._passed.pop(queue.log, None)
        self._fail(queue, writes, Fault(error, outcome.message, outcome.leader))
        return "ready"

    def _lose_swap(self, queue: Queue, batch: PhysicalBatch) -> State:
        self.lost_swaps += 1
        queue.lost_with = batch.stamp
        return "needs_barrier"

    def _sent_for(self, queue: Queue) -> list[Write]:
        """The writes that share the fate of the batch in flight. One without data stands for the oldest."""
        assert queue.batch is not None
        return queue.batch.writes or [queue.head()]

    def _take_batch(self, queue: Queue) -> PhysicalBatch | None:
        batch, queue.batch, queue.outcome = queue.batch, None, None
        if batch is not None:
            queue.log.appender.forget(batch)
        return batch

    def _fail(self, queue: Queue, writes: list[Write], fault: Fault) -> None:
        for write in writes:
            self._settle(queue, write, Verdict(fault.error, message=fault.message)).leader = fault.leader

    def _settle(self, queue: Queue, write: Write, verdict: Verdict) -> Outcome:
        submission = queue.writes.pop(write)
        if verdict.error or self._stalls.lanes:
            self._stalls.note(write.topic, write.partition, write.header, verdict.error)
        outcome = write.outcome
        submission.unsettled -= 1
        outcome.error, outcome.message, outcome.log_start = verdict.error, verdict.message, verdict.log_start
        outcome.base_offset, outcome.append_time = verdict.offset, verdict.timestamp
        if not submission.unsettled:
            self.finished.append(submission)
        return outcome


def _action_for(queue: Queue, agenda: deque[Queue]) -> Action:
    if queue.state == "needs_barrier":
        behind = [each for each in agenda if each.state == "needs_barrier"]
        return RunBarriers(behind, [write for each in behind for write in each.writes])
    if queue.state == "needs_permission":
        return CheckPermission(queue)
    if queue.state == "needs_resync":
        assert queue.lost_with is not None
        return DescribeProducer(queue, queue.lost_with.producer_id)
    if queue.state == "backing_off":
        return BackOff(queue)
    assert queue.state == "needs_settings", queue.state
    return ReadSettings(queue)
