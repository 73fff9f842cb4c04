"""Values as vendors print them and people paste them, and the limit on virtual partitions."""

import pytest

from kremap.config import Address, ConfigError, load_config
from kremap_pipeline.source.connection import access_of

SERVERS = (Address("a.example.com", 9092), Address("::1", 9093))
PRINTED = "SASL_SSL://a.example.com:9092, my-listener://[::1]:9093"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "kremap.yaml").write_text(text)
        return load_config(tmp_path / "kremap.yaml", environment={})

    return load


@pytest.mark.parametrize(
    "written", [f'"{PRINTED}"', f'["{PRINTED}"]', '[sasl_ssl://a.example.com:9092, "[::1]:9093"]']
)
def test_a_listeners_name_before_a_bootstrap_server_is_dropped(load, written):
    kafka = load(f"kafka: {{bootstrap_servers: {written}}}").kafka

    assert (kafka.bootstrap_servers, kafka.security_protocol) == (SERVERS, "PLAINTEXT")


def test_so_it_is_in_a_variable_a_flag_and_an_option_of_spark():
    found = [
        load_config(None, environment={"KREMAP_KAFKA__BOOTSTRAP_SERVERS": PRINTED}),
        load_config(None, environment={}, flags={"kafka.bootstrap_servers": PRINTED}),
        access_of({"kafka.bootstrap.servers": PRINTED}),
    ]

    assert [each.kafka.bootstrap_servers for each in found] == [SERVERS] * 3


@pytest.mark.parametrize("written", ["SSL://kafka", "SSL://", "SSL://user:secret@kafka:9092", "a://b://c:1"])
def test_what_follows_the_name_must_be_an_address(load, written):
    with pytest.raises(ConfigError, match=r"kremap.yaml:1: kafka.bootstrap_servers.* is not HOST:PORT"):
        load(f'kafka: {{bootstrap_servers: "{written}"}}')


@pytest.mark.parametrize(
    ("mapping", "place"),
    [
        ("virtual_partitions: 100010\n  physical_partitions: 10", "3: mapping.virtual_partitions"),
        ("topics:\n    a: {virtual_partitions: 100010, compression_ratio: 10}", "4: mapping.topics.a."),
        ("topics:\n    a: {physical_partitions: 10, compression_ratio: 10001}", "4: mapping.topics.a."),
        ("topics:\n    a.*:\n      compression_ratio: 100010", "5: mapping.topics.a.*.compression_ratio"),
        (
            "topics:\n    a: {virtual_partitions: 100010, compression_ratio: 1, physical_topic: b}",
            "4: mapping.topics.a.",
        ),
    ],
)
def test_a_rule_may_not_exceed_the_limit_until_that_is_raised(load, mapping, place):
    text = f"kafka: {{bootstrap_servers: kafka:9092}}\nmapping:\n  {mapping}\n"

    with pytest.raises(ConfigError) as refusal:
        load(text)

    assert f"kremap.yaml:{place}" in str(refusal.value)
    assert "100010 virtual partitions are more than mapping.max_virtual_partitions, 100000" in str(
        refusal.value
    )
    assert load(f"{text}  max_virtual_partitions: 100010").mapping.rule_for("a").remapper(100_010)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("listen:\n  address:\xa00.0.0.0:9092", "it has a no-break space"),
        ("listen: {max_connections: 2.000}", "2.000 is ambiguous; write 2000 or 2"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_cause(load, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load(f"kafka: {{bootstrap_servers: kafka:9092}}\n{text}")
