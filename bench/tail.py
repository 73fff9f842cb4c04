"""Consumers at the tail: how late a record comes, and how often the broker has to send it."""

import statistics

from bench.meters import bytes_written, in_turns, spread

_RATE = 500
_SECONDS = 6
_GROUPS = 10


def latency(site, java, turns, partitions, away_ms=0):
    """Milliseconds from send to poll, at a ratio of 10. From afar, all connections have TLS."""
    tls = away_ms > 0
    with (
        site.topic(partitions, 10) as remapped,
        site.topic(partitions) as real,
        site.proxy(tls=tls, away_ms=away_ms) as proxy,
    ):

        def percentiles(side):
            job = {"records": _RATE * _SECONDS, "rate": _RATE, "size": 500, "keyed": True, "clients": 1}
            delays = java.ask("follow", topic=side.topic, settings=side.settings | {"linger.ms": 0}, **job)
            # The first half second is left out: in it the producer connects, and gets its id.
            return statistics.quantiles([1000 * delay for delay in delays[_RATE // 2 :]], n=100)

        sides = [site.through(proxy, remapped, tls=tls), site.direct(real, tls=tls, away_ms=away_ms)]
        results = in_turns(sides if away_ms else [*sides, site.floor(real)], max(turns // 2, 1), percentiles)
    return {
        f"p{rank} ms": {name: spread([turn[rank - 1] for turn in each], 2) for name, each in results.items()}
        for rank in (50, 99)
    }


def fan_out(site, java):
    """The bytes that the broker sends for ten readers of the tail, per byte that it stores."""
    with site.topic(1000, 10) as remapped, site.topic(1000) as real, site.proxy() as proxy:
        results = {}
        for side in (site.through(proxy, remapped), site.direct(real)):
            job = {"records": 100_000, "rate": 20_000, "size": 500, "keyed": True, "clients": _GROUPS}
            before = bytes_written(*site.kafka.process_ids)
            java.ask("follow", topic=side.topic, settings=side.settings, **job)
            stored = site.stored_bytes(side.topic)
            results[side.name] = round((bytes_written(*site.kafka.process_ids) - before - stored) / stored, 2)
    return {"bytes sent per byte stored": results}
