"""Why a topic must stay as it is, whatever its traffic."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kremap.config.patterns import Pattern
from kremap_pipeline.planning.inventory import Facts

_VENDORS_TOPIC = re.compile(r"(_confluent-|pksqlc-|(dlq|success|error)-lcc-).*")
# Services that a vendor runs read the brokers directly. They are known by the names of their groups.
_VENDORS_GROUPS = {
    "a Confluent Cloud connector": re.compile(r"connect-lcc-.*"),
    "Confluent Cloud's ksqlDB": re.compile(r"_confluent-ksql-pksqlc-.*"),
    "Confluent Cloud's Flink": re.compile(r"_confluent-flink_.*"),
    "AWS Lambda": re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    "Amazon Data Firehose": re.compile(r".*firehose.*", re.IGNORECASE),
}
_SCHEMA_VALIDATION = ("confluent.key.schema.validation", "confluent.value.schema.validation")


class Reason(NamedTuple):
    code: str
    text: str


class Readers(NamedTuple):
    """What the user says of groups, which counts for more than their names."""

    direct: Sequence[Pattern] = ()
    proxied: Sequence[Pattern] = ()

    def why_direct(self, group: str) -> str | None:
        if any(each.fullmatch(group) for each in self.direct):
            return "can't use the proxy"
        if any(each.fullmatch(group) for each in self.proxied):
            return None
        service = next((name for name, form in _VENDORS_GROUPS.items() if form.fullmatch(group)), None)
        return service and f"is named like those of {service}, which can't use the proxy"


def obstacle(facts: Facts, readers: Readers) -> Reason | None:
    return _in_the_topic(facts) or _in_its_groups(facts, readers)


def _in_the_topic(facts: Facts) -> Reason | None:
    settings = facts.settings or {}
    if registration := facts.registration:
        if registration.is_pool:
            return Reason("pool", f"a pool: it holds {facts.lanes:,} partitions")
        if registration.physical_topic == facts.name:
            mapping = f"{registration.virtual_partitions:,} partitions of {registration.name}"
            return Reason("remapped", f"remapped already: it holds the {mapping}")
        return Reason(
            "migrated", f"it has a copy, {registration.physical_topic}, that is {registration.phase}"
        )
    if _VENDORS_TOPIC.fullmatch(facts.name):
        return Reason("direct_client", "it belongs to a service that Confluent runs")
    for key in _SCHEMA_VALIDATION:
        if settings.get(key, "").lower() == "true":
            return Reason("schema_validation", f"under {key}, the broker would refuse kremap's entries")
    return None


def _in_its_groups(facts: Facts, readers: Readers) -> Reason | None:
    for group in facts.groups:
        if group.protocol in ("share", "streams"):
            text = f"the {group.protocol} group {group.id!r} reads it, which a remapped topic refuses"
            return Reason(f"{group.protocol}_group", text)
        if why := readers.why_direct(group.id):
            return Reason("direct_client", f"its group {group.id!r} {why}")
    return None
