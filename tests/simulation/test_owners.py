"""Members, a coordinator and replicas with lagging folds, around the shipped `settle`. A tick is 50 ms.

Requests stall, answers get lost, and members crash, hang, restart and change their subscriptions.
"""

import random
import types
from collections import Counter
from contextlib import closing
from copy import copy
from itertools import count
from uuid import UUID

import pytest

from kremap.groups.owner_store import WRITE_SECONDS
from kremap.groups.ownership import Beat, Description, Peer, is_quiet, must_be_asked, settle
from kremap.log.owners import Registers, Topic, swap_records
from kremap.log.register import Register

TICK_MS, PATIENCE, SESSION, REBALANCE = 50, 60, 200, 300
TOPICS = {"a": Topic(UUID(int=1), 6), "b": Topic(UUID(int=2), 6), "c": Topic(UUID(int=3), 3)}
NAMES = {topic.id: name for name, topic in TOPICS.items()}
GROUP = "g"


@types.coroutine
def sleep(ticks):
    yield ticks


class World:
    def __init__(self, seed, without=None):
        self.random, self.without = random.Random(seed), without
        self.assignor = self.random.choice(["uniform", "range"])
        self.tick, self.is_calm, self.tasks, self.ids = 0, False, [], count()
        self.log, self.folds = [], [Fold(self) for _ in range(3)]
        self.epoch, self.known, self.heard_at = 0, {}, {}  # the coordinator's
        self.members = [Member(self, f"static-{index}" if index < 2 else None) for index in range(5)]
        self.twice = set()
        for each in (*self.members, *self.folds):
            self.start(each.run())

    def start(self, coroutine):
        self.tasks.append([self.tick, coroutine])

    def close(self):
        for _, coroutine in self.tasks:
            coroutine.close()

    def happens(self, chance):
        return not self.is_calm and self.random.random() < chance

    def delay(self):
        return sleep(self.random.randrange(150) if self.happens(0.04) else self.random.randrange(2))

    def run(self, ticks):
        for _ in range(ticks):
            self.tick += 1
            for task in [each for each in self.tasks if each[0] <= self.tick]:
                try:
                    task[0] = self.tick + task[1].send(None)
                except (StopIteration, TimeoutError):
                    self.tasks.remove(task)
            for member in [each for each in self.known if self.tick > self.heard_at[each] + SESSION]:
                self.remove(member)

    def check(self):
        readers = Counter(each for member in self.members if member.id in self.known for each in member.holds)
        self.twice |= {place for place, times in readers.items() if times > 1}

    def remove(self, member_id):
        self.epoch += member_id in self.known
        self.known.pop(member_id, None)

    def accept(self, beat, instance_id):
        if beat.is_joining:
            before = [each for each, its in self.known.items() if instance_id and its[0] == instance_id]
            if any(each > beat.member_id for each in before):
                return False
            for each in before:
                self.known[beat.member_id] = self.known.pop(each)
        elif beat.member_id not in self.known:
            return False
        self.epoch += self.known.get(beat.member_id) != (instance_id, beat.topics)
        self.known[beat.member_id], self.heard_at[beat.member_id] = (instance_id, beat.topics), self.tick
        return True

    def description(self):
        peers = {member: Peer(instance_id) for member, (instance_id, _) in self.known.items()}
        return Description(self.epoch, self.epoch, self.assignor, peers)


class Fold:
    def __init__(self, world):
        self.world, self.registers, self.position = world, Registers(), 0

    def catch_up(self):
        for record in self.world.log[self.position :]:
            self.registers.apply(*record)
        self.position = len(self.world.log)

    async def run(self):
        while True:
            await sleep(self.world.random.randrange(1, 150 if self.world.happens(0.3) else 5))
            self.catch_up()


