import socket
from collections.abc import Iterator, Sequence
from ipaddress import ip_network

import click
from rich.filesize import decimal

from kremap.admin.bypass import Network
from kremap.admin.status import Report, take_status
from kremap.cli.common import config_option, json_option, print_json, print_table, read_config
from kremap.cli.running import run
from kremap.telemetry.logs import configure_logs

_ROLES = {"source": "source", "copy": "copy", "retired": "retired copy", "recreated": "created again"}
_LISTED = 4


def _networks(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> list[Network]:
    networks = []
    for text in texts:
        try:
            addresses = [text] if "/" in text else [each[4][0] for each in socket.getaddrinfo(text, None)]
            networks += [ip_network(each, strict=False) for each in addresses]
        except (OSError, ValueError):
            raise click.BadParameter(f"{text!r} is no address, network, or name that resolves") from None
    return networks


@click.command(epilog="\b\nExample:\n  kremap status -c kremap.yaml --proxy-host 10.0.8.0/28")
@click.option(
    "--proxy-host",
    "proxies",
    multiple=True,
    metavar="HOST",
    callback=_networks,
    help="A name, address or network from which the proxies reach the brokers. May be repeated.",
)
@click.option(
    "--seconds", type=click.IntRange(1, 3600), default=3, metavar="N", help="How long to watch. [3]"
)
@config_option
@json_option
def status(proxies: list[Network], seconds: int, config_file: str | None, as_json: bool) -> None:
    """Show what each topic saves, and what needs a look.

    That is the transactions that block readers, the busiest topics, and who goes past the proxy. It reads
    Kafka directly, and needs no proxy.
    """
    config = read_config(config_file)
    configure_logs("critical")
    report = run(take_status(config, seconds, proxies))
    if as_json:
        print_json(report)
        return
    print_table(["topic", "home", "phase", "seen", "billed", "also billed"], map(_cells, report["topics"]))
    if report["pools"]:
        click.echo()
        print_table(
            ["pool", "topics", "seen", "billed", "capacity", "policy"],
            ([*each.values()] for each in report["pools"]),
        )
    click.echo(f"\n{_total(report['total'])}")
    _section("Blocked readers", list(map(_blocked, report["blocked"])), "none")
    _section("Busiest topics", list(map(_load, report["busiest"])), "nothing was written")
    _section("Past the proxy", list(_past_the_proxy(report)), "nobody was seen")
    _section("ACLs that differ", [each["difference"] for each in report["acl_differences"]])
    _section("Not checked", report["unchecked"])


def _cells(row: Report) -> list[object]:
    leftovers = (
        f"{each['topic']} ({_ROLES[each['role']]}, {each['partitions']})" for each in row["leftovers"]
    )
    home = row["home"] and row["home"].partition("/")[0]  # of a pooled topic, its pool
    counts = row["partitions_seen"], row["partitions_billed"]
    return [row["topic"], home, row["phase"], *counts, ", ".join(leftovers)]


def _total(total: Report) -> str:
    saved, leftover = total["partitions_saved"], total["leftover_partitions"]
    text = "Clients see {partitions_seen:,} partitions, and {partitions_billed:,} are billed: ".format(
        **total
    )
    text += f"{saved:,} saved." if saved >= 0 else f"{-saved:,} more."
    if leftover:
        text += f"\n{leftover:,} of the billed are in topics that clients don't get."
    if own := total["own_partitions"]:
        text += f"\nkremap's own topics take {own} more."
    return text


def _section(title: str, lines: Sequence[str], if_none: str | None = None) -> None:
    if lines:
        click.echo("\n  ".join([f"\n{title}:", *map(_printable, lines)]))
    elif if_none:
        click.echo(f"\n{title}: {if_none}.")


def _printable(line: str) -> str:
    """Clients choose their groups' and transactions' names."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)


def _some(items: Sequence[object]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if items[_LISTED:] else ""
    return ", ".join(map(str, items[:_LISTED])) + more


def _blocked(row: Report) -> str:
    age = f"{'' if row['transactional_id'] else 'at least '}{row['open_seconds']:,} s"
    readers = f"; read by {_some(row['groups'])}" if row["groups"] else ""
    return (
        f"{row['topic']}, partition(s) {_some(row['partitions'])}: "
        f"the transaction of {row['transaction']} has been open for {age}{readers}"
    )


def _load(row: Report) -> str:
    rate = decimal(size) if (size := row["bytes_per_second"]) else f"{row['offsets_per_second']:,} offsets"
    skew = f"{row['hottest_share']:.0%} in physical partition {row['hottest_partition']}"
    return f"{row['topic']}: {rate}/s, {skew}"


def _past_the_proxy(report: Report) -> Iterator[str]:
    for row in report["direct_writes"]:
        where = f"{row['written_to']} ({_ROLES[row['role']]})"
        yield f"{row['topic']}: {row['offsets']:,} record(s) went to {where}, where clients don't get them"
    for row in report["direct_groups"]:
        members = _some([f"{each['client_id']} on {each['host']}" for each in row["members"]])
        yield f"{row['topic']}: the group {row['group']} ({members}): {row['why']}"
