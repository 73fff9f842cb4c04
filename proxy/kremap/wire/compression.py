"""Inflates a batch's records, up to a limit, as Kafka's own decoders do.

They differ from the codecs' reference libraries both ways, and a batch that they can't read stops Java's
consumer for good. tests/proxy/test_codecs.py holds each framing against a broker.
"""

import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum

import cramjam
import lz4.frame
import zstandard

from kremap.wire.interpreter import blank
from kremap.wire.lz4_frame import BadLz4, inflated_blocks
from kremap.wire.primitives import INT32

_XERIAL_MAGIC = b"\x82SNAPPY\x00"  # Java's framing of snappy; librdkafka sends one bare block
_XERIAL_START = INT32.unpack_from(_XERIAL_MAGIC)[0]  # as a length, it would be negative
_XERIAL_HEADER_BYTES = 16
_GZIP_MAGIC = b"\x1f\x8b\x08"
_GZIP_HEADER_BYTES = 10
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_GZIP_STEP_BYTES = 4096
_ZSTD_LARGEST_WINDOW = 2**27
_ZSTD_REPEATED_BYTE = 1  # a type of block
_MOST_EMPTY_STREAMS = 100  # Java skips an empty gzip member or snappy stream by recursion
_ZSTD_MOST_BLOCKS = 1024  # that are stepped over for the shortcut
_ANY_NUMBER = 2**31


class Codec(IntEnum):
    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.zstd = zstandard.ZstdDecompressor()
        self.zstd_compressor = zstandard.ZstdCompressor(1)


_contexts = _Contexts()


class Undecodable(ValueError):
    pass


class InflatesTooFar(ValueError):
    def __init__(self, limit: int, unit: str = "bytes") -> None:
        super().__init__(f"the batch inflates past the limit of {limit} {unit}")


def inflate(codec: int, data: memoryview, limit: int, pieces: int = _ANY_NUMBER) -> memoryview:
    """For a stored batch. That may be LZ4 which Kafka can't read, since not every batch was checked."""
    if codec == Codec.LZ4:
        with suppress(cramjam.DecompressionError):
            return _inflate_stream(cramjam.lz4.decompress_into, data, limit)
    return inflate_as_kafka(codec, data, limit, pieces)


def inflate_as_kafka(codec: int, data: memoryview, limit: int, pieces: int = _ANY_NUMBER) -> memoryview:
    """`pieces` limits the blocks or members, which take time and memory however little they hold."""
    try:
        match codec:
            case Codec.NONE:
                return data
            case Codec.GZIP:
                return _inflate_gzip(data, limit, pieces)
            case Codec.SNAPPY:
                return _inflate_snappy(data, limit, pieces)
            case Codec.LZ4:
                return _inflate_lz4(data, limit, pieces)
            case Codec.ZSTD:
                return _inflate_zstd(data, limit)
    except (cramjam.DecompressionError, zlib.error, BadLz4) as error:
        raise Undecodable(f"the records are not valid {Codec(codec).name.lower()}: {error}") from None
    raise Undecodable(f"unknown compression type {codec}")


def deflate(codec: int, data: bytes | memoryview) -> bytes | memoryview:
    """At each codec's fastest, in a framing that every client reads."""
    match codec:
        case Codec.GZIP:
            return zlib.compress(data, 1, _GZIP_WINDOW)
        case Codec.SNAPPY:
            return bytes(cramjam.snappy.compress_raw(data))
        case Codec.LZ4:
            return bytes(lz4.frame.compress(data, block_linked=False, store_size=False))
        case Codec.ZSTD:
            return _contexts.zstd_compressor.compress(data)
    return data


def _inflate_gzip(data: memoryview, limit: int, pieces: int) -> memoryview:
    """A stream may have several members. What follows one and is no member is ignored."""
    parts, room, at, empty = [], limit, 0, 0
    step = len(data)  # zlib copies the input that it leaves unused, so later members get a little at a time
    while not at or (len(data) - at >= _GZIP_HEADER_BYTES and data[at : at + 3] == _GZIP_MAGIC):
        member, room_before = zlib.decompressobj(_GZIP_WINDOW), room
        while not member.eof:
            if not (piece := data[at : at + step]):
                raise Undecodable("the gzip stream ends early")
            parts.append(member.decompress(piece, room + 1))
            room, at = room - len(parts[-1]), at + len(piece) - len(member.unused_data)
            if room < 0:
                raise InflatesTooFar(limit)
        if len(parts) > pieces:
            raise InflatesTooFar(pieces, "blocks")
        step, empty = _GZIP_STEP_BYTES, empty + (room == room_before)
        if empty > _MOST_EMPTY_STREAMS:
            raise Undecodable("the gzip stream has too many empty members")
    return memoryview(b"".join(parts))


