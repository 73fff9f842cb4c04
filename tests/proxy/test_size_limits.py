"""`max.message.bytes` behaves as on a real topic, though the broker's own has headroom."""

from functools import cache

import pytest

from kremap.demo.local import LocalKafka
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.support.waiting import eventually

KEY = "max.message.bytes"


@pytest.fixture(scope="module")
def kafka(kafka_version, broker_settings):
    """Its default changes."""
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        yield started


def described(client, topic, *, synonyms):
    resource = {"resource_type": 2, "resource_name": topic, "configuration_keys": [KEY]}
    return (
        client.call(Api.DESCRIBE_CONFIGS, 4, resources=[resource], include_synonyms=synonyms)
        .results[0]
        .configs
    )


def alter(connection, kind, name, key, value):
    config = {"name": key, "config_operation": int(value is None), "value": value and str(value)}
    resource = {"resource_type": kind, "resource_name": name, "configs": [config]}
    assert not connection.call(Api.INCREMENTAL_ALTER_CONFIGS, 1, resources=[resource]).responses[0].error_code


@cache
def of_size(size):
    return next(data for less in range(68, 78) if len(data := batch([bytes(size - less)])) == size)


def test_the_limit_follows_the_broker_until_it_is_set_and_again_once_it_is_removed(kafka, direct):
    with (
        Proxy(kafka, {"declared": {"virtual_partitions": 2, "physical_partitions": 1}}) as proxy,
        Raw(proxy.bootstrap) as client,
    ):
        assert proxy.command("provision").returncode == 0
        real, *remapped = topics = [client.create(unique(kind), 2) for kind in ("real", "x2")] + ["declared"]

        def check_one(topic, limit):
            def errors():
                return [
                    client.produce(topic, {0: of_size(size)})[0].error_code for size in (limit, limit + 1)
                ]

            def shown(name):
                return [described(client, name, synonyms=each) for each in (False, True)]

            eventually(lambda: shown(topic) == shown(real))
            eventually(lambda: errors() == [0, ErrorCode.message_too_large])

        def check(limit):
            eventually(lambda: described(client, real, synonyms=False)[0].value == str(limit))
            for topic in remapped:
                check_one(topic, limit)

        check(1_048_588)
        alter(direct, 4, "", "message.max.bytes", 2_000_000)
        check(2_000_000)
        for topic in topics:
            alter(client, 2, topic, KEY, 500_000)
        check(500_000)
        alter(direct, 4, "", "message.max.bytes", 1_500_000)
        check(500_000)
        for topic in topics:
            alter(client, 2, topic, KEY, None)
        check(1_500_000)
        for topic in topics:
            alter(client, 2, topic, KEY, 400_000)
            resource = {"resource_type": 2, "resource_name": topic, "configs": []}
            assert not client.call(Api.ALTER_CONFIGS, 2, resources=[resource]).responses[0].error_code
        check(1_500_000)


def test_headroom_that_is_removed_on_the_broker_comes_back(kafka, direct):
    with Proxy(kafka, kafka={"metadata_refresh_interval_secs": 1}) as proxy, Raw(proxy.bootstrap) as client:
        topic = client.create(unique("x2"), 2, {KEY: 5000})
        default = int(direct.configs(direct.create(unique("real"), 1))[KEY])
        alter(direct, 2, topic, KEY, None)
        eventually(lambda: not client.produce(topic, {0: of_size(default)})[0].error_code)
        assert client.configs(topic)[KEY] == str(default)
