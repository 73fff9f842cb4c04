"""A real Kafka with three listeners: plain, SASL over TLS, and mutual TLS."""

from contextlib import contextmanager

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from e2e.harness.certificates import self_signed
from e2e.harness.waiting import eventually
from kremap.config.rules import STATE_TOPIC
from kremap.demo.local import LOOPBACK, LocalKafka, free_ports
from kremap.log.state import State

PASSWORDS = {"first-user": "first-s3cret", "second-user": "second-s3cret"}


class Broker:
    def __init__(self, host, first_port):
        self.plain, self.sasl, self.mutual_tls, self.nobody = (
            f"{host}:{first_port + step}" for step in range(4)
        )
        self.identity = self_signed("kafka", host)
        self.client_identity = self_signed("kremap", host)
        self.admin = None

    def partitions(self):
        """How many each topic has."""
        return {
            name: len(topic.partitions) for name, topic in self.admin.list_topics(timeout=30).topics.items()
        }

    def create(self, topic, partitions):
        self.admin.create_topics([NewTopic(topic, partitions)])[topic].result()
        eventually(lambda: topic in self.partitions())

    def write(self, topic):
        producer = Producer({"bootstrap.servers": self.plain})
        producer.produce(topic, b"not through the proxy")
        assert producer.flush(30) == 0

    def config(self, topic, key):
        (future,) = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return future.result()[key].value

    def state_records(self):
        """The keys and values of `_kremap_state`."""
        consumer = Consumer({"bootstrap.servers": self.plain, "group.id": "unused", "fetch.wait.max.ms": 10})
        _, end = consumer.get_watermark_offsets(TopicPartition(STATE_TOPIC, 0), timeout=30)
        consumer.assign([TopicPartition(STATE_TOPIC, 0, 0)])
        records = [(record.key(), record.value()) for record in consumer.consume(end, timeout=30)]
        consumer.close()
        return records

    def count_provisioning_records(self):
        return sum(key.startswith((b"mapping/", b"limit/")) for key, _ in self.state_records())

    def heartbeats(self, namespace):
        """The last one of each replica that is, or was, in a group of this namespace."""
        state = State()
        for record in self.state_records():
            state.apply(*record)
        return [beat for (group, _), beat in state.heartbeats.items() if group.startswith(f"{namespace}.")]


@contextmanager
def running_broker(directory, host, *, auto_creates=False):
    broker, settings = Broker(host, free_ports(4)), {"auto.create.topics.enable": str(auto_creates)}
    kafka = LocalKafka(settings=settings)
    (directory / "keystore.pem").write_text(broker.identity.key + broker.identity.certificate)
    (directory / "truststore.pem").write_text(broker.client_identity.certificate)
    listeners = f"PLAINTEXT://{broker.plain},SASL://{broker.sasl},MUTUAL://{broker.mutual_tls}"
    users = " ".join(f'user_{user}="{password}"' for user, password in PASSWORDS.items())
    settings |= {
        "listeners": f"{listeners},CONTROLLER://{LOOPBACK}:{kafka.ports[1] - 1}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "truststore.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
        ),
    }
    with kafka:
        broker.admin = AdminClient({"bootstrap.servers": broker.plain})
        yield broker
        broker.admin = None
