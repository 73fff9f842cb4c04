"""A plan as the rules that a migration needs: in a config, or in a PartitionRemap."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic.alias_generators import to_camel

from kremap.config import Config, KafkaConfig, MappingConfig
from kremap.config.document import read_document
from kremap.config.policies import POLICY
from kremap.config.rules import as_kafka_compares
from kremap.control.homes import pool_name
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.planning.inventory import Facts
from kremap_pipeline.planning.report import Report, rows_to

Block = dict[str, Any]

_MAX_NAME = 249
_MAX_RESOURCE_ROWS = 500
_OF_A_HOME = ("compression_ratio", "physical_partitions", "physical_topic", "strategy", "pools")


class _TextDumper(yaml.SafeDumper):
    """A config's scalars are all read as text, so only those that would be null need quotes."""

    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items()
    }


def rules_for(report: Report, mapping: MappingConfig, existing: Iterable[str]) -> dict[str, Block]:
    """By topic. One in no pool keeps its data under a new name, since Kafka can't shrink the topic itself."""
    reserved = [rule.physical_topic for rule in mapping.named_rules if rule.physical_topic]
    taken, rules = {as_kafka_compares(name) for name in (*existing, *mapping.rules, *reserved)}, {}
    for row in rows_to("remap", report):
        rule = {
            "virtual_partitions": row["partitions"],
            "physical_partitions": row["physical_partitions"],
            "physical_topic": _claim_name(row["topic"], taken),
            "replication_factor": row["replication_factor"],
            "strategy": "modulo",
        }
        rules[row["topic"]] = {key: value for key, value in rule.items() if value}
    for row in rows_to("pool", report):
        rules[row["topic"]] = {"virtual_partitions": row["partitions"], "pools": [row["pool"]]}
    return rules


def unfinished_rules(topics: Iterable[Facts]) -> dict[str, Block]:
    """For the sources that have a copy, so that a plan that is made again doesn't leave them behind."""
    rules: dict[str, Block] = {}
    for facts in topics:
        if (copy := facts.registration) and copy.source_id == facts.topic_id and not copy.returning:
            home = {
                "physical_partitions": copy.physical_partitions,
                "physical_topic": copy.physical_topic,
                "strategy": copy.strategy,
            }
            rules[copy.name] = {"virtual_partitions": copy.virtual_partitions} | (
                {"pools": [pool_name(copy)]} if copy.pool_id else home
            )
    return rules


def pools_for(report: Report, rules: dict[str, Block], topics: Iterable[Facts]) -> dict[str, Block]:
    """By name, those that the rules use. One that exists keeps its configs."""
    used, pools = {name for rule in rules.values() for name in rule.get("pools", ())}, dict[str, Block]()
    for row in (each for each in report["pools"] if not each["exists"]):
        pools[row["pool"]] = {
            key: row[key] for key in ("physical_partitions", "replication_factor", "config") if row[key]
        }
    for pool in (each.registration for each in topics):
        if pool and pool.is_pool and pool_name(pool) in used:
            policy = {"config": {POLICY: pool.policy}} if pool.is_keyed else {}
            pools[pool_name(pool)] = {"physical_partitions": pool.physical_partitions, **policy}
    return pools


def to_config(
    rules: dict[str, Block], pools: dict[str, Block], config_file: str | None, config: Config
) -> str:
    """The config that was read, with the pools and rules added. Its variables stay unexpanded."""
    document = (read_document(Path(config_file).read_bytes())[0] if config_file else None) or {}
    document["kafka"] = document.get("kafka") or {"bootstrap_servers": _servers(config.kafka)}
    if new := {name: _as_text(pool) for name, pool in pools.items() if name not in config.pools}:
        document["pools"] = (document.get("pools") or {}) | new
    mapping = document["mapping"] = document.get("mapping") or {}
    topics = mapping["topics"] = mapping.get("topics") or {}
    for name, rule in rules.items():
        kept = {key: value for key, value in (topics.get(name) or {}).items() if key not in _OF_A_HOME}
        topics[name] = kept | _as_text(rule)
    heading = "# Written by `kremap plan`, for `kremap migrate --all --cutover --drop-source`.\n"
    return heading + yaml.dump(document, Dumper=_TextDumper, sort_keys=False, allow_unicode=True)


