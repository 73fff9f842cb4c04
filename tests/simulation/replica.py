"""A replica made of the shipped ledger, appender and produce machine. Only their I/O is played."""

from kremap.log.appender import PackedAppender
from kremap.log.block import Block
from kremap.log.fold import fold
from kremap.log.ledger import Ledger
from kremap.log.snapshot import encode_snapshot
from kremap.log.stalls import Stalls
from kremap.produce.actions import (
    AwaitPosition,
    CheckPermission,
    DescribeProducer,
    RunBarriers,
    Send,
)
from kremap.produce.machine import ProduceMachine
from kremap.storage.lanes import Barrier
from kremap.wire.batch import read_header
from kremap.wire.primitives import INT64_MAX
from kremap.wire.validation import Limits
from tests.support.logs import LANES, REGISTRATION, SCOPE

OWNER = REGISTRATION.topic_id, SCOPE.partition


class Replica:
    """To the machine it is both the virtual topic and its one log."""

    name = REGISTRATION.name
    physical_max_bytes = 700
    lanes = range(REGISTRATION.virtual_partitions)
    origins = ()
    is_current = in_use = True
    is_pool = False
    leader_is_new_until = 0

    def __init__(self, state):
        self.homes = dict.fromkeys(LANES, self)
        self.generation = 0
        self.appender = PackedAppender(REGISTRATION)
        self.load(state)

    def load(self, state):
        self.appender.ledger = next(state.saved(OWNER).snapshots().ledgers(SCOPE), Ledger(SCOPE, 0))
        self.generation += 1

    def snapshot_records(self, state):
        ledger, saved = self.appender.ledger, state.saved(OWNER)
        counters = saved.counters_records(ledger) if state.is_packed else []
        if counters and (delta := saved.delta_record(ledger)):
            return [*counters, delta]
        return [*counters, *state.snapshot_records(OWNER, encode_snapshot(ledger))]

    def unread(self, log):
        return [each for each in log.batches if read_header(each).next_offset > self.appender.position]

    def tail(self, batches):
        ledger, records = self.appender.ledger, memoryview(b"".join(batches))
        while records:
            folded = fold(ledger, records, 0, block := Block(ledger.checkpoint()), INT64_MAX)
            self.appender.observe(folded, block, 0)
            records = records[folded.size :]

    def use(self):
        pass

    def limits(self, produce_version):
        return Limits(produce_version, self.physical_max_bytes)


class Connection:
    """A driver that is cut into steps, between which anything may happen. A zombie is one that goes on."""

    def __init__(self, replica, world):
        self.replica, self.machine, self._world = replica, ProduceMachine(Stalls()), world
        self.is_dead = False  # its replica was killed, and only a request that has left can still land
        self.steps = self._drive()

    def _drive(self):
        while True:
            begun = None if self.is_dead else self.machine.begin_round(self._world.now)
            while begun and not self.is_dead and (action := self.machine.next_action(begun)) is not None:
                yield from self._carry_out(action)
            yield

    def _carry_out(self, action):
        machine, broker, appender = self.machine, self._world.broker, self.replica.appender
        yield
        match action:
            case Send(queues=[queue]):
                outcome = broker.produce(queue.batch)
                yield
                machine.answered(action, [outcome], 0)
            case AwaitPosition(queue, position, deadline):
                while appender.position < position and self._world.now < deadline:
                    yield
                if appender.position < position:
                    machine.position_missed(queue)
            case RunBarriers():
                generation, end = self.replica.generation, broker.log.end
                while appender.position < end:
                    yield
                machine.barriers_ran(action, {self.replica: Barrier(generation, 0)})
            case CheckPermission(queue):
                machine.permission_checked(queue, None)
            case DescribeProducer(queue, producer_id):
                known = broker.describe(producer_id)
                yield
                machine.producer_described(queue, known)
            case _:
                machine.resumed(action.queue)
