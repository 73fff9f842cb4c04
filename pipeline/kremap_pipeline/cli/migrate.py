from dataclasses import asdict
from functools import partial

import click
from pydantic import ByteSize, TypeAdapter, ValidationError

from kremap.cli.common import config_option, json_option, print_json, read_config
from kremap_pipeline.access import Access
from kremap_pipeline.cli.common import SparkOptions, spark_command, topic_argument
from kremap_pipeline.cli.progress import copy_progress
from kremap_pipeline.migration.migrate import (
    Action,
    Options,
    Prepared,
    Report,
    carry_out,
    prepare,
    with_backend,
)
from kremap_pipeline.migration.pair import Target
from kremap_pipeline.migration.transfer import JobContext
from kremap_pipeline.session import require_spark

_EXAMPLE = """\b
Example:
  kremap migrate orders -c kremap.yaml --throttle 50MB
  kremap migrate orders -c kremap.yaml --cutover"""


def _rate(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float:
    try:
        rate = (
            float("inf") if text is None else TypeAdapter(ByteSize).validate_python(text.removesuffix("/s"))
        )
    except ValidationError:
        rate = 0
    if rate <= 0:
        raise click.BadParameter(f"{text!r} is not a number of bytes, such as 50MB")
    return float(rate)


@click.command(epilog=_EXAMPLE)
@topic_argument
@click.option(
    "--cutover", is_flag=True, help="Then pause writes, copy the rest, and switch clients to the copy."
)
@click.option(
    "--rollback", is_flag=True, help="Append what came since to the source, and switch clients back."
)
@click.option(
    "--throttle", callback=_rate, metavar="SIZE", help="Copy at most this much a second, such as 50MB."
)
@click.option(
    "--timeout",
    type=click.FloatRange(1, 3600),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="Give a switch up if open transactions and the pause together last this long.",
)
@click.option(
    "--skip-expired", is_flag=True, help="Go on if retention deletes records before they are copied."
)
@config_option
@json_option
@spark_command
def migrate(
    topic: str,
    cutover: bool,
    rollback: bool,
    throttle: float,
    timeout: float,
    skip_expired: bool,
    config_file: str | None,
    as_json: bool,
    spark_options: SparkOptions,
) -> None:
    """Copy a topic into the physical_topic of its rule. Every record keeps its partition and offset.

    It can be stopped and repeated, and copies only what is new. Clients get the source until --cutover, by
    when they must all use the proxy. It never prompts, and never deletes a topic.
    """
    if cutover and rollback:
        raise click.UsageError("--cutover and --rollback exclude each other")
    action: Action = "cutover" if cutover else "rollback" if rollback else "copy"
    config = read_config(config_file)
    options, access = (
        Options(Target.of(config, topic), action, timeout, skip_expired),
        Access.of(config.kafka),
    )
    require_spark()
    report = prepared = with_backend(config, partial(prepare, options=options))
    if isinstance(prepared, Prepared):
        with spark_options.session() as spark, copy_progress() as progress:
            job = JobContext(spark, access, progress, throttle)
            report = with_backend(config, partial(carry_out, options=options, prepared=prepared, job=job))
    assert isinstance(report, Report)
    if as_json:
        print_json(asdict(report))
    else:
        click.echo(_summary(report))


def _summary(report: Report) -> str:
    lines = [f"Copied {report.offsets:,} offsets ({report.bytes / 1e6:,.1f} MB) in {report.seconds:.1f} s."]
    if report.paused_seconds:
        lines.append(f"Moved {report.groups} group(s). Writes were paused for {report.paused_seconds:.1f} s.")
    served = "that copy" if report.phase == "live" else "its source"
    lines.append(f"{report.copy} is {report.phase}: clients of {report.topic} get {served}.")
    return "\n".join(lines)
