"""The words and columns that the terminal's report and the HTML page share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rich import filesize

from kremap.config.policies import COMPACT, POLICY
from kremap.log.keyed_configs import RETENTION_MS
from kremap_pipeline.planning.duration import BYTES_PER_SECOND
from kremap_pipeline.planning.prices import MB
from kremap_pipeline.planning.report import Report, rows_to
from kremap_pipeline.planning.traffic import ASSUMED_RECORD_BYTES

REASONS = {
    "physical": "the physical partitions of the topics to remap",
    "new_pools": "new pools",
    "pool": "pools that exist",
    "own": "kremap's own topics",
    "not_planned": "not chosen by --topic",
    "compacted": "compacted, and in no pool",
    "streams_internal": "purged by Kafka Streams, at format level 1",
    "direct_client": "used by a service that can't use the proxy",
    "schema_validation": "the broker validates their schemas",
    "share_group": "read by a share group",
    "streams_group": "read by a streams group",
    "consumer_group": "a group's members need the partitions, at format level 1",
    "too_hot": "too hot for fewer partitions",
    "too_full": "too much data for fewer partitions",
    "too_small": "too few partitions to free any",
    "too_large": "more partitions than a rule may have",
    "max_ratio": "held by --max-ratio",
    "min_physical": "held by --min-physical",
    "no_saving": "the egress would cost more than the partitions",
    "no_step": "would free no further unit",
    "remapped": "remapped already",
    "migrated": "sources that have a copy",
    "denied": "hidden by an ACL",
}
_GUESSES = {
    "record_size": f"no record could be read, so each is taken to have {ASSUMED_RECORD_BYTES:,} bytes",
    "rate": "no mb_per_second is given, so the rate is taken to be 0",
    "size": "the size is unknown, and not in the time of the move; it takes mb_per_second and retention_ms",
    "cleanup_policy": "no cleanup_policy is given, and a compacted topic would need a compacted pool",
    "retention": "no retention_ms is given, so the pool has the broker's default",
}
_SPANS = (("day", 86_400), ("hour", 3600), ("minute", 60))


class Figure(NamedTuple):
    label: str
    value: str
    remark: str


class Column(NamedTuple):
    heading: str
    key: str
    write: Callable[[Any], str]


def dollars(amount: float) -> str:
    return f"{'-' if amount < 0 else ''}${abs(amount):,.2f}"


def size(count: int) -> str:
    return f"{count} B" if count < 1000 else filesize.decimal(count)


def _rate(mb_s: float) -> str:
    return f"{size(round(mb_s * MB))}/s"


_COUNT = "{:,}".format
_TOPIC = [Column("topic", "topic", str), Column("partitions", "partitions", _COUNT)]
_TRAFFIC = [Column("size", "bytes", size), Column("written", "mean_mb_s", _rate)]
_MONEY = [
    Column("saves", "gross_saving", dollars),
    Column("egress", "egress_cost", dollars),
    Column("net/month", "net_saving", dollars),
]
COLUMNS = {
    "pool": [*_TOPIC, *_TRAFFIC, *_MONEY, Column("pool", "pool", str)],
    "remap": [
        *_TOPIC,
        Column("physical", "physical_partitions", _COUNT),
        *_TRAFFIC,
        Column("skew", "skew", "{:.1f}".format),
        *_MONEY,
        Column("why not fewer", "explanation", str),
    ],
    "leave": [*_TOPIC, *_TRAFFIC, Column("why it is left alone", "explanation", str)],
}


def cells(row: Report) -> list[str]:
    return ["-" if row[key] is None else write(row[key]) for _, key, write in COLUMNS[row["action"]]]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def about_pool(pool: Report) -> str:
    physical, kept_ms = (
        counted(pool["physical_partitions"], "physical partition"),
        pool["config"].get(RETENTION_MS),
    )
    kept = (
        "for ever"
        if kept_ms == "-1"
        else f"for {_about(int(kept_ms) / 1000)}"
        if kept_ms
        else "as by default"
    )
    policy = pool["config"].get(POLICY)
    kept = "compacted" if policy == COMPACT else f"compacted, and kept {kept}" if policy else f"kept {kept}"
    topics = counted(pool["topics"], "more topic" if pool["exists"] else "topic")
    return f"Pool {pool['pool']}: {topics}, {pool['partitions']:,} partitions on {physical}, {kept}"


def figures(report: Report) -> list[Figure]:
    """What a report opens with."""
    total, count = report["total"], sum(row["action"] != "leave" for row in report["topics"])
    before, after = total["partitions_before"], total["partitions_after"]
    if not count:
        return [
            Figure("Bill a month", dollars(total["bill_before"]), "no topic is worth remapping"),
            Figure("Partitions", f"{before:,}", "none freed"),
        ]
    bill = f"{dollars(total['bill_before'])} → {dollars(total['bill_after'])}"
    saving = f"saves {dollars(total['net_saving'])} once the sources are dropped"
    freed = f"{total['freed_share']:.1%} freed"
    if unit := report["prices"].get("unit"):
        saving += f" and the {unit['name']}s given back"
        freed += f", from {counted(total['units_before'], unit['name'])} to {total['units_after']:,}"
    moved = counted(count, "topic") + (f", {size(total['move_bytes'])}" if total["move_bytes"] else "")
    return [
        Figure("Bill a month", bill, saving),
        Figure("Partitions", f"{before:,} → {after:,}", freed),
        Figure("The move", _about(total["move_seconds"]), moved),
    ]


def warnings(report: Report) -> Iterator[str]:
    """What to check before the plan is carried out."""
    if report["needs_upgrade_for_pools"]:
        yield "The plan has no pools, which would free more. They need `kremap upgrade`."
    if any(POLICY in pool["config"] for pool in report["pools"]):
        yield "In a compacted pool, lag is exact only at zero. There is no rollback, and leaving renumbers."
    for key, value in report["streams_settings"].items():
        yield f"Set {key}={value} in each Kafka Streams application whose changelogs move."
    if unfinished := [row for row in report["topics"] if row["reason"] == "migrated"]:
        yield f"A migration of {_some(unfinished)} has begun. The config that is written goes on with it."
    if direct := [row for row in report["topics"] if row["reason"] == "direct_client"]:
        yield (
            f"Left alone for a service that goes to the brokers directly, and would get nothing new after a "
            f"cut-over: {_some(direct)}. If a group can use the proxy, name it with --proxied-group."
        )
    if validated := [row for row in report["topics"] if row["reason"] == "schema_validation"]:
        yield f"Left alone because the broker validates schemas: {_some(validated)}."
    for guess, text in _GUESSES.items():
        if rows := [row for row in report["topics"] if guess in row["assumed"] and _is_at_stake(row)]:
            yield f"For {_some(rows)}, {text}."
    if limited := [row for row in rows_to("remap", report) if _needs_more_retention(row, report)]:
        yield (
            f"On fewer partitions, today's retention.bytes would cut the retention of {_some(limited)}. "
            "The migration multiplies it by the ratio; do the same wherever else you set it."
        )


def assumptions(report: Report) -> Iterator[str]:
    prices, total = report["prices"], report["total"]
    yield f"Prices: {prices.get('title', report['provider'])} as of {prices['as_of']}, {_basis(prices)}."
    yield "The bill is for capacity and the proxy's reads, not for fixed fees, storage or clients' traffic."
    yield f"Each of {counted(report['replicas'], 'replica')} reads every byte once. The proxy is not priced."
    if (unit := prices.get("unit")) and total["proxy_connections"]:
        yield (
            f"Idle, the proxy holds {total['proxy_connections']:,} connections and sends "
            f"{total['proxy_requests_s']:,} requests a second. Afterwards the number of {unit['name']}s is "
            f"set by {total['units_set_by']}."
        )
    yield (
        f"A physical partition may peak at {report['allowance_mb_s']:.3g} MB/s, which leaves "
        f"{report['headroom']:.0%} headroom."
    )
    if report["pools"]:
        yield (
            "The topics of a pool share its partitions' fate: one that is offline or halted stops all that "
            "have a partition in it. Quotas by user don't hold for them, and their old records are hidden "
            "until the pool's retention erases them. --no-pools gives each a topic of its own."
        )
    if report["inventory"]:
        yield f"Rates are those of {report['inventory']}, spread evenly. Peaks and groups are unknown."
    else:
        source = "means, so peaks are missed" if report["quick"] else "sampled per partition"
        yield f"Rates cover up to {report['window_hours']:g} hours, and are {source}."
    if total["move_seconds"]:
        yield f"The move copies and verifies {size(BYTES_PER_SECOND)} a second, as on two cores."


def _is_at_stake(row: Report) -> bool:
    """Whether the row's traffic had a part in what becomes of it."""
    return bool(row["action"] != "leave" or row["reason"] in ("too_hot", "too_full", "no_saving"))


