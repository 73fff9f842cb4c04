"""Applications on librdkafka. Each runs in a thread until it is told to stop, and writes the history.

If librdkafka fails to fetch the committed offsets for an assignment, it reports an error and never starts
those partitions, with Kafka alone too. So the readers ask for them by themselves, or subscribe again.
"""

import itertools
import random
import re
import threading
import time
from contextlib import closing, suppress

from confluent_kafka import KafkaException, Producer, TopicPartition

from tests.chaos.harness.history import (
    Acknowledged,
    Assigned,
    Bumped,
    Committed,
    Committing,
    Consumed,
    Failed,
    Name,
    Sent,
    name_in,
    value_of,
)

PATIENCE_SECONDS = 120
_BRISK_SECONDS = 1
# Once librdkafka has dropped its handle of a group's coordinator, `send_offsets_to_transaction` waits until
# some connection opens or closes, whatever its timeout (librdkafka #5511).
_KEEP_CONNECTIONS_CHANGING = {"connections.max.idle.ms": 10_000, "enable.sparse.connections": False}


class Application:
    def __init__(self, load, name):
        self.name = name
        self.stopping = threading.Event()
        self.progress = 0
        self._load = load
        self._note = load.history.append
        self._draw = random.Random(f"{load.seed} {name}")
        self._numbers = itertools.count()

    def _failed(self, error):
        self._note(Failed(self.name, str(error)))

    def _producer(self, settings):
        return Producer(self._load.settings(self.name) | self._load.producer_settings | settings)

    def _send(self, producer, transaction=None):
        record, partition = Name(self.name, next(self._numbers)), self._draw.choice(self._load.partitions)

        def delivered(error, message):
            if error:
                self._failed(error)
            else:
                offset = message.offset()
                self._note(Acknowledged(record, message.partition(), offset if (offset or 0) >= 0 else None))
                self.progress += not transaction

        self._note(Sent(record, partition, transaction))
        producer.produce(self._load.topic, value_of(record), partition=partition, on_delivery=delivered)

    def _records(self, consumer):
        for message in consumer.consume(500, 0.2):
            if message.error():
                self._failed(message.error())
            else:
                yield message


class IdempotentWriter(Application):
    def __init__(self, load, name, codec):
        super().__init__(load, name)
        self._codec = codec

    def run(self):
        settings = {"enable.idempotence": True, "compression.type": self._codec}
        producer = self._producer(settings | {"debug": "eos", "logger": self})
        while not self.stopping.wait(0.1):
            for _ in range(self._draw.randint(1, 7)):
                self._send(producer)
            producer.poll(0)
        assert not producer.flush(PATIENCE_SECONDS), f"{self.name} couldn't deliver its last records"

    def log(self, _level, template, *arguments):
        """As librdkafka's logger. After a new epoch, it sends again what had landed without an answer."""
        if re.search("ERRSEQ|UNKPID|epoch bump", line := template % arguments):
            print(time.strftime("%H:%M:%S"), line)
            self._note(Bumped(self.name))


class Transactional(Application):
    """Takes a new epoch after an error, and after a transaction so slow that a request may have been resent.

    librdkafka keeps one epoch across transactions. So with Kafka alone, too, a late copy of an EndTxn would
    end the next transaction halfway (KIP-890).
    """

    def run(self):
        settings = {"transactional.id": f"{self._load.topic}-{self.name}"} | _KEEP_CONNECTIONS_CHANGING
        while True:
            producer = self._producer(settings)
            try:
                producer.init_transactions(PATIENCE_SECONDS)
                if self.stopping.is_set():
                    return
                self._work(producer)
            except KafkaException as error:
                self._failed(error)
                assert not self.stopping.is_set() or error.args[0].txn_requires_abort(), error
            except SystemError as error:  # confluent-kafka's flush() can lose the exception that ended it
                self._failed(error)
            with suppress(KafkaException):  # a producer that was fenced says so again
                producer.purge()
                producer.poll(0)

    def _is_brisk(self, transact, *arguments):
        started = time.monotonic()
        transact(*arguments)
        return time.monotonic() - started < _BRISK_SECONDS


class TransactionalWriter(Transactional):
    def _work(self, producer):
        while not self.stopping.wait(0.2) and self._is_brisk(self._transact, producer):
            pass

    def _transact(self, producer):
        transaction = Name(self.name, next(self._numbers))
        producer.begin_transaction()
        for _ in range(2):
            for _ in range(self._draw.randint(1, 5)):
                self._send(producer, transaction)
            producer.flush(PATIENCE_SECONDS)
        if self._draw.random() < 0.3:
            producer.abort_transaction(PATIENCE_SECONDS)
        else:
            self._note(Committing(transaction))
            producer.commit_transaction(PATIENCE_SECONDS)
            self._note(Committed(transaction))
            self.progress += 1


class Copier(Transactional):
    """Copies the topic exactly once: its offsets are committed in its transactions."""

    def __init__(self, load, name, target):
        super().__init__(load, name)
        self.reached, self._target = {}, target

    def _work(self, producer):
        with closing(self._load.consumer(self.name, self.name)) as consumer:
            places = [TopicPartition(self._load.topic, each) for each in self._load.partitions]
            stored = consumer.committed(places, PATIENCE_SECONDS)
            if any(each.error for each in stored):
                return
            # A commit whose answer was lost may have landed.
            self.reached |= {each.partition: each.offset for each in stored}
            consumer.assign(
                [TopicPartition(each.topic, each.partition, max(each.offset, 0)) for each in stored]
            )
            while not self.stopping.is_set():
                messages = list(self._records(consumer))
                if messages and not self._is_brisk(self._transact, producer, consumer, messages):
                    return

    def _transact(self, producer, consumer, messages):
        producer.begin_transaction()
        for message in messages:
            producer.produce(self._target, message.value(), partition=message.partition())
        reached = {message.partition(): message.offset() + 1 for message in messages}
        offsets = [TopicPartition(self._load.topic, *each) for each in reached.items()]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), PATIENCE_SECONDS)
        producer.commit_transaction(PATIENCE_SECONDS)
        self.reached |= reached
        self.progress += 1


class Member(Application):
    def __init__(self, load, name):
        super().__init__(load, name)
        self.reached = {}

    def run(self):
        settings = {"enable.auto.commit": True, "auto.commit.interval.ms": 500, "on_commit": self._committed}
        with closing(self._load.consumer(self.name, "group", settings)) as consumer:
            self._subscribe(consumer)
            while not self.stopping.is_set():
                message = consumer.poll(0.2)
                if message is not None and message.error():
                    self._failed(message.error())
                    consumer.unsubscribe()
                    self._subscribe(consumer)
                elif message is not None:
                    self._take(message)

    def _subscribe(self, consumer):
        consumer.subscribe([self._load.topic], on_assign=lambda *_: self._note(Assigned(self.name)))

    def _take(self, message):
        partition, offset = message.partition(), message.offset()
        self._note(Consumed(self.name, name_in(message.value()), partition, offset))
        self.reached[partition] = max(self.reached.get(partition, 0), offset + 1)
        self.progress += 1

    def _committed(self, error, partitions):
        for each in {error, *(partition.error for partition in partitions)} - {None}:
            if each.name() != "_NO_OFFSET":
                self._failed(each)
