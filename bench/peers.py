"""The other processes that stand before Kafka: two proxies that change nothing, and the network."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from kremap.demo.jars import classpath, java
from kremap.demo.local import LOOPBACK
from tests.chaos.harness import balancer
from tests.support.waiting import eventually

_KROXYLICIOUS = "0.12.0"


@contextmanager
def _serving(command, port, **options):
    def is_up():
        with socket.socket() as probe:
            return not probe.connect_ex((LOOPBACK, port))

    with subprocess.Popen(command, **options) as process:
        try:
            eventually(is_up, 60)
            yield process
        finally:
            process.kill()


def haproxy(directory, fronts, behinds):
    lines = ["global", " maxconn 1000", " tune.bufsize 262144", "defaults", " mode tcp"]
    lines += [f" timeout {what} 10m" for what in ("connect", "client", "server")]
    for front, behind in zip(fronts, behinds, strict=True):
        lines += [f"listen to{behind}", f" bind {LOOPBACK}:{front}", f" server broker {LOOPBACK}:{behind}"]
    (config := directory / "haproxy.cfg").write_text("\n".join(lines) + "\n")
    return _serving([balancer.haproxy(), "-q", "-db", "-f", config], fronts[0])


def kroxylicious(bootstrap, port, brokers):
    """With no filters. It takes a port for each broker, after its own."""
    nodes = {
        "bootstrapAddress": f"{LOOPBACK}:{port}",
        "nodeIdRanges": [{"name": "all", "start": 1, "end": brokers}],
    }
    gateways = [{"name": "bench", "portIdentifiesNode": nodes}]
    cluster = {"name": "bench", "targetCluster": {"bootstrapServers": bootstrap}, "gateways": gateways}
    jars = classpath(
        f"kroxylicious-{_KROXYLICIOUS}", [f"io.kroxylicious:kroxylicious-runtime:{_KROXYLICIOUS}"]
    )
    command = [java(), "-Xmx1g", "-XX:+UseParallelGC", "-cp", jars, Path(__file__).with_name("Peer.java")]
    return _serving([*command, json.dumps({"virtualClusters": [cluster]})], port, stderr=subprocess.DEVNULL)


def distance(routes):
    """Each route is a round trip's milliseconds, a port, and the one behind it."""
    command = [sys.executable, "-m", "bench.distance", *(":".join(map(str, each)) for each in routes)]
    return _serving(command, routes[-1][1])
