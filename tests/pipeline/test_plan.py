"""`kremap plan` on real topics and groups."""

import json
import time
from types import SimpleNamespace

import pytest
import yaml
from confluent_kafka import Consumer
from pyspark.sql.streaming.datasource import ReadAllAvailable

from kremap.config import load_config
from kremap_pipeline.migration import migrate
from kremap_pipeline.source.reader import KremapSource
from tests.support.batches import batch
from tests.support.proxies import unique
from tests.support.raw import Raw
from tests.support.waiting import eventually

HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def shop(kafka, proxy):
    """Ten hours ago, `orders` began to take 100 kB an hour into partition 3, and half that into 4."""
    suffix, now = unique("shop"), int(time.time() * 1000)
    with Raw(kafka.bootstrap) as direct, Raw(proxy.bootstrap) as client:
        orders = direct.create(f"orders-{suffix}", 24)
        direct.create(f"table-{suffix}", 1, {"cleanup.policy": "compact"})
        direct.create(f"tiny-{suffix}", 2)
        sunk = direct.create(f"sunk-{suffix}", 4)
        with direct.coordinator(group := f"connect-lcc-{suffix}") as coordinator:
            eventually(lambda: not any(coordinator.commit(group, sunk, {0: 0}).values()))
        client.create(f"x2-{suffix}", 2)
        for hour in range(10, 0, -1):
            times = [now - hour * HOUR_MS + step * HOUR_MS // 100 for step in range(100)]
            sizes = {3: 1000, 4: 500}
            direct.produce(
                orders, {index: batch([bytes(size)] * 100, times=times) for index, size in sizes.items()}
            )
        with direct.coordinator(f"old-{suffix}") as coordinator:
            eventually(lambda: not any(coordinator.commit(f"old-{suffix}", orders, {3: 1}).values()))
    settings = {
        "bootstrap.servers": kafka.bootstrap,
        "group.id": f"new-{suffix}",
        "group.protocol": "consumer",
    }
    members = [Consumer(settings) for _ in range(3)]
    for member in members:
        member.subscribe([orders])
    eventually(lambda: sum(bool(member.poll(0.05) or member.assignment()) for member in members) == 3)
    yield SimpleNamespace(
        orders=orders, suffix=suffix, options=("--topic", f".*-{suffix}", "-c", proxy.config_file)
    )
    for member in members:
        member.close()


@pytest.mark.parametrize("how", [[], ["--quick"]], ids=["sampled", "quick"])
def test_it_measures_topics_and_groups(command, shop, how):
    report = json.loads(command("plan", *shop.options, *how, "--no-pools", "--json").stdout)
    rows = {row["topic"].partition("-")[0]: row for row in report["topics"]}
    assert {name: (row["physical_partitions"], row["reason"]) for name, row in rows.items()} == {
        "orders": (1, "minimum"),
        "sunk": (None, "direct_client"),
        "table": (None, "compacted"),
        "tiny": (1, "minimum"),
        "x2": (None, "remapped"),
    }
    orders = rows["orders"]
    assert orders["groups"] == [
        {"id": f"new-{shop.suffix}", "protocol": "consumer", "members": 3},
        {"id": f"old-{shop.suffix}", "protocol": "classic", "members": None},
    ]
    assert orders["bytes"] == pytest.approx(1_500_000, rel=0.05)
    assert orders["mean_mb_s"] == pytest.approx(0.15 / 3600, rel=0.05)
    assert orders["skew"] == pytest.approx(16, rel=0.05)


def test_it_writes_a_table_a_page_a_config_and_a_resource(command, shop, tmp_path):
    page, config, resource = (tmp_path / name for name in ("plan.html", "planned.yaml", "resource.yaml"))
    outputs = ("--html", page, "--write-config", config, "--write-resource", resource)
    terms = ("--min-freed", "10", "--partition-price", "0.01", "--replicas", "3", "--headroom", "50%")
    result = command("plan", *shop.options, "--quick", "--no-pools", *terms, *outputs)
    assert result.exit_code == 0
    lines = result.stdout.splitlines()
    assert [line[:12].strip() for line in lines[:3]] == ["Bill a month", "Partitions", "The move"]
    assert next(line for line in lines if shop.orders in line).split()[:2] == ["24", "1"]
    assert f"${23 * 0.01 * 730:.2f}" in result.stdout
    assert shop.orders in page.read_text()
    rule = load_config(config).mapping.rule_for(shop.orders)
    assert (rule.virtual_partitions, rule.physical_partitions) == (24, 1)
    spec = yaml.safe_load(resource.read_text())["spec"]
    assert (spec["proxy"]["replicas"], spec["topics"][0]["physicalTopic"]) == (3, rule.physical_topic)


def test_its_config_migrates_a_topic_that_a_stream_reads_on(
    command, kafka, proxy, direct, tmp_path, monkeypatch
):
    monkeypatch.setattr(migrate, "NOTICE_SECONDS", 0)
    topic, config = direct.create(unique("real"), 12), tmp_path / "planned.yaml"
    direct.write(topic, 7, batch([b"a", b"b"]))
    options = ("--quick", "--topic", topic, "--partition-price", "1")
    assert command("plan", *options, "-c", proxy.config_file, "--write-config", config).exit_code == 0
    source = KremapSource({"kremap.config": str(config), "subscribe": topic})
    reader = source.streamReader(source.schema())
    start = reader.latestOffset(reader.initialOffset(), ReadAllAvailable())

    direct.write(topic, 7, batch([b"c"]))
    assert command("migrate", topic, "--cutover", "-c", config).exit_code == 0
    with Raw(proxy.bootstrap) as client:
        client.await_ready(topic)
        client.write(topic, 7, batch([b"d"]))
    (task,) = reader.partitions(start, reader.latestOffset(start, ReadAllAvailable()))
    reader.stop()
    found = [
        (row["partition"], row["offset"], row["value"])
        for rows in reader.read(task)
        for row in rows.to_pylist()
    ]
    assert found == [(7, 2, b"c"), (7, 3, b"d")]
    report = json.loads(command("plan", "--quick", "--topic", f"{topic}.*", "-c", config, "--json").stdout)
    assert [(row["partitions"], row["reason"]) for row in report["topics"]] == [
        (12, "migrated"),
        (1, "remapped"),
    ]


@pytest.mark.parametrize(
    ("options", "status", "complaint"),
    [
        (["--provider", "msk"], 2, "'msk' is not one of msk-serverless, confluent-basic"),
        (["--headroom", "30"], 2, "write 30%"),
        (["--headroom", "-1"], 2, "is not a share such as"),
        (["--partition-price", "nan"], 2, "is not a number"),
        (["--replicas", "0"], 2, "--replicas"),
        (["--prices", "missing.yaml"], 2, "missing.yaml: can't be read"),
        (["--html", "no/such/folder.html"], 2, "can't write no/such/folder.html"),
        (["--topic", "("], 2, "is not a valid pattern"),
        (["--topic", "nothing-.*"], 1, "no topic matches nothing-.*"),
    ],
)
def test_bad_input_is_named(command, proxy, options, status, complaint):
    result = command("plan", "--quick", "-c", proxy.config_file, *options)
    assert (result.exit_code, result.stdout) == (status, "")
    assert complaint in result.stderr


def test_it_never_overwrites_the_config(command, proxy):
    before = proxy.config_file.read_text()
    assert command("plan", "-c", proxy.config_file, "--write-config", proxy.config_file).exit_code == 2
    assert proxy.config_file.read_text() == before
