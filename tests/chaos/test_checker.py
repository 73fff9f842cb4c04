"""Each kind of fault, in a history small enough to read."""

import pytest

from tests.chaos.harness import memory
from tests.chaos.harness.checker import check
from tests.chaos.harness.history import (
    Acknowledged,
    Admitted,
    Assigned,
    Audited,
    Committed,
    Committing,
    Consumed,
    Copied,
    EndAsked,
    EndSeen,
    Leaked,
    Migrated,
    Name,
    OffsetAccepted,
    OffsetOffered,
    OffsetSeen,
    Sent,
    Stored,
    name_in,
    value_of,
)

ONE, TWO, TRANSACTION = Name("writer", 1), Name("writer", 2), Name("writer", 0)
SENT = [Sent(ONE, 0), Sent(TWO, 0)]
SENT_TOGETHER = [Sent(ONE, 0, TRANSACTION), Sent(TWO, 0, TRANSACTION)]
AUDITED = [Audited(ONE, 0, 0), Audited(TWO, 0, 1)]
CONSUMED = [Assigned("member"), Consumed("member", ONE, 0, 0), Consumed("member", TWO, 0, 1)]
COMMITS = [OffsetOffered(0, 5), OffsetAccepted(0, 5), OffsetOffered(0, 9), OffsetAccepted(0, 9)]
AFTER_A_GAP = [Sent(ONE, 0, TRANSACTION), Sent(TWO, 0), Stored("replica", TWO, 0, 1)]
NEW = Name("newcomer-0", 0)
NEWCOMER_WRITES = [Sent(NEW, 0), Acknowledged(NEW, 0, 0), Audited(NEW, 0, 0)]

HARMLESS = {
    "a migration leaves out an aborted record": [*AFTER_A_GAP, Acknowledged(ONE, 0, 0), Migrated()],
    "a migration leaves out one that was never acknowledged": [*AFTER_A_GAP, Migrated()],
    "a user writes once it may": [Admitted("newcomer"), *NEWCOMER_WRITES],
    "all goes well": [*SENT, Acknowledged(ONE, 0, 0), *CONSUMED, *AUDITED, Copied(ONE, 0), Copied(TWO, 0)],
    "a record that was never acknowledged is missing": [*SENT, AUDITED[0]],
    "an acknowledgement has no offset": [*SENT, Acknowledged(TWO, 0, None), *AUDITED],
    "an aborted record is stored": [*SENT_TOGETHER, Acknowledged(ONE, 0, 0), Stored("replica", ONE, 0, 0)],
    "an unanswered commit took effect": [*SENT_TOGETHER, Committing(TRANSACTION), *AUDITED],
    "an unanswered commit took none": [*SENT_TOGETHER, Committing(TRANSACTION)],
    "a member reads again after a rebalance": [*SENT, *CONSUMED, *CONSUMED, *AUDITED],
    "an end misses a later write": [*SENT, EndAsked(0), Acknowledged(ONE, 0, 0), EndSeen(0, 0), *AUDITED],
    "an unanswered offset lands late": [OffsetOffered(0, 3), *COMMITS, OffsetSeen(0, 9), OffsetSeen(0, 3)],
}

HARMFUL = [
    ("lost", [*SENT, Acknowledged(TWO, 0, 1), AUDITED[0]]),
    ("lost", [*SENT_TOGETHER, Committing(TRANSACTION), Committed(TRANSACTION)]),
    ("lost", [*SENT, *CONSUMED, AUDITED[0]]),
    ("doubled", [*SENT, *AUDITED, Audited(TWO, 0, 2)]),
    ("reordered", [*SENT, Audited(TWO, 0, 0), Audited(ONE, 0, 1)]),
    ("misplaced", [*SENT, Audited(ONE, 3, 0)]),
    ("never sent", [Audited(name_in(value_of(ONE)[:-1]), 0, 0), *SENT]),
    ("aborted but seen", [*SENT_TOGETHER, *AUDITED]),
    ("torn transaction", [*SENT_TOGETHER, Committing(TRANSACTION), AUDITED[0]]),
    ("offset changed", [*SENT, Acknowledged(TWO, 0, 7), *AUDITED]),
    ("offset changed", [*SENT, Stored("replica", ONE, 0, 0), Stored("other", TWO, 0, 0)]),
    ("gap in offsets", [*SENT, Stored("replica", ONE, 0, 0), Stored("replica", TWO, 0, 2)]),
    ("gap in offsets", AFTER_A_GAP),
    ("gap in offsets", [*AFTER_A_GAP[:2], Stored("replica", TWO, 0, 2), Migrated()]),
    ("gap in offsets", [*AFTER_A_GAP, Acknowledged(ONE, 0, 2), Migrated()]),
    ("unauthorized", [*NEWCOMER_WRITES, Admitted("newcomer")]),
    ("unauthorized", [Admitted("newcomer"), Leaked("newcomer", 0)]),
    ("skipped by the group", [*SENT, *CONSUMED[:2], *AUDITED]),
    ("position moved back", [*SENT, *CONSUMED, CONSUMED[1], *AUDITED]),
    ("end moved back", [EndAsked(0), EndSeen(0, 5), EndAsked(0), EndSeen(0, 4)]),
    ("end moved back", [*SENT, Acknowledged(ONE, 0, 0), EndAsked(0), EndSeen(0, 0), *AUDITED]),
    ("commit moved back", [*COMMITS, OffsetSeen(0, 5)]),
    ("commit moved back", [*COMMITS, OffsetSeen(0, -1)]),
    ("copy differs", [*SENT, *AUDITED, Copied(ONE, 0)]),
    ("copy differs", [*SENT, *AUDITED, Copied(ONE, 0), Copied(TWO, 0), Copied(TWO, 0)]),
]


@pytest.mark.parametrize("history", HARMLESS.values(), ids=HARMLESS)
def test_what_kafka_allows_is_no_violation(history):
    assert check(history) == []


@pytest.mark.parametrize(("kind", "history"), HARMFUL, ids=[kind for kind, _ in HARMFUL])
def test_each_fault_is_reported_as_what_it_is_and_as_nothing_else(kind, history):
    assert {violation.kind for violation in check(history)} == {kind}


def test_memory_may_level_off_but_neither_keep_growing_nor_pass_the_limit():
    assert not list(memory.complaints([min(70 + second / 20, 110) for second in range(1800)]))
    assert list(memory.complaints([70 + second / 50 for second in range(1800)]))
    assert list(memory.complaints([70] * 900 + [200] + [70] * 899))
