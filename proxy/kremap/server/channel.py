"""A client's socket, with back-pressure both ways.

Reading stops while too much of this client's is unanswered, or while the memory budget has no room for its
next large frame. No request is begun while a response is still waiting for the client to read it.
"""

import asyncio
import socket
import ssl
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from kremap.config import Address
from kremap.storage.cache import Cache
from kremap.telemetry import metrics
from kremap.upstream.link import Link
from kremap.upstream.tasks import now
from kremap.wire.primitives import INT32, Buffer

MAX_UNANSWERED_BYTES = 6 * 2**20
MAX_UNANSWERED_REQUESTS = 1024

# Java's producer spends a whole buffer on each batch. If the socket takes all that it sends, it gets so many
# tiny batches in flight that no buffer is left to fill, and it stays that way, at a quarter of its speed.
# A broker's small TCP window makes it wait instead. Here the window is small only while the batches are.
MAX_UNANSWERED_BATCHES = 350
_SMALL_BATCH_BYTES = 8 * 1024
_SMALL_WINDOW_BYTES, _LARGE_WINDOW_BYTES = 100 * 1024, 2**20

# Frames below this never wait for the budget. Those above the next count as that much and no more, so that a
# client can't hold the others up by announcing a huge frame.
_SMALL_FRAME_BYTES = 16 * 1024
_LARGE_FRAME_BYTES = 2 * 2**20
_LINGER_SECONDS = 1


def _charge(size: int) -> int:
    return 0 if size < _SMALL_FRAME_BYTES else min(size, _LARGE_FRAME_BYTES)


class Channel(Link):
    def __init__(self, accepted: socket.socket, max_frame_bytes: int, cache: Cache) -> None:
        super().__init__(max_frame_bytes)
        self.frames: deque[memoryview] = deque()
        self.last_active = now()
        self.frame_began_at = float("inf")  # if one is being read
        self.local, self.peer = Address(*accepted.getsockname()[:2]), Address("unknown", 0)
        with suppress(OSError):
            # A fixed size, or Linux would widen the window as it sees fit.
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _LARGE_WINDOW_BYTES)
            self.peer = Address(*accepted.getpeername()[:2])
        self._socket = accepted
        self._cache = cache
        self._unanswered_bytes = self._unanswered_batches = self._unanswered = 0
        self._charged = 0  # to the budget, for frames
        self._unsent = 0  # and for the response that is going out
        self._awaits_budget = self._has_budget = self._is_paused = False
        self._takes_frames = True
        self._arrived, self._writable, self._peer_closed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._writable.set()
        self._set_window(_SMALL_WINDOW_BYTES)

    @property
    def is_idle(self) -> bool:
        return not self._unanswered

    @property
    def is_writable(self) -> bool:
        return self._writable.is_set()

    @property
    def is_open(self) -> bool:
        return hasattr(self, "transport")

    async def open(self, tls: ssl.SSLContext | None) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, self._socket, ssl=tls)

    async def next_frame(self) -> memoryview | None:
        """None once there are no more."""
        while not self.frames and self._takes_frames:
            self._arrived.clear()
            await self._arrived.wait()
        if not self._writable.is_set():
            await self._writable.wait()
        return self.frames.popleft() if self.frames else None

    def count_batches(self, size: int, batches: int) -> None:
        """A frame of this size has turned out to hold so many."""
        self._unanswered_batches += batches
        if size >= _SMALL_FRAME_BYTES:  # no window holds up a smaller one
            is_small = size < batches * _SMALL_BATCH_BYTES
            self._set_window(_SMALL_WINDOW_BYTES if is_small else _LARGE_WINDOW_BYTES)
        self._adjust_reading()

    def answer(self, size: int, response: Sequence[Buffer] | None, batches: int = 0) -> None:
        """Sends the response, if there is one, to a frame of this size and with so many batches."""
        if response is not None:
            sent = self.write(response)
            metrics.bytes_sent.value += sent
            if not self._writable.is_set():
                self._unsent += sent
                self._cache.hold(sent)
        self.last_active = now()
        self._unanswered_bytes, self._unanswered = self._unanswered_bytes - size, self._unanswered - 1
        self._unanswered_batches -= batches
        self._refund(_charge(size))
        self._adjust_reading()

    def stop_taking_frames(self) -> None:
        self._takes_frames = False
        self._arrived.set()

    def stop_reading(self) -> None:
        self._peer_closed.set()
        self._adjust_reading()

    async def linger(self) -> None:
        """Closing a socket that has unread input resets it, and the client may lose the last responses."""
        self.stop_taking_frames()
        if not self._peer_closed.is_set() and self.transport.can_write_eof():
            self.transport.write_eof()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._peer_closed.wait(), _LINGER_SECONDS)

    def close(self) -> None:
        self.stop_reading()
        self._cache.withdraw(self._budget_granted)
        self._refund(self._charged)
        if not self.is_open:
            self._socket.close()
        else:
            self.transport.close()
        if (
            not self.is_writable
        ):  # a client that doesn't read would keep the socket, and the response, for ever
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.transport.abort)
        self.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._peer_closed.set()
        self.resume_writing()

    def buffer_updated(self, nbytes: int) -> None:
        super().buffer_updated(nbytes)
        if (size := self.reader.unfinished) and not (
            self._has_budget or self._awaits_budget or self._peer_closed.is_set()
        ):
            self._awaits_budget = True
            self._cache.reserve(_charge(size), self._budget_granted)
        self._adjust_reading()

    def frame_received(self, frame: memoryview) -> None:
        metrics.bytes_received.value += len(frame) + INT32.size
        if self._awaits_budget:  # TLS had decrypted the rest already
            self._cache.withdraw(self._budget_granted)
            self._cache.hold(_charge(len(frame)))
            self._charged += _charge(len(frame))
        self.last_active, self.frame_began_at = now(), float("inf")
        self._awaits_budget = self._has_budget = False
        if self._takes_frames:
            self.frames.append(frame)
            self._arrived.set()
            self._unanswered_bytes, self._unanswered = (
                self._unanswered_bytes + len(frame),
                self._unanswered + 1,
            )

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
        self._cache.hold(-self._unsent)
        self._unsent, self.last_active = 0, now()

    def _set_window(self, size: int) -> None:
        """Only Linux can."""
        with suppress(OSError, AttributeError):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, size)

    def _budget_granted(self, amount: int) -> None:
        self._charged += amount
        self._awaits_budget, self._has_budget, self.frame_began_at = False, True, now()
        self._adjust_reading()

    def _refund(self, amount: int) -> None:
        if amount := min(amount, self._charged):
            self._charged -= amount
            self._cache.hold(-amount)

    def _adjust_reading(self) -> None:
        is_full = (
            self._unanswered_bytes > MAX_UNANSWERED_BYTES
            or self._unanswered >= MAX_UNANSWERED_REQUESTS
            or self._unanswered_batches >= MAX_UNANSWERED_BATCHES
        )
        should_pause = is_full or self._awaits_budget or self._peer_closed.is_set()
        if should_pause != self._is_paused and self.is_open and not self.transport.is_closing():
            self._is_paused = should_pause
            if should_pause:
                self.frame_began_at = float("inf")
                self.transport.pause_reading()
            else:
                self.frame_began_at = now() if self._has_budget else float("inf")
                self.transport.resume_reading()
