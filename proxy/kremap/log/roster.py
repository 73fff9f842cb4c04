"""A *roster* entry copies names' listings into a pool's own log, from which a lost directory is rebuilt."""

import json
from collections.abc import Iterator, Mapping

import cramjam

from kremap.log.directory import Listing
from kremap.log.entry import Kind, encode_key, new_unique
from kremap.wire.batch import NewRecord

PARTITION = 0  # of a pool, that holds them

_TEXT_BYTES = 256 * 1024  # in one entry

Listed = tuple[int, Listing]  # with its revision


def roster_entries(
    listings: Mapping[str, Listed], timestamp: int, *, replaces: bool = False
) -> Iterator[NewRecord]:
    """Each value is zstd of lines of JSON: a name, a revision and a listing.

    One that `replaces` the last has its keys, so that a compacted pool keeps just one.
    """
    chunks = [bytearray()]
    for name, (revision, listing) in listings.items():
        if len(chunks[-1]) > _TEXT_BYTES:
            chunks.append(bytearray())
        chunks[-1] += json.dumps([name, revision, listing.to_fields()]).encode() + b"\n"
    for number, chunk in enumerate(filter(None, chunks)):
        key = encode_key(Kind.ROSTER, PARTITION, number if replaces else new_unique())
        yield NewRecord(timestamp, key, bytes(cramjam.zstd.compress(chunk)))


def decode_roster(value: memoryview | None) -> dict[str, Listed]:
    """Empty if it is damaged."""
    try:
        lines = map(json.loads, bytes(cramjam.zstd.decompress(value or b"")).splitlines())
        return {name: (int(revision), Listing.from_fields(fields)) for name, revision, fields in lines}
    except (cramjam.DecompressionError, ValueError, TypeError):
        return {}
