"""Deltas: what has changed in a ledger between two positions.

    version (1) | position (8) | the earlier position (8) | zstd of a MessagePack map

Nothing has to be tracked for one. The counters at the earlier position tell which of a producer's batches are
new, so any replica can go on from what another has saved.
"""

from struct import Struct

import cramjam
import msgpack

from kremap.log.entry import Checkpoint
from kremap.log.index import Indexed
from kremap.log.ledger import Ledger
from kremap.log.producers import Producer
from kremap.log.snapshot import DAMAGE, take_transactions
from kremap.mapping import PhysicalOffset
from kremap.wire.primitives import INT64_MAX

FORMAT_VERSION = 2

_HEAD = Struct(">Bqq")
_MOST_LANES = 40_000  # over all producers; more would not fit in a record


def encode_delta(ledger: Ledger, since: Ledger) -> bytes | None:
    """`since` needs only its counters. None if it takes a whole snapshot to tell the change."""
    is_alike = all(
        getattr(since, key) == getattr(ledger, key)
        for key in ("reset_at", "closed", "skipped", "gap_at", "litter_at")
    )
    if since.position < ledger.whole_since or not is_alike:
        return None
    moved = dict(ledger.counters.items() - since.counters.items())
    firsts, producers, lanes = {lane: since.counters.get(lane, 0) for lane in moved}, {}, 0
    for producer_id, producer in ledger.producers.items():
        if producer.last_position >= since.position:
            batches, began = producer.batches_from(firsts), ledger.transactions.get(producer_id)
            if (lanes := lanes + len(batches)) > _MOST_LANES:
                return None
            state = producer.epoch, producer.next_sequence, batches, producer.last_position
            slots = {lane: slot for lane, slot in (producer.slots or {}).items() if lane in batches}
            producers[producer_id] = (*state, began is not None, *([slots] if slots else ()))
    fields = {
        "counters": moved,
        "floors": dict(ledger.floors.items() - since.floors.items()),
        "leader_epoch": ledger.leader_epoch,
        "producers": producers,
        "transactions": [
            (producer_id, *began)
            for producer_id, began in ledger.transactions.items()
            if began.position >= since.position
        ],
        "touched": {
            producer_id: {lane: first for lane, first in its.items() if first >= firsts.get(lane, INT64_MAX)}
            for producer_id, its in ledger.touched.items()
            if producer_id in producers
        },
        "aborts": [each for each in ledger.aborts if each.marker >= since.position],
        "contents": [each for each in ledger.contents if each.at >= since.position],
    }
    head = _HEAD.pack(FORMAT_VERSION, ledger.position, since.position)
    return head + bytes(cramjam.zstd.compress(msgpack.packb(fields), 1))


def span_of(delta: bytes) -> range:
    """The physical offsets that it tells of: none if it can't be read."""
    if len(delta) < _HEAD.size or delta[0] != FORMAT_VERSION:
        return range(0)
    _, position, since = _HEAD.unpack_from(delta)
    return range(since, position)


def apply_delta(ledger: Ledger, delta: bytes) -> bool:
    """The ledger must stand where the delta begins. After False, for a damaged one, it is of no use."""
    try:
        fields = msgpack.unpackb(bytes(cramjam.zstd.decompress(delta[_HEAD.size :])), strict_map_key=False)
        ledger.counters.update(fields["counters"])
        ledger.floors.update(fields.get("floors", {}))
        ledger.leader_epoch = fields["leader_epoch"]
        for producer_id, (epoch, sequence, batches, last_position, is_open, *slots) in fields[
            "producers"
        ].items():
            producer = ledger.producers.setdefault(producer_id, Producer(epoch, sequence))
            producer.epoch, producer.next_sequence, producer.last_position = epoch, sequence, last_position
            producer.remember_all(batches)
            if slots:
                producer.slots = (producer.slots or {}) | slots[0]
            if not is_open:
                ledger.transactions.pop(producer_id, None)
        for producer_id, position, counters in fields["transactions"]:
            ledger.transactions.pop(producer_id, None)  # so that the oldest stays first
            ledger.transactions[producer_id] = Checkpoint(position, counters)
            ledger.touched.pop(producer_id, None)
        ledger.contents += [Indexed(*row) for row in fields.get("contents", ())]
        ledger.position = ledger.whole_since = PhysicalOffset(span_of(delta).stop)
        take_transactions(ledger, fields)
    except DAMAGE:
        return False
    return True
