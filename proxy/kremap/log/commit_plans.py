"""Which records a commit becomes, and which records may be removed.

Compaction keeps the last record of a key, so a key may be used again only once its record wins no lane. Only
the process that made up a key uses it again, and only soon after it last did. Anyone may remove a record that
wins no lane, but only long after that. So no removal can meet a new record under the same key.
"""

from array import array
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from kremap.log import commits
from kremap.log.commit_pages import Page, Resolved
from kremap.log.commits import METADATA_CHARACTERS, Changes, PageId
from kremap.log.fields import Record

# Part of the format, since replicas of any release rely on each other to keep to them.
REUSE_SECONDS = 15 * 60
REMOVAL_SECONDS = 60 * 60

_SETTLING_SECONDS = 120
_LIVE_RECORDS = 32  # in a page; beyond that, one record restates them


@dataclass(slots=True)
class Sent:
    """Records of this process for one page: a packed one, or else single ones."""

    number: int | None
    lanes: "array[int]"
    at: float
    position: int | None = None  # of the last, once the broker has said


class Planned(NamedTuple):
    records: list[Record]
    sent: Sent


class Context(NamedTuple):
    position: int  # of the fold, which must have passed a barrier
    now: float  # by a monotonic clock
    packed_since: float  # when this process saw the format level allow it, or infinity

    @property
    def may_pack(self) -> bool:
        return self.now >= self.packed_since

    @property
    def has_settled(self) -> bool:
        """A tombstone of level 1 that is still on its way would not delete a lane that was restated."""
        return self.now >= self.packed_since + _SETTLING_SECONDS


@dataclass
class Planner:
    _sent: dict[PageId, list[Sent]] = field(default_factory=dict)

    def plan(
        self, page_id: PageId, page: Page, changes: Changes, context: Context, fresh_ms: int | None = None
    ) -> list[Planned]:
        """With `fresh_ms`, it leaves out the lanes that have had the same commit since then or later.

        Only then may it add a restatement too, which must never become part of a client's transaction.
        """
        resolved, packs = page.resolve(), context.may_pack or page.is_packed
        self._sent[page_id] = [each for each in self._sent.get(page_id, ()) if _matters(each, context)]
        if fresh_ms is not None:
            changes = self._news(page_id, page, resolved, changes, context, fresh_ms)
        if not changes:
            return []
        if not packs:
            records = [
                (commits.encode_key(page_id, at), commits.encode_single(changes[at])) for at in changes
            ]
            return [self._note(page_id, records, Sent(None, array("i", changes), context.now))]
        planned = self._pack(page_id, page, resolved, changes, context)
        kept = {number for lane, number in resolved.winners.items() if lane not in changes}
        if fresh_ms is not None and _is_scattered(kept, resolved) and _may_restate(resolved, context):
            planned += self._restate(page_id, page, resolved, context)
        return planned

    def repack(self, page_id: PageId, page: Page, context: Context) -> list[Planned]:
        """Restates a page in which single records still win, or many packed ones, so that they can go."""
        if not context.may_pack or (len(page.records) <= _LIVE_RECORDS and max(page.records, default=-1) < 0):
            return []
        resolved = page.resolve()
        live = set(resolved.winners.values())
        is_due = max(live, default=-1) >= 0 or _is_scattered(live, resolved)
        return (
            self._restate(page_id, page, resolved, context)
            if is_due and _may_restate(resolved, context)
            else []
        )

    def forget_old(self, context: Context) -> None:
        kept = {page: [each for each in sent if _matters(each, context)] for page, sent in self._sent.items()}
        self._sent = {page: sent for page, sent in kept.items() if sent}

    def _news(
        self,
        page_id: PageId,
        page: Page,
        resolved: Resolved,
        changes: Changes,
        context: Context,
        fresh_ms: int,
    ) -> Changes:
        """A lane that an open transaction or a write in flight may yet change counts as changed."""
        in_doubt = set(page.uncommitted())
        for sent in self._sent[page_id]:
            in_doubt.update(sent.lanes if _is_ahead(sent, context) else ())
        held = resolved.commits
        return {
            lane: commit
            for lane, commit in changes.items()
            if not (commit and (old := held.get(lane)))
            or old[0] != commit[0]
            or old[1] != commit[1]
            or old[2] < fresh_ms
            or lane in in_doubt
        }

    def _restate(self, page_id: PageId, page: Page, resolved: Resolved, context: Context) -> list[Planned]:
        """It must rank below every open transaction's record, which may still win."""
        pending = (each.position for by_producer in page.pending.values() for each in by_producer.values())
        return self._pack(
            page_id, page, resolved, resolved.commits, context, min(pending, default=context.position)
        )

    def _pack(
        self,
        page_id: PageId,
        page: Page,
        resolved: Resolved,
        changes: Changes,
        context: Context,
        restates: int = -1,
    ) -> list[Planned]:
        planned = []
        for lanes, value in commits.encode_packed(changes, restates):
            replaced = set(lanes) if restates < 0 else set()
            live = {number for lane, number in resolved.winners.items() if lane not in replaced}
            number = self._take_key(page_id, page, live, context)
            sent = Sent(number, array("i", lanes if restates < 0 else ()), context.now)
            planned.append(self._note(page_id, [(commits.encode_key(page_id, number), value)], sent))
        return planned

    def _take_key(self, page_id: PageId, page: Page, live: set[int], context: Context) -> int:
        """A key whose last write failed, was aborted or is still in flight is not used again."""
        own = self._sent.get(page_id, [])
        for index, sent in enumerate(own):
            if sent.number is not None and sent.number not in live and _matters(sent, context):
                stored = page.records.get(sent.number)
                if stored and stored.position == sent.position:
                    del own[index]
                    return sent.number
        return commits.new_number(page_id.page)

    def _note(self, page_id: PageId, records: list[Record], sent: Sent) -> Planned:
        self._sent.setdefault(page_id, []).append(sent)
        return Planned(records, sent)


def removals(page_id: PageId, page: Page, old_before: int) -> list[Record]:
    """Tombstones, to be written in order. All records before `old_before` are `REMOVAL_SECONDS` old.

    A record of deleted lanes stays for as long as any other is in its page, which it may be hiding.
    """
    old = {
        number for number, each in page.records.items() if each.position < old_before
    } - page.pending.keys()
    if not old or not page.is_packed:
        return []
    resolved = page.resolve()
    if page.pending or len(old) < len(page.records) or any(resolved.commits.values()):
        old -= set(resolved.winners.values())
    return [(commits.encode_key(page_id, number), None) for number in page.in_order() if number in old]


def _is_scattered(live: Collection[int], resolved: Resolved) -> bool:
    """Whether a page has far more records than it needs. Long metadata needs more."""
    if len(live) <= _LIVE_RECORDS:
        return False
    characters = sum([len(each.metadata) for each in resolved.commits.values() if each])
    return len(live) > _LIVE_RECORDS + 4 * (characters // METADATA_CHARACTERS)


def _may_restate(resolved: Resolved, context: Context) -> bool:
    return context.has_settled or max(resolved.winners.values()) < 0


def _is_ahead(sent: Sent, context: Context) -> bool:
    return sent.position is None or sent.position >= context.position


def _matters(sent: Sent, context: Context) -> bool:
    return context.now - sent.at < REUSE_SECONDS and (sent.number is not None or _is_ahead(sent, context))
