"""Judges a history. Each rule is a pure function that yields what it finds wrong."""

from collections import Counter, defaultdict
from itertools import pairwise, takewhile, zip_longest
from typing import NamedTuple

from tests.chaos.harness.accounts import NEWCOMER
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
    OffsetAccepted,
    OffsetOffered,
    OffsetSeen,
    Sent,
    Shared,
    Stored,
    only,
)

_READS = Consumed, Audited, Stored


class Violation(NamedTuple):
    kind: str
    evidence: object


def check(history):
    """Expects a finished history: the group and the copy have caught up, and the topic was audited."""
    return [Violation(kind, evidence) for kind, rule in _RULES.items() for evidence in rule(history)]


def _grouped(events, key):
    groups = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return groups.values()


def _transactions(history, kind):
    return {event.transaction for event in only(history, kind)}


def _records(history, *kinds):
    return {event.record for event in only(history, *kinds)}


def _placed(history):
    return [event for event in only(history, Acknowledged, *_READS) if event.offset is not None]


def _lost(history):
    acknowledged, committed = _records(history, Acknowledged), _transactions(history, Committed)
    consumed, audited = _records(history, Consumed), _records(history, Audited)
    for sent in only(history, Sent):
        promised = sent.transaction in committed if sent.transaction else sent.record in acknowledged
        if (promised or sent.record in consumed) and sent.record not in audited:
            yield sent


def _doubled(history):
    for reads in _grouped(only(history, *_READS), lambda read: read.record):
        if len({(read.partition, read.offset) for read in reads}) > 1:
            yield reads


def _reordered(history):
    for reads in _grouped(only(history, Audited), lambda read: (read.record.writer, read.partition)):
        yield from (pair for pair in pairwise(reads) if pair[0].record.number > pair[1].record.number)


def _misplaced(history):
    meant_for = {sent.record: sent.partition for sent in only(history, Sent)}
    for event in only(history, Acknowledged, *_READS):
        if meant_for.get(event.record, event.partition) != event.partition:
            yield event


def _never_sent(history):
    sent = _records(history, Sent)
    return (read for read in only(history, *_READS) if read.record not in sent)


def _aborted_seen(history):
    visible = _transactions(history, Committing) | {None}
    aborted = {sent.record for sent in only(history, Sent) if sent.transaction not in visible}
    return (read for read in only(history, Consumed, Audited, Copied) if read.record in aborted)


def _torn(history):
    audited = _records(history, Audited)
    transactional = [sent for sent in only(history, Sent) if sent.transaction]
    for together in _grouped(transactional, lambda sent: sent.transaction):
        if len({sent.record in audited for sent in together}) > 1:
            yield together


def _offset_changed(history):
    placed = _placed(history)
    for events in _grouped(placed, lambda event: (event.partition, event.offset)):
        if len({event.record for event in events}) > 1:
            yield events
    told = {event.record: event for event in only(placed, Acknowledged)}
    for read in only(history, Audited):
        if told.get(read.record, read).offset != read.offset:
            yield told[read.record], read


def _gap(history):
    """Only a migration leaves offsets unused, and only those of aborted records."""
    audited, placed = _records(history, Audited), {each.record: each for each in _placed(history)}
    unused, unknown = set(), Counter()
    for sent in only(history, Sent) if only(history, Migrated) else ():
        if sent.transaction and sent.record not in audited:
            if sent.record in placed:
                unused.add((sent.partition, placed[sent.record].offset))
            else:
                unknown[sent.partition] += 1
    for reads in _grouped(only(history, Stored), lambda read: (read.replica, read.partition)):
        partition, offsets = reads[0].partition, [-1, *(read.offset for read in reads)]
        yield from (read for read, before in zip(reads, offsets, strict=False) if read.offset <= before)
        gaps = [at for at in sorted(set(range(offsets[-1])) - set(offsets)) if (partition, at) not in unused]
        if len(gaps) > unknown[partition]:
            yield reads[0].replica, partition, gaps[:10]


def _unauthorized(history):
    yield from only(history, Leaked)
    early = takewhile(lambda event: not isinstance(event, Admitted), history)
    yield from (each for each in only(early, Acknowledged) if each.record.writer.startswith(NEWCOMER))


def _skipped(history):
    consumed = _records(history, Consumed)
    if only(history, Assigned):
        yield from (read for read in only(history, Audited) if read.record not in consumed)


def _position_moved_back(history):
    positions = defaultdict(dict)
    for event in only(history, Assigned, Consumed):
        if isinstance(event, Assigned):
            positions[event.member].clear()
            continue
        if event.offset <= positions[event.member].get(event.partition, -1):
            yield event
        positions[event.member][event.partition] = event.offset


def _end_moved_back(history):
    """An end must cover all that any client had been told when it was asked for."""
    known, at_least = defaultdict(int), {}
    for event in only(history, Acknowledged, Consumed, EndAsked, EndSeen):
        if isinstance(event, EndAsked):
            at_least[event.partition] = known[event.partition]
        elif isinstance(event, EndSeen):
            if event.offset < at_least[event.partition]:
                yield event, at_least[event.partition]
            known[event.partition] = max(known[event.partition], event.offset)
        elif event.offset is not None:
            known[event.partition] = max(known[event.partition], event.offset + 1)


def _commit_moved_back(history):
    """A commit that got no clear answer may land at any later time, in Kafka too."""
    accepted, unclear = {}, defaultdict(set)
    for event in only(history, OffsetOffered, OffsetAccepted, OffsetSeen):
        partition, offset = event
        if isinstance(event, OffsetOffered):
            unclear[partition].add(offset)
        elif isinstance(event, OffsetAccepted):
            unclear[partition].discard(offset)
            accepted[partition] = offset
        elif offset != accepted.get(partition, -1) and offset not in unclear[partition]:
            yield event, accepted.get(partition)


def _copy_differs(history):
    for copy in (kind for kind in (Copied, Shared) if only(history, kind)):
        for reads in _grouped(only(history, Audited, copy), lambda read: read.partition):
            sides = ([read.record for read in only(reads, kind)] for kind in (Audited, copy))
            yield from [(copy, pair) for pair in zip_longest(*sides) if pair[0] != pair[1]][:1]


_RULES = {
    "lost": _lost,
    "doubled": _doubled,
    "reordered": _reordered,
    "misplaced": _misplaced,
    "never sent": _never_sent,
    "aborted but seen": _aborted_seen,
    "torn transaction": _torn,
    "offset changed": _offset_changed,
    "gap in offsets": _gap,
    "skipped by the group": _skipped,
    "position moved back": _position_moved_back,
    "end moved back": _end_moved_back,
    "commit moved back": _commit_moved_back,
    "unauthorized": _unauthorized,
    "copy differs": _copy_differs,
}
