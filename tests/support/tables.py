"""Compacted pools whose cleaner runs all the time, and what a compacted partition comes to."""

import time

from kremap.upstream.tasks import wall_ms
from tests.support.batches import batch, records_in
from tests.support.proxies import PoolProxy
from tests.support.raw import EARLIEST, next_offset
from tests.support.waiting import eventually

EAGER = {"cleanup.policy": "compact", "segment.ms": 200, "min.cleanable.dirty.ratio": 0.001}
EAGER_POOL = EAGER | {"min.compaction.lag.ms": 0, "delete.retention.ms": 1000}
TABLE_POOLS = {
    "shared": {"physical_partitions": 2},
    "tables": {"physical_partitions": 4, "config": EAGER_POOL},
    "calm": {"physical_partitions": 2, "config": {"cleanup.policy": "compact"}},
    "windows": {"physical_partitions": 1, "config": EAGER_POOL | {"cleanup.policy": "compact,delete"}},
}
COMPACT = {"cleanup.policy": "compact"}


def table_proxy(kafka, **sections):
    """A new topic named `pooled-...` goes to the pool of its policy. `calm-...` isn't cleaned."""
    rules = {"pooled-.*": {"pools": ["shared", "tables", "windows"]}, "calm-.*": {"pools": ["calm"]}}
    return PoolProxy(kafka, rules, TABLE_POOLS, kafka={"group_sweep_interval_secs": 1}, **sections)


def put(connection, topic, partition, values, **options):
    """Writes a dict as one batch, and returns its offset."""
    return connection.write(topic, partition, batch(list(values.values()), keys=list(values), **options))


def table_of(records):
    """Each key's last record, unless that is a tombstone."""
    return {key: each for key, each in {each.key: each for each in records}.items() if each.value is not None}


def read_to_end(connection, topic, partition, offset=None):
    """Through a proxy, under `read_committed`. It must get to the end, as a restore must."""
    offset = connection.offset(topic, partition, EARLIEST) if offset is None else offset
    end, found = connection.offset(topic, partition), []
    while offset < end:
        row = eventually(
            lambda at=offset: (
                (row := connection.fetch(topic, {partition: at}, committed=True)[partition]).records and row
            )
        )
        found += [each for each in records_in(row.records) if each.offset >= offset]
        offset = next_offset(row.records)
    assert offset == end
    assert [each.offset for each in found] == sorted({each.offset for each in found})
    return found


def stored(direct, pool, partitions):
    """All records of a pool."""
    name = f"_kremap_pool.{pool}"
    return [
        each
        for index in range(partitions)
        for each in direct.read(name, index, direct.offset(name, index, EARLIEST))
    ]


def await_cleaning(direct, pool, is_done):
    """The cleaner leaves the last segment alone, and only a write begins a new one."""
    count = TABLE_POOLS[pool]["physical_partitions"]

    def attempt():
        nudge = batch([b""], key=b"nudge", times=[wall_ms()])
        direct.produce(f"_kremap_pool.{pool}", dict.fromkeys(range(count), nudge))
        return is_done(stored(direct, pool, count)) or time.sleep(0.25)

    eventually(attempt, 60)
