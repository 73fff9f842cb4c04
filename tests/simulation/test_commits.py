"""Packed commits mean what single ones would, whatever replicas, transactions and compaction do."""

import random
from math import inf
from typing import NamedTuple
from uuid import UUID

import pytest

from kremap.log import commit_plans, commits
from kremap.log.commit_pages import Commits
from kremap.log.commit_plans import REMOVAL_SECONDS, Context, Planner, removals
from kremap.log.commits import Commit, PageId

PAGE = PageId("group", UUID(int=1), 0)
LANES = range(8)
_FLIGHT_SECONDS = 60


class Entry(NamedTuple):
    """A record, or the marker of a transaction."""

    key: bytes | None
    value: bytes | None = None
    transaction: int | None = None
    says: dict | None = None  # the commits that a client meant by it
    commits: bool = False


def fold_into(fold, log, start):
    for position, entry in ((at, each) for at, each in log.items() if at >= start):
        if entry.key is None:
            fold.end_transaction(entry.transaction, committed=entry.commits)
        else:
            fold.apply(entry.key, entry.value, position, entry.transaction)
    return fold


def held_by(fold):
    group = fold.groups.get(PAGE.group)
    return group.in_topic(PAGE.topic_id) if group else {}


class Replica:
    def __init__(self):
        self.fold, self.planner, self.position = Commits(), Planner(), 0


class World:
    def __init__(self, seed):
        self.draw, self.now, self.packed_since = random.Random(seed), 0, inf
        self.history, self.log, self.times = [], {}, []  # compaction leaves only `log` shorter
        self.replicas, self.flights, self.open, self.ended = [Replica(), Replica()], [], [], {}

    def truth(self):
        """A deletion of level 1 that meets a packed commit was in flight with it, and counts as earlier."""
        single, packed = {}, {}
        for position, entry in enumerate(self.history):
            if entry.says and (entry.transaction is None or self.ended.get(entry.transaction)):
                if (number := commits.decode_key(entry.key)[1]) < 0:
                    packed |= {lane: (position, commit) for lane, commit in entry.says.items()}
                else:
                    single[number] = (position, entry.says[number]) if entry.value else (-1, None)
        found = {
            lane: max(each.get(lane, (-2,)) for each in (single, packed))[1] for lane in {*single, *packed}
        }
        return {lane: commit for lane, commit in found.items() if commit}

    def barrier(self, replica):
        fold_into(replica.fold, self.log, replica.position)
        replica.position = len(self.history)
        assert held_by(replica.fold) == self.truth()
        return replica.fold.page(PAGE), Context(replica.position, self.now, self.packed_since)

    def append(self, entry):
        self.log[len(self.history)] = entry
        self.history.append(entry)
        self.times.append(self.now)

    def commit(self, transaction=None):
        replica, lanes = (
            self.draw.choice(self.replicas),
            self.draw.sample(LANES, self.draw.choice([1, 1, 2, 8])),
        )
        deletes = transaction is None and self.draw.random() < 0.15
        changes = {lane: None if deletes else Commit(self.draw.randrange(3), "", 0) for lane in lanes}
        page, context = self.barrier(replica)
        planned = replica.planner.plan(PAGE, page, changes, context, None if transaction else 0)
        written = {lane for each in planned for lane in each.sent.lanes}
        assert all(self.truth().get(lane) == changes[lane] for lane in changes.keys() - written)
        assert transaction is None or all(sent.lanes for _, sent in planned), "a restatement in a transaction"
        for records, sent in planned:
            says = {lane: changes[lane] for lane in sent.lanes}
            self.flights.append((sent, [Entry(*each, transaction, says) for each in records]))

    def commit_in_transaction(self):
        if len(self.open) < 2 and (not self.open or self.draw.random() < 0.5):
            self.open.append(len(self.ended) + len(self.open) + 1)
        self.commit(self.draw.choice(self.open))

    def end_transaction(self):
        if self.open:
            transaction = self.open.pop(self.draw.randrange(len(self.open)))
            self.ended[transaction] = self.draw.random() < 0.7
            self.append(Entry(None, transaction=transaction, commits=self.ended[transaction]))

    def land(self):
        """In any order. A write may be lost, and so may its answer."""
        if self.flights:
            sent, entries = self.flights.pop(self.draw.randrange(len(self.flights)))
            if self.draw.random() > 0.1 and not any(each.transaction in self.ended for each in entries):
                for entry in entries:
                    self.append(entry)
                if sent and self.draw.random() > 0.1:
                    sent.position = len(self.history) - 1

    def wait(self):
        if (seconds := self.draw.choice([1, 600, 2000])) > _FLIGHT_SECONDS:
            while self.flights:
                self.land()
        self.now += seconds

    def tidy(self):
        replica = self.draw.choice(self.replicas)
        page, context = self.barrier(replica)
        old_before = sum(self.now - at > REMOVAL_SECONDS for at in self.times)
        tombstones = removals(PAGE, page, old_before)
        for records, sent in replica.planner.repack(PAGE, page, context):
            self.flights.append((sent, [Entry(*each) for each in records]))
        self.flights.append((None, [Entry(*each) for each in tombstones[: self.draw.randint(1, 20)]]))

    def compact(self):
        """As Kafka's cleaner, which stops at the first open transaction."""
        end = min(
            (at for at, each in self.log.items() if each.transaction in self.open), default=len(self.history)
        )
        counts = {
            at: each for at, each in self.log.items() if at < end and self.ended.get(each.transaction, True)
        }
        last = {each.key: at for at, each in counts.items()}
        self.log = {
            at: each
            for at, each in self.log.items()
            if at >= end or each.key is None or last.get(each.key) == at
        }

    def restart(self):
        self.replicas[self.draw.randrange(2)] = Replica()

    def upgrade(self):
        self.packed_since = min(self.packed_since, self.now)

    def run(self):
        weights = {self.commit: 20, self.commit_in_transaction: 4, self.end_transaction: 4, self.land: 30}
        weights |= {self.wait: 5, self.tidy: 3, self.compact: 3, self.restart: 1, self.upgrade: 4}
        for action in self.draw.choices(list(weights), list(weights.values()), k=200):
            action()
        assert held_by(fold_into(Commits(), self.log, 0)) == self.truth()
        return self


