"""Compacted and purged topics beside real ones: python -m bench.compaction [speed] [restore] [purge]"""

import json
import sys
import time

from bench import throughput
from bench.clients import java_client
from bench.meters import MB, cores_awake, in_turns, peak_megabytes
from bench.site import Site
from kremap.upstream.tasks import wall_ms
from tests.support.batches import batch
from tests.support.proxies import PoolProxy, unique
from tests.support.raw import Raw
from tests.support.tables import COMPACT
from tests.support.waiting import eventually

_PARTITIONS, _PHYSICAL = 96, 3
_TURNS = 5
_POOL = "_kremap_pool.bench"
_UNCLEANED = COMPACT | {"min.compaction.lag.ms": 3_600_000}
_CLEANED = {"min_compaction_lag_ms": 0, "segment_ms": 1000, "min_cleanable_dirty_ratio": 0.001}
_PURGE_MINUTES, _PURGE_SECONDS = 20, 30


def _proxy(site, config):
    pool = {"physical_partitions": _PHYSICAL, "config": config}
    return PoolProxy(site.kafka, {"pooled-.*": {"pools": ["bench"]}}, {"bench": pool})


def _sides(site, proxy):
    with Raw(proxy.bootstrap) as client:
        pooled, real = (client.create(unique(each), _PARTITIONS, _UNCLEANED) for each in ("pooled", "real"))
    return [site.through(proxy, pooled), site.direct(real)]


def _speeds(case, site, driver, proxy, sides, action, records):
    with cores_awake():
        turns = in_turns(
            sides, _TURNS, lambda side: throughput.turn(case, site, driver, proxy, side, action, records)
        )
    return throughput.each_side(turns, "speed")


def speed(site, driver):
    case = throughput.Case("compacted")
    with _proxy(site, COMPACT) as proxy:
        sides = _sides(site, proxy)
        for action, megabytes in (("write", 150), ("read", 450)):
            yield (
                f"MB/s to {action}",
                _speeds(case, site, driver, proxy, sides, action, megabytes * MB // case.size),
            )
        yield "MB", peak_megabytes(proxy.process.pid)


def restore(site, driver):
    """600,000 keys are each written three times on average, and then cleaned."""
    case = throughput.Case("restore", job={"keys": (keys := 600_000), "to_end": True})
    with _proxy(site, COMPACT) as proxy, Raw(site.kafka.bootstrap) as direct:
        sides = _sides(site, proxy)
        for side in sides:
            throughput.turn(case, site, driver, proxy, side, "write", 3 * keys)
        stored = {_POOL: _PHYSICAL, sides[1].topic: _PARTITIONS}
        written = {name: site.stored_bytes(name) for name in stored}
        for name, count in stored.items():
            direct.set_config(name, **_CLEANED)
            time.sleep(2)
            direct.produce(name, dict.fromkeys(range(count), batch([b""], key=b"nudge", times=[wall_ms()])))
        eventually(lambda: all(_is_clean(site, name, size) for name, size in written.items()), 300)
        yield "MB on disk, in the pool and real", [round(site.stored_bytes(name) / MB) for name in stored]
        proxy.restart()
        yield "MB/s to restore", _speeds(case, site, driver, proxy, sides, "read", keys)


def _is_clean(site, topic, written):
    size = site.stored_bytes(topic)
    time.sleep(2)
    return written / 2 > size == site.stored_bytes(topic)


def purge(site, _driver):
    """1 MB a second. As Kafka Streams does, a reader that is a second behind purges every 30 seconds."""
    data, sizes = batch([bytes(500)] * 20), []
    with (
        _proxy(site, {"retention.ms": -1, "segment.bytes": 50 * 2**20}) as proxy,
        Raw(proxy.bootstrap) as client,
    ):
        topic, began = client.create(unique("pooled"), _PARTITIONS), time.monotonic()
        for second in range(1, 60 * _PURGE_MINUTES + 1):
            rows = client.produce(topic, dict.fromkeys(range(_PARTITIONS), data))
            if second % _PURGE_SECONDS == 0:
                client.delete_records(topic, {index: row.base_offset for index, row in rows.items()})
                sizes.append(round(site.stored_bytes(_POOL) / MB))
            time.sleep(max(began + second - time.monotonic(), 0))
    fifth = len(sizes) // 5
    yield (
        "most MB on disk, in each fifth of the time",
        [max(sizes[at : at + fifth]) for at in range(0, len(sizes), fifth)],
    )


if __name__ == "__main__":
    cases = {each.__name__: each for each in (speed, restore, purge)}
    for name in sys.argv[1:] or cases:
        with Site() as started, java_client() as java:
            for measure, figure in cases[name](started, java):
                print(f"{name}: {measure}: {json.dumps(figure)}", flush=True)
