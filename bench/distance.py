"""A relay on loopback that delays all bytes, as a network would: python -m bench.distance MS:FRONT:BEHIND ...

MS is for a round trip. It has threads, since an event loop's timers are too coarse.
"""

import socket
import sys
import time
from contextlib import suppress
from queue import Queue
from threading import Thread

from kremap.demo.local import LOOPBACK

_CHUNK_BYTES, _CHUNKS = 2**20, 256  # on their way


def _receive(source, chunks, seconds):
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    with suppress(OSError):
        while size := source.recv_into(buffer):
            chunks.put((time.monotonic() + seconds, bytes(buffer[:size])))
    chunks.put(None)


def _send(target, chunks):
    for due, chunk in iter(chunks.get, None):
        time.sleep(max(due - time.monotonic(), 0))
        with suppress(OSError):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _connect(near, far, seconds):
    for source, target in ((near, far), (far, near)):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        chunks = Queue(_CHUNKS)
        Thread(target=_receive, args=(source, chunks, seconds)).start()
        Thread(target=_send, args=(target, chunks)).start()


def _serve(milliseconds, front, behind):
    with socket.create_server((LOOPBACK, front)) as server:
        while True:
            with suppress(ConnectionError):  # the broker is down
                _connect(
                    server.accept()[0], socket.create_connection((LOOPBACK, behind)), milliseconds / 2000
                )


if __name__ == "__main__":
    for route in sys.argv[1:]:
        Thread(target=_serve, args=[*map(int, route.split(":"))]).start()
