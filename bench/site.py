"""Kafka, and the three ways to reach it: directly, through HAProxy, and through kremap."""

import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from kremap.demo.local import LOOPBACK, Listener, LocalKafka, free_ports
from kremap.wire.api import Api
from tests.chaos.harness.balancer import haproxy
from tests.support.certificates import Authority
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw, ms

_JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseParallelGC")
_RULES = {f"x{ratio}-.*": {"compression_ratio": ratio} for ratio in (200, 500)}


class Side(NamedTuple):
    """A topic, and a way to it."""

    name: str
    topic: str
    settings: dict


class Site:
    def __init__(self, brokers=1):
        self.brokers = brokers
        first = free_ports(3 * brokers)
        self._secure, self._behind, self._front = (
            range(first + index * brokers, first + (index + 1) * brokers) for index in range(3)
        )

    def __enter__(self):
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._identity = Authority(self._directory / "authority").issue("server")
            self.kafka = stack.enter_context(self._kafka())
            self.haproxy = stack.enter_context(self._haproxy())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *details):
        self._stack.__exit__(*details)

    def proxy(self, *, tls=False, **sections):
        """With `tls`, it has that on both sides."""
        if not tls:
            return Proxy(self.kafka, _RULES, **sections)
        trust = {"security_protocol": "SSL", "tls": {"ca_cert_path": self._identity["ca_cert_path"]}}
        listen = {"security": {"protocol": "SSL", "tls": self._identity}}
        secure = SimpleNamespace(bootstrap=f"{LOOPBACK}:{self._secure[0]}")
        return Proxy(secure, _RULES, kafka=trust, listen=listen)

    @contextmanager
    def topic(self, partitions, ratio=1):
        """A new topic's name. With a ratio above 1, it is remapped."""
        name = unique(f"x{ratio}" if ratio > 1 else "real")
        with self.proxy() as proxy, Raw(proxy.bootstrap) as admin:
            admin.create(name, partitions, replicas=self.brokers)
        try:
            yield name
        finally:
            with Raw(self.kafka.bootstrap) as admin:
                admin.call(Api.DELETE_TOPICS, 5, topic_names=[name], timeout=ms(60_000))

    def direct(self, topic, *, tls=False):
        address = f"{LOOPBACK}:{self._secure[0]}" if tls else self.kafka.bootstrap
        return Side("direct", topic, self._settings(address, tls))

    def floor(self, topic):
        return Side("haproxy", topic, self._settings(f"{LOOPBACK}:{self._front[0]}", False))

    def through(self, proxy, topic, *, tls=False):
        return Side("kremap", topic, self._settings(proxy.bootstrap, tls))

    def stored_bytes(self, topic):
        """Of one replica."""
        sizes = []
        for file in self.kafka.directory.glob(f"1/{topic}-*/*.log"):
            with suppress(FileNotFoundError):  # the broker has just removed it
                sizes.append(file.stat().st_size)
        return sum(sizes)

    def _settings(self, bootstrap, tls):
        trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": self._identity["ca_cert_path"]}
        return {"bootstrap.servers": bootstrap} | ({"security.protocol": "SSL"} | trust if tls else {})

    def _kafka(self):
        keystore = self._directory / "server.pem"
        keystore.write_text(
            "".join(Path(self._identity[key]).read_text() for key in ("key_path", "cert_path"))
        )
        settings = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "log.segment.delete.delay.ms": 0,
            "log.retention.ms": -1,  # ready-made batches have an old timestamp
        }
        listeners = [
            Listener("SECURE", self._secure, self._secure, "SSL"),
            Listener("BALANCED", self._behind, self._front),
        ]
        return LocalKafka(brokers=self.brokers, settings=settings, listeners=listeners, jvm_options=_JVM)

    @contextmanager
    def _haproxy(self):
        lines = ["global", " maxconn 1000", " tune.bufsize 262144", "defaults", " mode tcp"]
        lines += [f" timeout {what} 10m" for what in ("connect", "client", "server")]
        for front, behind in zip(self._front, self._behind, strict=True):
            lines += [
                f"listen to{behind}",
                f" bind {LOOPBACK}:{front}",
                f" server broker {LOOPBACK}:{behind}",
            ]
        config = self._directory / "haproxy.cfg"
        config.write_text("\n".join(lines) + "\n")
        with subprocess.Popen([haproxy(), "-q", "-db", "-f", config]) as process:
            try:
                yield process
            finally:
                process.kill()
