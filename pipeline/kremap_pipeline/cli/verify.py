from typing import TYPE_CHECKING, Any

import click

from kremap.cli.common import Failed, config_option, json_option, print_json, print_table, read_config
from kremap.cli.running import progress_bar
from kremap.upstream.cluster import Cluster
from kremap_pipeline.access import Access
from kremap_pipeline.cli.common import SparkOptions, spark_command, topic_argument
from kremap_pipeline.session import require_spark
from kremap_pipeline.topics import Directory, Topic
from kremap_pipeline.verification import Finding, Pair, compare, find_topics, pair_up

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_ROWS_SHOWN = 20


@click.command(epilog="\b\nExample:\n  kremap verify orders -c kremap.yaml")
@topic_argument
@click.option("--against", metavar="NAME", help="Compare with this topic, such as an export, instead.")
@click.option("--allow-lag", is_flag=True, help="Pass a copy that only lacks the newest records.")
@config_option
@json_option
@spark_command
def verify(
    topic: str,
    against: str | None,
    allow_lag: bool,
    config_file: str | None,
    as_json: bool,
    spark_options: SparkOptions,
) -> None:
    """Compare a topic with its migration's copy, record for record.

    It compares the offsets, timestamps, keys, values and headers of committed records, and names the first
    offset that differs in each partition. It needs no proxy. Exits 1 if there is a difference.
    """
    access = Access.of(read_config(config_file).kafka)
    require_spark()

    async def prepare(cluster: Cluster) -> tuple[Topic, Topic, list[Pair]]:
        directory = Directory(cluster)
        source, copy = await find_topics(directory, topic, against)
        return source, copy, await pair_up(directory, source, copy)

    source, copy, pairs = access.run(prepare)
    with spark_options.session() as spark:
        findings = compare_on_spark(spark, access, pairs)
    moved_on = pairs[0].moved_on
    excuses_lag = allow_lag and not moved_on
    faults = [each for each in findings if each.difference and not (excuses_lag and _only_lags(each))]
    report = {
        "topic": topic,
        "source": source.stored_name,
        "copy": copy.stored_name,
        "matches": not faults,
        "records": sum(each.source.records for each in findings),
        "behind": sum(each.source.later_records for each in findings),
        "partitions": [_row(each) for each in findings],
    }
    if as_json:
        print_json(report)
    else:
        _print(report, faults)
    if faults:
        raise Failed(_complaint(copy, faults, moved_on=moved_on))


def compare_on_spark(spark: "SparkSession", access: Access, pairs: list[Pair]) -> list[Finding]:
    from kremap_pipeline.tasks import run_tasks

    with progress_bar("Comparing") as progress:
        return sorted(each for some in run_tasks(spark, access, compare, pairs, progress) for each in some)


def _only_lags(finding: Finding) -> bool:
    return finding.source.digest == finding.copy.digest and not finding.copy.later_records


def _row(finding: Finding) -> dict[str, Any]:
    return finding._asdict() | {
        "source": finding.source._asdict(),
        "copy": finding.copy._asdict(),
        "difference": finding.difference and finding.difference._asdict(),
    }


def _print(report: dict[str, Any], faults: list[Finding]) -> None:
    if faults:
        print_table(
            ["partition", "in the source", "in the copy", "first difference"],
            (
                (
                    each.partition,
                    *(side.records + side.later_records for side in (each.source, each.copy)),
                    _describe(each),
                )
                for each in faults[:_ROWS_SHOWN]
            ),
        )
        if len(faults) > _ROWS_SHOWN:
            click.echo(f"and {len(faults) - _ROWS_SHOWN} more; --json lists every partition")
        return
    lag = f" It lacks the newest {report['behind']:,}." if report["behind"] else ""
    click.echo(
        f"{report['copy']} matches {report['source']}: {report['records']:,} records "
        f"in {len(report['partitions']):,} partitions.{lag}"
    )


def _describe(finding: Finding) -> str:
    assert finding.difference
    offset, kind, field = finding.difference
    return f"offset {offset}: {kind}" + (f" {field}" if field else "")


def _complaint(copy: Topic, faults: list[Finding], *, moved_on: bool) -> str:
    first = f"first at partition {faults[0].partition}, {_describe(faults[0])}"
    if all(map(_only_lags, faults)) and not moved_on:
        lacking = sum(each.source.later_records for each in faults)
        advice = "copy again, or pass --allow-lag"
        return f"{copy.stored_name} lacks the newest {lacking:,} record(s), {first}; {advice}"
    return f"{copy.stored_name} differs in {len(faults):,} partition(s), {first}"
