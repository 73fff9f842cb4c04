"""The two journals: `_kremap_state` and `_kremap_offsets`."""

from collections.abc import Callable, Iterable, Mapping
from uuid import UUID

from kremap.config.rules import OFFSETS_TOPIC, STATE_TOPIC
from kremap.log import commits
from kremap.log.commits import OFFSETS_PARTITIONS, Commit, Commits, Slot
from kremap.log.producers import Producer, sequence_after
from kremap.log.registration import Registration
from kremap.log.state import Record, State, mapping_record
from kremap.upstream import requests
from kremap.upstream.journal import Journal
from kremap.upstream.tailer import Tailer
from kremap.upstream.tasks import now
from kremap.wire import batch as batches
from kremap.wire.errors import ErrorCode, KafkaError

# Longer than a broker's failover takes.
_OUT_OF_TOUCH_SECONDS = 30
_MAX_PRODUCERS = 10_000


def _records(batch: memoryview, header: batches.Header) -> list[tuple[int, bytes, bytes | None]]:
    return [
        (header.base_offset + delta, bytes(key), None if value is None else bytes(value))
        for delta, _, key, value, _ in batches.read_records(batch, header)
        if key is not None
    ]


class StateStore(Journal):
    def __init__(self, tailer: Tailer) -> None:
        super().__init__(tailer, STATE_TOPIC, 0, 1)
        self.state = State()
        self.on_mappings: list[Callable[[UUID], None]] = []
        self.on_ports: list[Callable[[], None]] = []

    @property
    def in_touch(self) -> bool:
        return now() - self.last_contact < _OUT_OF_TOUCH_SECONDS

    async def keep_in_touch(self) -> None:
        await self.barrier()
        self.last_contact = now()

    async def write(self, records: Iterable[Record]) -> None:
        """Writes records, and waits until the fold holds them and all that came before."""
        await self.open()
        await requests.append(self.cluster, self.place, records)
        await self.barrier()

    async def register(self, registration: Registration, *more: Record) -> Registration:
        """Returns the registration that holds, which is another if that came first."""
        await self.write([*more, mapping_record(registration)])
        if registration.topic_id not in self.state.registrations:
            raise KafkaError(ErrorCode.leader_not_available, f"{registration.name} was deleted meanwhile")
        return self.state.registrations[registration.topic_id]

    def fold(self, batch: memoryview, header: batches.Header) -> None:
        if header.attributes & batches.CONTROL:
            return
        for _, key, value in _records(batch, header):
            if topic_id := self.state.apply(key, value):
                self._announce(topic_id)
            elif key.startswith(b"ports/"):
                for listener in self.on_ports:
                    listener()

    def forget(self) -> None:
        forgotten, self.state = self.state, State()
        for topic_id in forgotten.registrations:
            self._announce(topic_id)

    def _announce(self, topic_id: UUID) -> None:
        for listener in self.on_mappings:
            listener(topic_id)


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
        for position, key, value in _records(batch, header):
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
        self, group: str, changes: Mapping[Slot, Commit | None], *, not_after: float = float("inf")
    ) -> None:
        """Writes once, and not at all if it is too late: a retry could overtake a newer commit."""
        journal = self.journal_of(group)
        await journal.open()
        for batch in requests.in_batches(commits.commit_record(group, *change) for change in changes.items()):
            await requests.write(
                journal.cluster, journal.place, batches.build_batch(batch), not_after=not_after
            )

    async def drop_topic(self, topic_id: UUID) -> None:
        for group, slots in (await self.read_all()).items():
            await self.write(group, {slot: None for slot in slots if slot[0] == topic_id})
