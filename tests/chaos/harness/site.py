"""clients → HAProxy → three replicas, with workers → each replica's own links → three brokers."""

import resource
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import psutil

from kremap.admin.provision import provision
from kremap.config import parse_config
from kremap.demo.local import LOOPBACK, Listener, LocalKafka, free_ports
from tests.chaos.harness import accounts
from tests.chaos.harness.balancer import Balancer
from tests.chaos.harness.links import Links
from tests.support.proxies import Proxy
from tests.support.waiting import eventually

BROKERS = 3
REPLICAS = 3
WORKERS = 2
CACHE_BYTES = 4 * 2**20
PHYSICAL_PARTITIONS = 3
_CLEANED = {
    "cleanup.policy": "compact",
    "min.compaction.lag.ms": 0,
    "segment.ms": 3000,
    "min.cleanable.dirty.ratio": 0.01,
}
POOLS = {
    "chaos": {"physical_partitions": PHYSICAL_PARTITIONS},
    "tables": {"physical_partitions": 2, "config": _CLEANED},
}

_SETTINGS = {
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "auto.leader.rebalance.enable": "false",
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "4000",
    "group.consumer.session.timeout.ms": "6000",
    "group.consumer.min.session.timeout.ms": "6000",
    "num.network.threads": "1",
    "log.retention.check.interval.ms": "300000",
    "log.cleaner.backoff.ms": "5000",
}


class LinkedKafka(LocalKafka):
    """Each broker has one more listener for each replica, and advertises a port of that replica's links."""

    def __init__(self, *, version, settings):
        first = free_ports(2 * BROKERS * REPLICAS)
        ports = iter(range(first, first + 2 * BROKERS * REPLICAS))
        self.routes = [{next(ports): next(ports) for _ in range(BROKERS)} for _ in range(REPLICAS)]
        listeners = [
            Listener(
                f"LINK{index}", list(routes.values()), advertised=list(routes), protocol="SASL_PLAINTEXT"
            )
            for index, routes in enumerate(self.routes)
        ]
        settings = settings | _SETTINGS | accounts.broker_settings(listeners)
        super().__init__(brokers=BROKERS, version=version, settings=settings, listeners=listeners)


class Replica(Proxy):
    @property
    def worker_processes(self):
        return sorted(psutil.Process(self.process.pid).children(), key=lambda each: each.pid)

    def kill(self):
        """With its workers, as when its container is killed. They would drain otherwise."""
        workers = self.worker_processes if self.process.poll() is None else []
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        status = super().kill()
        eventually(lambda: not any(map(_is_alive, workers)))
        return status


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


class Site(NamedTuple):
    kafka: LinkedKafka
    balancer: Balancer
    replicas: list[Replica]
    links: dict[Replica, Links]


@contextmanager
def site_around(kafka):
    """A topic named `chaos-x5-...` or `chaos-x100-...` gets that ratio. `chaos-pooled-...` is pooled."""
    outcomes = provision(parse_config({"kafka": {"bootstrap_servers": [kafka.bootstrap]}, "pools": POOLS}))
    assert not any(each.fault for each in outcomes)
    rules = {f"chaos-x{ratio}-.*": {"compression_ratio": ratio} for ratio in (5, 100)}
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # for the clients and the links
    own_login = {"username": accounts.PROXY, "password": accounts.password_of(accounts.PROXY)}
    with ExitStack() as stack:
        balancer, links = stack.enter_context(Balancer(BROKERS)), {}
        for routes in kafka.routes:
            own_links = stack.enter_context(Links(routes))
            replica = Replica(
                kafka,
                rules | {"chaos-pooled-.*": {"pools": ["chaos", "tables"]}},
                pools=POOLS,
                workers=WORKERS,
                kafka={
                    "bootstrap_servers": [f"{LOOPBACK}:{port}" for port in routes],
                    "security_protocol": "SASL_PLAINTEXT",
                    "sasl": own_login,
                },
                listen={"advertised_address": balancer.bootstrap, "security": {"protocol": "SASL_PLAINTEXT"}},
                routing={"group": "chaos"},
                cache={"max_bytes": CACHE_BYTES},
            )
            links[stack.enter_context(replica)] = own_links
        balancer.start(list(links))
        yield Site(kafka, balancer, list(links), links)
