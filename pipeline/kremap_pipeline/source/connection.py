"""Turns the Java client's connection options into the config's `kafka` section. No error shows a value."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kremap.config import ConfigError, load_config, parse_config
from kremap.upstream.watched import read_text
from kremap_pipeline.access import Access

_CONFIG = "kremap.config"
CONNECTION_OPTIONS = (
    _CONFIG,
    "kafka.bootstrap.servers",
    "kafka.request.timeout.ms",
    "kafka.security.protocol",
    "kafka.sasl.mechanism",
    "kafka.sasl.jaas.config",
    "kafka.ssl.truststore.type",
    "kafka.ssl.truststore.location",
    "kafka.ssl.truststore.certificates",
    "kafka.ssl.keystore.type",
    "kafka.ssl.keystore.location",
    "kafka.ssl.keystore.certificate.chain",
    "kafka.ssl.keystore.key",
)

_JAAS_PAIR = re.compile(r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""")
_USE_CONFIG = f"name a kremap config in the option {_CONFIG}"


def access_of(options: Mapping[str, str]) -> Access:
    if _CONFIG in options:
        if others := [name for name in CONNECTION_OPTIONS[1:] if name in options]:
            raise ConfigError(f"option {others[0]}: the file in {_CONFIG} already says how to connect")
        return Access.of(load_config(options[_CONFIG]).kafka)
    if "kafka.bootstrap.servers" not in options:
        raise ConfigError(f"give the option kafka.bootstrap.servers, or {_USE_CONFIG}")
    protocol = options.get("kafka.security.protocol", "PLAINTEXT").strip().upper()
    section = {
        "bootstrap_servers": options["kafka.bootstrap.servers"],
        "request_timeout_ms": options.get("kafka.request.timeout.ms"),
        "security_protocol": protocol,
        "sasl": _sasl(options) if protocol.startswith("SASL") else None,
    }
    access = Access.of(parse_config({"kafka": section}, source="options").kafka)
    return replace(access, pems=_pems(options)) if protocol.endswith("SSL") else access


def _sasl(options: Mapping[str, str]) -> dict[str, Any]:
    mechanism = options.get("kafka.sasl.mechanism", "").strip().upper()
    if mechanism not in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        raise ConfigError(
            "option kafka.sasl.mechanism: must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512; "
            f"for OAuth or MSK's IAM, {_USE_CONFIG}"
        )
    pairs = _JAAS_PAIR.findall(options.get("kafka.sasl.jaas.config", ""))
    login = {name: re.sub(r"\\(.)", r"\1", "".join(spellings)) for name, *spellings in pairs}
    if not (login.get("username") and login.get("password")):
        raise ConfigError("option kafka.sasl.jaas.config: needs a username and a password")
    return {"mechanism": mechanism, "username": login["username"], "password": login["password"]}


def _pems(options: Mapping[str, str]) -> dict[str, str]:
    trusted, identity = _store(options, "truststore"), _store(options, "keystore")
    pems = {
        "ca_cert_path": options.get("kafka.ssl.truststore.certificates", trusted),
        "cert_path": options.get("kafka.ssl.keystore.certificate.chain", identity),
        "key_path": options.get("kafka.ssl.keystore.key", identity),
    }
    return {key: pem for key, pem in pems.items() if pem}


def _store(options: Mapping[str, str], store: str) -> str | None:
    name = f"kafka.ssl.{store}.location"
    if name in options and options.get(f"kafka.ssl.{store}.type", "").strip().upper() != "PEM":
        raise ConfigError(f"option kafka.ssl.{store}.type: must be PEM; JKS and PKCS12 are not supported")
    return read_text(f"option {name}", options[name]) if name in options else None
