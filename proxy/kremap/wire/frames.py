"""Frames and their headers.

A frame is an int32 size and that many bytes. `FrameReader` lends the socket a buffer to read into. Once
it knows a frame's size it lends the rest of that frame, so a large payload is not copied.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from kremap.wire.api import Api, is_flexible
from kremap.wire.errors import BadFrame
from kremap.wire.interpreter import blank
from kremap.wire.primitives import INT32, MAX_ROWS, Buffer, Reader, Writer, decoder, size_of

_SCRATCH_BYTES = 4096
_APIS = {api.value: api for api in Api}


class FrameReader:
    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self.unfinished = 0  # the size of the frame that has begun
        self._scratch = memoryview(bytearray(_SCRATCH_BYTES))
        self._frame: memoryview | None = None  # made when its rest is first asked for
        self._filled = 0  # of the frame if there is one, else of the scratch buffer

    def buffer(self) -> memoryview:
        if self.unfinished and self._frame is None:
            self._frame = memoryview(blank(self.unfinished))
            self._frame[: self._filled] = self._scratch[: self._filled]
        return (self._scratch if self._frame is None else self._frame)[self._filled :]

    def advance(self, count: int) -> Iterator[memoryview]:
        """Takes note of `count` bytes written to `buffer()`, and gives the frames that they complete."""
        self._filled += count
        if self._frame is None:
            yield from self._split_scratch()
        elif self._filled == self.unfinished:
            frame, self._frame, self._filled, self.unfinished = self._frame, None, 0, 0
            yield frame

    def _split_scratch(self) -> Iterator[memoryview]:
        rest = self._scratch[: self._filled]
        while len(rest) >= INT32.size:
            (size,) = INT32.unpack_from(rest)
            if not 0 <= size <= self.max_size:
                raise BadFrame(_explain_size(bytes(rest[: INT32.size]), size, self.max_size))
            rest = rest[INT32.size :]
            if len(rest) < size:
                self.unfinished = size
                break
            yield memoryview(bytes(rest[:size]))
            rest = rest[size:]
        self._filled = len(rest)
        self._scratch[: self._filled] = rest


def in_chunks(parts: Sequence[Buffer], size: int) -> Iterator[Buffer]:
    """The same bytes, in chunks of this size but for the last. One that lies within a part is not copied."""
    pieces: list[Buffer] = []
    room = size
    for part in parts:
        while len(part) >= room:
            view = memoryview(part)
            yield b"".join([*pieces, view[:room]]) if pieces else view[:room]
            pieces, part, room = [], view[room:], size
        if part:
            pieces.append(part)
            room -= len(part)
    if pieces:
        yield b"".join(pieces)


def _explain_size(start: bytes, size: int, max_size: int) -> str:
    if start[:2] in (b"\x16\x03", b"\x15\x03"):
        return "the peer speaks TLS, and this connection is plain"
    if start in (b"GET ", b"POST", b"HEAD", b"PUT ", b"HTTP"):
        return "the peer speaks HTTP, not the Kafka protocol"
    return f"a frame's size is {size}, and must be from 0 to {max_size}"


@dataclass
class Request:
    api: Api
    version: int
    correlation_id: int
    client_id: str | None
    body: memoryview


@decoder
def decode_request_frame(frame: memoryview) -> Request:
    """The body is only meaningful if `version` is in `api.versions`."""
    reader = Reader(frame, flexible=False, max_rows=MAX_ROWS)
    key = reader.integer(2)
    version = reader.integer(2)
    correlation_id = reader.integer(4)
    if (api := _APIS.get(key)) is None:
        raise BadFrame(f"unknown API key {key}")
    size = reader.integer(2)
    client_id = None if size < 0 else str(reader.take(size), "utf-8", "replace")
    if version in api.versions and is_flexible(api, version):
        reader.flexible = True
        reader.tags()
    return Request(api, version, correlation_id, client_id, reader.rest())


def encode_request_frame(
    api: Api, version: int, correlation_id: int, client_id: str | None, body: Sequence[Buffer]
) -> list[Buffer]:
    name = (client_id or "").encode()[: 2**15 - 1]
    head = Writer(flexible=is_flexible(api, version))
    head.put_integer(api, 2)
    head.put_integer(version, 2)
    head.put_integer(correlation_id, 4)
    head.put_integer(-1 if client_id is None else len(name), 2)
    head.put_bytes(name)
    head.put_end()
    return _framed(head, body)


@decoder
def decode_response_frame(frame: memoryview, api: Api, version: int) -> tuple[int, memoryview]:
    """The correlation id and the body."""
    reader = Reader(frame, flexible=_response_has_tags(api, version))
    correlation_id = reader.integer(4)
    reader.tags()
    return correlation_id, reader.rest()


def encode_response_frame(request: Request, body: Sequence[Buffer]) -> list[Buffer]:
    head = Writer(flexible=_response_has_tags(request.api, request.version))
    head.put_integer(request.correlation_id, 4)
    head.put_end()
    return _framed(head, body)


def _framed(head: Writer, body: Sequence[Buffer]) -> list[Buffer]:
    return [INT32.pack(head.size + size_of(body)) + head.joined(), *body]


@lru_cache(1024)
def _response_has_tags(api: Api, version: int) -> bool:
    # A client must be able to read an ApiVersions response before it knows any version.
    return api is not Api.API_VERSIONS and version in api.versions and is_flexible(api, version)
