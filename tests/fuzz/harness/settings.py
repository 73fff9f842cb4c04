"""Targets for what people write: the config, the user list, and the rules for certificates."""

import json
import tempfile
from contextlib import contextmanager

from kremap.auth.certificates import map_principal, parse_rules
from kremap.auth.users import read_users
from kremap.config import ConfigError, load_config
from kremap.config.security import Credentials
from kremap.upstream.credentials import LoginFailed
from tests.fuzz.harness.target import Target, joined, parts_of, with_odd_values

KAFKA = b"kafka: {bootstrap_servers: 'kafka:9092'}\n"
_CONFIG = b"""\
listen:
  address: "[::1]:9092"
  broker_ports: 9093-9100
  max_request_bytes: 1.5MiB
  security:
    protocol: sasl_plaintext
    sasl:
      enabled_mechanisms: PLAIN, SCRAM-SHA-256
      credentials: {users: [{username: app, password: "${PASSWORD}"}]}
mapping:
  compression_ratio: 10
  topics:
    orders: &usual {virtual_partitions: 100, physical_partitions: 10, config: {retention.ms: 1}}
    "events-[a-z]{2,5}":
      <<: *usual
      strategy: block
routing: {mode: load_balancer, zone: !!str a, group: ~}
"""
_SUBJECT = "CN=a,OU=b"  # short, since the fuzzer finds patterns whose time doubles with each character


@contextmanager
def _file_with(data):
    with tempfile.NamedTemporaryFile(prefix="kremap-fuzz-") as file:
        file.write(data)
        file.flush()
        yield file.name


def _parse_config(data):
    document, name, value = parts_of(data, 3)
    variable = {f"KREMAP_{name.decode(errors='replace')}": value.decode(errors="replace")}
    with _file_with(document) as path:
        config = load_config(path, environment={"PASSWORD": "secret"} | variable)
    assert json.loads(json.dumps(config.resolved()))["kafka"]["bootstrap_servers"]


def _config_seeds():
    return [
        KAFKA + _CONFIG,
        (KAFKA + _CONFIG).decode().encode("utf-16"),
        joined(KAFKA, b"CACHE__MAX_BYTES", b"64MB"),
        joined(KAFKA, b"MAPPING__TOPICS", b"{orders: {compression_ratio: 2, physical_topic: packed}}"),
    ]


def _parse_users(data):
    with _file_with(data) as path:
        users = read_users(Credentials(file=path))
    for name, password in users.items():
        assert isinstance(name, str) and isinstance(password, str)
        assert name.encode() and password.encode()


def _user_seeds():
    listed = [json.dumps([user]).encode() for user in with_odd_values({"username": "a", "password": "b"})]
    return [
        b"# users\napp: secret\nother:pass:word\n",
        b'users:\n- username: app\n  password: "\\u00e9"\n',
        *listed,
    ]


def _parse_rules(data):
    assert isinstance(map_principal(parse_rules(data.decode(errors="replace")), _SUBJECT), str)


def _rule_seeds():
    return [b"DEFAULT", rb"RULE:^CN=(.*?),OU=(\w{1,20}).*$/$1@$2\/x/L, RULE:(?i)cn=(a)|(b)/$2/U,DEFAULT"]


TARGETS = {
    "config": Target(_parse_config, (ConfigError,), _config_seeds),
    "users": Target(_parse_users, (ConfigError,), _user_seeds),
    "certificate_rules": Target(_parse_rules, (ConfigError, LoginFailed), _rule_seeds),
}