@pytest.fixture(autouse=True)
def frequent_restatements(monkeypatch):
    monkeypatch.setattr(commit_plans, "_LIVE_RECORDS", 3)


@pytest.mark.parametrize(
    "seeds", [range(300), pytest.param(range(300, 20_000), marks=pytest.mark.soak)], ids=str
)
def test_every_replica_holds_the_last_commit_in_the_log(seeds):
    packed = 0
    for seed in seeds:
        try:
            packed += sum(
                commits.decode_key(each.key)[1] < 0 for each in World(seed).run().history if each.key
            )
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
    assert packed > 10 * len(seeds)


def test_it_fails_if_a_restatement_ranks_where_it_lies(monkeypatch):
    monkeypatch.setattr(commits, "restated_position", lambda _: -1)
    with pytest.raises(AssertionError):
        for seed in range(300):
            World(seed).run()


def test_long_metadata_does_not_have_each_commit_restate_its_page():
    fold, planner, position = Commits(), Planner(), 0
    for turn in range(400):
        changes = {turn % 200: Commit(turn, "m" * 4000, 0)}
        for records, _ in planner.plan(PAGE, fold.page(PAGE), changes, Context(position, 0, 0), 0):
            fold.apply(*records[0], position)
            position += 1
    assert position < 2 * 400 and len(held_by(fold)) == 200


def test_a_steady_group_uses_few_keys():
    world = World(1)
    world.upgrade()
    world.now += 600
    world.replicas.pop()
    for _ in range(500):
        world.commit()
        while world.flights:
            sent, (entry,) = world.flights.pop(0)
            world.append(entry)
            sent.position = len(world.history) - 1
    assert len({each.key for each in world.history}) <= len(LANES)
