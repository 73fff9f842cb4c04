"""What `adopt` and `repair` share: they show their steps, and carry them out only with --yes."""

from collections.abc import Awaitable, Callable

import click

from kremap.admin.repair import Step
from kremap.backend import Backend
from kremap.cli.common import Failed, print_json
from kremap.cli.running import run
from kremap.config import Config
from kremap.telemetry.logs import configure_logs

yes_option = click.option("--yes", is_flag=True, help="Carry the steps out. Without it, nothing is changed.")


def run_steps(
    config: Config, topic: str, plan: Callable[[Backend], Awaitable[list[Step]]], *, yes: bool, as_json: bool
) -> None:
    async def work() -> list[Step]:
        async with Backend(config, serves=False) as backend:
            steps = await plan(backend)
            for step in steps:
                mood = "Can't mend" if step.carry_out is None else "Doing" if yes else "To do"
                if not as_json:
                    click.echo(f"{mood}: {step.description}")
                if yes and step.carry_out:
                    await step.carry_out()
            return steps

    configure_logs("critical")
    steps = run(work())
    if as_json:
        print_json(
            {
                "topic": topic,
                "steps": [{"step": each.description, "done": yes and bool(each.carry_out)} for each in steps],
            }
        )
    if any(step.carry_out is None for step in steps):
        raise Failed(f"{topic} has a fault that this command can't mend")
    if steps and not yes:
        raise Failed("nothing was changed; run it again with --yes")
    if not as_json:
        click.echo("Done." if steps else f"Nothing to do for {topic}.")