def _inflate_snappy(data: memoryview, limit: int, pieces: int) -> memoryview:
    blocks = _xerial_blocks(data, pieces) if data[: len(_XERIAL_MAGIC)] == _XERIAL_MAGIC else [data]
    size = sum(map(cramjam.snappy.decompress_raw_len, blocks))
    if size > limit:
        raise InflatesTooFar(limit)
    output, filled = memoryview(blank(size)), 0
    for block in blocks:
        filled += cramjam.snappy.decompress_raw_into(block, output[filled:])
    return output[:filled]


def _xerial_blocks(data: memoryview, pieces: int) -> list[memoryview]:
    """Several streams may follow one another. Too few bytes for a length are ignored."""
    blocks, at, end, empty = [], _XERIAL_HEADER_BYTES, len(data), 0
    room = pieces
    while at + 4 <= end:
        if (room := room - 1) < 0:
            raise InflatesTooFar(pieces, "blocks")
        (size,) = INT32.unpack_from(data, at)
        if 0 < size <= end - at - 4:
            blocks.append(data[at + 4 : at + 4 + size])
            at, empty = at + 4 + size, 0
        elif size != _XERIAL_START or at + _XERIAL_HEADER_BYTES > end:
            raise Undecodable("a snappy block ends early")
        elif INT32.unpack_from(data, at + len(_XERIAL_MAGIC))[0] < 1:
            raise Undecodable("a snappy stream has no valid version")
        elif empty >= _MOST_EMPTY_STREAMS:
            raise Undecodable("there are too many empty snappy streams")
        else:
            at, empty = at + _XERIAL_HEADER_BYTES, empty + 1
    return blocks


def _inflate_lz4(data: memoryview, limit: int, pieces: int) -> memoryview:
    blocks, room = [], limit
    for block in inflated_blocks(data):
        blocks.append(block)
        room -= len(block)
        if room < 0:
            raise InflatesTooFar(limit)
        if len(blocks) > pieces:
            raise InflatesTooFar(pieces, "blocks")
    return memoryview(b"".join(blocks))


def _inflate_zstd(data: memoryview, limit: int) -> memoryview:
    """Most batches are one small frame, for which a new context would cost more than the work.

    That shortcut needs no window. Kafka's decoder does, so a frame whose window matters goes the long way.
    """
    with suppress(zstandard.ZstdError):
        frame = zstandard.get_frame_parameters(data)
        size = min(_likely_size(data), limit, frame.window_size)
        if frame.content_size == zstandard.CONTENTSIZE_UNKNOWN:  # `decompress` then overlooks extra data
            fits = _zstd_blocks_end(data) + 4 * frame.has_checksum == len(data)
        else:
            fits = 0 < frame.content_size <= size
        if fits and frame.window_size <= _ZSTD_LARGEST_WINDOW:
            return memoryview(_contexts.zstd.decompress(data, size, allow_extra_data=False))
    return _inflate_stream(cramjam.zstd.decompress_into, data, limit)


def _zstd_blocks_end(data: memoryview) -> int:
    """A block's header has a bit that marks the last one, two for its type, and then its size.

    Past the end of the data if there are too many blocks to step over.
    """
    at, header, room = zstandard.frame_header_size(data), 0, _ZSTD_MOST_BLOCKS
    while not header & 1 and at < len(data):
        if (room := room - 1) < 0:
            return len(data) + 1
        header = int.from_bytes(data[at : at + 3], "little")
        at += 3 + (1 if header >> 1 & 3 == _ZSTD_REPEATED_BYTE else header >> 3)
    return at


def _likely_size(data: memoryview) -> int:
    return 8 * len(data) + 2**14


def _inflate_stream(into: Callable[[memoryview, bytearray], int], data: memoryview, limit: int) -> memoryview:
    """These formats needn't declare their size, so the output buffer grows until the data fits."""
    size = _likely_size(data)
    while True:
        output = blank(min(size, limit))
        try:
            return memoryview(output)[: into(data, output)]
        except cramjam.DecompressionError as error:
            if "write whole buffer" not in str(error):
                raise
        if size >= limit:
            raise InflatesTooFar(limit)
        del output
        size *= 8
