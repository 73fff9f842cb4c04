"""Kafka's dialect of the LZ4 frame format.

Its decoder reads one frame of independent blocks, with no dictionary. It checks neither the content's size
nor its checksum, and ignores whatever follows the frame.
"""

import struct
from collections.abc import Iterator

import lz4.block
from xxhash import xxh32_intdigest

_START, _UINT32 = struct.Struct("<IBB"), struct.Struct("<I")
_MAGIC = 0x184D2204
_VERSION_1, _INDEPENDENT, _BLOCK_CHECKSUMS, _CONTENT_SIZE, _CONTENT_CHECKSUM = 0x40, 0x20, 0x10, 0x08, 0x04
_OPTIONAL = _BLOCK_CHECKSUMS | _CONTENT_SIZE | _CONTENT_CHECKSUM
_BLOCK_BYTES = {0x40: 2**16, 0x50: 2**18, 0x60: 2**20, 0x70: 2**22}  # by the descriptor's second byte
_UNCOMPRESSED = 2**31
_HIGHEST_RATIO = 255


class BadLz4(ValueError):
    pass


def inflated_blocks(frame: memoryview) -> Iterator[bytes | memoryview]:
    try:
        flags, most, at = _read_descriptor(frame)
        while size := (field := _UINT32.unpack_from(frame, at)[0]) & ~_UNCOMPRESSED:
            block, at = frame[at + 4 : at + 4 + size], at + 4 + size
            if size > most or at > len(frame):
                raise BadLz4(f"a block of {size} bytes doesn't fit its frame")
            if flags & _BLOCK_CHECKSUMS:
                if _UINT32.unpack_from(frame, at)[0] != xxh32_intdigest(block):
                    raise BadLz4("a block's checksum is wrong")
                at += 4
            if field & _UNCOMPRESSED:
                yield block
            elif inflated := lz4.block.decompress(block, min(most, _HIGHEST_RATIO * size)):
                yield inflated
            else:
                return  # Kafka takes an empty block for the end
        if flags & _CONTENT_CHECKSUM:
            _UINT32.unpack_from(frame, at + 4)
    except (struct.error, IndexError):
        raise BadLz4("the frame ends early") from None
    except lz4.block.LZ4BlockError:
        raise BadLz4("a block is corrupt, too large, or refers to another") from None


def _read_descriptor(frame: memoryview) -> tuple[int, int, int]:
    """The flags, the most that a block may hold, and where the first one begins."""
    magic, flags, sizes = _START.unpack_from(frame)
    if magic != _MAGIC:
        raise BadLz4("they don't begin with a frame")
    if not flags & _INDEPENDENT:
        raise BadLz4("Kafka can't read linked blocks; have the producer write independent ones")
    if flags & ~_OPTIONAL != _VERSION_1 | _INDEPENDENT or sizes not in _BLOCK_BYTES:
        raise BadLz4("the frame needs a dictionary, or has a version or a block size that Kafka lacks")
    end = _START.size + (8 if flags & _CONTENT_SIZE else 0)
    if frame[end] != xxh32_intdigest(frame[4:end]) >> 8 & 0xFF:
        raise BadLz4("the frame descriptor's checksum is wrong")
    return flags, _BLOCK_BYTES[sizes], end + 1
