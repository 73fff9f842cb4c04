"""The proxy's own compacted topics: created if missing, followed by the tailer, and folded in memory."""

import asyncio
from collections.abc import Iterable
from uuid import UUID

from kremap.config.policies import is_compacted
from kremap.log.fields import Record
from kremap.log.state import PREFERRED_SETTINGS, REQUIRED_SETTINGS
from kremap.telemetry.logs import log
from kremap.upstream import requests
from kremap.upstream.cluster import NO_ID, Cluster, TopicPartition
from kremap.upstream.creation import Creator, NewTopic, PatientCreator
from kremap.upstream.progress import Progress
from kremap.upstream.tailer import Tailer
from kremap.upstream.tasks import CLUSTER_FAULTS, now, spawn
from kremap.wire import batch as batches
from kremap.wire.errors import BadFrame, ErrorCode, KafkaError
from kremap.wire.fetch import Fetched
from kremap.wire.messages import Message


async def ensure_topic(
    cluster: Cluster, name: str, partitions: int, *, create: bool = True
) -> tuple[UUID, bool]:
    """Its id, and whether this call has created it."""
    is_new = False

    async def attempt() -> UUID:
        nonlocal is_new
        topic = (await cluster.describe([name]))[name]
        if topic.error_code == ErrorCode.unknown_topic_or_partition:
            if not create:
                raise KafkaError(
                    ErrorCode.invalid_request, f"{name} doesn't exist: this cluster has no mappings"
                )
            is_new = await _create(cluster, name, partitions) or is_new
            topic = (await cluster.describe([name]))[name]
        requests.check(topic.error_code, f"describing {name}")
        if len(topic.partitions) < partitions or not _keeps_records(await requests.settings(cluster, name)):
            message = f"{name} must have {partitions} partition(s) and cleanup.policy=compact, without delete"
            raise KafkaError(ErrorCode.invalid_config, message)
        topic_id: UUID = topic.topic_id
        return topic_id

    return await requests.retrying(cluster, [], attempt), is_new


def _keeps_records(settings: dict[str, str]) -> bool:
    return is_compacted(settings) and "delete" not in settings["cleanup.policy"]


async def create_own_topic(
    cluster: Cluster, creator: Creator, name: str, partitions: int, *, validate_only: bool = False
) -> Message:
    topic = NewTopic(name, partitions, min(3, len(cluster.live)), REQUIRED_SETTINGS)
    return (await creator.create(topic, PREFERRED_SETTINGS, validate_only=validate_only))[0]


async def _create(cluster: Cluster, name: str, partitions: int) -> bool:
    result = await create_own_topic(cluster, PatientCreator(cluster, _report_wait), name, partitions)
    if result.error_code == ErrorCode.topic_already_exists:
        return False
    requests.check(result.error_code, f"creating {name}", result.error_message)
    return True


def _report_wait(name: str, seconds: float) -> None:
    log.warning("waiting for the broker's quota for new partitions", topic=name, seconds=round(seconds))


def keyed_records(batch: memoryview, header: batches.Header) -> list[tuple[int, bytes, bytes | None]]:
    """Each with its offset."""
    return [
        (header.base_offset + delta, bytes(key), None if value is None else bytes(value))
        for delta, _, key, value, _ in batches.read_records(batch, header)
        if key is not None
    ]


class Journal:
    """One partition of such a topic. Subclasses fold its batches."""

    is_remapped = False

    def __init__(self, tailer: Tailer, topic: str, partition: int, partitions: int) -> None:
        self.cluster = tailer.cluster
        self.place = TopicPartition(topic, NO_ID, partition)
        self.position = 0
        self.last_epoch = -1
        self.last_contact = now()
        self.known_at = float("-inf")  # the fold holds all that was acknowledged before this moment
        self._tailer = tailer
        self._partitions = partitions
        self._progress = Progress()
        self._wanted = 0  # the furthest position that a barrier has waited for
        self._opening: asyncio.Task[None] | None = None

    def fold(self, batch: memoryview, header: batches.Header) -> None:
        raise NotImplementedError

    def forget(self) -> None:
        """Empties the fold, because the topic is not the one that it was read from."""
        raise NotImplementedError

    def worth_folding(self, received: list[memoryview]) -> list[memoryview]:
        """Without batches that later ones undo. The last must stay."""
        return received

    def first_records(self) -> list[Record]:
        """What the topic starts with, if this journal creates it."""
        return []

    async def open(self, *, create: bool = True) -> None:
        """Raises what stands in the way. Later, the journal opens again by itself if it has to."""
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = spawn(self._open(create=create))
        await asyncio.shield(self._opening)

    async def barrier(self) -> None:
        """Waits until the fold holds all that was acknowledged before this call."""
        while True:
            await self.open()
            opening = self._opening
            if await self._reach(opening, *await requests.dated_end(self.cluster, self.place)):
                return

    async def append_and_read(self, records: Iterable[Record]) -> None:
        """For records that may safely be written twice. Reading them back is a barrier too."""
        opening, began = self._opening, now()
        end = await requests.append(self.cluster, self.place, records)
        if not (end and await self._reach(opening, began, end)):
            await self.barrier()

    async def _reach(self, opening: asyncio.Task[None] | None, began: float, end: int) -> bool:
        """False if the topic was opened anew meanwhile."""
        while self.position < end and self._opening is opening:
            self._wanted = max(self._wanted, end)
            self._tailer.hurry()
            await self._progress.wait(end)
        if self._opening is opening:
            self.known_at, self.last_contact = max(self.known_at, began), now()
        return self._opening is opening

    async def _open(self, *, create: bool) -> None:
        topic_id, is_new = await ensure_topic(self.cluster, self.place.topic, self._partitions, create=create)
        place = self.place._replace(topic_id=topic_id)
        if is_new:
            await requests.append(self.cluster, place, self.first_records())
        start = await requests.offset(self.cluster, place, requests.EARLIEST)
        if place != self.place or self.position < start:
            if self.position > 0:
                log.error("one of kremap's own topics was lost or cut; reading it anew", topic=place.topic)
            self.forget()
            self.place, self.position, self.last_epoch, self._wanted = place, start, -1, 0
        self._tailer.follow(self)

    async def _reopen(self) -> None:
        while True:
            try:
                return await self._open(create=True)
            except CLUSTER_FAULTS as error:
                log.error("can't open one of kremap's own topics", topic=self.place.topic, cause=str(error))
                await asyncio.sleep(1)

    def receive(self, fetched: Fetched) -> None:
        for batch in self.worth_folding(batches.split_batches(b"".join(fetched.records))):
            header = batches.read_header(batch) if len(batch) >= batches.HEADER_BYTES else None
            if header is None or not batches.has_valid_crc(batch, header):
                raise BadFrame(f"the batch at offset {self.position} of {self.place.topic} fails its CRC")
            if header.next_offset > self.position:
                self.fold(batch, header)
                self.position, self.last_epoch = header.next_offset, header.leader_epoch
        self.last_contact = now()
        self._progress.advance(self.position)

    def interrupted(self) -> None:
        pass

    def lost_place(self) -> None:
        self.place = self.place._replace(topic_id=NO_ID)
        self.topic_gone()

    def topic_gone(self) -> None:
        self._opening = spawn(self._reopen())
        self._progress.interrupt()
