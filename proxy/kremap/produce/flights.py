"""The steps of a writer's round that need no I/O: from waiting batches to one Produce, and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kremap.access.gate import Fault, Gate
from kremap.control.routes import Remapped
from kremap.log.judge import Plan, Verdict, Write
from kremap.produce.queues import TIMED_OUT, Queue, Submission
from kremap.telemetry import metrics
from kremap.upstream.tasks import now
from kremap.wire.batch import HEADER_BYTES, NewRecord, Stamp, build_batch
from kremap.wire.errors import KafkaError
from kremap.wire.primitives import Buffer, TopicKey
from kremap.wire.produce import FIRST_WITH_TOPIC_IDS, Outcome, ProduceRequest, ProduceResponse


@dataclass(eq=False)
class Flight:
    """A physical batch."""

    queue: Queue
    owner: Submission  # of the oldest batch that it is sent for
    stamp: Stamp
    writes: list[Write]  # none for a lone waypoint
    records: list[NewRecord]

    def settle(self, outcome: Outcome) -> None:
        """The ledger has passed the offset that the broker gave it. Only what it shows is acknowledged."""
        queue, is_stamped, missing = self.queue, outcome.append_time >= 0, []
        for write in self.writes:
            if (placed := queue.partition.awaited[write.unique]) is None:
                missing.append(write)
            else:
                queue.settle(write, Verdict(0, placed.offset, placed.timestamp if is_stamped else -1))
        if (missing or not (self.writes or self._has_moved())) and self.stamp.producer_id >= 0:
            self.lose_swap()
        else:
            queue.lost_with = None
            queue.fail(missing, TIMED_OUT)  # they have no sequence number, so they must not be sent again

    def lose_swap(self) -> None:
        metrics.lost_swaps.value += 1
        self.queue.lost_with, self.queue.needs_barrier = self.stamp, True

    def _has_moved(self) -> bool:
        history = self.queue.partition.history
        producer = history.ledger.producers.get(self.stamp.producer_id) if history else None
        return producer is not None and (producer.epoch, producer.next_sequence) != self.stamp[1:3]


def flight_for(queue: Queue, plan: Plan) -> Flight:
    """For a queue's last plan. A waypoint that doesn't fit beside its batches goes first, alone."""
    first, waypoint = plan.merged[0], queue.waypoint
    if waypoint is not None and plan.size > queue.room >= HEADER_BYTES:
        return Flight(queue, queue.writes[first], plan.stamp, [], [waypoint])
    records = [write.as_entry() for write in plan.merged]
    if waypoint is not None and plan.size <= queue.room:
        waypoint.timestamp = first.header.max_timestamp
        records.insert(0, waypoint)
    return Flight(queue, queue.writes[first], plan.stamp, plan.merged, records)


def in_need_of_barrier(queues: list[Queue], gate: Gate) -> list[Queue]:
    return [queue for queue in queues if queue.needs_barrier or not gate.is_open(queue.partition)]


def plan_round(queues: list[Queue], gate: Gate) -> tuple[list[Flight], list[tuple[Queue, Plan]]]:
    """The flights that are ready, and the plans that need a word with the broker first."""
    flights, unready, moment = [], [], now()
    for queue in queues:
        queue.partition.last_used = moment
        queue.expire(moment)
        if not queue.writes or not gate.is_open(queue.partition):
            continue
        try:
            plan = queue.plan()
        except KafkaError as error:
            queue.fail(list(queue.writes), Fault(error.code, error.message))
            continue
        if plan.settled or queue.lost_with is not None:
            unready.append((queue, plan))
        elif plan.merged:
            flights.append(flight_for(queue, plan))
    return flights, unready


class Departure:
    """The flights that go in one Produce. That has one transaction, and the others' turn comes later."""

    def __init__(self, flights: list[Flight]) -> None:
        self.transaction: tuple[str, int] | None = None
        self.deadline = float("inf")
        self.flights: list[Flight] = []
        self._by_topic: dict[Remapped, list[Flight]] = {}
        self._board(flights, now())

    def _board(self, flights: list[Flight], moment: float) -> None:
        for flight in flights:
            owner = flight.owner
            if owner.deadline > moment and (not self.flights or owner.transaction == self.transaction):
                self.transaction, self.deadline = owner.transaction, min(self.deadline, owner.deadline)
                self.flights.append(flight)
                self._by_topic.setdefault(flight.queue.partition.topic, []).append(flight)

    def take_off(self, version: int) -> ProduceRequest:
        """From now until `end`, the partitions note where its entries land."""
        for flight in self.flights:
            for write in flight.writes:
                flight.queue.partition.awaited[write.unique] = None
        timeout_ms = max(int((self.deadline - now()) * 1000), 1)
        request = ProduceRequest(self.transaction[0] if self.transaction else None, -1, timeout_ms, [])
        for topic, flights in self._by_topic.items():
            rows: list[tuple[int, Sequence[Buffer]]] = [
                (flight.queue.partition.index, build_batch(flight.records, flight.stamp))
                for flight in flights
            ]
            request.topics.append((_key(topic, version), rows))
        return request

    def outcomes(self, version: int, response: ProduceResponse, gate: Gate) -> list[tuple[Flight, Outcome]]:
        """Each flight with the broker's word on it."""
        answers, throttle_ms, paired = dict(response.topics), response.throttle_ms, []
        for topic, flights in self._by_topic.items():
            outcomes = {outcome.partition: outcome for outcome in answers[_key(topic, version)]}
            if [outcome for outcome in outcomes.values() if not outcome.error]:
                gate.wrote(topic)
            for flight in flights:
                flight.owner.throttle_ms = max(flight.owner.throttle_ms, throttle_ms)
                paired.append((flight, outcomes[flight.queue.partition.index]))
        return paired

    def end(self) -> None:
        for flight in self.flights:
            for write in flight.writes:
                flight.queue.partition.awaited.pop(write.unique, None)


def settle_shown(answered: Iterator[tuple[Flight, Outcome]]) -> tuple[Flight, Outcome] | None:
    """Settles flights up to the first that was refused, or that its ledger has yet to reach."""
    for flight, outcome in answered:
        if outcome.error or flight.queue.partition.position <= outcome.base_offset:
            return flight, outcome
        flight.settle(outcome)
    return None


def _key(topic: Remapped, version: int) -> TopicKey:
    return topic.id if version >= FIRST_WITH_TOPIC_IDS else topic.stored_name
