"""Kafka, and the ways to reach it: directly, through kremap or one of its peers, and from afar."""

import tempfile
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from bench import peers
from kremap.demo.local import LOOPBACK, Listener, LocalKafka, free_ports
from kremap.wire.api import Api
from tests.support.certificates import Authority
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw, ms

_JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseParallelGC")
_DISTANCES_MS = (2, 10)
_RULES = {f"x{ratio}-.*": {"compression_ratio": ratio} for ratio in (200, 500)}


class Side(NamedTuple):
    """A topic, and a way to it."""

    name: str
    topic: str
    settings: dict


class Site:
    def __init__(self, brokers=1):
        self.brokers = brokers
        first = free_ports(7 * brokers)
        ports = (range(start, start + brokers) for start in count(first, brokers))
        self._behind, self._front, near = islice(ports, 3)
        # With TLS, by the milliseconds of a round trip: where the brokers listen, and where they are reached.
        self._secure = {0: (near, near)} | {each: (next(ports), next(ports)) for each in _DISTANCES_MS}
        self.peers = {}  # their processes

    def __enter__(self):
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._identity = Authority(self._directory / "authority").issue("server")
            self.kafka = stack.enter_context(self._kafka())
            self.peers["haproxy"] = stack.enter_context(
                peers.haproxy(self._directory, self._front, self._behind)
            )
            routes = [
                (milliseconds, front, behind)
                for milliseconds in _DISTANCES_MS
                for behind, front in zip(*self._secure[milliseconds], strict=True)
            ]
            stack.enter_context(peers.distance(routes))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *details):
        self._stack.__exit__(*details)

    def proxy(self, *, tls=False, away_ms=0, **sections):
        """With `tls`, it has that on both sides, and the brokers may be some way off."""
        if not tls:
            return Proxy(self.kafka, _RULES, **sections)
        trust = {"security_protocol": "SSL", "tls": {"ca_cert_path": self._identity["ca_cert_path"]}}
        listen = {"security": {"protocol": "SSL", "tls": self._identity}}
        secure = SimpleNamespace(bootstrap=self._secure_address(away_ms))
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

    def direct(self, topic, *, tls=False, away_ms=0):
        address = self._secure_address(away_ms) if tls else self.kafka.bootstrap
        return Side("direct", topic, self._settings(address, tls))

    def floor(self, topic):
        return Side("haproxy", topic, self._settings(f"{LOOPBACK}:{self._front[0]}", False))

    @contextmanager
    def peer(self, topic):
        with peers.kroxylicious(
            self.kafka.bootstrap, port := free_ports(self.brokers + 1), self.brokers
        ) as process:
            self.peers["kroxylicious"] = process
            yield Side("kroxylicious", topic, self._settings(f"{LOOPBACK}:{port}", False))

    def through(self, proxy, topic, *, tls=False):
        return Side("kremap", topic, self._settings(proxy.bootstrap, tls))

    def stored_bytes(self, topic):
        """Of one replica."""
        sizes = []
        for file in self.kafka.directory.glob(f"1/{topic}-*/*.log"):
            with suppress(FileNotFoundError):  # the broker has just removed it
                sizes.append(file.stat().st_size)
        return sum(sizes)

    def _secure_address(self, away_ms):
        return f"{LOOPBACK}:{self._secure[away_ms][1][0]}"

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
        listeners = [Listener(f"SECURE{away}", *ports, "SSL") for away, ports in self._secure.items()]
        listeners.append(Listener("BALANCED", self._behind, self._front))
        return LocalKafka(brokers=self.brokers, settings=settings, listeners=listeners, jvm_options=_JVM)
