"""From measurements to a plan, and from a plan to its outputs."""

from html.parser import HTMLParser

import pytest

from kremap.config import ConfigError, MappingConfig, load_config
from kremap.config.patterns import Pattern
from kremap_pipeline.planning import wording
from kremap_pipeline.planning.advice import Terms, make_plan
from kremap_pipeline.planning.groups import Group
from kremap_pipeline.planning.inventory import Facts, Inventory
from kremap_pipeline.planning.obstacles import Readers
from kremap_pipeline.planning.page import to_html
from kremap_pipeline.planning.prices import GB, MB, built_in_prices, load_prices
from kremap_pipeline.planning.report import to_report
from kremap_pipeline.planning.rules import rules_for, to_config
from kremap_pipeline.planning.traffic import Rates, Traffic


def topic(name, partitions, mb_s=0.0, *, rates=None, compacted=False, groups=(), settings=(), gb=0):
    """`rates` has each partition's MB/s in each interval. Without it, `mb_s` is spread evenly."""
    policy = {"cleanup.policy": "compact" if compacted else "delete"}
    facts = Facts(
        name=name,
        partitions=partitions,
        replication_factor=3,
        settings=None if compacted is None else policy | dict(settings),
        groups=groups,
    )
    rates = rates or [[mb_s / partitions]] * partitions
    return facts, Traffic([Rates([MB * rate for rate in past], 0, 100) for past in rates], gb * GB)


def plan(*topics, provider="msk-serverless", replicas=2, headroom=1.0, brokers=3, level=2, **more):
    terms = Terms(load_prices(None)[provider], replicas, headroom, 100, **{"has_pools": False} | more)
    facts, traffic = zip(*topics, strict=True)
    partitions = {each.name: each.partitions for each in facts}
    made = make_plan(
        Inventory(facts, partitions, 3 * sum(partitions.values()), brokers, level), traffic, terms
    )
    return to_report(made, terms, provider=provider, quick=False, window_hours=24)


def outcomes(report):
    return [(row["topic"], row["physical_partitions"], row["reason"]) for row in report["topics"]]


def test_a_topic_with_more_partitions_than_a_rule_may_have_is_left_alone():
    report = plan(topic("fits", 600), topic("huge", 601), mapping=MappingConfig(max_virtual_partitions=600))

    assert outcomes(report) == [("fits", 6, "max_ratio"), ("huge", None, "too_large")]


def test_topics_are_ranked_by_what_they_save_after_each_replicas_egress():
    topics = topic("busy", 1000, 3), topic("idle", 600), topic("costly", 100, 1)
    report = plan(*topics)
    assert outcomes(report) == [
        ("idle", 6, "max_ratio"),
        ("busy", 10, "max_ratio"),
        ("costly", None, "no_saving"),
    ]
    egress = 3 * 2 * 3600 * 730 / 1000 * 0.05
    assert report["topics"][1]["egress_cost"] == pytest.approx(egress)
    # kremap's own two topics take five partitions.
    assert report["total"]["partitions_after"] == 10 + 6 + 100 + 5
    assert report["total"]["net_saving"] == pytest.approx((990 + 594 - 5) * 0.0015 * 730 - egress, abs=0.01)
    assert plan(*topics, replicas=1)["topics"][0]["topic"] == "busy"


def test_a_physical_partition_stays_under_the_cap_at_its_lanes_peak_with_headroom():
    rates = [[0.0] * 96 for _ in range(100)]
    rates[0][5] = rates[10][5] = 2  # these two peak together, and share a partition on 1, 2, 5 or 10
    rates[4][6] = 2
    bursty = topic("bursty", 100, rates=rates)
    assert outcomes(plan(bursty)) == [("bursty", 4, "too_hot")]
    assert outcomes(plan(bursty, headroom=0.2)) == [("bursty", 1, "minimum")]
    assert outcomes(plan(bursty, headroom=0.2, replicas=3)) == [("bursty", 4, "too_hot")]  # 10 MB/s out
    assert outcomes(plan(bursty, headroom=2)) == [("bursty", None, "too_hot")]


