"""Write a log and read it back: a base case, and others that each change one thing about it."""

import math
import statistics
from contextlib import ExitStack
from dataclasses import dataclass, field

from bench.meters import MB, bytes_written, cpu_seconds, in_turns, peak_megabytes, spread


@dataclass(frozen=True)
class Case:
    name: str
    client: str = "java"
    size: int = 500
    keyed: bool = True
    partitions: int = 1000
    ratio: int = 10
    brokers: int = 1
    clients: int = 1
    tls: bool = False
    away_ms: int = 0  # a round trip to the brokers, with TLS
    megabytes: int = 80  # written per turn
    settings: dict = field(default_factory=dict)
    job: dict = field(default_factory=dict)
    share: float = 0.5  # of the turns that are asked for
    with_peers: bool = False
    may_halt: bool = False  # the cores, when they are idle

    def turns_of(self, asked):
        return math.ceil(asked * self.share)


_MAX_READ_MB = 600  # from the log's start, in each turn

# At its default of 32 MB, Java's producer can run out of buffers, and then sends a record or two per batch.
_AMPLE_BUFFER = {"buffer.memory": 2**27}

CASES = [
    # A producer starts with 32 MB of empty buffers, so only turns far longer than that show a steady rate.
    Case("base", megabytes=300, share=2),
    Case("cores that halt", megabytes=300, may_halt=True, share=1),
    Case("beside peers", with_peers=True, megabytes=200),
    Case("unkeyed", keyed=False, megabytes=150),
    Case("100 B", size=100, megabytes=60),
    Case("100 B, unkeyed", size=100, keyed=False),
    Case("10 kB", size=10_000),
    Case("10 kB, unkeyed", size=10_000, keyed=False),
    Case("lz4", settings={"compression.type": "lz4"}),
    Case("zstd", settings={"compression.type": "zstd"}, megabytes=50),
    Case("TLS", tls=True, megabytes=150),
    Case("TLS, 2 ms away", tls=True, away_ms=2, megabytes=150),
    Case("TLS, 10 ms away", tls=True, away_ms=10, megabytes=150),
    Case("5:1", ratio=5),
    Case("50:1", ratio=50),
    Case("pass-through", ratio=1),
    Case("200 connections", clients=200, megabytes=20, settings={"buffer.memory": 2**22}),
    Case("200 connections, 100 MB", clients=200, megabytes=100, settings={"buffer.memory": 2**22}, share=0.3),
    Case("librdkafka", client="librdkafka"),
    Case("librdkafka, unkeyed, lz4", client="librdkafka", keyed=False, settings={"compression.type": "lz4"}),
    Case("transactions of 5,000", job={"per_transaction": 5000}, megabytes=50),
    Case("3 brokers, 3 replicas", brokers=3, megabytes=60),
    Case("3 brokers, 128 MB of buffer", brokers=3, megabytes=200, settings=_AMPLE_BUFFER, share=1),
]


def warm_up(site, java):
    """The broker's and the client's code take about this much to be compiled."""
    with site.topic(1000) as real, site.topic(1000, 10) as remapped, site.proxy() as proxy:
        for side in [site.direct(real), site.through(proxy, remapped)] * 2:
            for action in ("write", "read"):
                turn(CASES[0], site, java, proxy, side, action, 300_000)


def run(case, site, driver, turns):
    turns = case.turns_of(turns)
    with ExitStack() as stack:
        remapped = stack.enter_context(site.topic(case.partitions, case.ratio))
        real = stack.enter_context(site.topic(case.partitions))
        proxy = stack.enter_context(site.proxy(tls=case.tls, away_ms=case.away_ms))
        sides = [
            site.through(proxy, remapped, tls=case.tls),
            site.direct(real, tls=case.tls, away_ms=case.away_ms),
        ]
        if case.with_peers:
            sides.append(site.floor(stack.enter_context(site.topic(case.partitions))))
            sides.append(stack.enter_context(site.peer(stack.enter_context(site.topic(case.partitions)))))
        records = case.megabytes * MB // case.size // case.clients * case.clients

        def measure(action, count):
            return in_turns(sides, turns, lambda side: turn(case, site, driver, proxy, side, action, count))

        writes, written = measure("write", records), records * (turns + 1)
        read = min(written, _MAX_READ_MB * MB // case.size)
        reads, log_bytes = measure("read", read), site.stored_bytes(remapped)
        sent = statistics.median(each["sent"] for each in reads["kremap"])
        return {
            "write MB/s": each_side(writes, "speed"),
            "read MB/s": each_side(reads, "speed"),
            "broker s/GB": {name: _cost(writes[name], reads[name], "broker") for name in writes},
            "proxy s/GB": _cost(writes["kremap"], reads["kremap"], "proxy"),
            "peers' s/GB": {
                name: _cost(writes[name], reads[name], "proxy") for name in writes if name in site.peers
            },
            "proxy s/GB written": _cost(writes["kremap"], [{"proxy": 0}], "proxy"),
            "proxy MB": peak_megabytes(proxy.process.pid),
            "log MB": round(log_bytes / MB),
            "replay bytes": round(sent / (log_bytes * read / written), 2),
        }


def turn(case, site, driver, proxy, side, action, records):
    def meters():
        brokers = site.kafka.process_ids
        between = site.peers.get(side.name, proxy.process)
        return cpu_seconds(*brokers), cpu_seconds(between.pid), bytes_written(*brokers)

    job = {"size": case.size, "keyed": case.keyed, "clients": case.clients, **case.job}
    before = meters()
    settings = side.settings | (case.settings if action == "write" else {})
    seconds = driver.ask(action, topic=side.topic, settings=settings, records=records, **job)
    broker, own, sent = (after - earlier for after, earlier in zip(meters(), before, strict=True))
    gigabytes = records * case.size / 1e9
    return {
        "speed": 1000 * gigabytes / seconds,
        "broker": broker / gigabytes,
        "proxy": own / gigabytes,
        "sent": sent,
    }


def each_side(results, key, digits=0):
    return {name: spread([each[key] for each in turns], digits) for name, turns in results.items()}


def _cost(writes, reads, key):
    return round(sum(statistics.median(each[key] for each in turns) for turns in (writes, reads)), 1)
