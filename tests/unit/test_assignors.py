import random
from collections import Counter
from dataclasses import replace
from uuid import UUID

import pytest

from kremap.groups.assignors import ranges, uniform
from kremap.log.owners import NOBODY, Grant, Owners, Registers, Row, Topic, decode, encode, swap_records
from kremap.log.register import Register

ID = UUID(int=1)


def row(instance_id=None, **sizes):
    return Row(instance_id, 1, 1000, {name: Topic(ID, size) for name, size in sizes.items()})


def holding(rows, targets):
    return {
        member: replace(
            each, target=frozenset(targets[member]), held=dict.fromkeys(targets[member], Grant(ID, 1))
        )
        for member, each in rows.items()
    }


@pytest.mark.parametrize("seed", range(30))
def test_uniform_is_even_and_moves_no_more_than_a_newcomer_needs(seed):
    draw = random.Random(seed)
    sizes = {f"t{index}": draw.randrange(1, 50) for index in range(draw.randrange(1, 5))}
    rows = {f"m{index}": row(**sizes) for index in range(draw.randrange(1, 30))}
    before = uniform(rows, {})
    rows = holding(rows, before)
    after = uniform(rows | {"new": row(**sizes)}, {})
    assert sorted(lane for each in after.values() for lane in each) == [
        (name, index) for name, size in sizes.items() for index in range(size)
    ]
    assert max(map(len, after.values())) - min(map(len, after.values())) <= 1
    assert all(set(after[member]) <= set(before[member]) for member in rows)


@pytest.mark.parametrize("seed", range(30))
def test_uniform_leaves_no_lane_that_a_lighter_subscriber_could_take(seed):
    draw = random.Random(seed)
    sizes = {name: draw.randrange(1, 20) for name in "abcde"}
    rows = {f"m{index}": row(**{name: sizes[name] for name in draw.sample("abcde", 2)}) for index in range(8)}
    plain = {("plain", index): draw.choice(list(rows)) for index in range(10)}
    targets = uniform(rows, plain)
    loads = Counter(plain.values()) + Counter({member: len(lanes) for member, lanes in targets.items()})
    for member, lanes in targets.items():
        for name, _ in lanes:
            assert rows[member].reads(name)
            assert loads[member] <= 1 + min(loads[other] for other in rows if rows[other].reads(name))
    again = uniform(holding(rows, targets), plain)
    assert all(set(again[member]) == set(targets[member]) for member in rows)


def test_range_cuts_topics_of_one_size_alike_and_follows_a_plain_one():
    rows = {"x": row(a=5, b=5, c=2), "y": row("static", a=5, b=5, c=2)}
    assert ranges(rows, {("plain", 0): "x", ("plain", 1): "y"}) == {
        "y": [("a", 0), ("a", 1), ("a", 2), ("b", 0), ("b", 1), ("b", 2), ("c", 1)],
        "x": [("a", 3), ("a", 4), ("b", 3), ("b", 4), ("c", 0)],
    }


def test_owners_are_stored_whole_and_a_damaged_value_has_none():
    rows = {"x": row("static", a=3, b=2), "y": row(a=3, b=2), "z": row(b=2)}
    owners = Owners(holding(rows, uniform(rows, {})), 7)
    assert decode(encode(owners)) == owners
    assert decode(encode(owners)[:-3]) == NOBODY


def test_the_first_swap_of_a_revision_holds_and_a_removed_register_starts_anew():
    fold, group = Registers(), "a/group"
    first, second = (Owners({name: row(a=1)}) for name in "xy")
    records = swap_records(group, Register(), first) + swap_records(group, Register(), second)
    for record in records:
        fold.apply(*record)
    assert fold.owners(group) == first
    for key, _ in records:
        fold.apply(key, None)
    assert not fold.groups and fold.owners(group) == NOBODY
