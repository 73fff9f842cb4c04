"""A broker with pools. The other tests of the pipeline count on there being none."""

import pytest

from kremap.demo.local import LocalKafka
from tests.support.proxies import POOL_RULES, POOLS, PoolProxy
from tests.support.tables import EAGER_POOL, TABLE_POOLS


@pytest.fixture(scope="package")
def kafka(kafka_version, broker_settings):
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


@pytest.fixture(scope="package")
def proxy(kafka):
    """A topic can't leave a pool whose tombstones last a second, so only `windows` keeps that."""
    tables = TABLE_POOLS["tables"] | {"config": EAGER_POOL | {"delete.retention.ms": 86_400_000}}
    rules = POOL_RULES | {f"{pool}-.*": {"pools": [pool]} for pool in ("calm", "windows")}
    with PoolProxy(kafka, rules, TABLE_POOLS | POOLS | {"tables": tables}) as started:
        yield started


@pytest.fixture
def into(move):
    return lambda topic, pool: move(topic, None, None, physical_topic=None, pools=[pool])