def _needs_more_retention(row: Report, report: Report) -> bool:
    """The limit holds for each partition on the brokers, and may be a default that nobody has set."""
    held = (row["bytes"] or 0) * (1 + report["headroom"]) / row["physical_partitions"]
    return bool(row["retention_bytes"] and held > row["retention_bytes"])


def _some(rows: list[Report]) -> str:
    first = str(rows[0]["topic"])
    return f"{first} and {counted(len(rows) - 1, 'other topic')}" if rows[1:] else first


def _about(seconds: float) -> str:
    noun, span = next((each for each in _SPANS if seconds >= 2 * each[1]), _SPANS[-1])
    return f"about {counted(max(round(seconds / span), 1), noun)}"


def _basis(prices: Report) -> str:
    if unit := prices.get("unit"):
        counting = "partition replicas" if unit["counts_followers"] else "partitions"
        basis = f"${unit['hour']:g} an hour for a {unit['name']} of {unit['partitions']:,} {counting}"
    else:
        basis = f"${prices['partition_hour']:g} a partition-hour"
    if prices["egress_gb"]:
        basis += f", ${prices['egress_gb']:g} a GB read"
    if prices["cross_zone_gb"]:
        basis += f", ${prices['cross_zone_gb']:g} a GB read in another zone, as two in three are"
    return basis
