"""One batch's records in every framing that each codec's format allows, and in some that it doesn't."""

import gzip
import random
import struct
import zlib

import cramjam
import lz4.block
import lz4.frame
import zstandard
from xxhash import xxh32_intdigest

from tests.support.batches import CODECS, altered, batch, with_body

VALUES = [random.Random(seed % 40).randbytes(500) for seed in range(160)]  # more than a block of 64 KiB
_PLAIN = batch(VALUES)
RECORDS = _PLAIN[61:]
HALVES = RECORDS[:40_000], RECORDS[40_000:]
SKIPPABLE = struct.pack("<II", 0x184D2A50, 3) + b"abc"
XERIAL = b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1)


def batch_of(codec, body):
    return altered(with_body(_PLAIN, body), attributes=CODECS[codec])


def flipped(data, at):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def framings():
    """By codec and name."""
    found = {}
    for codec, (compress, own) in {
        "gzip": (_gzip_member, _gzip()),
        "snappy": (lambda data: XERIAL + _chunk(data), _snappy()),
        "lz4": (lambda data: _lz4_frame(_blocks(data)), _lz4()),
        "zstd": (zstandard.compress, _zstd()),
    }.items():
        whole, empty = compress(RECORDS), compress(b"")
        shared = {
            "usual": whole,
            "two frames": b"".join(map(compress, HALVES)),
            "twice": whole + whole,
            "an empty frame first": empty + whole,
            "an empty frame last": whole + empty,
            "a skippable frame first": SKIPPABLE + whole,
            "a skippable frame last": whole + SKIPPABLE,
            "half of it": whole[: len(whole) // 2],
            **{f"{count} bytes short": whole[:-count] for count in (1, 4, 5, 8)},
            **{f"{count} zeros after": whole + bytes(count) for count in (1, 3, 4, 5, 30)},
            **{f"{count} bytes of text after": whole + b"x" * count for count in (1, 3, 4, 5, 30)},
            **{f"{count} bytes of a second frame": whole + empty[:count] for count in (2, 4, 6, 10, 12)},
        }
        found |= {(codec, name): body for name, body in (shared | own).items()}
    return found


def _gzip_member(data, flags=0, fields=b""):
    member = gzip.compress(data, mtime=0)
    header = member[:3] + bytes([flags]) + member[4:10] + fields
    return header + (struct.pack("<H", zlib.crc32(header) & 0xFFFF) if flags & 2 else b"") + member[10:]


def _gzip():
    whole = _gzip_member(RECORDS)
    return {
        "all header fields": _gzip_member(RECORDS, 31, b"\2\0xyname\0comment\0"),
        "a wrong header checksum": flipped(_gzip_member(RECORDS, 2), 10),
        "a reserved flag": _gzip_member(RECORDS, 0x80),
        "a reserved flag in the second member": _gzip_member(HALVES[0]) + _gzip_member(HALVES[1], 0x80),
        "a surplus member with a reserved flag": whole + _gzip_member(b"x", 0x80),
        "a surplus member with a wrong header checksum": whole + flipped(_gzip_member(b"x", 2), 10),
        "a surplus member with a wrong checksum": whole + flipped(_gzip_member(b""), -5),
        "another method": flipped(whole, 2),
        "a wrong checksum": flipped(whole, -5),
        "a wrong size": flipped(whole, -1),
        "stored": gzip.compress(RECORDS, 0, mtime=0),
        "zlib": zlib.compress(RECORDS),
        "zeros between members": bytes(4).join(map(_gzip_member, HALVES)),
        "a short last member": _gzip_member(RECORDS[:-1]) + _gzip_member(RECORDS[-1:]),
        "many empty members": _gzip_member(HALVES[0]) + _gzip_member(b"") * 20 + _gzip_member(HALVES[1]),
    }


def _chunk(data):
    block = bytes(cramjam.snappy.compress_raw(data))
    return struct.pack(">i", len(block)) + block


def _snappy():
    bare, chunks = _chunk(RECORDS)[4:], [*map(_chunk, HALVES)]
    return {
        "a bare block": bare,
        "a bare block and a zero": bare + b"\0",
        "a bare block cut short": bare[:-1],
        "two bare blocks": chunks[0][4:] + chunks[1][4:],
        "two chunks": XERIAL + b"".join(chunks),
        "an empty chunk between": XERIAL + _chunk(b"").join(chunks),
        "a length of 0 between": XERIAL + bytes(4).join(chunks),
        "a negative length": XERIAL + _chunk(RECORDS) + b"\xff" * 4,
        "only the header": XERIAL,
        "the official framing": bytes(cramjam.snappy.compress(RECORDS)),
        "a second header of version 0": XERIAL + chunks[0] + XERIAL[:8] + bytes(8) + chunks[1],
        "a first header of version 0": XERIAL[:8] + bytes(8) + chunks[0] + XERIAL + chunks[1],
        "a second header that is wrong": XERIAL + chunks[0] + flipped(XERIAL, 6) + chunks[1],
        **{
            f"the versions {versions}": XERIAL[:8] + struct.pack(">ii", *versions) + _chunk(RECORDS)
            for versions in ((0, 1), (-1, 1), (2, 2), (1, 0), (2**24, 2**24))
        },
    }


def _block(data, *, stored=False, checksum=False, **options):
    data = data if stored else lz4.block.compress(data, store_size=False, **options)
    block = struct.pack("<I", len(data) | stored << 31) + data
    return block + (struct.pack("<I", xxh32_intdigest(data)) if checksum else b"")


def _blocks(data, **options):
    return b"".join(_block(data[at : at + 2**16], **options) for at in range(0, len(data), 2**16))


def _lz4_frame(blocks, flags=0x60, sizes=0x40, fields=b"", end=bytes(4)):
    descriptor = bytes([flags, sizes]) + fields
    return b"\x04\x22\x4d\x18" + descriptor + bytes([xxh32_intdigest(descriptor) >> 8 & 0xFF]) + blocks + end


def _lz4():
    blocks, checked, halves = _blocks(RECORDS), _blocks(RECORDS, checksum=True), [*map(_block, HALVES)]
    everything = {"block_checksum": True, "content_checksum": True, "store_size": True}
    return {
        "linked blocks": lz4.frame.compress(RECORDS, block_linked=True),
        "independent blocks, said to be linked": _lz4_frame(blocks, 0x40),
        "linked blocks, said to be independent": _lz4_frame(halves[0] + _block(HALVES[1], dict=HALVES[0])),
        "all checksums and the size": lz4.frame.compress(RECORDS, block_linked=False, **everything),
        "a wrong header checksum": flipped(_lz4_frame(blocks), 6),
        "a wrong block checksum": _lz4_frame(flipped(checked, -1), 0x70),
        "a wrong content checksum": _lz4_frame(blocks, 0x64, end=bytes(8)),
        "no room for the content checksum": _lz4_frame(blocks, 0x64),
        "a wrong size": _lz4_frame(blocks, 0x68, fields=struct.pack("<Q", 7)),
        "a dictionary's id": _lz4_frame(blocks, 0x61, fields=b"\1\0\0\0"),
        "stored blocks": _lz4_frame(_blocks(RECORDS, stored=True)),
        "a stored block that is too large": _lz4_frame(_block(RECORDS, stored=True)),
        "a block that inflates too far": _lz4_frame(_block(RECORDS)),
        "an empty block between": _lz4_frame(_block(b"").join(halves)),
        "an empty block last": _lz4_frame(blocks + _block(b"")),
        "an empty stored block between": _lz4_frame(_block(b"", stored=True).join(halves)),
        "an empty stored block as the end": _lz4_frame(blocks, end=_block(b"", stored=True)),
        "the legacy format": b"\x02\x21\x4c\x18" + _block(RECORDS),
        **{f"the flags {flags:#x}": _lz4_frame(blocks, flags) for flags in (0x20, 0x62, 0xA0)},
        **{f"the sizes {sizes:#x}": _lz4_frame(blocks, sizes=sizes) for sizes in (0x30, 0x41, 0xC0)},
        **{f"one block of {sizes:#x}": _lz4_frame(_block(RECORDS), sizes=sizes) for sizes in (0x50, 0x70)},
    }


def _zstd():
    def compress(**options):
        return zstandard.ZstdCompressor(**options).compress(RECORDS)

    def with_window(exponent, mantissa=0, size=None):
        header = bytes([0 if size is None else 0x80, (exponent - 10) << 3 | mantissa])
        return unsized[:4] + header + (b"" if size is None else struct.pack("<I", size)) + unsized[6:]

    def in_small_blocks():
        stream = zstandard.ZstdCompressor().compressobj()
        pieces = (RECORDS[at : at + 1000] for at in range(0, len(RECORDS), 1000))
        blocks = (stream.compress(each) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for each in pieces)
        return b"".join(blocks) + stream.flush()

    unsized = compress(write_content_size=False)
    return {
        "no size": unsized,
        "no size, cut short": unsized[:-1],
        "no size, and a zero after": unsized + b"\0",
        "no size, twice": unsized + unsized,
        "no size, and a checksum": compress(write_content_size=False, write_checksum=True),
        "a checksum": compress(write_checksum=True),
        "a wrong checksum": flipped(compress(write_checksum=True), -1),
        "a missing checksum": compress(write_checksum=True)[:-4],
        "no last block": unsized[:6] + bytes([unsized[6] & 0xFE]) + unsized[7:],
        "a wrong size": with_window(20, size=len(RECORDS) + 1),
        "a reserved bit": unsized[:4] + b"\x08" + unsized[5:],
        "a dictionary": compress(dict_data=zstandard.ZstdCompressionDict(VALUES[0])),
        "a dictionary's id": unsized[:4] + b"\1" + unsized[5:6] + b"\7" + unsized[6:],
        "no magic": unsized[4:],
        **{f"a window of 2^{bits}": with_window(bits) for bits in (10, 16, 27, 28, 31, 32)},
        "small blocks": in_small_blocks(),
        "matches from beyond the window": with_window(10)[:6] + in_small_blocks()[6:],
        "a window just over 2^27": with_window(27, 1),
        **{f"a size, and a window of 2^{bits}": with_window(bits, 0, len(RECORDS)) for bits in (10, 27, 28)},
    }
