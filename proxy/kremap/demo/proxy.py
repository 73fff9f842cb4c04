"""The proxy as a child process on loopback."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

from kremap.config.model import DEFAULT_BROKER_PORTS
from kremap.demo.jars import SetupError
from kremap.demo.local import LOOPBACK, free_ports

_START_SECONDS = 90


class LocalProxy:
    """`settings` is a config, which gets its addresses here. It can be started again on the same ports."""

    def __init__(self, bootstrap: str, settings: Mapping[str, Any], *, workers: int = 1) -> None:
        self.program = [sys.executable, "-m", "kremap"]
        self.workers = workers
        self.http_port = free_ports(DEFAULT_BROKER_PORTS + 1 + workers) + workers - 1
        self.port = self.http_port + 1
        self.bootstrap = f"{LOOPBACK}:{self.port}"
        self._directory = tempfile.TemporaryDirectory(prefix="kremap-proxy-")
        self.config_file = Path(self._directory.name, "kremap.yaml")
        self.log_file = Path(self._directory.name, "kremap.log")
        addresses: dict[str, dict[str, Any]] = {
            "kafka": {"bootstrap_servers": bootstrap.split(",")},
            "listen": {"address": self.bootstrap},
            "metrics": {"address": f"{LOOPBACK}:{self.http_port}"},
        }
        sections = {
            name: addresses.get(name, {}) | settings.get(name, {}) for name in {**addresses, **settings}
        }
        self.config_file.write_text(json.dumps(sections, indent=2))

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if hasattr(self, "process"):
            self.stop()
        self._directory.cleanup()

    def start(self) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("KREMAP_")}
        command = [*self.program, "serve", "-c", str(self.config_file), "--workers", str(self.workers)]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                env=environment,
                process_group=0 if self.workers > 1 else None,
            )
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                if all(self.get("/readyz", worker)[0] == 200 for worker in range(self.workers)):
                    return
            time.sleep(0.05)
        raise SetupError(f"the proxy didn't start: {self.log_file.read_text()[-2000:].strip()}")

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(30)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        """With its workers, as when a container is killed."""
        if self.workers > 1:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        return self.process.wait()

    def get(self, path: str, worker: int = 0) -> tuple[int, str]:
        connection = HTTPConnection(LOOPBACK, self.http_port - worker, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()