def to_resource(rules: dict[str, Block], pools: dict[str, Block], config: Config, replicas: int) -> str:
    if len(rules) > _MAX_RESOURCE_ROWS:
        raise JobFailed(
            f"a PartitionRemap holds {_MAX_RESOURCE_ROWS} topics, not {len(rules)}; choose with --topic"
        )
    kafka, secrets = config.kafka, _secrets(config.kafka)
    spec: Block = {
        "kafka": _kafka_block(kafka, secrets),
        "topics": [{"name": name} | _camel_case(rule) for name, rule in rules.items()],
        "proxy": {"replicas": replicas} | _listener(kafka, secrets),
        "migration": {"cutover": "Manual", "source": "Retain"},
    }
    spec |= {"pools": [{"name": name} | _camel_case(pool) for name, pool in pools.items()]} if pools else {}
    spec |= _camel_case(config.mapping.model_dump(include={"max_virtual_partitions"}, exclude_unset=True))
    resource = {"apiVersion": "kremap.io/v1alpha1", "kind": "PartitionRemap", "metadata": {"name": "planned"}}
    heading = (
        "# Written by `kremap plan`. Applying it copies the topics. Once all clients use its proxies, set\n"
        "# migration.cutover to Automatic, and migration.source to Delete.\n"
    )
    heading += "".join(f"# It needs the Secret {name}, with {keys}.\n" for name, keys in secrets.items())
    return heading + yaml.safe_dump(resource | {"spec": spec}, sort_keys=False)


def _as_text(block: Block) -> Block:
    return {key: str(value) if isinstance(value, int) else value for key, value in block.items()}


def _claim_name(topic: str, taken: set[str]) -> str:
    suffixes = (".packed" if number == 1 else f".packed{number}" for number in count(1))
    names = (topic[: _MAX_NAME - len(suffix)] + suffix for suffix in suffixes)
    name = next(name for name in names if as_kafka_compares(name) not in taken)
    taken.add(as_kafka_compares(name))
    return name


def _servers(kafka: KafkaConfig) -> list[str]:
    return [str(server) for server in kafka.bootstrap_servers]


def _camel_case(block: Block) -> Block:
    return {to_camel(key): value for key, value in block.items()}


def _secrets(kafka: KafkaConfig) -> dict[str, str]:
    """The Secrets that stand in for the config's files and passwords, with their keys."""
    tls = kafka.tls if kafka.security_protocol.endswith("SSL") else None
    sasl = kafka.sasl if kafka.security_protocol.startswith("SASL") else None
    has_certificate = bool(tls and tls.cert_path)
    secrets = {
        "kafka-ca": tls and tls.ca_cert_path and "ca.crt",
        "kafka-certificate": has_certificate and "tls.crt and tls.key",
        "kafka-login": sasl and sasl.username and "username and password",
        "planned-kremap-tls": kafka.security_protocol == "SASL_SSL" and "the proxy's own tls.crt and tls.key",
    }
    if has_certificate and not sasl:
        secrets["planned-kremap-tls"] = "the proxy's own tls.crt and tls.key, and its clients' ca.crt"
    return {name: keys for name, keys in secrets.items() if keys}


def _kafka_block(kafka: KafkaConfig, secrets: dict[str, str]) -> Block:
    block: Block = {"bootstrapServers": _servers(kafka), "securityProtocol": kafka.security_protocol}
    fields = {"caSecret": "kafka-ca", "tlsSecret": "kafka-certificate", "saslSecret": "kafka-login"}
    block |= {field: {"name": name} for field, name in fields.items() if name in secrets}
    if kafka.tls and kafka.tls.insecure_skip_verify:
        block["insecureSkipVerify"] = True
    if kafka.sasl and "saslSecret" in block:
        block["saslSecret"]["mechanism"] = kafka.sasl.mechanism
    if kafka.sasl and kafka.sasl.mechanism == "OAUTHBEARER" and kafka.sasl.oauthbearer:
        block["oauthbearer"] = _camel_case(kafka.sasl.oauthbearer.model_dump(exclude_defaults=True))
    return block


def _listener(kafka: KafkaConfig, secrets: dict[str, str]) -> Block:
    """Clients prove to the proxy what the brokers ask of them today."""
    security: Block = {"protocol": kafka.security_protocol}
    if "planned-kremap-tls" in secrets:
        security["tlsSecret"] = {"name": "planned-kremap-tls"}
    elif not kafka.security_protocol.startswith("SASL"):
        return {}
    if kafka.security_protocol == "SSL":
        security["tls"] = {"requireClientCert": True}
    return {"listen": {"security": security}}
