"""A client's socket, with back-pressure both ways.

Reading stops while too much of this client's is unanswered, or while the memory budget has no room for its
next frame. No request is begun while a response is still waiting for the client to read it.
"""

import asyncio
import socket
import ssl
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from kremap.config import Address
from kremap.pacing import Pace
from kremap.server.charges import SMALL_FRAME_BYTES, Charges
from kremap.storage.cache import Cache
from kremap.storage.room import LARGE_BYTES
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

_RUN_SECONDS = 0.05  # of requests in a row. A rest keeps the writer from merging those before and after.
_LINGER_SECONDS = 1
FRAME_SECONDS = 30  # for a frame to arrive
_GRACE_SECONDS = 3  # that a client may fall behind that pace while others wait for its memory
_TCP_BYTES_ACKED = slice(120, 128)  # of Linux's `tcp_info`


class Channel(Link):
    def __init__(self, accepted: socket.socket, max_frame_bytes: int, cache: Cache) -> None:
        super().__init__(max_frame_bytes)
        self.frames: deque[tuple[memoryview, float]] = deque()  # each with the moment of its arrival
        self.last_active = now()
        self.frame_began_at = float("inf")  # if one is being read
        self.local, self.peer = Address(*accepted.getsockname()[:2]), Address("unknown", 0)
        with suppress(OSError):
            # A fixed size, or Linux would widen the window as it sees fit.
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _LARGE_WINDOW_BYTES)
            self.peer = Address(*accepted.getpeername()[:2])
        self._socket = accepted
        self._charges = Charges(cache, self._budget_granted)
        self._pace = Pace(_RUN_SECONDS)
        self._unanswered_bytes = self._unanswered_batches = self._unanswered = 0
        self._received = 0
        self._moved: deque[int] = deque(maxlen=_GRACE_SECONDS + 1)  # each second that it was in the way
        self._awaits_budget = self._has_asked = self._has_budget = self._is_paused = False
        self._unsent: deque[Iterator[Buffer]] = deque()  # of responses, what TLS is yet to be given
        self._takes_frames = self._takes_chunks = True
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

    async def next_frame(self) -> tuple[memoryview, float] | None:
        """None once there are no more."""
        if self.frames and self._pace.is_due:  # requests that need no wait would follow one another for long
            await self._pace.rest()
        while not self.frames and self._takes_frames:
            self._arrived.clear()
            await self._arrived.wait()
            self._pace.restart()
        if not self._writable.is_set():
            await self._writable.wait()
        return self.frames.popleft() if self.frames else None

    def count_batches(self, size: int, batches: int) -> None:
        """A frame of this size has turned out to hold so many."""
        self._unanswered_batches += batches
        if size >= SMALL_FRAME_BYTES:  # no window holds up a smaller one
            is_small = size < batches * _SMALL_BATCH_BYTES
            self._set_window(_SMALL_WINDOW_BYTES if is_small else _LARGE_WINDOW_BYTES)
        self._adjust_reading()

    def answer(self, size: int, response: Sequence[Buffer] | None, batches: int = 0) -> int:
        """Sends the response, if any, to a frame of this size and with so many batches. Returns its size."""
        sent = 0
        if response is not None:
            sent = self.write(response)
            metrics.bytes_sent.value += sent
            if not self._writable.is_set():
                self._charges.sending(sent)
        self.last_active = now()
        self._unanswered_bytes, self._unanswered = self._unanswered_bytes - size, self._unanswered - 1
        self._unanswered_batches -= batches
        self._charges.answered(size)
        self._ask_for_budget()
        self._adjust_reading()
        return sent

    def write_chunks(self, chunks: Iterator[Buffer]) -> None:
        """TLS gets them as the client reads, since its buffer would keep the size of the largest response."""
        self._unsent.append(chunks)
        self._hand_over()

    def holds_others_up(self) -> bool:
        """Called each second. Whether others wait for the memory of a frame or response that is too slow."""
        arriving = self.reader.unfinished if self._has_budget and not self._is_paused else 0
        size = self._charges.unsent or arriving
        if not (size and self._charges.is_in_the_way):
            self._moved.clear()
            return False
        self._moved.append(self._bytes_moved())
        is_slow = self._moved[-1] - self._moved[0] < size * _GRACE_SECONDS / FRAME_SECONDS
        return is_slow and len(self._moved) > _GRACE_SECONDS

    def stop_taking_frames(self) -> None:
        self._takes_frames = False
        self._arrived.set()

    def stop_reading(self) -> None:
        self._peer_closed.set()
        self._adjust_reading()

    async def linger(self) -> None:
        """Closing a socket that has unread input resets it, and the client may lose the last responses."""
        self.stop_taking_frames()
        if self._peer_closed.is_set():
            return
        if self.transport.can_write_eof():
            self.transport.write_eof()
        else:  # TLS, which sends what it holds and then waits for the client's end
            self._hand_over(everything=True)
            self.transport.close()
        moved = None
        while (
            moved != (moved := self._bytes_acked()) and not self._peer_closed.is_set()
        ):  # it is still reading
            with suppress(TimeoutError):
                await asyncio.wait_for(self._peer_closed.wait(), _LINGER_SECONDS)

    def close(self) -> None:
        self.stop_reading()
        self._charges.close()
        if not self.is_open:
            self._socket.close()
        else:
            self._hand_over(everything=True)
            self.transport.close()
        if (
            not self.is_writable
        ):  # a client that doesn't read would keep the socket, and the response, for ever
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.transport.abort)
        self.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._peer_closed.set()
        self._unsent.clear()
        self.resume_writing()

    def get_buffer(self, sizehint: int) -> memoryview:
        buffer = self.reader.buffer()
        return buffer if self._has_budget else buffer[:SMALL_FRAME_BYTES]

    def buffer_updated(self, nbytes: int) -> None:
        self._received += nbytes
        super().buffer_updated(nbytes)
        self._ask_for_budget()
        self._adjust_reading()

    def frame_received(self, frame: memoryview) -> None:
        metrics.bytes_received.value += len(frame) + INT32.size
        if self._awaits_budget and not self._peer_closed.is_set():
            self._charges.take(len(frame))
        self._moved.clear()
        self.last_active, self.frame_began_at = now(), float("inf")
        self._awaits_budget = self._has_asked = self._has_budget = False
        if self._takes_frames:
            self.frames.append((frame, self.last_active))
            self._arrived.set()
            self._unanswered_bytes, self._unanswered = (
                self._unanswered_bytes + len(frame),
                self._unanswered + 1,
            )

    def pause_writing(self) -> None:
        self._takes_chunks = False
        self._writable.clear()

    def resume_writing(self) -> None:
        self._takes_chunks = True
        self._hand_over()
        if not self._takes_chunks:
            return
        self._writable.set()
        self._charges.sent()
        self._moved.clear()
        self.last_active = now()
        self._ask_for_budget()

    def _hand_over(self, *, everything: bool = False) -> None:
        while self._unsent and (self._takes_chunks or everything):
            if self.transport.is_closing() or (chunk := next(self._unsent[0], None)) is None:
                self._unsent.popleft()
            else:
                self.transport.write(chunk)

    def _bytes_moved(self) -> int:
        """Both ways, from an arbitrary start."""
        unsent = 0 if self.transport.is_closing() else self.transport.get_write_buffer_size()
        return self._received + (self._bytes_acked() or -unsent)

    def _bytes_acked(self) -> int:
        """TLS hides how far a response has got, and Linux doesn't. Elsewhere it is 0."""
        with suppress(OSError, AttributeError):
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_BYTES_ACKED.stop)
            return int.from_bytes(info[_TCP_BYTES_ACKED], sys.byteorder)
        return 0

    def _set_window(self, size: int) -> None:
        """Only Linux can."""
        with suppress(OSError, AttributeError):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, size)

    def _ask_for_budget(self) -> None:
        size = self.reader.unfinished
        if not size or self._has_budget or self._has_asked or self._peer_closed.is_set():
            return
        is_large = size > LARGE_BYTES
        if is_large and size - len(self.reader.buffer()) < SMALL_FRAME_BYTES:  # announcing it takes no turn
            self.frame_began_at = min(self.frame_began_at, now())
            return
        self._awaits_budget = True
        if not is_large or (self.is_idle and self.is_writable):  # else it would spend its turn waiting
            self._has_asked = True
            self._charges.ask(size)

    def _budget_granted(self) -> None:
        self._awaits_budget, self._has_budget, self.frame_began_at = False, True, now()
        self._adjust_reading()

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
