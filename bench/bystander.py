"""What a load costs a client that has nothing to do with it.

with Bystander(proxy) as bystander:
    ...  # the load
bystander.longest_wait_ms
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.batches import batch
from tests.support.proxies import unique
from tests.support.raw import Raw

_PAUSE_SECONDS = 0.005


def loop_seconds(process_id):
    """The CPU that a process's main thread has used. That thread runs the proxy's event loop."""
    return _thread_seconds(Path(f"/proc/{process_id}/task/{process_id}"))


def _all_seconds(process_id):
    return sum(map(_thread_seconds, Path(f"/proc/{process_id}/task").iterdir()))


def _thread_seconds(task):
    try:
        return int((task / "schedstat").read_text().split()[0]) / 1e9
    except (FileNotFoundError, ProcessLookupError):  # the thread has ended
        return 0


class Bystander:
    """Writes small batches to a remapped topic of its own, one at a time, through a proxy with one worker.

    A wait is the CPU that the proxy used between a request and its answer, so a busy machine adds little to
    it. The client runs in a thread: a load that hogs this process's interpreter makes the waits look longer.
    """

    def __init__(self, proxy):
        self.longest_wait_ms = 0  # in the event loop's CPU
        self.longest_wait_all_threads_ms = 0
        self.writes = 0  # that were acknowledged
        self.errors = 0
        self._proxy = proxy
        self._stopping = threading.Event()

    def __enter__(self):
        with Raw(self._proxy.bootstrap, "bystander") as admin:
            self.topic = admin.create(unique("x2"), 2)
            self._client = admin.leader(self.topic, 0)
        self._client.write(self.topic, 0, batch([b"first"]))
        self._pool = ThreadPoolExecutor(1)
        self._writing = self._pool.submit(self._write)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        with self._client, self._pool:
            self._writing.result()

    def result(self):
        return {"bystander's longest wait, ms of CPU": self.longest_wait_ms}

    def _write(self):
        process_id, data = self._proxy.process.pid, batch([b"bystander"])
        while not self._stopping.wait(_PAUSE_SECONDS):
            loop, everything = loop_seconds(process_id), _all_seconds(process_id)
            failed = bool(self._client.produce(self.topic, {0: data})[0].error_code)
            loop, everything = loop_seconds(process_id) - loop, _all_seconds(process_id) - everything
            self.longest_wait_ms = max(self.longest_wait_ms, round(1000 * loop))
            self.longest_wait_all_threads_ms = max(self.longest_wait_all_threads_ms, round(1000 * everything))
            self.writes, self.errors = self.writes + (not failed), self.errors + failed
