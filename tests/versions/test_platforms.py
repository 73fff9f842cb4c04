"""The oldest and the newest Python and Spark that kremap runs on."""

import json
from pathlib import Path

import pyarrow.dataset
import pytest

from tests.support.batches import batch
from tests.support.packages import c_compiler, run
from tests.support.proxies import Proxy, unique
from tests.support.raw import Raw
from tests.versions.environments import Environment, copy_of_sources

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1500)]

# By their Spark.
PLATFORMS = {
    "3.5": ("3.11", "pyspark==3.5.* pyarrow==14.* numpy<2"),
    "4.0": ("3.11", "pyspark==4.0.* pyarrow==19.*"),
    "4.3": ("3.14", "pyspark==4.3.* pyarrow"),
}
RECORDS = [[lane, offset, f"{lane}/{offset}"] for lane in range(4) for offset in range(2)]


@pytest.fixture(scope="module", params=PLATFORMS)
def spark_version(request):
    return request.param


@pytest.fixture(scope="module")
def platform(spark_version, tmp_path_factory):
    """With kremap installed, which must leave its Spark and Arrow as they were."""

    def own_packages():
        listed = environment.run("pip", "freeze").stdout.splitlines()
        return [line for line in listed if line.startswith(("pyspark", "pyarrow"))]

    environment = Environment.of(*PLATFORMS[spark_version])
    before = own_packages()
    environment.install(tmp_path_factory.mktemp("sources"), "operator,pipeline")
    assert own_packages() == before and len(before) == 2
    return environment


@pytest.fixture(scope="module")
def proxy(platform, kafka):
    replica = Proxy(kafka)
    replica.program = ["env", "-u", "PYTHONPATH", str(platform.folder / "bin/kremap")]
    with replica:
        yield replica


def filled(client, prefix):
    topic = client.create(unique(prefix), 4)
    for lane, _, value in RECORDS:
        client.write(topic, lane, batch([value.encode()], key=b"k", headers=[("h", b"v")]))
    return topic


def test_the_commands_plan_move_verify_and_export(platform, proxy, client, tmp_path):
    topic, planned, folder = filled(client, "real"), tmp_path / "planned.yaml", tmp_path / "parquet"
    expected = {lane: client.read(topic, lane) for lane in range(4)}
    options = ("--topic", topic, "--partition-price", 1, "--write-config", planned)
    platform.run("kremap", "plan", *options, "-c", proxy.config_file)
    for arguments in (
        ("migrate", topic),
        ("verify", topic),
        ("migrate", topic, "--cutover", "--drop-source"),
        ("export", topic, "--to-parquet", folder),
        ("export", topic, "--to-topic", f"{topic}.plain"),
        ("inspect", topic),
    ):
        platform.run("kremap", *arguments, "-c", planned)
    again = platform.run("kremap", "export", topic, "--to-parquet", folder, "-c", planned, status=1)
    assert "name a new or an empty folder" in again.stderr

    with Raw(proxy.bootstrap) as later:
        for name in (topic, f"{topic}.plain"):
            later.await_ready(name)
            assert {lane: later.read(name, lane) for lane in range(4)} == expected
    rows = pyarrow.dataset.dataset(folder, partitioning="hive").to_table().to_pylist()
    assert sorted([row["partition"], row["offset"], row["value"].decode()] for row in rows) == RECORDS
    assert (rows[0]["key"], rows[0]["headers"]) == (b"k", [{"key": "h", "value": b"v"}])
    assert round(rows[0]["timestamp"].timestamp() * 1000) == expected[0][0][1]


def test_the_data_source_does_what_this_spark_allows(platform, spark_version, kafka, proxy, client, tmp_path):
    job = (Path(__file__).with_name("reading_job.py"), kafka.bootstrap, proxy.bootstrap, filled(client, "x2"))
    result = platform.run("python", *job, tmp_path, status=int(spark_version == "3.5"))
    if spark_version == "3.5":
        assert 'the format "kremap" needs Spark 4.0 or later, and this is 3.5' in result.stderr
        return
    found = json.loads(result.stdout)
    assert found["batch"] == found["from earliest"] == RECORDS
    assert found["nothing"] == []
    assert found["from latest"] == [
        [3, 2, "while running"],
        [3, 3, "while stopped"],
        [3, 4, "after resuming"],
    ]
    assert "must name just the partitions read" in found["misplaced"]
    assert (
        ("needs Spark 4.2 or later" in found["limited"]) if spark_version == "4.0" else not found["limited"]
    )


def test_the_operator_starts(platform):
    assert "Usage" in platform.run("kremap-operator", "--help").stdout


def test_the_newest_python_compiles_every_module(tmp_path):
    """A module that fails to compile is left out of an install without a word."""
    python = Environment.of(*PLATFORMS["4.3"]).folder / "bin/python"
    sources, site = copy_of_sources(tmp_path / "sources"), tmp_path / "site"
    install = [python, "-m", "pip", "install", "--no-deps", "--target", site, sources]
    run(install, tmp_path, CC=c_compiler(), PYTHONPATH="")
    compiled = [
        ".".join((*each.relative_to(site).parts[:-1], each.name.split(".")[0])) for each in site.rglob("*.so")
    ]
    assert len(compiled) == len([each for each in site.rglob("*.pxd") if each.with_suffix(".py").exists()])
    run([python, "-c", f"import {', '.join(compiled)}"], tmp_path, PYTHONPATH=str(site))
