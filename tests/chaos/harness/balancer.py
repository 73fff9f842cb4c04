"""HAProxy in front of the replicas."""

import csv
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from kremap.config.model import DEFAULT_BROKER_PORTS
from kremap.demo.local import LOOPBACK, free_ports
from tests.support.packages import from_distribution
from tests.support.waiting import eventually

_HEADER = """
global
    nbthread 1
    maxconn 2000
    stats socket {socket} level admin
defaults
    mode tcp
    balance roundrobin
    retries 3
    option redispatch 1
    timeout connect 5s
    timeout client 10m
    timeout server 10m
    timeout check 2s
backend health
    option httpchk GET /readyz
"""


def haproxy():
    return from_distribution("haproxy")


class Balancer:
    """A port for the bootstrap and one for each broker, at the same distances as a replica's."""

    def __init__(self, brokers):
        self.port = free_ports(DEFAULT_BROKER_PORTS + 1)
        self.bootstrap = f"{LOOPBACK}:{self.port}"
        self._distances = range(brokers + 1)

    def __enter__(self):
        self._directory = tempfile.TemporaryDirectory(prefix="kremap-haproxy-")
        self._socket = Path(self._directory.name, "admin")
        self._process = None
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait()
        self._directory.cleanup()

    def start(self, replicas):
        self._names = {replica: f"replica{index}" for index, replica in enumerate(replicas)}
        lines = [_HEADER.format(socket=self._socket)]
        for replica, name in self._names.items():
            lines.append(f"    server {name} {LOOPBACK}:{replica.http_port} check inter 500 fall 2 rise 1")
        for distance in self._distances:
            lines += [f"listen port{distance}", f"    bind {LOOPBACK}:{self.port + distance}"]
            for replica, name in self._names.items():
                lines.append(f"    server {name} {LOOPBACK}:{replica.port + distance} track health/{name}")
        config = Path(self._directory.name, "haproxy.cfg")
        config.write_text("\n".join(lines) + "\n")
        self._process = subprocess.Popen([haproxy(), "-q", "-db", "-f", config])
        eventually(lambda: all(map(self.is_up, replicas)))

    def is_up(self, replica):
        assert self._process.poll() is None, "HAProxy has exited"
        with suppress(OSError):
            return self._rows(replica)["health"]["status"] == "UP"
        return False

    def connections(self, replica):
        return sum(int(row["scur"]) for row in self._rows(replica).values())

    def cut(self, replica):
        """Closes the clients' connections to a replica."""
        for distance in self._distances:
            self._command(f"shutdown sessions server port{distance}/{self._names[replica]}")

    def _rows(self, replica):
        rows = csv.DictReader(self._command("show stat").removeprefix("# ").splitlines())
        return {row["pxname"]: row for row in rows if row["svname"] == self._names[replica]}

    def _command(self, line):
        with socket.socket(socket.AF_UNIX) as admin:
            admin.settimeout(60)
            admin.connect(str(self._socket))
            admin.sendall(f"{line}\n".encode())
            with admin.makefile() as answer:
                return answer.read()
