"""Many idempotent producers that write little, as a fleet of small services would."""

from confluent_kafka import Producer

from tests.chaos.harness.clients import PATIENCE_SECONDS, Application

_ROUND_SECONDS = 2  # at the least, in which each writes one record
_SECONDS_PER_WAITING = 0.005


class Crowd(Application):
    """They share a thread, and keep librdkafka's timeouts, or their retries would fill two cores."""

    def __init__(self, load, size):
        super().__init__(load, "crowd")
        self.writers = [Application(load, f"crowd-{index}") for index in range(size)]

    def run(self):
        producers, waiting = {}, set()
        while not self.stopping.is_set():
            for writer in self.writers:
                if writer not in producers:
                    producers[writer] = Producer(self._load.login(writer.name) | {"enable.idempotence": True})
                writer._send(producers[writer])
                waiting.add(producers[writer])
                for producer in list(waiting):
                    producer.poll(0)
                    if not len(producer):
                        waiting.remove(producer)
                # The more of them wait, the slower they write, so that a busy machine can keep up.
                if self.stopping.wait(
                    _ROUND_SECONDS / len(self.writers) + _SECONDS_PER_WAITING * len(waiting)
                ):
                    break
            self.progress = min(writer.progress for writer in self.writers)
        for writer, producer in producers.items():
            assert not producer.flush(PATIENCE_SECONDS), f"{writer.name} couldn't deliver its last records"
