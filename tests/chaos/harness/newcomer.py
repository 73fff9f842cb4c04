"""A user with no rights, and after the cut-over with Write on the topic's name but none on its copy."""

import time
from contextlib import suppress

from kremap.demo.local import LOOPBACK
from tests.chaos.harness.accounts import NEWCOMER, LoggedIn
from tests.chaos.harness.clients import Application
from tests.chaos.harness.history import Acknowledged, Leaked, Name, Sent, value_of
from tests.support.batches import batch


class Newcomer(Application):
    """Its writes may be refused. None may be acknowledged and lost, and no other client may suffer.

    It tries each broker in turn, since Metadata may tell it of no leader.
    """

    def run(self):
        while not self.stopping.wait(0.3):
            address = f"{LOOPBACK}:{self._load.port + self._draw.randint(1, 3)}"
            with suppress(OSError), LoggedIn(address, NEWCOMER) as connection:
                self._try(connection, self._load.topic, self._draw.choice(self._load.partitions))
                self.progress += 1

    def _try(self, connection, topic, partition):
        connection.metadata(topic)
        if any(row.records for row in connection.fetch(topic, {partition: 0}).values()):
            self._note(Leaked(self.name, partition))
        # A write that got no answer may land after the next, so each counts as another writer's.
        record = Name(f"{self.name}-{next(self._numbers)}", 0)
        self._note(Sent(record, partition))
        data = batch([value_of(record)], times=[int(time.time() * 1000)])
        row = connection.produce(topic, {partition: data}, timeout_ms=2500)[partition]
        if not row.error_code:
            self._note(Acknowledged(record, partition, row.base_offset))
