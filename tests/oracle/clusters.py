"""Two brokers with the same settings. Clients talk to one directly, and to the other through the proxy.

So both sides have the same names for topics, groups and transactions, and a request that lists all of them
can be compared too.
"""

import ssl
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from time import monotonic
from types import SimpleNamespace

from kremap.demo.local import LocalKafka
from kremap.wire.api import Api
from tests.oracle import codec
from tests.security.secured import PREFIXED, log_in, secured_kafka
from tests.support.raw import Raw
from tests.support.waiting import eventually

DEFAULT_PARTITIONS = 4
CLOSED = "the connection was closed"
MALFORMED = "the response is malformed"
SILENT = "no response within a minute"
NO_RESPONSE = "no response, and the connection stays open"

_SETTINGS = {
    "num.partitions": DEFAULT_PARTITIONS,
    "auto.create.topics.enable": "true",
    # Nothing may depend on when a request comes.
    "connections.max.reauth.ms": "3600000",
    "max.incremental.fetch.session.cache.slots": "1000000",
    "group.consumer.session.timeout.ms": "3600000",
    "group.consumer.max.session.timeout.ms": "3600000",
    "group.consumer.assignment.interval.ms": "0",
    "group.consumer.assignor.offload.enable": "false",
    "group.coordinator.append.linger.ms": "0",
    "controller.quorum.append.linger.ms": "0",
    "log.retention.check.interval.ms": "3600000",
}
_MARKER = "__marker"


class Connection(Raw):
    def exchange(self, api, version, frame, *, is_answered=True):
        """The response, and the seconds that it took."""
        began = monotonic()
        try:
            self.socket.sendall(struct.pack(">i", len(frame)) + frame)
            if not is_answered:
                self.metadata()
                return NO_RESPONSE, 0
            answer = self.read_frame()
        except (ConnectionError, ssl.SSLError):
            return CLOSED, 0
        except TimeoutError:
            return SILENT, 0
        seconds = monotonic() - began
        assert answer[:4] == frame[4:8], "the response has another correlation id"
        try:
            return codec.decode_response(api, version, answer), seconds
        except (ValueError, struct.error):
            return MALFORMED, seconds


class Cluster:
    def __init__(self, plain, secured=None):
        self.plain = plain  # the superuser's address
        self.secured = secured
        self.address = secured.sasl if secured else plain  # for clients
        self._marks = count(10**12)
        with Raw(plain) as admin:
            admin.create(_MARKER, 1)
            admin.coordinator("any").close()
            admin.coordinator("any", key_type=1).close()
            for name in "abcdefghi":  # until each partition of each coordinator has loaded
                admin.new_producer(name)
                eventually(lambda: not admin.commit(name, _MARKER, {0: 0})[0])  # noqa: B023

    def connect(self, address, user):
        """To the broker or to a proxy. Without a user, the client has not logged in yet."""
        connection = Connection(address, tls=self.secured and self.secured.tls)
        if self.secured and user:
            assert not log_in(connection, user).error_code
        return connection

    @property
    def kafka_section(self):
        """For the commands that an operator runs."""
        return {"bootstrap_servers": [self.plain]}

    def proxy(self, rules, release, **options):
        if self.secured:
            security = {"protocol": "SASL_SSL", "tls": self.secured.identity}
            options |= {"kafka": self.secured.upstream(), "listen": {"security": security}}
        return release.proxy(SimpleNamespace(bootstrap=self.address), rules=rules, **options)

    def settle(self, admin):
        """Waits until the broker has acted on all that the controller has decided.

        It shows a change before it has acted on it, but acts on one change before it shows the next.
        """
        asked = {"resource_type": 2, "resource_name": _MARKER, "configuration_keys": ["retention.bytes"]}
        for _ in range(2):
            mark, deadline = str(next(self._marks)), monotonic() + 60
            assert not admin.set_config(_MARKER, retention_bytes=mark).error_code
            while admin.call(Api.DESCRIBE_CONFIGS, 4, resources=[asked]).results[0].configs[0].value != mark:
                assert monotonic() < deadline


@contextmanager
def twin_clusters(folders, version, common_settings, *, acls):
    """The reference, and the one for the proxy."""

    def start(folder):
        if not acls:
            kafka = stack.enter_context(LocalKafka(version=version, settings=common_settings | _SETTINGS))
            return Cluster(kafka.bootstrap)
        secured = stack.enter_context(secured_kafka(folder, version, common_settings, _SETTINGS))
        secured.allow("kremap", "topic", "lanes-", "READ DESCRIBE_CONFIGS", PREFIXED)
        secured.allow(
            "kremap", "topic", "real-", "DESCRIBE", PREFIXED
        )  # one user may use another's member id
        secured.allow("alice", "cluster", "kafka-cluster", "ALL")
        return Cluster(secured.plain, secured)

    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        yield list(threads.map(start, folders))
