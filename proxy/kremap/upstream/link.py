"""A socket that carries frames. Both sides of the proxy are built on it."""

import asyncio
from collections.abc import Sequence
from typing import cast

from kremap.wire.errors import BadFrame
from kremap.wire.frames import FrameReader
from kremap.wire.primitives import Buffer, size_of

# Below this many bytes per part, one copy costs less than a vectored write.
_JOIN_BELOW = 2048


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
        if size < _JOIN_BELOW * len(parts):
            self.transport.write(b"".join(parts))
        else:
            self.transport.writelines(parts)
        return size
