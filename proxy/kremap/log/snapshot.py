"""Snapshots: a ledger's state, as bytes for the state topic.

    version (1) | position (8) | zstd of a MessagePack map

The position is outside the compression, so that comparing it with a ledger's costs nothing.
"""

from dataclasses import replace
from struct import Struct
from typing import Any

import cramjam
import msgpack

from kremap.log.entry import Checkpoint
from kremap.log.events import UNHEARD, Aborted, Halt
from kremap.log.index import Indexed
from kremap.log.ledger import Ledger
from kremap.log.producers import Producer
from kremap.log.scope import Scope
from kremap.mapping import VirtualOffset

FORMAT_VERSION = 1

# What decoding raises for damaged bytes.
DAMAGE = (cramjam.DecompressionError, ValueError, LookupError, TypeError, AttributeError)

_HEAD = Struct(">Bq")
_OPTIONAL = ("skipped", "touched", "aborts", "closed", "contents", "gap_at")
_LAST_POSITION = 3  # in a producer's row


def encode_snapshot(ledger: Ledger) -> bytes:
    """The whole ledger, however large. `log.saved` cuts it into records."""
    return seal(ledger.position, draft(ledger))


def encode_counters(ledger: Ledger) -> bytes:
    """A snapshot without all that can grow with clients. No ledger can follow the log from it alone."""
    return encode_snapshot(replace(ledger, producers={}, transactions={}, touched={}, aborts=[], contents=[]))


def draft(ledger: Ledger) -> bytes:
    """The part of the work that needs the ledger to hold still."""
    fields = {
        "counters": ledger.counters,
        "leader_epoch": ledger.leader_epoch,
        "producers": {
            producer_id: (
                (
                    producer.epoch,
                    producer.next_sequence,
                    producer.lanes,
                    producer.last_position,
                    *([producer.slots] if producer.slots else ()),
                )
            )
            for producer_id, producer in ledger.producers.items()
        },
        "transactions": [(producer_id, *began) for producer_id, began in ledger.transactions.items()],
        "floors": ledger.floors,
        "reset_at": ledger.reset_at,
    }
    optional = {key: getattr(ledger, key) for key in _OPTIONAL}
    optional |= {"litter_at": ledger.litter_at} if ledger.litter_at >= 0 else {}
    return bytes(msgpack.packb(fields | {key: value for key, value in optional.items() if value}))


def seal(position: int, drafted: bytes) -> bytes:
    return _HEAD.pack(FORMAT_VERSION, position) + bytes(cramjam.zstd.compress(drafted, 1))


def abridged(snapshot: bytes, max_bytes: int) -> bytes:
    """Without the longest idle producers, as far as that makes it fit. Those in a transaction stay."""
    position, fields = snapshot_position(snapshot), _unpack(snapshot)
    producers, in_transaction = fields["producers"], {row[0] for row in fields["transactions"]}
    kept = sorted(producers.keys() - in_transaction, key=lambda each: -producers[each][_LAST_POSITION])
    while len(snapshot) > max_bytes and kept:
        kept = kept[: int(0.9 * len(kept) * max_bytes / len(snapshot))]
        fields["producers"] = {
            each: producers[each] for each in (*in_transaction, *kept) if each in producers
        }
        snapshot = seal(position, msgpack.packb(fields))
    return snapshot


def _unpack(snapshot: bytes) -> Any:
    return msgpack.unpackb(bytes(cramjam.zstd.decompress(snapshot[_HEAD.size :])), strict_map_key=False)


def snapshot_position(snapshot: bytes | None) -> int:
    return _HEAD.unpack_from(snapshot)[1] if snapshot and len(snapshot) >= _HEAD.size else -1


def decode_snapshot(scope: Scope, snapshot: bytes) -> Ledger | None:
    """The ledger, or None if the snapshot is damaged. The log can stand in for a damaged one."""
    if snapshot[0] != FORMAT_VERSION:
        raise Halt("unknown_format", f"its snapshot has the format version {snapshot[0]}; upgrade kremap")
    try:
        fields = _unpack(snapshot)
        ledger = Ledger(
            scope,
            position=_HEAD.unpack_from(snapshot)[1],
            whole_since=_HEAD.unpack_from(snapshot)[1],
            counters=fields["counters"],
            leader_epoch=fields["leader_epoch"],
            producers={
                producer_id: Producer(*state[:5]) for producer_id, state in fields["producers"].items()
            },
            transactions={row[0]: Checkpoint(*row[1:3]) for row in fields["transactions"]},
            floors=fields["floors"],
            reset_at=fields["reset_at"],
            skipped={lane: (first, end) for lane, (first, end) in fields.get("skipped", {}).items()},
            closed=fields.get("closed", []),
            contents=[Indexed(*row) for row in fields.get("contents", ())],
            gap_at=fields.get("gap_at", 0),
            litter_at=fields.get("litter_at", -1),
        )
        take_transactions(ledger, fields)
    except DAMAGE:
        return None
    return ledger


def take_transactions(ledger: Ledger, fields: dict[str, Any]) -> None:
    """Adds what a snapshot or a delta tells. One that the first release has saved holds all lanes."""
    known, added, ledger.touched = ledger.touched, fields.get("touched"), {}
    for producer_id, began in ledger.transactions.items():
        if added is None:
            firsts = {lane: began.counters.get(lane, VirtualOffset(0)) for lane in ledger.counters}
        else:
            firsts = known.get(producer_id, {}) | added.get(producer_id, {})
        ledger.touched[producer_id] = firsts
    aborts = ledger.aborts + [Aborted(*row) for row in fields.get("aborts", ())]
    aborts += [Aborted(UNHEARD, 0, ledger.position)] if added is None else []
    ledger.aborts = [each for each in aborts if each.marker > ledger.stable_position and ledger.transactions]
    ledger.find_unstable()


def narrowed(ledger: Ledger) -> Ledger:
    """A ledger that was decoded, as its scope sees it."""
    if (view := ledger.scope.view) is not None:
        seen = ledger.scope.seen
        ledger.counters, ledger.floors, ledger.closed = seen(ledger.counters), seen(ledger.floors), []
        ledger.skipped = {view[lane]: span for lane, span in ledger.skipped.items() if lane in view}
        ledger.producers, ledger.touched = {}, {key: seen(its) for key, its in ledger.touched.items()}
        ledger.find_unstable()
    return ledger
