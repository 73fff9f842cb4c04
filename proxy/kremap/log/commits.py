"""The records of `_kremap_offsets`, and their fold.

There is one key per (group, topic id, virtual partition), and the record with the highest offset in the
topic wins, as it does under compaction. A transactional record counts once its commit marker is seen.
"""

from typing import NamedTuple
from uuid import UUID

from crc32c import crc32c

from kremap.log.fields import Int64
from kremap.log.registration import id_from_text, id_to_text
from kremap.log.saved import Record
from kremap.log.state import parse, to_json
from kremap.mapping import VirtualPartition

# Part of the format: partitions that someone adds to the topic stay unused.
OFFSETS_PARTITIONS = 4

Slot = tuple[UUID, VirtualPartition]


class Commit(NamedTuple):
    offset: Int64
    metadata: str
    time_ms: Int64


class _Change(NamedTuple):
    group: str
    slot: Slot
    commit: Commit | None
    position: int  # of the record, in the offsets topic


def partition_of(group: str) -> int:
    return crc32c(group.encode()) % OFFSETS_PARTITIONS


def commit_record(group: str, slot: Slot, commit: Commit | None) -> Record:
    key = f"commit/{id_to_text(slot[0])}/{slot[1]}/{group}"
    return key.encode(), None if commit is None else to_json(commit._asdict())


class Commits:
    """The groups' positions in one partition of the offsets topic."""

    def __init__(self) -> None:
        self.groups: dict[str, dict[Slot, Commit]] = {}
        self.unreadable: set[str] = set()  # groups with a record that this release can't read
        self._pending: dict[int, dict[tuple[str, Slot], _Change]] = {}  # by producer id
        self._overtaken: set[tuple[str, Slot, int]] = set()  # pending, but older than a settled record

    def apply(self, key: bytes, value: bytes | None, position: int, transaction: int | None = None) -> None:
        """Applies a record. `transaction` is the producer's id, if the record is transactional."""
        try:
            kind, topic_id, partition, group = key.decode().split("/", 3)
            slot = id_from_text(topic_id), VirtualPartition(int(partition))
        except ValueError:
            return
        if kind != "commit":
            return
        try:
            commit = parse(Commit, value)
        except ValueError:
            self.unreadable.add(group)
            return
        change = _Change(group, slot, commit, position)
        if transaction is None:
            self._settle(change)
        else:
            self._pending.setdefault(transaction, {})[group, slot] = change

    def end_transaction(self, producer_id: int, *, committed: bool) -> None:
        for change in self._pending.pop(producer_id, {}).values():
            identity = change.group, change.slot, change.position
            if committed and identity not in self._overtaken:
                self._settle(change)
            self._overtaken.discard(identity)

    def is_pending(self, group: str, slot: Slot) -> bool:
        return any((group, slot) in changes for changes in self._pending.values())

    def pending_in(self, topic_id: UUID) -> set[str]:
        """The groups for which an open transaction has committed in a topic."""
        return {group for changes in self._pending.values() for group, slot in changes if slot[0] == topic_id}

    def pending(self, producer_id: int, group: str, slot: Slot) -> Commit | None:
        change = self._pending.get(producer_id, {}).get((group, slot))
        return change and change.commit

    def _settle(self, change: _Change) -> None:
        for changes in self._pending.values():
            rival = changes.get((change.group, change.slot))
            if rival and rival.position < change.position:
                self._overtaken.add((rival.group, rival.slot, rival.position))
        commits = self.groups.setdefault(change.group, {})
        if change.commit:
            commits[change.slot] = change.commit
        else:
            commits.pop(change.slot, None)
        if not commits:
            del self.groups[change.group]
