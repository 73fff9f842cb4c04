"""The journal of `_kremap_state`: mappings, snapshots and all else that replicas share."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, compress
from math import inf
from time import time
from uuid import UUID

from kremap.config.rules import STATE_TOPIC
from kremap.log.directory import Listing
from kremap.log.fields import Record
from kremap.log.levels import FIRST_LEVEL, HIGHEST_LEVEL, OUT_OF_TOUCH_SECONDS
from kremap.log.registration import Registration
from kremap.log.saved import Owner, owner_of
from kremap.log.state import State, level_record, mapping_record
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.journal import Journal, keyed_records
from kremap.upstream.tailer import Tailer
from kremap.upstream.tasks import now, wall_ms
from kremap.wire import batch as batches
from kremap.wire.errors import ErrorCode, KafkaError, is_retriable
from kremap.wire.messages import Message
from kremap.wire.primitives import Buffer

_CURRENT_SECONDS = 5
_RETRY_SECONDS = 0.1
_READ_BYTES = 4 * 2**20
_REST_SECONDS = 2.5  # this replica's own next heartbeat ends the rest
# A batch of one record, whose key is short: its count, the record's length and deltas, and the key's length.
_LONE_HEARTBEAT = re.compile(
    rb"\x00\x00\x00\x01[\x80-\xff]?[\x00-\x7f]\x00\x00\x00[\x80-\xff]?[\x00-\x7f](replica/\w+/)"
)
_GZIPPED_BYTES = 32 * 1024  # small saves are mostly keys and field names, and large ones are compressed


class StateStore(Journal):
    def __init__(self, tailer: Tailer) -> None:
        super().__init__(tailer, STATE_TOPIC, 0, 1)
        self.state = State()
        self.level_fault: str | None = None  # why this release must not serve
        self.allocating = asyncio.Lock()  # so that this process doesn't lose swaps of lanes to itself
        self.on_mappings: list[Callable[[UUID], None]] = []
        self.on_ports: list[Callable[[], None]] = []
        self.on_saved: list[Callable[[Owner], None]] = []
        self.on_levels: list[Callable[[], None]] = []

    @property
    def in_touch(self) -> bool:
        return now() - self.last_contact < OUT_OF_TOUCH_SECONDS and not self.level_fault

    async def barrier(self) -> None:
        await super().barrier()
        self._check_level()

    async def write(self, records: Iterable[Record]) -> None:
        """Writes records, and waits until the fold holds them and all that came before."""
        await self.open()
        self._check_level()
        await self.append_and_read(records)
        self._check_level()

    async def write_at_once(self, records: Iterable[Record], known_at: float) -> None:
        """For records that replace what the fold held at a moment: a late one could undo a newer one."""
        for batch in requests.in_batches(records):
            is_small = sum([len(record.value or b"") for record in batch]) < _GZIPPED_BYTES
            parts: Sequence[Buffer] = (
                [batches.build_gzipped_batch(batch)] if is_small else batches.build_batch(batch)
            )
            await requests.write(self.cluster, self.place, parts, not_after=known_at + _CURRENT_SECONDS)

    async def swap(self, changes: Sequence[list[Record]]) -> list[bool]:
        """Writes the next revisions of registers, once. Whether each took hold; if not, decide again."""
        self._check_level()
        awaited = self.state.directory.awaited
        awaited.update((records[0][0], False) for records in changes)
        try:
            try:
                for batch in requests.in_batches(chain.from_iterable(changes)):
                    await requests.write(self.cluster, self.place, batches.build_batch(batch))
            except KafkaError as error:
                if not is_retriable(error.code):
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
            await self.barrier()
            return [awaited[records[0][0]] for records in changes]
        finally:
            for records in changes:
                del awaited[records[0][0]]

    async def relist(
        self, names: Iterable[str], decide: Callable[[str, Listing], Listing | None]
    ) -> set[str]:
        """Gives each name the listing that `decide` makes of its own, if any. Returns those changed."""
        changed: set[str] = set()
        left, deadline = list(names), now() + self.cluster.config.request_timeout_ms / 1000
        await self.barrier()
        while left:
            if now() > deadline:
                raise KafkaError(ErrorCode.request_timed_out, f"{STATE_TOPIC} didn't take a change in time")
            directory, time_ms = self.state.directory, wall_ms()
            changes = {
                name: directory.name_records(name, replace(listing, time_ms=time_ms))
                for name in left
                if (listing := decide(name, directory.listing(name)))
            }
            held = await self.swap(list(changes.values())) if changes else []
            changed.update(compress(changes, held))
            left = [name for name in changes if name not in changed]
        return changed

    async def amend(self, wanted: Collection[Registration], *more: Record) -> None:
        """Writes registrations. Of a pooled one it changes only the phase, unless a rival came first."""
        if records := [*more, *(mapping_record(each) for each in wanted if not each.pool_id)]:
            await self.write(records)
        pooled = {each.name: each for each in wanted if each.pool_id}

        def moved_on(name: str, listing: Listing) -> Listing | None:
            held = next((each for each in listing.homes if each.topic_id == pooled[name].topic_id), None)
            is_next = held and held.revision + 1 == pooled[name].revision
            return listing.having(held.followed_by(pooled[name])) if held and is_next else None

        if pooled:
            await self.relist(pooled, moved_on)

    async def register(self, registration: Registration, *more: Record) -> Registration:
        """Returns the registration that holds, which is another if that came first."""
        await self.amend([registration], *more)
        if registration.topic_id not in self.state.registrations:
            raise KafkaError(ErrorCode.leader_not_available, f"{registration.name} was deleted meanwhile")
        return self.state.registrations[registration.topic_id]

    def worth_folding(self, received: list[memoryview]) -> list[memoryview]:
        """Heartbeats are most of an uncompacted segment. Each would also end a poll, which is billed."""
        kept = {_heartbeat_key(batch) or index: index for index, batch in enumerate(received)}
        if received and all(isinstance(key, bytes) for key in kept):
            last = batches.read_header(received[-1])
            if last.next_offset >= self._wanted and time() - last.max_timestamp / 1000 < _CURRENT_SECONDS:
                self._tailer.rest(_REST_SECONDS)
        return [received[index] for index in sorted(kept.values())]

    def fold(self, batch: memoryview, header: batches.Header) -> None:
        if header.attributes & batches.CONTROL:
            return
        for _, key, value in keyed_records(batch, header):
            if changed := self.state.apply(key, value):
                for topic_id in changed:
                    self._announce(topic_id)
            elif owner := owner_of(key):
                for saved_listener in self.on_saved:
                    saved_listener(owner)
            elif key.startswith(b"ports/"):
                for listener in self.on_ports:
                    listener()
            elif key.startswith(b"level/"):
                self.level_fault = self.state.levels.fault
                for listener in self.on_levels:
                    listener()

    def first_records(self) -> list[Record]:
        """One that was lost keeps its level, since replicas of an earlier release may be running."""
        level = self.state.levels.active if self.known_at > -inf else HIGHEST_LEVEL
        return [level_record(level, "active", wall_ms())] if level > FIRST_LEVEL else []

    def forget(self) -> None:
        forgotten, self.state, self.level_fault = self.state, State(), None
        for topic_id in forgotten.registrations:
            self._announce(topic_id)

    def _check_level(self) -> None:
        if self.level_fault:
            raise KafkaError(ErrorCode.unsupported_version, self.level_fault)

    def _announce(self, topic_id: UUID) -> None:
        for listener in self.on_mappings:
            listener(topic_id)


class PulledStore(StateStore):
    """For a command: nothing runs in the background, and each barrier reads on. It creates nothing."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(Tailer(cluster))

    async def find(self) -> bool:
        """Whether the state topic exists. This must come first."""

        async def describe() -> Message:
            topic = (await self.cluster.describe([STATE_TOPIC]))[STATE_TOPIC]
            if topic.error_code != ErrorCode.unknown_topic_or_partition:
                requests.check(topic.error_code, f"describing {STATE_TOPIC}")
            return topic

        topic = await requests.retrying(self.cluster, [], describe)
        if not topic.error_code and topic.topic_id != self.place.topic_id:
            self.forget()
            self.place = self.place._replace(topic_id=topic.topic_id)
            self.position = await requests.offset(self.cluster, self.place, requests.EARLIEST)
        return not topic.error_code

    async def open(self, *, create: bool = True) -> None:
        pass

    async def _reach(self, opening: asyncio.Task[None] | None, began: float, end: int) -> bool:
        while self.position < end:
            self.receive(await requests.read(self.cluster, self.place, self.position, _READ_BYTES))
        self.known_at = max(self.known_at, began)
        return True


def _heartbeat_key(batch: memoryview) -> bytes | None:
    """The start of its key, which names the replica, if the batch holds one heartbeat and no more."""
    match = _LONE_HEARTBEAT.match(batch, batches.HEADER_BYTES - 4)
    return match[1] if match else None
