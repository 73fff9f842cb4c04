"""A plan as JSON, from which the terminal's report and the HTML page are made."""

from datetime import UTC, datetime
from statistics import mean
from typing import Any

from kremap.config.policies import DELETE
from kremap.config.streams import is_changelog
from kremap.log.directory import KEYED_LANES_PER_PARTITION
from kremap.upstream.requests import grouped
from kremap_pipeline.planning.advice import Advice, Plan, Terms
from kremap_pipeline.planning.duration import move_seconds
from kremap_pipeline.planning.packing import Pool
from kremap_pipeline.planning.prices import MB

Report = dict[str, Any]

_RECOVERY_LAG = 10_000  # the default of Kafka Streams


def to_report(
    plan: Plan, terms: Terms, *, provider: str, quick: bool, window_hours: float, inventory: str | None = None
) -> Report:
    rows = [_row(each) for each in plan.topics]
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "provider": provider,
        "prices": terms.prices.model_dump(mode="json", exclude_none=True),
        "replicas": terms.replicas,
        "headroom": terms.headroom,
        "allowance_mb_s": terms.allowance / MB,
        "quick": quick,
        "window_hours": window_hours,
        "inventory": inventory,
        "record_size_assumed": any("record_size" in row["assumed"] for row in rows),
        "total": _total(plan, terms),
        "staying": _staying(plan),
        "needs_upgrade_for_pools": plan.lacks_level,
        "pools": [_pool(pool, plan) for pool in plan.pools],
        "streams_settings": _streams_settings(plan),
        "topics": rows,
    }


def rows_to(action: str, report: Report) -> list[Report]:
    return [row for row in report["topics"] if row["action"] == action]


def rows_in(pool: Report, report: Report) -> list[Report]:
    return [row for row in report["topics"] if row["pool"] == pool["pool"]]


def _pool(pool: Pool, plan: Plan) -> Report:
    """Its partitions, peak and bytes include those of the topics that it holds already."""
    return {
        "pool": pool.name,
        "exists": bool(pool.existing),
        "physical_partitions": pool.existing or pool.added,
        "replication_factor": pool.kind.replication_factor,
        "config": pool.config,
        "topics": len(plan.members(pool)),
        "partitions": pool.lanes,
        "peak_mb_s": round(pool.peak / MB, 6),
        "bytes": pool.size,
    }


def _streams_settings(plan: Plan) -> dict[str, int]:
    """A changelog's lag counts its neighbours' records too, so a standby might never count as caught up."""
    has_changelogs = any(
        each.pool and each.pool.kind.policy != DELETE and is_changelog(each.facts.name)
        for each in plan.topics
    )
    return {"acceptable.recovery.lag": _RECOVERY_LAG * KEYED_LANES_PER_PARTITION} if has_changelogs else {}


def _total(plan: Plan, terms: Terms) -> Report:
    prices, unit, before, after = terms.prices, terms.prices.unit, plan.before, plan.after
    moved = [each for each in plan.topics if each.freed]
    return {
        "bill_before": round(prices.capacity_cost(before), 2),
        "bill_after": round(prices.capacity_cost(after) + sum(each.egress_cost for each in moved), 2),
        "partitions_before": before.partitions,
        "partitions_after": after.partitions,
        "freed_share": round(1 - after.partitions / before.partitions, 4) if before.partitions else 0,
        "units_before": unit and unit.needed(before),
        "units_after": unit and unit.needed(after),
        "units_set_by": unit and unit.fullest(after),
        "proxy_connections": after.connections,
        "proxy_requests_s": after.requests,
        "move_bytes": sum(each.size for each in moved),
        "move_seconds": round(move_seconds(plan, prices)),
    } | _money(*plan.topics)


def _staying(plan: Plan) -> list[Report]:
    """Where the partitions that are left are, the most first."""
    unpooled = (each for each in plan.topics if not each.pool)
    counts = grouped(("physical" if each.freed else each.reason.code, each.kept) for each in unpooled)
    counts |= {"not_planned": plan.not_planned, "own": plan.own}
    counts["new_pools"] = [pool.added for pool in plan.pools if pool.added]
    rows = [
        {"reason": reason, "topics": len(some), "partitions": sum(some)}
        for reason, some in sorted(counts.items(), key=lambda item: -sum(item[1]))
    ]
    return [row for row in rows if row["topics"]]


def _row(advice: Advice) -> Report:
    facts, traffic, physical = advice.facts, advice.traffic, advice.physical_partitions
    means = traffic.means if traffic else []
    return {
        "topic": facts.name,
        "action": "pool" if advice.pool else "remap" if physical else "leave",
        "pool": advice.pool and advice.pool.name,
        "reason": advice.reason.code,
        "explanation": advice.reason.text,
        "partitions": advice.partitions,
        "physical_partitions": physical,
        "replication_factor": facts.replication_factor,
        "retention_bytes": facts.retention_bytes,
        "bytes": traffic and traffic.size,
        "mean_mb_s": traffic and round(advice.written / MB, 6),
        "peak_partition_mb_s": traffic and round(traffic.peak(advice.kept or 1) / MB, 6),
        "skew": round(max(means) / mean(means), 2) if any(means) else None,
        "partition_mb_s": [round(rate / MB, 6) for rate in means],
        "groups": [group._asdict() for group in facts.groups],
        "assumed": _assumed(advice),
    } | _money(advice)


def _assumed(advice: Advice) -> list[str]:
    traffic, settings = advice.traffic, advice.facts.settings
    guesses = (
        traffic and traffic.guess,
        traffic and traffic.size is None and "size",
        settings is not None and "cleanup.policy" not in settings and "cleanup_policy",
        advice.pool is not None and "retention.ms" not in (settings or {}) and "retention",
    )
    return [each for each in guesses if isinstance(each, str)]


def _money(*topics: Advice) -> Report:
    """In dollars a month."""
    keys = ("gross_saving", "egress_cost", "net_saving")
    return {key: round(sum(getattr(each, key) for each in topics), 2) for key in keys}