@pytest.mark.parametrize(
    ("given", "physical", "reason"),
    [
        (topic("table", 100, compacted=True), None, "compacted"),
        (topic("app-store-changelog", 100, compacted=True), None, "compacted"),
        (topic("app-by-key-repartition", 100), 1, "minimum"),
        (topic("hot", 20, 40), None, "too_hot"),
        (topic("small", 6), 1, "minimum"),
        (topic("single", 1), None, "too_small"),
        (topic("dlq-lcc-1x2y", 100), None, "direct_client"),
        (
            topic("checked", 100, settings={"confluent.value.schema.validation": "true"}),
            None,
            "schema_validation",
        ),
        (topic("unchecked", 100, settings={"confluent.value.schema.validation": "false"}), 1, "minimum"),
        (topic("crowded", 100, groups=[Group("g", "consumer", 51)]), 1, "minimum"),
        (topic("classic", 100, groups=[Group("g", "classic", None)]), 1, "minimum"),
        (topic("queue", 100, groups=[Group("g", "share", 1)]), None, "share_group"),
        (topic("hidden", 100, compacted=None), None, "denied"),
    ],
)
def test_each_topic_has_its_reason(given, physical, reason):
    report = plan(given, topic("wide", 100))
    assert (given[0].name, physical, reason) in outcomes(report)
    assert sum(row["partitions"] for row in report["staying"]) == report["total"]["partitions_after"]
    assert physical or reason in wording.REASONS


@pytest.mark.parametrize(("members", "physical"), [(51, None), (7, 10)])
def test_at_level_1_each_member_of_a_group_needs_a_physical_partition(members, physical):
    read = topic("read", 100, groups=[Group("g", "consumer", members)])
    assert ("read", physical, "consumer_group") in outcomes(plan(read, level=1))


def test_at_level_1_a_repartition_topic_stays():
    assert outcomes(plan(topic("a-repartition", 9), level=1)) == [("a-repartition", None, "streams_internal")]


@pytest.mark.parametrize(
    ("group", "service"),
    [
        ("connect-lcc-abc", "connector"),
        ("_confluent-ksql-pksqlc-d1m0zquery_CSAS_ORDERS_1", "ksqlDB"),
        ("_confluent-flink_workspace-1", "Flink"),
        ("0b6c2a3e-7d41-4c58-9a0f-5e1d2c3b4a59", "Lambda"),
        ("Firehose-to-s3", "Firehose"),
    ],
)
def test_a_topic_that_a_vendors_service_reads_stays_unless_the_user_knows_better(group, service):
    read = topic("read", 100, groups=[Group(group, "classic", None)])
    report = plan(read)
    assert service in report["topics"][0]["explanation"]
    assert "--proxied-group" in next(wording.warnings(report))
    assert outcomes(plan(read, readers=Readers(proxied=[Pattern(group)]))) == [("read", 1, "minimum")]


def test_the_user_sets_the_least_to_keep_and_to_free():
    topics = topic("a", 15), topic("b", 3), topic("c", 7)
    assert [physical for _, physical, _ in outcomes(plan(*topics, min_physical=2))] == [3, None, None]
    assert {reason for _, _, reason in outcomes(plan(*topics, min_physical=2))} == {"min_physical"}
    assert [physical for _, physical, _ in outcomes(plan(*topics, min_freed=6))] == [1, 1, None]


def test_the_proxys_own_connections_take_units_too():
    def total(**terms):
        return plan(topic("a", 300), provider="confluent-basic", brokers=12, **terms)["total"]

    few = total(min_physical=10)
    assert (few["proxy_connections"], few["proxy_requests_s"]) == (48, 48)
    assert (few["units_before"], few["units_after"], few["units_set_by"]) == (10, 3, "connections")
    assert total(min_physical=10, replicas=20)["net_saving"] == 0


def test_brokers_are_saved_by_threes_and_reads_across_zones_are_paid_for():
    report = plan(topic("a", 3400, 3, gb=10_000), topic("b", 600, compacted=True), provider="msk-provisioned")
    total, egress = report["total"], 3 * 2 * 3600 * 730 / 1000 * 0.02 * 2 / 3
    assert outcomes(report)[0] == ("a", 40, "too_full")
    assert (total["units_before"], total["units_after"]) == (12, 3)
    assert total["bill_before"] == pytest.approx(12 * 0.21 * 730)
    assert total["bill_after"] == pytest.approx(3 * 0.21 * 730 + egress, abs=0.01)
    assert total["bill_before"] - total["bill_after"] == pytest.approx(total["net_saving"], abs=0.02)


def test_a_large_topic_moves_no_faster_than_its_few_partitions_take_it_in():
    seconds = plan(topic("a", 100, gb=500))["total"]["move_seconds"]
    assert seconds == pytest.approx(500 * GB / (5 * MB), rel=0.01)


