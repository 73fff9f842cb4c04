"""Writers of a compacted topic. It is judged by each key's last value, and its acknowledged offset."""

from contextlib import closing

from confluent_kafka import TopicPartition

from tests.chaos.harness.clients import PATIENCE_SECONDS, Application

PARTITIONS = range(6)


class TableWriter(Application):
    def __init__(self, load, name, codec):
        super().__init__(load, name)
        self.last = {}  # by partition and key: the offset and the value
        self._codec = codec

    def run(self):
        producer = self._producer({"enable.idempotence": True, "compression.type": self._codec})
        while not self.stopping.wait(0.1):
            for _ in range(self._draw.randint(1, 7)):
                number, key = next(self._numbers), f"{self.name} {self._draw.randrange(20)}"
                value = None if number % 5 == 4 else b"%d" % number
                producer.produce(
                    self._load.table, value, key, self._draw.choice(PARTITIONS), on_delivery=self._delivered
                )
            producer.poll(0)
        assert not producer.flush(PATIENCE_SECONDS), f"{self.name} couldn't deliver its last records"

    def _delivered(self, error, message):
        assert not error, error
        place = message.partition(), message.key()
        assert message.offset() > self.last.get(place, (-1,))[0], f"{place} was acknowledged out of order"
        self.last[place] = message.offset(), message.value()
        self.progress += 1


class TableReader(Application):
    """It follows the topic all along, as a standby does."""

    def __init__(self, load, name):
        super().__init__(load, name)
        self.last = {}

    def run(self):
        with closing(self._load.consumer(self.name, self.name, {"auto.offset.reset": "error"})) as consumer:
            consumer.assign([TopicPartition(self._load.table, each, 0) for each in PARTITIONS])
            while not self.stopping.is_set():
                for message in self._records(consumer):
                    self.last[message.partition(), message.key()] = message.offset(), message.value()
                    self.progress += 1


def live(last):
    return {place: its for place, its in last.items() if its[1] is not None}
