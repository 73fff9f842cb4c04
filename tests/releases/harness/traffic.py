"""Writes and commits of every sort, and what a reader must then find, through whichever release."""

import itertools
from time import time

from tests.pipeline.moves import commit, contents, positions
from tests.support.batches import CODECS, batch
from tests.support.proxies import unique
from tests.support.transactions import Transactional

PARTITIONS = range(4)


class Traffic:
    def __init__(self, connection, prefix):
        self.topic = connection.create(unique(prefix), len(PARTITIONS))
        self._starts = dict.fromkeys(PARTITIONS, 0)
        self._ends = dict.fromkeys(PARTITIONS, 0)
        self._records = {partition: [] for partition in PARTITIONS}
        self._positions = {}
        self._producer, self._sequence = connection.new_producer(), 0
        self._last_batches = {}
        self._numbers = itertools.count(1)
        self._codecs = itertools.cycle(CODECS)

    def write_and_commit(self, connection):
        for protocol, commits in itertools.product((1, 2), (True, False)):
            self.begin(connection, protocol)(connection, commits=commits)
        self.write(connection)
        number, group = next(self._numbers), f"{self.topic}-plain"
        offsets = dict.fromkeys([number % 4, (number + 1) % 4], number)
        commit(connection, group, self.topic, offsets, metadata=f"note {number}")
        self._positions.setdefault(group, {}).update(dict.fromkeys(offsets, (number, f"note {number}")))

    def write(self, connection):
        """A batch to each partition, always by the same idempotent producer."""
        for partition in PARTITIONS:
            values = self._values()
            data = batch(
                values,
                codec=next(self._codecs),
                producer=self._producer,
                sequence=self._sequence,
                times=[int(time() * 1000)] * len(values),
            )
            offset = connection.write(self.topic, partition, data)
            self._records[partition] += self._place(partition, offset, values)
            self._last_batches[partition] = data, offset
        self._sequence += len(values)

    def begin(self, connection, protocol):
        """Opens a transaction with records and offsets. Returns a function that writes more, and ends it."""
        writer = Transactional(lambda: connection, unique("writer"), protocol=protocol)
        group, pending = f"{self.topic}-transactional", []

        def write(*partitions):
            for partition in partitions:
                values = self._values()
                offset = writer.write(self.topic, partition, *values)
                pending.append((partition, self._place(partition, offset, values)))

        def end(other_connection, *, commits):
            writer.connect = lambda: other_connection
            write(0, 2)
            assert not writer.end(commit=commits)
            if commits:
                for partition, records in pending:
                    self._records[partition] += records
                self._positions.setdefault(group, {}).update({at: (offsets[at], "") for at in offsets})

        write(0, 1)
        number = next(self._numbers)
        offsets = {number % 4: number}
        connection.coordinator(group).close()
        assert not any(writer.commit_offsets(group, self.topic, offsets).values())
        return end

    def expire(self, direct):
        """Deletes all records on the broker, as retention would."""
        physical = {row.partition_index: -1 for row in direct.topic(self.topic).partitions}
        assert not any(row.error_code for row in direct.delete_records(self.topic, physical).values())
        self._starts = dict(self._ends)
        self._records = {partition: [] for partition in PARTITIONS}

    def assert_served(self, connection):
        for partition, (data, offset) in self._last_batches.items():
            assert connection.write(self.topic, partition, data) == offset, "a resend must be a duplicate"
        for partition, (start, end, records) in contents(connection, self.topic).items():
            assert (start, end) == (self._starts[partition], self._ends[partition])
            assert [(each.offset, each.value) for each in records] == sorted(self._records[partition])
        assert {
            group: positions(connection, group, self.topic) for group in self._positions
        } == self._positions

    def _values(self):
        return [b"record %d " % next(self._numbers) * 10 for _ in range(3)]

    def _place(self, partition, offset, values):
        """Only in a real topic do transaction markers take offsets."""
        unused = offset - self._ends[partition]
        assert unused in ((0, 1) if self.topic.startswith("real") else (0,))
        self._ends[partition] = offset + len(values)
        return list(enumerate(values, offset))
