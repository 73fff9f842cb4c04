"""Runs: how a compacted pool stores a client's batch, record by record, so that the broker can clean it.

    key           magic (8) | version (1) | kind (1) | lane (4) | what the kind says
    first header  a digit for its *form*, and a varint: the virtual offset, or its distance from the physical

The cleaner changes no offset, and each record tells its own. So any part of the log reads the same on every
replica, whatever has been cleaned around it. `log.run_batch` writes runs, and `log.runs` reads them.
"""

from struct import Struct

from kremap.log.entry import MAGIC, POOL_VERSION, Key, decode_key, is_entry
from kremap.mapping import VirtualPartition
from kremap.wire.primitives import Buffer

RECORD, RECEIPT, MARK = 5, 6, 7  # the kinds
START = MAGIC + bytes([POOL_VERSION])
RECEIPT_KEY = Struct(">qB")  # after the prefix: the producer id, and a slot
RECEIPT_FIELDS = Struct(">hiiqQ")  # its last header: epoch, sequence, count, largest timestamp, unique
FORM, IS_ABSOLUTE, IS_STAMPED = ord("0"), 1, 2  # a form is the first, plus any of the others
LARGEST_NUMBER = 2**61  # of an offset or a time, so that no sum of them overflows

_PREFIX = Struct(f">{len(START)}sBi")
PREFIX_BYTES = _PREFIX.size
# The most that a record grows by, and that a receipt or a mark takes.
RECORD_OVERHEAD = 48
RECEIPT_BYTES = 96


def key_prefix(kind: int, lane: int) -> bytes:
    return _PREFIX.pack(START, kind, lane)


def prefix_of(key: Buffer | None) -> tuple[int, VirtualPartition] | None:
    """The kind and the lane, if it is a key of one of the three kinds."""
    if key is None or len(key) < PREFIX_BYTES:
        return None
    start, kind, lane = _PREFIX.unpack_from(key)
    return (kind, lane) if start == START and RECORD <= kind <= MARK else None


def key_of_entry(key: Buffer | None) -> Key | None:
    """For a record of any log. None unless it is a well-formed entry of another kind than these three."""
    return decode_key(key) if key and is_entry(key) and not prefix_of(key) else None
