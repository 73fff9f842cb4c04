"""All the applications together, on two new topics, and the history that they write."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from confluent_kafka import Consumer

from tests.chaos.harness import accounts, audit, table
from tests.chaos.harness.clients import (
    PATIENCE_SECONDS,
    Copier,
    IdempotentWriter,
    Member,
    TransactionalWriter,
)
from tests.chaos.harness.crowd import Crowd
from tests.chaos.harness.history import Audited, Copied, Failed, Shared, only
from tests.chaos.harness.newcomer import Newcomer
from tests.chaos.harness.prober import Prober
from tests.chaos.harness.sharers import Sharer
from tests.chaos.harness.site import PHYSICAL_PARTITIONS
from tests.chaos.harness.table import TableReader, TableWriter
from tests.support.proxies import unique
from tests.support.waiting import eventually


class Load:
    """Impatient clients give up on a request after three seconds, and send it again on a new connection."""

    def __init__(self, site, *, seed, impatient, ratio=5, crowd=0, pooled=("copy",)):
        """The `crowd` is so many more idempotent producers, each with a record every few seconds.

        `pooled` says which of the `topic` and its `copy` start in the pool.
        """
        self.partitions = range(ratio * PHYSICAL_PARTITIONS)
        self.history = []
        self.seed = seed
        self.bootstrap, self.port = site.balancer.bootstrap, site.balancer.port
        self.topic, self.copy = (
            unique("chaos-pooled" if each in pooled else f"chaos-x{ratio}") for each in ("topic", "copy")
        )
        self.producer_settings = {"request.timeout.ms": 2500} if impatient else {}
        self._common_settings = {"socket.timeout.ms": 3000} if impatient else {}
        self._member_settings = (
            {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000} if impatient else {}
        )
        self._replicas = site.replicas
        crowds = [Crowd(self, crowd)] if crowd else []
        steady = [IdempotentWriter(self, "plain", "none"), IdempotentWriter(self, "compressing", "lz4")]
        self.idempotent_writers = [*steady, *(writer for each in crowds for writer in each.writers)]
        self.table = unique("chaos-pooled")
        self._table_writers = [TableWriter(self, "setter", "none"), TableWriter(self, "zipper", "zstd")]
        self._standby = TableReader(self, "standby")
        self._writers = [
            *steady,
            *self._table_writers,
            *crowds,
            Newcomer(self, accounts.NEWCOMER),
            TransactionalWriter(self, "transactional"),
            Prober(self, "prober"),
        ]
        self._members = [Member(self, "first"), Member(self, "second")]
        self._copier = Copier(self, "copier", self.copy)
        self.shared_copy = unique("chaos-pooled")
        self._sharers = [Sharer(self, name, self.shared_copy) for name in ("left", "right")]
        self._applications = [*self._writers, *self._members, self._copier, *self._sharers, self._standby]

    def __enter__(self):
        with accounts.LoggedIn(self.bootstrap) as client:
            for topic in (self.topic, self.copy, self.shared_copy):
                client.create(topic, len(self.partitions))
            client.create(self.table, len(table.PARTITIONS), {"cleanup.policy": "compact"})
            # Without offsets, librdkafka would ask for each partition's earliest in turn, between its polls.
            for group in ("group", "sharers"):
                eventually(partial(self._commit_zeros, client, f"{self.topic}-{group}"))
        self._threads = ThreadPoolExecutor(len(self._applications))
        self._running = {each: self._threads.submit(each.run) for each in self._applications}
        return self

    def __exit__(self, *_):
        for application in self._applications:
            application.stopping.set()
        self._threads.shutdown()

    def _commit_zeros(self, client, group):
        with client.coordinator(group) as coordinator:
            return not any(coordinator.commit(group, self.topic, dict.fromkeys(self.partitions, 0)).values())

    def settings(self, name):
        return self.login(name) | self._common_settings | {"reconnect.backoff.max.ms": 500}

    def login(self, name):
        return {
            "bootstrap.servers": self.bootstrap,
            "client.id": name,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": accounts.APPLICATION,
            "sasl.password": accounts.password_of(accounts.APPLICATION),
            "logger": logging.getLogger("librdkafka"),
        }

    def consumer(self, name, group, settings=None):
        reading = {
            "group.id": f"{self.topic}-{group}",
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "check.crcs": True,
        }
        timing = (
            {} if "group.protocol" in (settings or {}) else self._member_settings
        )  # else the broker has it
        return Consumer(self.settings(name) | timing | reading | (settings or {}))

    def await_progress(self):
        """Until every application has got something done since this call."""
        before = {each: each.progress for each in self._applications}
        self._await_none(lambda: [each.name for each, count in before.items() if each.progress == count])

    def finish(self):
        """Stops the writers, lets the readers catch up, and adds the last reads to the history."""
        self._stop(self._writers)
        audited = [Audited(*read) for read in self._read_all(self.topic)]
        ends = {read.partition: read.offset + 1 for read in audited}

        def behind(readers):
            return [
                (readers[0].name, partition, end)
                for partition, end in ends.items()
                if all(reader.reached.get(partition, 0) < end for reader in readers)
            ]

        self._await_none(lambda: behind(self._members) + behind([self._copier]) + behind(self._sharers))
        self._stop([*self._members, self._copier, *self._sharers])
        self._restore_table()
        self.history += audited
        self.history += [Copied(record, partition) for record, partition, _ in self._read_all(self.copy)]
        self.history += [
            Shared(record, partition) for record, partition, _ in self._read_all(self.shared_copy)
        ]
        for replica in self._replicas:
            for partition in self.partitions:
                self.history += audit.read_stored(replica, self.topic, partition)
        return self.history

    def _restore_table(self):
        """The standby, and a reader from the start, must both come to what was acknowledged."""
        expected = table.live(
            {place: its for each in self._table_writers for place, its in each.last.items()}
        )
        readers = self._standby, TableReader(self, "restorer")
        self._running[readers[1]] = self._threads.submit(readers[1].run)
        self._applications.append(readers[1])
        self._await_none(lambda: [each.name for each in readers if table.live(dict(each.last)) != expected])
        self._stop(readers)

    def _read_all(self, topic):
        for partition in self.partitions:
            audit.await_stable(self._replicas[0], topic, partition)
        consumer = self.consumer("auditor", "auditor", {"enable.partition.eof": True})
        return audit.read_committed(consumer, topic, self.partitions)

    def _stop(self, applications):
        for application in applications:
            application.stopping.set()
        for application in applications:
            self._running[application].result()

    def _await_none(self, laggards):
        def are_gone():
            for running in self._running.values():
                if running.done():
                    running.result()
            return not laggards()

        try:
            eventually(are_gone, PATIENCE_SECONDS)
        except AssertionError as error:
            error.add_note(f"waiting for {laggards()}")
            error.add_note(f"the last errors: {list(only(self.history, Failed))[-30:]}")
            for replica in self._replicas:
                error.add_note(f"the end of a replica's log:\n{replica.log[-4000:]}")
            raise
