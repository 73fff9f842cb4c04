"""Asks for ends and commits offsets, each time on a new connection, and so through any replica."""

import itertools
from contextlib import suppress

from kremap.wire.api import Api
from tests.chaos.harness.accounts import LoggedIn
from tests.chaos.harness.clients import Application
from tests.chaos.harness.history import EndAsked, EndSeen, OffsetAccepted, OffsetOffered, OffsetSeen
from tests.support.raw import LATEST


class Prober(Application):
    """It never resends, so the history knows exactly which commits have an unclear outcome."""

    def run(self):
        self._group = f"{self._load.topic}-{self.name}"
        for probe in itertools.cycle([self._ask_for_end, self._commit, self._ask_for_commit]):
            if self.stopping.wait(0.1):
                return
            # A LookupError is a partition that has no leader just now.
            with suppress(OSError, LookupError), LoggedIn(self._load.bootstrap) as bootstrap:
                probe(bootstrap, self._draw.choice(self._load.partitions))

    def _ask_for_end(self, bootstrap, partition):
        with bootstrap.leader(self._load.topic, partition) as leader:
            self._note(EndAsked(partition))
            row = leader.list_offsets(self._load.topic, {partition: LATEST})[partition]
        if not row.error_code:
            self._note(EndSeen(partition, row.offset))

    def _commit(self, bootstrap, partition):
        with bootstrap.coordinator(self._group) as coordinator:
            offset = next(self._numbers)
            self._note(OffsetOffered(partition, offset))
            if not coordinator.commit(self._group, self._load.topic, {partition: offset})[partition]:
                self._note(OffsetAccepted(partition, offset))

    def _ask_for_commit(self, bootstrap, _):
        topics = [{"name": self._load.topic, "partition_indexes": list(self._load.partitions)}]
        with bootstrap.coordinator(self._group) as coordinator:
            answer = coordinator.call(Api.OFFSET_FETCH, 7, group_id=self._group, topics=topics)
        if not answer.error_code:
            for row in answer.topics[0].partitions:
                if not row.error_code:
                    self._note(OffsetSeen(row.partition_index, row.committed_offset))
            self.progress += 1
