"""The proxy's two topics, and blocking reads and writes of `_kremap_state`."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from kremap.admin.clients import AdminError, Unreachable, open_client
from kremap.admin.topics import AlreadyExists, Topics
from kremap.config import KafkaConfig
from kremap.config.rules import OFFSETS_TOPIC, STATE_TOPIC
from kremap.log.commits import OFFSETS_PARTITIONS
from kremap.log.fields import Record
from kremap.log.levels import FIRST_LEVEL
from kremap.log.state import PREFERRED_SETTINGS, REQUIRED_SETTINGS, State, level_record

_OWN_TOPICS = {STATE_TOPIC: 1, OFFSETS_TOPIC: OFFSETS_PARTITIONS}
_PARTITION = TopicPartition(STATE_TOPIC, 0)


def ensure_own_topics(kafka: KafkaConfig, topics: Topics, *, dry_run: bool, level: int) -> None:
    """Creates the proxy's topics where they are missing, and refuses any that would lose records.

    A state topic that it creates starts at this format level.
    """
    created = set()
    for name, partitions in _OWN_TOPICS.items():
        if topics.find(name) is None:
            if dry_run:
                continue
            with suppress(AlreadyExists):
                _create(topics, name, partitions)
                created.add(name)
        topic = topics.wait_for(name)
        policy = topics.settings(name).values.get("cleanup.policy")
        if policy != REQUIRED_SETTINGS["cleanup.policy"]:
            raise AdminError(f"{name} has cleanup.policy={policy}, and would lose records; set it to compact")
        if topic.partitions < partitions:
            raise AdminError(f"{name} has {topic.partitions} partitions, and needs {partitions}")
        topics.end_offsets(topic)
    if STATE_TOPIC in created and level > FIRST_LEVEL:
        with open_state_topic(kafka, topics) as log:
            log.append([level_record(level, "active", int(time.time() * 1000))])


def _create(topics: Topics, name: str, partitions: int) -> None:
    replicas = min(3, topics.count_brokers())
    try:
        topics.create(name, partitions, replicas, REQUIRED_SETTINGS | PREFERRED_SETTINGS)
    except AdminError:
        topics.create(name, partitions, replicas, REQUIRED_SETTINGS)


class StateTopic:
    """`state` is the fold of all that has been read. Each client connects when it is first needed."""

    def __init__(self, kafka: KafkaConfig, clients: ExitStack, *, exists: bool) -> None:
        self.state = State()
        self.exists = exists
        self._kafka = kafka
        self._clients = clients
        self._patience = kafka.request_timeout_ms / 1000

    def catch_up(self) -> None:
        if not self.exists:
            return
        end = self._consumer.end_offsets([_PARTITION])[_PARTITION]
        deadline = time.monotonic() + self._patience
        while self._consumer.position(_PARTITION) < end:
            if time.monotonic() > deadline:
                raise Unreachable(f"lost touch with Kafka while reading {STATE_TOPIC}")
            for record in self._consumer.poll(timeout_ms=200).get(_PARTITION, ()):
                self.state.apply(record.key or b"", record.value)
                deadline = time.monotonic() + self._patience
        if fault := self.state.levels.fault:
            raise AdminError(fault)

    def append(self, records: Iterable[Record]) -> None:
        """Writes, and reads back: only the log's order says which of two rival records won."""
        sent = [self._producer.send(STATE_TOPIC, key=key, value=value, partition=0) for key, value in records]
        for future in sent:
            future.get(timeout=self._patience)
        self.catch_up()

    @cached_property
    def _consumer(self) -> KafkaConsumer:
        options = {
            "auto_offset_reset": "earliest",
            "allow_auto_create_topics": False,
            "fetch_max_wait_ms": 20,
        }
        consumer = self._clients.enter_context(open_client(KafkaConsumer, self._kafka, **options))
        consumer.assign([_PARTITION])
        return consumer

    @cached_property
    def _producer(self) -> KafkaProducer:
        options = {
            "acks": "all",
            "enable_idempotence": False,  # a record that lands twice changes nothing
            "max_in_flight_requests_per_connection": 1,
            "allow_auto_create_topics": False,
            "delivery_timeout_ms": self._kafka.request_timeout_ms + 1000,
        }
        return self._clients.enter_context(open_client(KafkaProducer, self._kafka, **options))


@contextmanager
def open_state_topic(kafka: KafkaConfig, topics: Topics) -> Iterator[StateTopic]:
    """The state topic, read to its end. Where it doesn't exist, its state is empty."""
    with ExitStack() as clients:
        log = StateTopic(kafka, clients, exists=topics.find(STATE_TOPIC) is not None)
        log.catch_up()
        yield log
