"""Which topics a plan puts into which pool."""

from dataclasses import replace

import pytest

from kremap.config import load_config, parse_config
from kremap_pipeline.planning import wording
from kremap_pipeline.planning.page import to_html
from kremap_pipeline.planning.report import rows_in
from kremap_pipeline.planning.rules import pools_for, rules_for, to_config
from tests.pipeline.shape import TOPICS
from tests.pipeline.test_advice import plan, topic

DAY_MS = 86_400_000
AHEAD = "message.timestamp.after.max.ms"


def many(count, partitions=6, mb_s=0.0, days=7, **settings):
    kept = {"retention.ms": str(days * DAY_MS if days else -1)} | settings
    return [
        topic(f"kept-{days}-{len(settings)}-{at}", partitions, mb_s, settings=kept) for at in range(count)
    ]


def pooled(*topics, **terms):
    report = plan(*topics, has_pools=True, **terms)
    assert sum(row["partitions"] for row in report["staying"]) == report["total"]["partitions_after"]
    return report


def sizes(report):
    return {each["pool"]: (each["topics"], each["physical_partitions"]) for each in report["pools"]}


def test_the_topics_of_a_real_cluster_take_21_partitions():
    topics = [topic(name, count, compacted=policy == "compact") for name, count, policy in TOPICS]
    report = pooled(*topics)
    assert sizes(report) == {"shared": (269, 4), "tables": (18, 17)}
    assert report["total"]["partitions_after"] == 4 + 17 + 6, "with kremap's own"
    assert "share its partitions' fate" in " ".join(wording.assumptions(report))
    assert "Pool shared: 269 topics, 3,097 partitions on 4 physical partitions" in to_html(report)


def test_topics_share_a_pool_with_those_of_a_like_retention_and_durability():
    strict = many(3, **{"min.insync.replicas": "3"})
    report = pooled(*many(3, days=2), *many(3), *many(3, days=None), *many(2, days=30), *strict)
    assert sizes(report) == {"week": (6, 1), "forever": (3, 1), "week-2": (3, 1)}
    assert [each["config"]["retention.ms"] for each in report["pools"]] == ["604800000", "-1", "604800000"]
    assert [row["topic"] for row in rows_in(report["pools"][2], report)] == [each.name for each, _ in strict]
    assert [row["physical_partitions"] for row in report["topics"] if not row["pool"]] == [1, 1]


@pytest.mark.parametrize(
    ("topics", "physical"),
    [(many(50, 100, 0.1), 5), (many(100, 100, 0.2), 10), (many(50, 50, 0.2), 5), (many(9, 700), 7)],
)
def test_a_pool_is_as_large_as_its_lanes_and_its_peak_need(topics, physical):
    (pool,) = pooled(*topics)["pools"]
    assert pool["physical_partitions"] == physical


def test_the_user_sets_a_pools_least_size():
    assert sizes(pooled(*many(20), min_physical=3)) == {"week": (20, 3)}


@pytest.mark.parametrize(
    ("given", "why"),
    [
        (topic("odd", 100, 0.3), "it peaks at 0.3 MB/s"),
        (topic("odd", 100, settings={"max.message.bytes": "8000000"}), "max.message.bytes=8000000"),
        (
            (
                replace(topic("odd", 100, settings={AHEAD: str(DAY_MS)})[0], overridden=[AHEAD]),
                topic("", 100)[1],
            ),
            "records from the future",
        ),
    ],
)
def test_a_topic_that_would_harm_its_neighbours_gets_room_of_its_own(given, why):
    (row,) = (each for each in pooled(given, *many(5))["topics"] if each["topic"] == "odd")
    assert (row["action"], row["physical_partitions"]) == ("remap", 1) and why in row["explanation"]


def test_a_cluster_at_level_1_gets_no_pool_and_is_told_why():
    report = pooled(*many(9), level=1)
    assert not report["pools"] and "kremap upgrade" in next(wording.warnings(report))


def test_the_written_config_has_the_pools_under_free_names(tmp_path):
    old, new = tmp_path / "old.yaml", tmp_path / "new.yaml"
    old.write_text(
        "kafka: {bootstrap_servers: 'kafka:9092'}\npools: {week: {physical_partitions: 9}}\n"
        "mapping: {topics: {kept-7-0-0: {compression_ratio: 2, strategy: block, validation: headers}}}\n"
    )
    config = load_config(old)
    report = pooled(*many(3), pool_names=config.pools)
    rules = rules_for(report, config.mapping, [])
    new.write_text(to_config(rules, pools_for(report, rules, []), str(old), config))
    expected = {
        "week": {"physical_partitions": 9},
        "week-2": {
            "physical_partitions": 1,
            "replication_factor": 3,
            "config": {"retention.ms": 7 * DAY_MS, "retention.bytes": -1},
        },
    }
    written = load_config(new)
    assert written.pools == parse_config({"kafka": {"bootstrap_servers": "a:1"}, "pools": expected}).pools
    rule = written.mapping.rules["kept-7-0-0"]
    assert (rule.pools, rule.virtual_partitions, rule.validation) == (("week-2",), 6, "headers")
