"""The journals of `_kremap_offsets`: groups' positions in virtual partitions."""

from collections.abc import Mapping
from uuid import UUID

from kremap.config.rules import OFFSETS_TOPIC
from kremap.log import commits
from kremap.log.commits import OFFSETS_PARTITIONS, Commit, Commits, Slot
from kremap.log.producers import Producer, sequence_after
from kremap.upstream import requests
from kremap.upstream.journal import Journal, keyed_records
from kremap.upstream.tailer import Tailer
from kremap.wire import batch as batches
from kremap.wire.errors import ErrorCode, KafkaError

# How long the broker's word on a group holds. After that, a change could overwrite a later member's commit.
FENCE_SECONDS = 2

_MAX_PRODUCERS = 10_000


class OffsetsJournal(Journal):
    def __init__(self, tailer: Tailer, partition: int) -> None:
        super().__init__(tailer, OFFSETS_TOPIC, partition, OFFSETS_PARTITIONS)
        self.commits = Commits()
        self.producers: dict[int, Producer] = {}  # those that commit in transactions

    def fold(self, batch: memoryview, header: batches.Header) -> None:
        if header.attributes & batches.CONTROL:
            if (committed := batches.marker_commits(batch, header)) is not None:
                self.commits.end_transaction(header.producer_id, committed=committed)
            return
        transaction = header.producer_id if header.attributes & batches.TRANSACTIONAL else None
        if transaction is not None:
            next_sequence = sequence_after(header.base_sequence, header.last_offset_delta + 1)
            self.producers.pop(transaction, None)
            self.producers[transaction] = Producer(header.producer_epoch, next_sequence)
            if len(self.producers) > _MAX_PRODUCERS:
                del self.producers[next(iter(self.producers))]
        for position, key, value in keyed_records(batch, header):
            self.commits.apply(key, value, position, transaction)

    def forget(self) -> None:
        self.commits, self.producers = Commits(), {}


class OffsetStore:
    """Groups' positions in virtual partitions. A journal is followed from its first use on."""

    def __init__(self, tailer: Tailer) -> None:
        self.journals = [OffsetsJournal(tailer, partition) for partition in range(OFFSETS_PARTITIONS)]

    def journal_of(self, group: str) -> OffsetsJournal:
        return self.journals[commits.partition_of(group)]

    async def read(self, group: str) -> Commits:
        """A fold that holds all of the group's commits that were acknowledged before this call."""
        journal = self.journal_of(group)
        await journal.barrier()
        if group in journal.commits.unreadable:
            raise KafkaError(
                ErrorCode.coordinator_load_in_progress, "a later kremap wrote this group's offsets"
            )
        return journal.commits

    async def read_all(self) -> dict[str, dict[Slot, Commit]]:
        for journal in self.journals:
            await journal.barrier()
        return {group: slots for journal in self.journals for group, slots in journal.commits.groups.items()}

    async def write(
        self, group: str, changes: Mapping[Slot, Commit | None], *, not_after: float | None = None
    ) -> None:
        """Writes once, and not at all if it is too late: a retry could overtake a newer commit."""
        journal = self.journal_of(group)
        if changes:
            await journal.open()
        for batch in requests.in_batches(commits.commit_record(group, *change) for change in changes.items()):
            await requests.write(
                journal.cluster, journal.place, batches.build_batch(batch), not_after=not_after
            )

    async def drop_topic(self, topic_id: UUID) -> None:
        for group, slots in (await self.read_all()).items():
            await self.write(group, {slot: None for slot in slots if slot[0] == topic_id})
