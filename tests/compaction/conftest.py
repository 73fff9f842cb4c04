"""A broker of their own, since these tests stop all replicas and damage the state topic."""

import pytest

from kremap.demo.local import LocalKafka
from tests.support.raw import Raw
from tests.support.tables import table_proxy


@pytest.fixture(scope="package")
def kafka(kafka_version, broker_settings):
    with LocalKafka(
        version=kafka_version, settings=broker_settings | {"log.cleaner.backoff.ms": "200"}
    ) as started:
        yield started


@pytest.fixture(scope="package")
def proxy(kafka):
    with table_proxy(kafka) as started:
        yield started


@pytest.fixture(scope="package")
def second(kafka, proxy):
    """Another replica. It has next to no cache."""
    with table_proxy(kafka, cache={"max_bytes": "64KiB"}) as started:
        yield started


@pytest.fixture
def other(second):
    with Raw(second.bootstrap) as connection:
        yield connection
