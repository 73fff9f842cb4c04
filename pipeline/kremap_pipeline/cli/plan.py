import math
import os
import re
import shlex
from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import click

from kremap.cli.common import (
    BadConfig,
    Failed,
    config_option,
    json_option,
    print_json,
    print_table,
    read_config,
)
from kremap.cli.running import progress_bar
from kremap.config import MappingConfig
from kremap.config.patterns import Pattern
from kremap.upstream.cluster import TopicPartition
from kremap_pipeline.access import Access
from kremap_pipeline.cli.common import SparkOptions, spark_command
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.planning import traffic, wording
from kremap_pipeline.planning.advice import Terms, make_plan
from kremap_pipeline.planning.inventory import Inventory, take_inventory
from kremap_pipeline.planning.obstacles import Readers
from kremap_pipeline.planning.page import to_html
from kremap_pipeline.planning.prices import Prices, built_in_prices, load_prices
from kremap_pipeline.planning.report import Report, rows_in, rows_to, to_report
from kremap_pipeline.planning.rules import pools_for, rules_for, to_config, to_resource, unfinished_rules
from kremap_pipeline.planning.spreadsheet import read_inventory
from kremap_pipeline.session import require_spark

_MAX_BARE_SHARE = 10


class _Amount(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not math.isfinite(amount := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number", param, ctx)
        return float(amount)


def _share(_context: click.Context, _parameter: click.Parameter, text: str) -> float:
    if not (match := re.fullmatch(r"([0-9]{0,6}\.?[0-9]+)\s*(%?)", text.strip())):
        raise click.BadParameter(f"{text!r} is not a share such as 50% or 0.5")
    if not match[2] and float(match[1]) >= _MAX_BARE_SHARE:
        raise click.BadParameter(f"write {match[1]}%, or {float(match[1]):.0%} if that is what you mean")
    return float(match[1]) / (100 if match[2] else 1)


def _patterns(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> list[Pattern]:
    patterns = []
    for text in texts:
        try:
            patterns.append(Pattern(text))
        except ValueError as error:
            raise click.BadParameter(f"{text!r} is not a valid pattern: {error}") from None
    return patterns


def _show_prices(context: click.Context, _parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(built_in_prices(), nl=False)
        context.exit()


def _patterns_option(name: str, key: str, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        name, key, multiple=True, metavar="PATTERN", callback=_patterns, help=f"{text} May be repeated."
    )


def _count_option(name: str, default: int, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        name, type=click.IntRange(1, 10**6), default=default, metavar="N", help=f"{text} [{default}]"
    )


@click.command(
    epilog="\b\nExample:\n  kremap plan -c kremap.yaml --html plan.html --write-config planned.yaml"
)
@click.option("--quick", is_flag=True, help="Measure means alone: no Spark, no Java, and no peaks.")
@click.option("--inventory", metavar="FILE", help="Read the topics from a CSV file, and ask no cluster.")
@_count_option("--brokers", 12, "With --inventory: how many the cluster has.")
@_patterns_option("--topic", "patterns", "Only these.")
@click.option(
    "--provider",
    metavar="NAME",
    help="msk-serverless (the default), msk-provisioned, google, aiven, or confluent-basic, -standard, "
    "-enterprise or -dedicated.",
)
@click.option(
    "--partition-price",
    type=_Amount(0, 10**6),
    metavar="USD",
    help="Per partition-hour, instead of the provider's.",
)
@click.option("--prices", "prices_file", metavar="FILE", help="Your own providers and prices.")
@click.option(
    "--show-prices",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_prices,
    help="Print the built-in prices, to edit.",
)
@_count_option("--replicas", 2, "Proxy replicas, each of which reads every byte.")
@click.option(
    "--headroom",
    default="100%",
    metavar="SHARE",
    callback=_share,
    help="Room for the peak to grow by. [100%]",
)
@click.option("--no-pools", is_flag=True, help="Give each topic physical partitions of its own.")
@_count_option("--max-ratio", 100, "The most partitions of one topic on a physical one.")
@_count_option("--min-freed", 1, "Leave a topic alone that would free fewer partitions.")
@_count_option("--min-physical", 1, "The fewest physical partitions that a topic or a pool gets.")
@_patterns_option("--direct-group", "direct", "Groups that can't use the proxy: their topics stay.")
@_patterns_option("--proxied-group", "proxied", "Groups that can, though they are named like a vendor's.")
@click.option(
    "--window",
    type=_Amount(0, 10**5, min_open=True),
    default=24.0,
    metavar="HOURS",
    help="How far back to measure. [24]",
)
@click.option("--html", metavar="FILE", help="Write a report with charts.")
@click.option("--write-config", metavar="FILE", help="Write the config with the plan's rules added.")
@click.option("--write-resource", metavar="FILE", help="Write a PartitionRemap with the plan's rules.")
@config_option
@json_option
@spark_command
def plan(
    *, quick: bool, window: float, config_file: str | None, spark_options: SparkOptions, **given: Any
) -> None:
    """Recommend a pool or physical partitions per topic, and price the saving.

    It measures each partition's throughput, ranks topics by net saving a month, and says why the others
    should be left alone. It changes nothing in Kafka.
    """
    provider, prices = _choose_prices(given["prices_file"], given["provider"], given["partition_price"])
    sheet, writes_rules = given["inventory"], given["write_config"] or given["write_resource"]
    config = read_config(config_file) if config_file or writes_rules or not sheet else None
    terms = Terms(
        prices,
        **{key: given[key] for key in ("replicas", "headroom", "max_ratio", "min_freed", "min_physical")},
        mapping=config.mapping if config else MappingConfig(),
        readers=Readers(given["direct"], given["proxied"]),
        has_pools=not given["no_pools"],
        pool_names=config.pools if config else (),
    )
    _check_outputs([config_file, sheet], given["html"], given["write_config"], given["write_resource"])
    if config and not sheet:
        access = Access.of(config.kafka)
        inventory, measured = _survey(access, given["patterns"], window, None if quick else spark_options)
    else:
        inventory, measured = read_inventory(
            sheet, given["patterns"], given["brokers"], prices.retention_bytes
        )

    made = make_plan(inventory, measured, terms)
    report = to_report(made, terms, provider=provider, quick=quick, window_hours=window, inventory=sheet)
    rules = unfinished_rules(inventory.topics) | rules_for(report, terms.mapping, inventory.partitions)
    pools = pools_for(report, rules, inventory.topics)
    resource = config and given["write_resource"] and to_resource(rules, pools, config, terms.replicas)
    if given["as_json"]:
        print_json(report | {"rules": rules})
    else:
        _print(report)
    if path := given["html"]:
        _write(path, to_html(report))
    if config and (path := given["write_config"]):
        _write(path, to_config(rules, pools, config_file, config), mode=0o600)  # it may hold a password
        if rules:
            click.echo(f"Next: kremap migrate --all --cutover --drop-source -c {shlex.quote(path)}", err=True)
    if resource:
        _write(given["write_resource"], resource)


def _choose_prices(
    path: str | None, provider: str | None, partition_price: float | None
) -> tuple[str, Prices]:
    providers = load_prices(path)
    provider = provider or next(iter(providers))
    if provider not in providers:
        raise BadConfig(f"--provider: {provider!r} is not one of {', '.join(providers)}")
    if partition_price is None:
        return provider, providers[provider]
    own = {"title": f"yours, and otherwise those of {provider},", "as_of": date.today()}
    return provider, providers[provider].model_copy(
        update=own | {"partition_hour": partition_price, "unit": None}
    )


def _require_spark() -> None:
    try:
        require_spark()
    except JobFailed as error:
        raise Failed(f"{error}; or pass --quick") from None


def _survey(
    access: Access, patterns: list[Pattern], hours: float, spark_options: SparkOptions | None
) -> tuple[Inventory, list[traffic.Traffic | None]]:
    if spark_options:
        _require_spark()
    inventory = access.run(lambda cluster: take_inventory(cluster, patterns))
    topics = inventory.topics
    probes = access.run(lambda cluster: traffic.probe(cluster, topics, hours * 3600))
    rates: Mapping[TopicPartition, traffic.Reading | None]
    if spark_options is None or not topics:
        rates = access.run(lambda cluster: traffic.estimate(cluster, topics, probes))
    else:
        with spark_options.session() as spark, progress_bar("Sampling") as progress:
            from kremap_pipeline.tasks import run_tasks

            tasks = traffic.in_tasks(probes, spark.sparkContext.defaultParallelism)
            sampled = run_tasks(spark, access, traffic.sample, tasks, progress)
        rates = {place: found for some in sampled for place, found in some.items()}
    return inventory, [traffic.traffic_of(topic, probes[topic.name], rates) for topic in topics]


def _print(report: Report) -> None:
    figures = wording.figures(report)
    width = max(len(figure.value) for figure in figures)
    for label, value, remark in figures:
        click.echo(f"{label:<12}  {value:<{width}}  {remark}")
    click.echo()
    staying = (
        (wording.REASONS[row["reason"]], row["topics"], row["partitions"]) for row in report["staying"]
    )
    print_table(["what stays", "topics", "partitions"], staying)
    tables = [(wording.about_pool(pool), rows_in(pool, report)) for pool in report["pools"]]
    for title, rows in [*tables, ("", rows_to("remap", report)), ("", rows_to("leave", report))]:
        if rows:
            headings = _name_last([column.heading for column in wording.COLUMNS[rows[0]["action"]]])
            click.echo(title and f"\n{title}")
            print_table(
                headings, (_name_last(wording.cells(row)) for row in rows), to_the_right=headings[:-1]
            )
    warnings = (f"Warning: {text}" for text in wording.warnings(report))
    click.echo("\n".join(["", *wording.assumptions(report), *warnings]))


def _name_last(cells: list[str]) -> list[str]:
    """So that one long name doesn't widen every line."""
    name, *figures, why = cells
    return [*figures, f"{name} ({why})"]


def _check_outputs(inputs: list[str | None], *paths: str | None) -> None:
    """Before the work, which may be long."""
    taken = [Path(path).resolve() for path in inputs if path]
    for path in map(Path, filter(None, paths)):
        if path.resolve() in taken:
            raise BadConfig(f"{path} is an input or another output; name a file of its own")
        if path.is_dir() or not path.parent.is_dir():
            raise BadConfig(f"can't write {path}: it is a folder, or is in none")
        taken.append(path.resolve())


def _write(path: str, text: str, mode: int = 0o666) -> None:
    try:
        with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except OSError as error:
        raise Failed(f"can't write {path}: {error.strerror}") from None
    click.echo(f"Wrote {path}.", err=True)
