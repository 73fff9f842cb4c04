"""What a spec becomes in the proxy's config, which an older image may have to read."""

import pytest

from kremap_operator import claims, proxy_config
from kremap_operator.remap import Problem, Serving

HUGE = {"name": "orders", "virtualPartitions": 200_000, "physicalPartitions": 10}


def configs(remap):
    serving = Serving(remap.spec, {}, "")
    proxy_config.check(remap, serving)
    return proxy_config.for_proxy(remap, serving), proxy_config.for_sidecar(serving)


def test_the_limit_on_virtual_partitions_is_written_only_if_the_spec_sets_it(remap_of):
    assert [list(config["mapping"]) for config in configs(remap_of())] == [["topics"]] * 2
    raised = configs(remap_of(topics=[HUGE], maxVirtualPartitions=200_000))
    assert [config["mapping"]["max_virtual_partitions"] for config in raised] == [200_000] * 2


def test_a_row_above_the_limit_is_refused_in_the_words_of_the_spec(remap_of):
    with pytest.raises(Problem) as refusal:
        configs(remap_of(topics=[HUGE]))

    assert refusal.value.message == (
        "topics.orders.virtualPartitions: "
        "200000 virtual partitions are more than spec.maxVirtualPartitions, 100000"
    )


def test_a_row_above_the_limit_still_holds_its_topic(remap_of):
    later = remap_of("later", day=2, topics=[HUGE | {"virtualPartitions": 20}])

    assert list(claims.conflicts(later, [remap_of(topics=[HUGE])])) == ["orders"]


def test_bootstrap_servers_are_written_and_compared_without_a_listeners_name(remap_of):
    remap = remap_of("printed", kafka={"bootstrapServers": ["PLAINTEXT://kafka:9092,PLAINTEXT://b:9092"]})

    assert [each["kafka"]["bootstrap_servers"] for each in configs(remap)] == [["kafka:9092", "b:9092"]] * 2
    assert claims.neighbours(remap_of(), "ours", [remap]) == [remap]