class Request:
    """A heartbeat at a replica, and its `OwnerLog`."""

    def __init__(self, world, member, beat):
        self.world, self.member, self.beat = world, member, beat
        self.fold, self.answer = world.random.choice(world.folds), None
        self.not_after = world.tick + WRITE_SECONDS * 1000 // TICK_MS

    async def run(self):
        world, member_id = self.world, self.beat.member_id
        await sleep(1)
        row = self.fold.registers.owners(GROUP).rows.get(member_id)
        if not self.beat.is_report and must_be_asked(row, self.beat.holds, (), world.tick * TICK_MS):
            self.answer = "report"
            return
        if not world.accept(self.beat, self.member.instance_id):
            self.answer = "fenced"
            return
        beat, owners = self.beat._replace(epoch=world.epoch), self.fold.registers.owners(GROUP)
        await world.delay()
        if is_quiet(owners, beat, world.tick * TICK_MS) and share(owners, member_id) == beat.holds.keys():
            self.answer = "nothing"
            return
        owners, expelled = await settle(self, [beat], self.describe, world.tick * TICK_MS)
        if member_id in expelled and world.tick <= self.not_after:
            world.remove(member_id)
        self.answer = "fenced" if member_id in expelled else share(owners, member_id)

    async def read(self):
        self.described_early = self.world.description()
        await self.world.delay()
        if self.world.without != "the barrier":
            self.fold.catch_up()
        self.base = copy(self.fold.registers.groups.get(GROUP) or Register())
        return self.fold.registers.owners(GROUP)

    async def describe(self):
        await self.world.delay()
        return self.described_early if self.world.without == "the read first" else self.world.description()

    async def swap(self, owners):
        await self.world.delay()
        if self.world.tick > self.not_after and self.world.without != "the deadline":
            raise TimeoutError
        records = swap_records(GROUP, self.base, owners)
        self.fold.registers.taken[key := records[0][0]] = False
        self.world.log += records
        await self.world.delay()
        self.fold.catch_up()
        return self.fold.registers.taken.pop(key)


def share(owners, member_id):
    row = owners.rows.get(member_id)
    return {(grant.topic_id, index) for (_, index), grant in row.kept.items()} if row else set()


class Member:
    def __init__(self, world, instance_id):
        self.world, self.instance_id = world, instance_id
        self.subscribe()
        self.restart()

    def subscribe(self):
        self.topics = {name: TOPICS[name] for name in sorted(self.world.random.sample(list(TOPICS), 2))}

    def restart(self):
        self.id, self.is_joining, self.holds, self.reported = f"{next(self.world.ids):05}", True, set(), None
        self.let_go_at = None

    async def run(self):
        world, told = self.world, set()
        while True:
            await sleep(world.random.randrange(1, 15))
            if world.happens(0.03):
                if not self.instance_id and world.happens(0.7):  # else it crashes
                    world.remove(self.id)
                self.restart()
            elif world.happens(0.02):
                self.subscribe()
            if self.let_go_at is not None and world.tick >= self.let_go_at:
                self.holds, self.let_go_at = self.holds & told, None
            answer = await self.send()
            if answer == "fenced":
                self.is_joining, self.holds, self.let_go_at = True, set(), None
            elif isinstance(answer, set):
                self.is_joining, told = False, answer
                self.holds |= told
                world.check()
                if self.holds > told and self.let_go_at is None:
                    self.let_go_at = world.tick + world.random.randrange(400 if world.happens(0.3) else 20)

    async def send(self):
        world, holds = self.world, {place: NAMES[place[0]] for place in self.holds}
        is_report = self.is_joining or self.holds != self.reported
        beat = Beat(self.id, 0, self.topics, holds, is_report, self.is_joining, REBALANCE * TICK_MS)
        request, until = Request(world, self, beat), world.tick + PATIENCE
        world.start(request.run())
        while request.answer is None and world.tick < until:
            await sleep(1)
        answer = None if world.happens(0.05) else request.answer
        self.reported = None if answer in (None, "report") else set(holds)
        return answer


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 1000), marks=pytest.mark.soak)])
def test_no_lane_has_two_owners_and_each_ends_up_with_one(seeds):
    for seed in seeds:
        print("seed", seed)
        with closing(World(seed)) as world:
            assert_settles(world)


def assert_settles(world):
    world.run(3000)
    world.is_calm = True
    world.run(1000)
    assert not world.twice
    wanted = {name: topic for member in world.members for name, topic in member.topics.items()}
    everything = [(topic.id, index) for topic in wanted.values() for index in range(topic.partitions)]
    assert sorted(place for member in world.members for place in member.holds) == sorted(everything)
    assert all(NAMES[key] in member.topics for member in world.members for key, _ in member.holds)
    written = len(world.log)
    world.run(100)
    assert len(world.log) == written


@pytest.mark.parametrize("rule", ["the barrier", "the read first", "the deadline"])
def test_a_lane_gets_two_owners_without(rule):
    def goes_wrong(seed, without):
        with closing(World(seed, without)) as world:
            world.run(3000)
        return bool(world.twice)

    assert not goes_wrong(next(seed for seed in range(100) if goes_wrong(seed, rule)), None)
