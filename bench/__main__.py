"""`python -m bench [NAME ...]` runs the benchmarks whose names hold one of these words, or all of them."""

import json
import sys
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

import click

from bench import company, isolation, limits, outages, report, scale, tail, throughput
from bench.clients import java_client, lean_client, librdkafka_client
from bench.meters import cores_awake
from bench.site import Site

_CLIENTS = {
    "java": java_client,
    "other java": java_client,
    "librdkafka": librdkafka_client,
    "lean": lean_client,
}


def _benchmarks(turns):
    """Name, brokers, and a function of a site and the clients."""

    def of_case(run, case, site, clients):
        with nullcontext() if case.may_halt else cores_awake():
            return run(case, site, clients[case.client], turns)

    listed = [
        (case.name, case.brokers, partial(of_case, module.run, case))
        for module in (throughput, scale)
        for case in module.CASES
    ]
    listed += [(name, brokers, lambda site, _, run=run: run(site)) for name, brokers, run in outages.CASES]
    others = {
        "latency, 100 on 10": lambda site, clients: tail.latency(site, clients["java"], turns, 100),
        "latency, 10 ms away": lambda site, clients: tail.latency(site, clients["java"], turns, 100, 10),
        "latency, 1,000 on 100": lambda site, clients: tail.latency(site, clients["java"], turns, 1000),
        "10 groups at the tail": lambda site, clients: tail.fan_out(site, clients["java"]),
        "beside transactions": lambda site, clients: limits.beside_transactions(site, clients, turns),
        "200 busy connections": limits.busy_connections,
        "2,000 connections": lambda site, _: limits.open_connections(site),
        "restart": lambda site, clients: limits.restart(site, clients["java"], turns),
        "50,000 on 100": lambda site, clients: limits.many_lanes(site, clients["java"]),
        "idle, 10,000 on 200": lambda site, clients: limits.idle(site, clients["java"], 10_000, 50),
    }
    listed += [(name, 1, cores_awake()(run)) for name, run in others.items()]

    def at_both_sizes(case, site, _):
        return {"a tenth": case(site, 0.1), "full": case(site, 1)}

    return listed + [
        (f"{kind}: {name}", 1, partial(at_both_sizes, case))
        for kind, cases in (("isolation", isolation.CASES), ("company", company.CASES))
        for name, case in cases.items()
    ]


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--turns", default=6, show_default=True, help="How often each side is measured.")
@click.option("--out", type=Path, default="build/bench", show_default=True, help="For results and the chart.")
def main(names, turns, out):
    known = _benchmarks(turns)
    chosen = (
        list(dict.fromkeys(each for name in names for each in known if name in each[0])) if names else known
    )
    out.mkdir(parents=True, exist_ok=True)
    saved = out / "results.json"
    results = json.loads(saved.read_text()) if names and saved.exists() else {}
    for brokers in sorted({count for _, count, _ in chosen}):
        with ExitStack() as stack:
            site = stack.enter_context(Site(brokers))
            clients = {name: stack.enter_context(start()) for name, start in _CLIENTS.items()}
            throughput.warm_up(site, clients["java"])
            for name, _, run in (each for each in chosen if each[1] == brokers):
                results[name] = run(site, clients)
                print(f"{name}: {json.dumps(results[name])}", file=sys.stderr, flush=True)
                saved.write_text(json.dumps(results, indent=1))
    print(report.tables(results))
    report.chart(results, out / "throughput.svg")


main()
