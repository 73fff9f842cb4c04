"""What `kremap migrate` prints in the end."""

from typing import Any

import click

from kremap.cli.common import Failed, print_json, print_table
from kremap_pipeline.errors import Expired, NoSuchTopic, NothingToDo
from kremap_pipeline.migration.lifecycle import NoRoom
from kremap_pipeline.migration.run import Options, Outcome


def report_one(outcome: Outcome, options: Options, *, as_json: bool) -> None:
    if outcome.failure:
        if outcome.paused_seconds and not as_json:  # a drop that fails must not hide a cut-over that worked
            click.echo(_moved(outcome))
        raise outcome.failure
    if as_json:
        print_json(_fields(outcome, options))
        return
    if options.action not in (None, "abort"):
        click.echo(_moved(outcome))
    if options.action == "abort":
        click.echo(f"Deleted {outcome.dropped}." if outcome.dropped else "There is no copy to delete.")
    elif outcome.dropped:
        click.echo(f"Verified {_home(outcome)}, and deleted its source, {outcome.dropped}.")
    elif options.drops_source:
        click.echo(f"The source of {_home(outcome)} is gone already.")


def report_many(outcomes: list[Outcome], options: Options, *, as_json: bool, were_named: bool) -> None:
    if not were_named:
        for absent in (each for each in outcomes if isinstance(each.failure, NoSuchTopic)):
            click.echo(f"Note: {absent.failure}.", err=True)
        outcomes = [each for each in outcomes if not isinstance(each.failure, NothingToDo | NoSuchTopic)]
    failed = [each for each in outcomes if each.failure]
    if as_json:
        rows = [_fields(each, options) | _trouble(each, options) for each in outcomes]
        print_json({"topics": rows, "failed": len(failed)})
    else:
        _print_all(outcomes, options)
    for each in failed:
        click.echo(f"{each.target.name}: {each.failure}\n  {_next_step(each, options)}", err=True)
    if failed:
        raise Failed(f"{len(failed):,} of {len(outcomes):,} topic(s) failed")


def _home(outcome: Outcome) -> str:
    return outcome.copy if outcome.copy and outcome.is_serving else outcome.target.name


def _fields(outcome: Outcome, options: Options) -> dict[str, Any]:
    fields = {
        "topic": outcome.target.name,
        "copy": outcome.copy,
        "phase": outcome.phase,
        "offsets": outcome.offsets,
        "bytes": outcome.bytes,
        "seconds": round(outcome.seconds, 2),
        "groups": outcome.groups,
        "paused_seconds": round(outcome.paused_seconds, 2),
    }
    return fields | (
        {"dropped": outcome.dropped} if options.drops_source or options.action == "abort" else {}
    )


def _trouble(outcome: Outcome, options: Options) -> dict[str, str | None]:
    if outcome.failure is None:
        return {"error": None, "next_step": None}
    return {"error": str(outcome.failure), "next_step": _next_step(outcome, options)}


def _next_step(outcome: Outcome, options: Options) -> str:
    if isinstance(outcome.failure, NoRoom):
        if options.drops_source:
            return "If the cluster is at its cap, free that many partitions, and run the command again."
        return (
            "If the cluster is at its cap, add --cutover --drop-source: each topic makes room for the next."
        )
    where = f"Clients get {outcome.copy if outcome.is_serving else 'the source'}."
    if isinstance(outcome.failure, Expired):
        return f"{where} Run the command again, with --skip-expired to go on without such records."
    if outcome.phase == "copying" and not outcome.is_serving:
        return f"{where} Mend that and run the command again, or delete the copy with --abort."
    return f"{where} Mend that, and run the command again."


def _moved(outcome: Outcome) -> str:
    lines = [
        f"Copied {outcome.offsets:,} offsets ({outcome.bytes / 1e6:,.1f} MB) in {outcome.seconds:.1f} s."
    ]
    if outcome.paused_seconds:
        lines.append(
            f"Moved {outcome.groups} group(s). Writes were paused for {outcome.paused_seconds:.1f} s."
        )
    other = "the plain topic" if outcome.target.is_plain else "its source"
    served = "that copy" if outcome.is_serving else other
    lines.append(f"{outcome.copy} is {outcome.phase}: clients of {outcome.target.name} get {served}.")
    return "\n".join(lines)


def _print_all(outcomes: list[Outcome], options: Options) -> None:
    if not outcomes:
        click.echo("No topic is left to migrate.")
        return
    print_table(
        ["topic", "copy", "phase", "MB", "groups", "paused s", "deleted"],
        (
            (
                each.target.name,
                each.copy,
                f"{each.phase or 'not begun'} (failed)" if each.failure else each.phase,
                round(each.bytes / 1e6, 1),
                each.groups,
                round(each.paused_seconds, 1),
                each.dropped,
            )
            for each in outcomes
        ),
    )
    offsets, size = sum(each.offsets for each in outcomes), sum(each.bytes for each in outcomes)
    totals = (
        [f"Copied {offsets:,} offsets ({size / 1e6:,.1f} MB)."]
        if options.action not in (None, "abort")
        else []
    )
    if pauses := [each.paused_seconds for each in outcomes if each.paused_seconds]:
        totals.append(f"Switched {len(pauses):,} topic(s). The longest pause was {max(pauses):.1f} s.")
    if options.drops_source or options.action == "abort":
        totals.append(f"Deleted {sum(bool(each.dropped) for each in outcomes):,} topic(s).")
    click.echo(" ".join(totals))
