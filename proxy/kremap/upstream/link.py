"""A socket that carries frames. Both sides of the proxy are built on it."""

import asyncio
import os
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import cast

from kremap.wire.errors import BadFrame
from kremap.wire.frames import FrameReader, in_chunks
from kremap.wire.primitives import Buffer, size_of

# Below this many bytes per part, one copy costs less than a vectored write.
_JOIN_BELOW = 2048
# TLS makes a record of each part, and copies all that it is given three times. So much stays in a core's
# cache meanwhile, and is on its way while the next is encrypted.
_TLS_CHUNK_BYTES = 128 * 1024
# Balancers drop a flow without a word: Azure's after 240 idle seconds, and AWS's after 350.
_KEEP_ALIVE = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, getattr(socket, "TCP_KEEPIDLE", 0x10), 60),  # macOS has another name for it
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10),
)


def explain(error: Exception) -> str:
    """A socket's or TLS's fault, in plain words."""
    if isinstance(error, ssl.SSLError):
        return f"TLS: {getattr(error, 'verify_message', None) or error.reason or error}"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
    return str(error) or "it closed the connection; does it speak this security protocol?"


class _Lost(asyncio.Transport):
    def is_closing(self) -> bool:
        return True

    def close(self) -> None:
        pass

    abort = close


class Link(asyncio.BufferedProtocol):
    transport: asyncio.Transport

    def __init__(self, max_frame_bytes: int) -> None:
        self.reader = FrameReader(max_frame_bytes)

    def frame_received(self, frame: memoryview) -> None:
        raise NotImplementedError

    def bad_frame_received(self, error: BadFrame) -> None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._has_tls = transport.get_extra_info("ssl_object") is not None
        with suppress(OSError, AttributeError):  # it is closed already
            for option in _KEEP_ALIVE:
                transport.get_extra_info("socket").setsockopt(*option)

    def connection_lost(self, exc: Exception | None) -> None:
        """A link lives on in cycles until a collection, which is rare. TLS's buffers and a frame must not."""
        self.transport, self.reader = _Lost(), FrameReader(self.reader.max_size)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.reader.buffer()

    def buffer_updated(self, nbytes: int) -> None:
        try:
            for frame in self.reader.advance(nbytes):
                self.frame_received(frame)
        except BadFrame as error:
            self.bad_frame_received(error)

    def write(self, parts: Sequence[Buffer]) -> int:
        size = size_of(parts)
        if self.transport.is_closing():
            return 0
        if self._has_tls:
            self.write_chunks(in_chunks(parts, _TLS_CHUNK_BYTES))
        elif size < _JOIN_BELOW * len(parts):
            self.transport.write(b"".join(parts))
        else:
            self.transport.writelines(parts)
        return size

    def write_chunks(self, chunks: Iterator[Buffer]) -> None:
        for chunk in chunks:
            self.transport.write(chunk)
