"""The clients under test."""

from collections.abc import Callable
from typing import NamedTuple

from kremap.demo.jars import classpath
from tests.clients.harness.driver import Driver
from tests.clients.harness.programs import (
    go_program,
    java_program,
    kcat_program,
    node_program,
    python_program,
)


class Client(NamedTuple):
    title: str
    command: Callable
    is_pinned: bool = True
    has_full_transactions: bool = True  # it can abort one, and commit offsets in one
    commits_past_markers: bool = True  # else it commits only what the application saw

    def start(self):
        return Driver(self.command())


def _java_3():
    artifacts = ["org.apache.kafka:kafka-clients:3.9.1", "com.fasterxml.jackson.core:jackson-databind:2.21.2"]
    return java_program("Driver", classpath("java-client-3.9.1", artifacts))


CLIENTS = {
    "java": Client("Java", lambda: java_program("Driver")),
    "java-3": Client("Java", _java_3),
    "librdkafka": Client(
        "confluent-kafka (librdkafka)", lambda: python_program("librdkafka"), is_pinned=False
    ),
    "kcat": Client("kcat (librdkafka)", kcat_program, is_pinned=False, has_full_transactions=False),
    "kafka-python": Client("kafka-python", lambda: python_program("kafka_python"), is_pinned=False),
    "aiokafka": Client("aiokafka", lambda: python_program("aio_kafka"), is_pinned=False),
    "kafkajs": Client("KafkaJS", node_program),
    "franz-go": Client("franz-go", lambda: go_program("franz-go")),
    "sarama": Client("Sarama", lambda: go_program("sarama"), commits_past_markers=False),
}

LIBRDKAFKA_OF_2024 = Client("confluent-kafka", lambda: python_program("librdkafka", "confluent-kafka==2.6.1"))
