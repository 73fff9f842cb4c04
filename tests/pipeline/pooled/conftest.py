"""A broker with pools. The other tests of the pipeline count on there being none."""

import pytest

from kremap.demo.local import LocalKafka
from tests.support.proxies import POOL_RULES, POOLS, PoolProxy
from tests.support.tables import TABLE_POOLS


@pytest.fixture(scope="package")
def kafka(kafka_version, broker_settings):
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


@pytest.fixture(scope="package")
def proxy(kafka):
    with PoolProxy(kafka, POOL_RULES | {"calm-.*": {"pools": ["calm"]}}, TABLE_POOLS | POOLS) as started:
        yield started


@pytest.fixture
def into(move):
    return lambda topic, pool: move(topic, None, None, physical_topic=None, pools=[pool])