def test_a_limit_on_bytes_that_would_bite_is_warned_of():
    limit = {"retention.bytes": str(250 * 2**30)}
    assert not list(wording.warnings(plan(topic("light", 100, gb=10, settings=limit))))
    (warning,) = wording.warnings(plan(topic("heavy", 100, gb=400, settings=limit)))
    assert "retention.bytes would cut the retention of heavy" in warning


def test_capacity_units_are_saved_in_steps():
    standard = {"provider": "confluent-standard"}
    assert outcomes(plan(topic("a", 490), **standard)) == [("a", None, "no_step")]  # two are the least
    report = plan(
        topic("a", 200),
        topic("b", 200),
        topic("c", 150),
        topic("d", 20),
        topic("e", 300, compacted=True),
        **standard,
    )
    assert [row["topic"] for row in report["topics"] if row["action"] == "remap"] == ["a", "b"]
    total = report["total"]
    assert (total["units_before"], total["units_after"], total["net_saving"]) == (4, 2, 2 * 0.75 * 730)
    firehose = topic("firehose", 30, 70)  # needs three units whatever the partitions
    assert plan(topic("a", 600), firehose, **standard)["total"]["net_saving"] == 0


def test_names_stay_text_in_a_page_that_needs_nothing_else():
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.update([tag, *(key for key, value in attributes if not (value or "").startswith("#"))])

        def handle_data(self, data):
            texts.append(data)

    name, tags, texts = '"><script src=x>$summary</script>', set(), []
    group = Group("<img src=x onerror=y>", "share", 99)
    Page().feed(
        to_html(plan(topic(name, 100, rates=[[0.001], [0.002]] * 50), topic("other", 100, groups=[group])))
    )
    assert name in texts
    assert any(group.id in text for text in texts)
    assert {"svg", "rect", "path", "table"} <= tags
    assert not tags & {"script", "img", "link", "src", "href", "onerror"}


def test_the_written_config_keeps_what_the_old_one_said_and_takes_free_names(tmp_path):
    old, new, environment = tmp_path / "old.yaml", tmp_path / "new.yaml", {"SECRET": "s3cret"}
    old.write_text(
        "kafka: {bootstrap_servers: 'kafka:9092', sasl: {username: 'null', password: '${SECRET}'}}\n"
        "mapping:\n  strategy: block\n  topics:\n"
        "    'a.*': {compression_ratio: 5}\n    no: {compression_ratio: 2, validation: headers}\n"
    )
    config, longest = load_config(old, environment=environment), "a" * 249
    rules = rules_for(
        plan(topic("no", 100), topic(longest, 100), topic("010", 100)), config.mapping, ["no_packed"]
    )
    new.write_text(to_config(rules, {}, str(old), config))
    written = load_config(new, environment=environment)
    assert "s3cret" not in new.read_text()
    assert (written.kafka, written.mapping.rules["a.*"]) == (config.kafka, config.mapping.rules["a.*"])
    assert [
        (rule.key, rule.physical_topic, rule.compression_ratio, rule.strategy, rule.validation)
        for rule in written.mapping.named_rules
    ] == [
        ("no", "no.packed2", 100, "modulo", "headers"),
        (longest, "a" * 242 + ".packed", 100, "modulo", "full"),
        ("010", "010.packed", 100, "modulo", "full"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (
            "partition_hour: 0.0015",
            "partition_hour: 0,0015",
            r":\d+: msk-serverless.partition_hour: '0,0015' won't do",
        ),
        ("partition_hour: 0.0015", "partition_hour: nan", "'nan' won't do"),
        ("partition_hour: 0.0015", "partitions_hour: 1", "unknown key; did you mean partition_hour"),
        ("partition_hour: 0.0015", "", "msk-serverless: needs either partition_hour or unit"),
        ("as_of: 2026-12-25", "as_of: 01/02/2026", "'01/02/2026' is not a date such as"),
        ("as_of: 2026-12-25", "", "msk-serverless.as_of: is required"),
        ("  title", "\ttitle", "indent with spaces"),
    ],
)
def test_a_bad_price_is_refused_by_its_line(tmp_path, old, new, complaint):
    (path := tmp_path / "prices.yaml").write_text(built_in_prices().replace(old, new))
    with pytest.raises(ConfigError, match=complaint):
        load_prices(str(path))
