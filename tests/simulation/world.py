"""Seeded interleavings of producers, replicas, zombies, snapshots and restarts."""

import random

from kremap.log.events import Aborted, Placed
from kremap.log.ledger import Ledger
from kremap.log.levels import PACKED_STATE_LEVEL
from kremap.log.state import State, level_record
from kremap.wire.batch import read_header, read_records
from tests.simulation.broker import Broker
from tests.simulation.producer import TIMEOUT, Producer
from tests.simulation.replica import Replica
from tests.support.logs import LANES, SCOPE

_ZOMBIES = 4


class World:
    def __init__(self, seed):
        self.draw, self.broker, self.state, self.now = random.Random(seed), Broker(), State(), 0
        self.replicas, self.connections = [Replica(self.state), Replica(self.state)], []
        self.saving = []  # the records of snapshots that are still on their way, each write in order
        kinds = self.draw.choice([[False], [False, False], [False, False, True], [True, True]])
        self.producers = [Producer(self, 9 + index, transactional=kind) for index, kind in enumerate(kinds)]

    def step(self):
        current = [each.connection for each in self.producers]
        next(self.draw.choice(self.connections[-len(current) - _ZOMBIES :] + current * 2).steps)

    def tail(self):
        replica = self.draw.choice(self.replicas)
        if unread := replica.unread(self.broker.log):
            replica.tail(unread[: self.draw.randint(1, len(unread))])

    def wait(self):
        self.now += self.draw.randint(1, TIMEOUT)

    def save(self):
        self.saving.append(self.draw.choice(self.replicas).snapshot_records(self.state))

    def store(self):
        """A write that is left unfinished is that of a replica that was killed."""
        if self.saving:
            records = self.draw.choice(self.saving[-2:])
            for _ in range(min(self.draw.randint(1, 8), len(records))):
                self.state.apply(*records.pop(0))

    def upgrade(self):
        self.state.apply(*level_record(PACKED_STATE_LEVEL, "active", 0))

    def reload(self):
        """As after a fault of the tailer: connections stay."""
        self.draw.choice(self.replicas).load(self.state)

    def restart(self):
        killed = self.replicas.pop(self.draw.randrange(len(self.replicas)))
        self.replicas.append(Replica(self.state))
        for connection in self.connections:
            connection.is_dead |= connection.replica is killed
        for producer in self.producers:
            if producer.connection.is_dead:
                producer.reconnect()

    def run(self):
        weights = {self.step: 70, self.tail: 10, self.save: 4, self.store: 6}
        weights |= {self.wait: 1, self.reload: 0.5, self.restart: 2, self.upgrade: 0.5}
        for each in self.producers:
            own = {each.create: 12, each.send: 9, each.hear: 6, each.reconnect: 3, each.next_epoch: 1.5}
            weights |= {action: weight / len(self.producers) for action, weight in own.items()}
        for action in self.draw.choices(list(weights), list(weights.values()), k=400):
            action()
        for _ in range(5000):
            if all(each.is_done for each in self.producers):
                break
            for producer in self.producers:
                producer.send()
                self.step()
                producer.hear()
            self.tail()
        assert all(each.is_done for each in self.producers), "a producer never got through"
        for producer in self.producers:
            producer.next_epoch()
        for _ in range(40):  # the zombies have the last word
            self.step()
            self.tail()

    def check(self):
        whole = Ledger(SCOPE, 0)
        events = self.broker.log.feed(whole)
        aborts = [each for each in events if isinstance(each, Aborted)]
        visible, offsets = {lane: [] for lane in LANES}, {}
        for placed in (each for each in events if isinstance(each, Placed)):
            values = [
                bytes(each[3]) for each in read_records(memoryview(placed.data), read_header(placed.data))
            ]
            assert offsets.setdefault(values[0], placed.offset) == placed.offset, "doubled"
            if not any(
                who == placed.transaction and first <= placed.position < end for who, first, end in aborts
            ):
                visible[placed.lane] += values
        for producer in self.producers:
            for index, lane in producer.lanes.items():
                its = [value for value in visible[index] if value.startswith(b"%d-" % producer.id)]
                assert its == lane.values, "lost or reordered"
            assert producer.offsets.items() <= offsets.items(), "acknowledged with another offset"
        for replica in self.replicas:
            replica.tail(replica.unread(self.broker.log))
            ledger = replica.appender.ledger
            assert (ledger.counters, ledger.transactions) == (whole.counters, {}), "replicas disagree"


def simulate(seeds):
    """Returns how many batches were acknowledged."""
    acknowledged = 0
    for seed in seeds:
        world = World(seed)
        try:
            world.run()
            world.check()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        acknowledged += sum(len(each.offsets) for each in world.producers)
    return acknowledged
