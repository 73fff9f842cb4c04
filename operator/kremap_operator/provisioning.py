"""The operator's dealings with Kafka, all through the code of `kremap provision`."""

import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kremap.admin.clients import AdminError, NotAuthenticated, Unreachable
from kremap.admin.provision import Outcome, delete_topics, provision
from kremap.admin.topics import open_topics
from kremap.admin.upgrade import ReplicasTooOld, open_upgrade
from kremap.config import Address, Config, ConfigError, KafkaConfig, MappingConfig, Rule
from kremap.log.levels import FIRST_LEVEL, HIGHEST_LEVEL
from kremap.log.registration import id_to_text
from kremap_operator import claims, proxy_config
from kremap_operator.credentials import KAFKA_FILES, KAFKA_USERNAME, Credentials
from kremap_operator.remap import Json, Problem, Remap

ListRemaps = Callable[[], list[Remap]]


@dataclass
class Report:
    rows: list[Json]  # for `status.topics`
    cluster_id: str | None = None  # None if Kafka wasn't reached
    format_level: int | None = None
    problem: Problem | None = None
    changes: list[str] = field(default_factory=list)

    @property
    def awaits_migration(self) -> bool:
        return any(
            row["state"] == "Skipped" and "physicalTopic" in row and row.get("phase") != "retired"
            for row in self.rows
        )


def provision_topics(remap: Remap, credentials: Credentials, list_remaps: ListRemaps) -> Report:
    """Provisions every topic that it can. What it doesn't get to keeps its row."""
    report = Report(remap.status.get("topics", []))
    rows: dict[str, Json] = {}

    def record(outcome: Outcome) -> None:
        rows[outcome.rule.key] = _row(remap, outcome)
        if outcome.action not in ("unchanged", "skipped", "failed"):
            report.changes.append(" ".join([f"{outcome.action} {outcome.rule.key}", *outcome.details]))

    section = proxy_config.mapping_section(remap.spec)
    rules = MappingConfig.model_validate(section).rules
    try:
        with _connection(remap, credentials) as kafka:
            report.cluster_id = _cluster_id(kafka)
            conflicts = claims.conflicts(remap, claims.neighbours(remap, report.cluster_id, list_remaps()))
            rows |= {key: _failed_row(remap, rules[key], "Conflict", why) for key, why in conflicts.items()}
            undisputed = {key: rule for key, rule in section["topics"].items() if key not in conflicts}
            rest = MappingConfig.model_validate(section | {"topics": undisputed})
            provision(
                Config(kafka=kafka, mapping=rest),
                owner=remap.owner,
                progress=record,
                first_level=_first_level(remap.spec),
                on_level=partial(setattr, report, "format_level"),
            )
    except Problem as problem:
        report.problem = problem
    report.rows = [rows.get(key) or remap.row(key) or _pending_row(rule) for key, rule in rules.items()]
    failed = [row for row in report.rows if row["state"] == "Failed"]
    if failed and not report.problem:
        causes = "; ".join(f"{row['name']}: {row['message']}" for row in failed)
        report.problem = Problem(failed[0]["reason"], causes)
    return report


def raise_level(remap: Remap, credentials: Credentials) -> float:
    """Takes a step toward `spec.formatLevel`. Returns the seconds until the next, or 0 once it is active."""
    with _connection(remap, credentials) as kafka, open_upgrade(kafka, remap.spec["formatLevel"]) as upgrade:
        try:
            return upgrade.advance()
        except ReplicasTooOld as error:
            raise Problem("ReplicasTooOld", str(error)) from None


def _first_level(spec: Json) -> int:
    """A pinned image may be of any release."""
    return int(spec.get("formatLevel", FIRST_LEVEL if "image" in spec["proxy"] else HIGHEST_LEVEL))


def delete_own_topics(remap: Remap, credentials: Credentials, list_remaps: ListRemaps) -> list[str]:
    """Deletes what `deletionPolicy: Delete` covers, and returns the names."""
    with _connection(remap, credentials) as kafka:
        doomed = claims.deletable(remap, claims.neighbours(remap, _cluster_id(kafka), list_remaps()))
        delete_topics(kafka, doomed)
    return sorted(doomed.values())


@contextmanager
def _connection(remap: Remap, credentials: Credentials) -> Iterator[KafkaConfig]:
    """The `kafka` section as the operator needs it. Within the block, Kafka's failures become problems."""
    with tempfile.TemporaryDirectory(prefix="kremap-") as directory:
        for file in credentials.contents.keys() & KAFKA_FILES:
            Path(directory, file).write_bytes(credentials.contents[file])
        section = proxy_config.kafka_section(remap.spec, credentials.files, directory)
        if username := credentials.contents.get(KAFKA_USERNAME):
            section["sasl"]["username"] = username.decode(errors="replace")
        kafka = proxy_config.parsed({"kafka": section}).kafka
        servers = tuple(_as_seen_from(remap.namespace, server) for server in kafka.bootstrap_servers)
        try:
            yield kafka.model_copy(update={"bootstrap_servers": servers})
        except ConfigError as error:
            raise Problem("SecretInvalid", str(error).replace(f"{directory}/", "")) from None
        except Unreachable as error:
            raise Problem("KafkaUnreachable", str(error)) from None
        except NotAuthenticated as error:
            raise Problem("AuthenticationFailed", str(error)) from None
        except AdminError as error:
            raise Problem("KafkaRefused", str(error)) from None


def _as_seen_from(namespace: str, server: Address) -> Address:
    """`kafka:9092` means a Service in the resource's namespace, and the operator runs in another."""
    if "." in server.host or ":" in server.host or server.host == "localhost":
        return server
    service = Address(f"{server.host}.{namespace}.svc", server.port)
    try:
        socket.getaddrinfo(*service)
    except OSError:
        return server
    return service


def _cluster_id(kafka: KafkaConfig) -> str:
    with open_topics(kafka) as topics:
        return topics.cluster_id()


def _pending_row(rule: Rule) -> Json:
    row = {
        rule.kind: rule.key,
        "physicalTopic": rule.physical_topic,
        "virtualPartitions": rule.virtual_partitions,
        "physicalPartitions": rule.physical_partitions,
        "state": "Pending",
    }
    return {key: value for key, value in row.items() if value is not None}


def _failed_row(remap: Remap, rule: Rule, reason: str, message: str) -> Json:
    """A failure takes away neither the resource's hold on the topic, nor the counts that it last had."""
    earlier = remap.row(rule.key)
    row = earlier if "topicId" in earlier else _pending_row(rule)
    return row | {"state": "Failed", "reason": reason, "message": message}


def _row(remap: Remap, outcome: Outcome) -> Json:
    rule, details = outcome.rule, "; ".join(outcome.details)
    if outcome.fault:
        return _failed_row(remap, rule, outcome.fault, details)
    row = _pending_row(rule) | _migration(outcome)
    if outcome.topic_id is None:
        return row | {"state": "Skipped", "message": details}
    topic_id, earlier = id_to_text(outcome.topic_id), remap.row(rule.key)
    # A 1:1 topic has no mapping to record its owner in, so only the status remembers.
    created = outcome.owner == remap.owner or (earlier.get("topicId") == topic_id and earlier["created"])
    return row | {"state": "Provisioned", "topicId": topic_id, "created": created}


def _migration(outcome: Outcome) -> Json:
    return {"phase": outcome.phase, "returning": outcome.returning} if outcome.phase else {}
