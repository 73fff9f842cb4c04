"""Entries: the records of a physical partition.

    key    magic (8) | version (1) | kind (1) | virtual partition (4) | unique (8) | optional fields
    value  a client's batch, untouched; or what the entry's kind says

An optional field is a tag (1), a length (1) and that many bytes. Readers skip tags that they don't know,
so whatever changes an offset needs a new version or a new kind.
"""

import itertools
import os
import secrets
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from struct import Struct
from typing import Any, NamedTuple
from uuid import UUID

import msgpack

from kremap.config.policies import COMPACT
from kremap.log.registration import Registration
from kremap.mapping import PhysicalOffset, VirtualOffset, VirtualPartition
from kremap.wire.batch import HEADER_BYTES, NewRecord
from kremap.wire.primitives import INT64_MAX, Buffer

MAGIC = b"\x89KREMAP\n"
FORMAT_VERSION = 1
POOL_VERSION = 2  # of the kinds that need format level 2

_KEY = Struct(">8sBBiQ")
_VERSION_AT, _KEY_BYTES = len(MAGIC), _KEY.size
_NUMBER_FIELD = Struct(">BBq")
_SKIP_TAG, _FLOOR_TAG = 1, 2
_REMEMBERED_MAPPINGS = 256

# The most that a record adds to the batch in it: lengths, deltas and a key with no optional fields.
ENTRY_OVERHEAD = 24 + _KEY.size
LONE_ENTRY_OVERHEAD = HEADER_BYTES + 14 + _KEY.size

# The next offset of each virtual partition. One that is absent is at 0.
Counters = dict[VirtualPartition, VirtualOffset]


class Kind(IntEnum):
    DATA = 1
    WAYPOINT = 2
    RESET = 3
    BOUNDS = 4
    INDEX = 8  # those before it are in `log.run_format`
    ROSTER = 9
    SWEPT = 10


_VERSIONS = {int(kind): FORMAT_VERSION if kind <= Kind.RESET else POOL_VERSION for kind in Kind}


class UnknownFormat(Exception):
    """Something that a later release wrote. Reading on could give offsets that it would not."""


@dataclass
class Key:
    kind: int
    partition: VirtualPartition
    unique: int
    skip: int = 0  # offsets to leave unused before the batch
    floor: int = 0  # the lane's earliest offset is at least this


class Checkpoint(NamedTuple):
    """The counters before the record at a physical offset."""

    position: PhysicalOffset
    counters: Counters


class Waypoint(NamedTuple):
    """The value of a waypoint or a reset. It names its place, so a copy in another topic is harmless."""

    registration: Registration
    partition: int
    checkpoint: Checkpoint
    # Only in a reset that skips deleted records: the last counters known. Readers from there on may go on.
    skipped_from: Counters | None = None
    floors: Counters | None = None  # so that a job can begin at any waypoint

    def is_for(self, topic_id: UUID, partition: int) -> bool:
        return self.registration.topic_id == topic_id and self.partition == partition


def _seed_uniques() -> None:
    global _uniques
    _uniques = itertools.count(secrets.randbits(63))


_uniques = itertools.count(secrets.randbits(63))
os.register_at_fork(after_in_child=_seed_uniques)


def new_unique() -> int:
    """A number that no other entry has, whichever process wrote it: the read-back knows an entry by it."""
    return next(_uniques)


def entry_timestamp(batch_timestamp: int, now_ms: int) -> int:
    """Kafka keeps a record with no timestamp by when it was written. A neighbour's age must not expire it."""
    return batch_timestamp if batch_timestamp >= 0 else now_ms


def encode_key(kind: Kind, partition: int, unique: int, skip: int = 0, floor: int = 0) -> bytes:
    key = _KEY.pack(MAGIC, _VERSIONS[kind], kind, partition, unique)
    if skip:
        key += _NUMBER_FIELD.pack(_SKIP_TAG, 8, skip)
    if floor:
        key += _NUMBER_FIELD.pack(_FLOOR_TAG, 8, floor)
    return key


def is_entry(key: Buffer | None) -> bool:
    return key is not None and bytes(key).startswith(MAGIC)


def decode_key(encoded: Buffer) -> Key | None:
    """The key of an entry, or None if it is malformed."""
    key = bytes(encoded)
    if len(key) > _VERSION_AT and key[_VERSION_AT] != FORMAT_VERSION and key[_VERSION_AT] != POOL_VERSION:
        raise UnknownFormat(f"an entry has the format version {key[_VERSION_AT]}")
    if len(key) < _KEY_BYTES:
        return None
    _, version, kind, partition, unique = _KEY.unpack_from(key)
    if _VERSIONS.get(kind) != version:
        raise UnknownFormat(f"an entry is of the kind {kind}, in the format version {version}")
    if len(key) == _KEY_BYTES:
        return Key(kind, partition, unique)
    numbers, rest = {}, key[_KEY_BYTES:]
    while rest:
        if len(rest) < 2 or len(rest) < 2 + rest[1]:
            return None
        numbers[rest[0]] = int.from_bytes(rest[2 : 2 + rest[1]])
        rest = rest[2 + rest[1] :]
    return Key(kind, partition, unique, numbers.get(_SKIP_TAG, 0), numbers.get(_FLOOR_TAG, 0))


def encode_waypoint(waypoint: Waypoint) -> bytes:
    fields = {
        "mapping": _fields(waypoint.registration),
        "partition": waypoint.partition,
        "position": waypoint.checkpoint.position,
        "counters": waypoint.checkpoint.counters,
    }
    if waypoint.skipped_from:
        fields["skipped_from"] = waypoint.skipped_from
    if waypoint.floors:
        fields["floors"] = waypoint.floors
    return bytes(msgpack.packb(fields))


def waypoint_entry(waypoint: Waypoint, lane: int, timestamp: int, kind: Kind = Kind.WAYPOINT) -> NewRecord:
    """`lane` is the physical partition's first."""
    unique = 0 if waypoint.registration.policy == COMPACT else new_unique()  # there, the last one will do
    return NewRecord(timestamp, encode_key(kind, lane, unique), encode_waypoint(waypoint))


def are_offsets(by_lane: Counters) -> bool:
    """For what was read from a log."""
    for number in [*by_lane, *by_lane.values()]:  # as a loop, it compiles to far less
        if not isinstance(number, int) or not 0 <= number <= INT64_MAX:
            return False
    return True


def decode_waypoint(value: memoryview | None) -> Waypoint | None:
    """The value of a waypoint or a reset, or None if it is malformed."""
    try:
        fields = msgpack.unpackb(value, strict_map_key=False)
        checkpoint = Checkpoint(fields["position"], fields["counters"])
        skipped_from, floors = fields.get("skipped_from") or {}, fields.get("floors") or {}
        position: Any = {0: checkpoint.position}
        if not all(map(are_offsets, (checkpoint.counters, skipped_from, floors, position))):
            return None
        registration = _registration(msgpack.packb(fields["mapping"]))
        return Waypoint(registration, fields["partition"], checkpoint, skipped_from or None, floors or None)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


# A topic's waypoints all name the same mapping, and converting it costs more than all the rest of one.
_fields = lru_cache(_REMEMBERED_MAPPINGS)(Registration.to_fields)


@lru_cache(_REMEMBERED_MAPPINGS)
def _registration(packed: bytes) -> Registration:
    return Registration.from_fields(msgpack.unpackb(packed, strict_map_key=False))
