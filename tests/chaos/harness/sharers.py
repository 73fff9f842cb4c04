"""Members of a group with `group.protocol=consumer`, which together copy the topic exactly once."""

from contextlib import closing

from tests.chaos.harness.clients import PATIENCE_SECONDS, Copier

_MOST_RECORDS = 500


class Sharer(Copier):
    def _work(self, producer):
        taken = []

        def let_go(_consumer, partitions):
            gone = {each.partition for each in partitions}
            taken[:] = [each for each in taken if each.partition() not in gone]

        with closing(self._load.consumer(self.name, "sharers", {"group.protocol": "consumer"})) as consumer:
            consumer.subscribe([self._load.topic], on_revoke=let_go, on_lost=let_go)
            while not self.stopping.is_set():
                while (
                    len(taken) < _MOST_RECORDS and (message := consumer.poll(0 if taken else 0.5)) is not None
                ):
                    if message.error():
                        return self._failed(message.error())
                    taken.append(message)
                if not taken and (
                    held := consumer.assignment()
                ):  # a commit without an answer may have landed
                    self.reached |= {
                        each.partition: each.offset for each in consumer.committed(held, PATIENCE_SECONDS)
                    }
                if taken and not self._is_brisk(self._transact, producer, consumer, taken):
                    break
                taken.clear()
                self.stopping.wait(0.2)
        return None
