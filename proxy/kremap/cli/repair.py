import click

from kremap.admin.repair import Step, plan_repair
from kremap.backend import Backend
from kremap.cli.common import config_option, json_option, read_config
from kremap.cli.running import progress_bar
from kremap.cli.steps import run_steps, yes_option


@click.command(epilog="\b\nExample:\n  kremap repair orders -c kremap.yaml --yes")
@click.argument("topic")
@config_option
@yes_option
@json_option
def repair(topic: str, config_file: str | None, yes: bool, as_json: bool) -> None:
    """Bring back a topic or partition that the proxy refuses.

    It registers a topic again from its waypoints if the state topic was lost, accepts partitions that were
    added on the broker, and moves lanes past offsets that were lost. Running proxies pick the result up.
    Exits 1 if there are steps and --yes is missing.
    """

    async def plan(backend: Backend) -> list[Step]:
        with progress_bar("Reading partitions") as progress:
            return await plan_repair(backend, topic, progress)

    run_steps(read_config(config_file), topic, plan, yes=yes, as_json=as_json)
