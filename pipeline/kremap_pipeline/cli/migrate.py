from collections.abc import Sequence

import click
from pydantic import ByteSize, TypeAdapter, ValidationError

from kremap.admin.errors import AdminError
from kremap.admin.provision import provision
from kremap.admin.state_topic import read_state_topic
from kremap.admin.topics import open_topics
from kremap.backend import Backend
from kremap.cli.common import config_option, json_option, read_config
from kremap.config import Config
from kremap.config.rules import MappingConfig
from kremap_pipeline.access import Access
from kremap_pipeline.cli.common import SparkOptions, notes, spark_command, topics_or_all
from kremap_pipeline.cli.outcomes import report_many, report_one
from kremap_pipeline.cli.progress import stage_progress
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.migration import migrate as migration
from kremap_pipeline.migration.run import Action, Options, Outcome, Run
from kremap_pipeline.session import require_spark
from kremap_pipeline.targets import targets_of
from kremap_pipeline.topics import Directory

_EXAMPLE = """\b
Example:
  kremap migrate --all --cutover --drop-source -c kremap.yaml
  kremap migrate orders -c kremap.yaml --throttle 50MB
  kremap migrate orders payments -c kremap.yaml --cutover"""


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
@topics_or_all
@click.option(
    "--cutover", is_flag=True, help="Then pause writes, copy the rest, and switch clients to the copy."
)
@click.option(
    "--rollback", is_flag=True, help="Append what came since to the source, and switch clients back."
)
@click.option(
    "--drop-source",
    "drops_source",
    is_flag=True,
    help="Verify the live copy, and delete its source. No rollback is possible after that.",
)
@click.option("--abort", is_flag=True, help="Delete a copy that is not live.")
@click.option("--copy-acls", is_flag=True, help="Give the copy the ACLs that its source has.")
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
    topics: Sequence[str],
    cutover: bool,
    rollback: bool,
    drops_source: bool,
    abort: bool,
    copy_acls: bool,
    throttle: float,
    timeout: float,
    skip_expired: bool,
    config_file: str | None,
    as_json: bool,
    spark_options: SparkOptions,
) -> None:
    """Copy topics into the physical_topic or the pools of their rules, at the same offsets.

    Under a rule of 1:1, a remapped topic goes back to a plain one of its own name.

    It can be stopped and repeated, and copies only what is new. Clients get the source until --cutover, by
    when they must all use the proxy. One topic's failure stops no other. It never prompts, and only
    --drop-source and --abort delete a topic.
    """
    action = _action(cutover=cutover, rollback=rollback, abort=abort, drops_source=drops_source)
    if copy_acls and action in (None, "abort"):
        raise click.UsageError("--copy-acls goes with a copy, --cutover or --rollback")
    options = Options(action, timeout, throttle, skip_expired, drops_source, copy_acls)
    config = read_config(config_file)
    targets, access = targets_of(config, topics), Access.of(config.kafka)
    if not abort:
        require_spark()
    if action in ("copy", "cutover") and any(each.is_pooled for each in targets):
        _provision_pools(config, {pool for each in targets for pool in each.rule.pools})
    with spark_options.executors(access) as executors, stage_progress("Migrating") as progress:

        async def work(backend: Backend, directory: Directory) -> list[Outcome]:
            run = Run(backend, directory, executors, options, notes())
            if not topics:
                _note_unnamed(run)
            return await migration.migrate(run, targets, progress)

        outcomes = migration.with_backend(config, work)
    if len(topics) == 1:
        report_one(outcomes[0], options, as_json=as_json)
    else:
        report_many(outcomes, options, as_json=as_json, were_named=bool(topics))


def _note_unnamed(run: Run) -> None:
    rules, held = run.backend.config.mapping, run.directory.state.registrations.values()
    names = {each.name for each in held if each.is_serving} - rules.rules.keys()
    if left := [name for name in names if (rule := rules.rule_for(name)) and rule.passes_through]:
        run.note(
            f"--all takes only topics that a rule names. {len(left):,} more, such as {min(left)}, are "
            "remapped and match a rule of 1:1; name them in the command to make them plain"
        )


def _provision_pools(config: Config, names: set[str]) -> None:
    """Those that are missing. A pool that fails stops only the topics that need it."""
    mapping = MappingConfig(replication_factor=config.mapping.replication_factor)
    try:
        with open_topics(config.kafka) as topics:
            state = read_state_topic(topics).state
        pools = {name: pool for name, pool in config.pools.items() if name in names and not state.pool(name)}
        outcomes = provision(config.model_copy(update={"pools": pools, "mapping": mapping})) if pools else []
    except AdminError as error:
        raise JobFailed(str(error)) from None
    for each in (each for each in outcomes if each.action != "unchanged"):
        click.echo("; ".join([f"Note: {each.rule.key}: {each.action}", *each.details]), err=True)


def _action(*, cutover: bool, rollback: bool, abort: bool, drops_source: bool) -> Action | None:
    given = {"--cutover": cutover, "--drop-source": drops_source, "--rollback": rollback, "--abort": abort}
    flags = [flag for flag, is_given in given.items() if is_given]
    if len(flags) > 1 and (rollback or abort):
        raise click.UsageError(f"{flags[0]} and {flags[-1]} exclude each other")
    if drops_source and not cutover:
        return None
    return "cutover" if cutover else "rollback" if rollback else "abort" if abort else "copy"
