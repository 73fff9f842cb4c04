"""Wraps clients' batches as the entries of one physical batch. This is the plain twin of `wrap.pyx`."""

from kremap.log.entry import Kind, encode_key
from kremap.log.judge import Write
from kremap.wire.batch import NewRecord, Stamp, build_batch
from kremap.wire.primitives import Buffer


def wrap(stamp: Stamp, lead: NewRecord | None, writes: list[Write]) -> list[Buffer]:
    """In parts, among which large batches are not copied. `lead` is an entry of the proxy's own."""
    entries = [
        NewRecord(each.timestamp, encode_key(Kind.DATA, each.lane, each.unique), each.batch)
        for each in writes
    ]
    return build_batch(entries if lead is None else [lead, *entries], stamp)
