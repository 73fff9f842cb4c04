"""A faithful client: an idempotent or transactional producer, with up to five batches in flight per lane."""

from collections import deque
from dataclasses import dataclass, field

from kremap.produce.submission import Submission
from kremap.wire.batch import TRANSACTIONAL, NewRecord, Stamp, build_batch
from kremap.wire.errors import error_name, is_retriable
from tests.simulation.replica import Connection
from tests.support.logs import LANES

TIMEOUT = 10


@dataclass
class _Lane:
    epoch: int = 0
    sequence: int = 0
    unacknowledged: list = field(default_factory=list)  # each batch with its first value
    in_flight: deque = field(default_factory=deque)
    values: list = field(default_factory=list)  # all that readers must see, once its transaction has ended
    committed: int = 0  # how many of those


class Producer:
    def __init__(self, world, producer_id, *, transactional):
        self.id, self.transactional, self.epoch = producer_id, transactional, 0
        self.lanes = {lane: _Lane() for lane in LANES}
        self.offsets = {}  # as acknowledged, by each batch's first value
        self._world, self._draw, self._made = world, world.draw, 0
        self.reconnect()

    @property
    def is_done(self):
        return not any(lane.unacknowledged for lane in self.lanes.values())

    def reconnect(self):
        self.connection = Connection(self._draw.choice(self._world.replicas), self._world)
        self._world.connections.append(self.connection)
        for lane in self.lanes.values():
            lane.in_flight.clear()

    def create(self):
        lane = self._draw.choice(list(self.lanes.values()))
        if lane.epoch < self.epoch and not lane.unacknowledged:  # as Java does, partition by partition
            lane.epoch, lane.sequence = self.epoch, 0
        if len(lane.unacknowledged) < 5:
            values = [b"%d-%d" % (self.id, self._made + each) for each in range(self._draw.randint(1, 2))]
            stamp = Stamp(self.id, lane.epoch, lane.sequence, TRANSACTIONAL * self.transactional)
            data = b"".join(build_batch([NewRecord(0, None, value) for value in values], stamp))
            lane.unacknowledged.append((values[0], data))
            lane.values += values
            lane.sequence += len(values)
            self._made += len(values)

    def next_epoch(self):
        """A transaction commits if all is acknowledged, and else it aborts."""
        self.epoch += 1
        if self.transactional:
            commit = self.is_done
            self._world.broker.end_transaction(self.id, self.epoch, commit=commit)
            for index, lane in self.lanes.items():
                kept = lane.values if commit else lane.values[: lane.committed]
                self.lanes[index] = _Lane(self.epoch, values=kept, committed=len(kept))

    def send(self):
        for index, lane in self.lanes.items():
            for _, data in lane.unacknowledged[len(lane.in_flight) :]:
                submission = Submission(self._world.now + TIMEOUT, 12, "t" if self.transactional else None, 0)
                (outcome,) = submission.admit(self.connection.replica, [(index, [data])])
                lane.in_flight.append((submission, outcome))
                self.connection.machine.submit(submission)

    def hear(self):
        for lane in self.lanes.values():
            while lane.in_flight and lane.in_flight[0][0] in self.connection.machine.finished:
                _, outcome = lane.in_flight.popleft()
                if outcome.error:
                    assert is_retriable(outcome.error), f"a faithful producer got {error_name(outcome.error)}"
                    lane.in_flight.clear()
                else:
                    self.offsets[lane.unacknowledged.pop(0)[0]] = outcome.base_offset
