from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from kremap.cli.common import Failed, config_option, json_option, print_json, print_table, read_config
from kremap.upstream.cluster import Cluster
from kremap_pipeline.access import Access
from kremap_pipeline.bundles import Executors, or_failure
from kremap_pipeline.cli.common import SparkOptions, spark_command, topics_or_all
from kremap_pipeline.cli.progress import stage_progress
from kremap_pipeline.errors import JobFailed, NoSuchTopic, NothingToDo, Stages
from kremap_pipeline.extents import gather_few
from kremap_pipeline.findings import Finding
from kremap_pipeline.session import require_spark
from kremap_pipeline.targets import targets_of
from kremap_pipeline.topics import Directory, Topic
from kremap_pipeline.verification import Comparison, compare_all, find_topics, pair_up

_ROWS_SHOWN = 20
_EXAMPLE = """\b
Example:
  kremap verify orders -c kremap.yaml
  kremap verify --all --allow-lag -c kremap.yaml"""


@dataclass(frozen=True)
class _Verdict:
    report: dict[str, Any]
    faults: list[Finding]
    complaint: str | None


@click.command(epilog=_EXAMPLE)
@topics_or_all
@click.option("--against", metavar="NAME", help="Compare with this topic, such as an export, instead.")
@click.option("--allow-lag", is_flag=True, help="Pass a copy that only lacks the newest records.")
@config_option
@json_option
@spark_command
def verify(
    topics: Sequence[str],
    against: str | None,
    allow_lag: bool,
    config_file: str | None,
    as_json: bool,
    spark_options: SparkOptions,
) -> None:
    """Compare topics with their migrations' copies, record for record.

    It compares the offsets, timestamps, keys, values and headers of committed records, and names the first
    offset that differs in each partition. Of a compacted topic it compares each key's last record. It
    needs no proxy. Exits 1 if there is a difference.
    """
    if against and len(topics) != 1:
        raise click.UsageError("--against goes with one topic")
    config = read_config(config_file)
    names, access = topics or [each.name for each in targets_of(config, ())], Access.of(config.kafka)
    require_spark()
    with spark_options.executors(access) as executors, stage_progress("Comparing") as progress:
        found = access.run(lambda cluster: _compare(cluster, executors, progress, names, against, allow_lag))
    if len(topics) == 1:
        _report_one(found[topics[0]], as_json)
        return
    skipped = () if topics else (NothingToDo, NoSuchTopic)
    _report_many({name: each for name, each in found.items() if not isinstance(each, skipped)}, as_json)


async def _compare(
    cluster: Cluster,
    executors: Executors,
    progress: Stages,
    names: Sequence[str],
    against: str | None,
    allow_lag: bool,
) -> dict[str, _Verdict | JobFailed]:
    directory = Directory(cluster)
    await directory.refresh()

    async def prepare(name: str) -> Comparison:
        return await pair_up(directory, *await find_topics(directory, name, against))

    prepared = dict(zip(names, await gather_few(or_failure(prepare(name)) for name in names), strict=True))
    ready = {name: each for name, each in prepared.items() if isinstance(each, Comparison)}
    results = await compare_all(
        executors, list(ready.values()), lambda *counts: progress("compared {} of {} parts", *counts)
    )
    found: dict[str, _Verdict | JobFailed] = {
        name: each for name, each in prepared.items() if isinstance(each, JobFailed)
    }
    for (name, comparison), result in zip(ready.items(), results, strict=True):
        found[name] = result if isinstance(result, JobFailed) else _judge(name, comparison, result, allow_lag)
    return {name: found[name] for name in names}


def _judge(name: str, comparison: Comparison, findings: list[Finding], allow_lag: bool) -> _Verdict:
    moved_on = comparison.pairs[0].moved_on
    excuses_lag = allow_lag and not moved_on
    faults = [each for each in findings if each.difference and not (excuses_lag and _only_lags(each))]
    report = {
        "topic": name,
        "source": comparison.source.stored_name,
        "copy": comparison.copy.stored_name,
        "matches": not faults,
        "records": sum(each.source.records for each in findings),
        "behind": sum(each.source.later_records for each in findings),
        "partitions": [_row(each) for each in findings],
    }
    return _Verdict(
        report, faults, _complaint(comparison.copy, faults, moved_on=moved_on) if faults else None
    )


def _report_one(verdict: _Verdict | JobFailed, as_json: bool) -> None:
    if isinstance(verdict, JobFailed):
        raise verdict
    if as_json:
        print_json(verdict.report)
    else:
        _print(verdict.report, verdict.faults)
    if verdict.complaint:
        raise Failed(verdict.complaint)


def _report_many(verdicts: dict[str, _Verdict | JobFailed], as_json: bool) -> None:
    reports: list[dict[str, Any]] = [
        {"topic": name, "matches": False, "error": str(each)}
        if isinstance(each, JobFailed)
        else each.report | {"error": each.complaint}
        for name, each in verdicts.items()
    ]
    failed = [each for each in reports if each["error"]]
    if not reports:
        click.echo("Note: no topic that the config names has both a source and a copy.", err=True)
    if as_json:
        print_json({"topics": reports, "failed": len(failed)})
    else:
        matching = [each for each in reports if each["matches"]]
        records = sum(each["records"] for each in matching)
        click.echo(f"{len(matching):,} of {len(reports):,} topic(s) match their copies: {records:,} records.")
    for each in failed:
        click.echo(f"{each['topic']}: {each['error']}", err=True)
    if failed:
        raise Failed(f"{len(failed):,} of {len(reports):,} topic(s) differ, or could not be compared")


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
