"""`kremap plan --inventory`, which has neither a cluster nor Java."""

import json

import pytest
import yaml
from click.testing import CliRunner

from kremap.cli.main import main
from kremap.config import load_config
from tests.pipeline.shape import TOPICS

HEADINGS = "name,partitions,cleanup_policy,retention_ms,mb_per_second\n"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))

    def run(content, *options):
        (tmp_path / "topics.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(
            main, ["plan", "--inventory", "topics.csv", *options], catch_exceptions=False
        )

    return run


def test_a_real_cluster_loses_four_fifths_of_its_partitions(plan, tmp_path):
    sheet = HEADINGS + "".join(f"{name},{count},{policy},86400000,0.0001\n" for name, count, policy in TOPICS)
    (tmp_path / "kremap.yaml").write_text("kafka: {bootstrap_servers: 'nowhere.invalid:9092'}")
    lines = plan(
        sheet, "-c", "kremap.yaml", "--write-config", "planned.yaml", "--no-pools"
    ).stdout.splitlines()
    assert [" ".join(line.split()) for line in (*lines[:2], *lines[4:9])] == [
        "Bill a month $3,824.84 → $739.93 saves $3,084.90 once the sources are dropped",
        "Partitions 3,493 → 670 80.8% freed",
        "what stays topics partitions",
        "compacted, and in no pool 18 396",
        "the physical partitions of the topics to remap 239 239",
        "too few partitions to free any 30 30",
        "kremap's own topics 2 5",
    ]
    rules = load_config(tmp_path / "planned.yaml").mapping.named_rules
    assert {(rule.physical_partitions, rule.replication_factor) for rule in rules} == {(1, None)}
    assert len(rules) == 239
    assert "3,493 → 27" in plan(sheet).stdout


@pytest.mark.parametrize(
    "sheet",
    [
        HEADINGS + 'orders,1200,delete,604800000,0.125\nusers,6,"compact,delete",-1,\n',
        "\ufeffsep=;\r\nTopic;Partitions;cleanup.policy;retention.ms;MB/s\r\n"
        "orders;1.200;Delete;604.800.000;0,125\r\n;;;;\r\nusers;6;compact, delete;-1;n/a\r\n",
        "Our topics\n\n,MB per second,Name,Partitions,Retention (ms),Cleanup policy,Owner\n"
        ',.125, orders ,"1,200",6.048E+08,delete,"Ann,\nand Bo"\n,,users,6.0,,compact\n,,Total,"1,206"\n',
        "name\tpartitions\tretention_ms\tmb_per_second\tcleanup_policy\towner\n__consumer_offsets\t50\n"
        "orders\t1 200\t604800000\t0.125\tdelete\tJos\xe9\nusers\t6\t\t\tcompact".encode("cp1252"),
    ],
    ids=["plain", "german", "report", "tabs"],
)
def test_it_reads_what_spreadsheets_save(plan, sheet):
    report = json.loads(plan(sheet, "--json").stdout)
    assert report["total"]["partitions_before"] == 1206
    assert [(row["topic"], row["mean_mb_s"], row["bytes"], row["reason"]) for row in report["topics"]] == [
        ("orders", 0.125, 75_600_000_000, "max_ratio"),
        ("users", 0, None, "pooled"),
    ]


def test_what_a_sheet_leaves_out_is_warned_of(plan):
    output = plan("name,partitions\norders,12\ntotal,30\n").stdout
    assert "For total and 1 other topic, no mb_per_second is given" in output
    assert "no cleanup_policy is given" in output


def test_each_bad_row_is_named_by_its_line_and_cause(plan):
    rows = ["a,3", "b c,3", "d,", "e,0", "f,2.5", "g,3,shred", "h,3,compact,delete,1,2", "i,3,,,fast", "a,4"]
    result = plan(HEADINGS + "\n".join(rows))
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.removeprefix("Error: ").splitlines() == [
        "topics.csv:3: name: 'b c' is not a name that a topic can have",
        "topics.csv:4: partitions: is required",
        "topics.csv:5: partitions: 0 is not from 1 to 1,000,000",
        "topics.csv:6: partitions: '2.5' is not a whole number",
        "topics.csv:7: cleanup_policy: 'shred' is not delete, compact or both",
        "topics.csv:8: has more cells than there are headings, from '2' on",
        "topics.csv:9: mb_per_second: 'fast' is not a number",
        "topics.csv:10: a is also on line 2",
    ]


@pytest.mark.parametrize(
    ("sheet", "complaint"),
    [
        ("name;partitions\na;1.000\n", ":2: partitions: 1.000 may be 1 or 1000"),
        ('name,partitions,owner\na,3,"Ann\nb,4,Bo\n', ":2: a quote is never closed"),
        ('name,partitions,owner\na,3,"Ann\nb,4,Bo', ":2: a quote is never closed"),
        ("name,partitions,topic\na,3,b\n", ":1: two columns stand for name"),
        ("name,count\na,3\n", "no line has the headings name and partitions"),
        ("name,partitions\na,3\n".encode("utf-16"), "is it a CSV file in UTF-8?"),
        (HEADINGS, "has no topic"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(plan, sheet, complaint):
    result = plan(sheet)
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_its_resource_makes_the_operator_copy_and_neither_switch_nor_delete(plan, tmp_path):
    (tmp_path / "kremap.yaml").write_text("kafka: {bootstrap_servers: 'nowhere.invalid:9092'}")
    plan("name,partitions\norders,12\n", "-c", "kremap.yaml", "--write-resource", "remap.yaml")
    spec = yaml.safe_load((tmp_path / "remap.yaml").read_text())["spec"]
    assert spec["migration"] == {"cutover": "Manual", "source": "Retain"}


def test_its_page_breaks_names_between_words_and_has_no_empty_column(plan, tmp_path):
    plan("name,partitions\nsmart_meter.readings,12\n", "--html", "plan.html")
    page = (tmp_path / "plan.html").read_text()
    assert ("smart_<wbr>meter.<wbr>readings" in page, "by partition" in page) == (True, False)


def test_it_never_overwrites_the_sheet(plan):
    assert plan("name,partitions\na,3\n", "--html", "topics.csv").exit_code == 2
