"""The batches of one Produce request that are for remapped topics, from their validation to their outcome."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from kremap.log.judge import Write
from kremap.mapping import VirtualPartition
from kremap.storage.lanes import LaneLog
from kremap.wire.batch import TRANSACTIONAL
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.primitives import Buffer
from kremap.wire.produce import FIRST_WITH_IMPLICIT_TRANSACTIONS, Outcome
from kremap.wire.validation import Limits, validate


class Topic(Protocol):
    """What the write path needs of a virtual topic."""

    name: str
    physical_max_bytes: int
    homes: dict[int, LaneLog]

    @property
    def is_current(self) -> bool: ...

    def log_of(self, lane: int) -> LaneLog | None: ...

    def limits(self, produce_version: int) -> Limits: ...

    def retire(self) -> None: ...

    async def read_settings(self) -> None: ...


class Submission:
    def __init__(self, deadline: float, version: int, transactional_id: str | None, now_ms: int) -> None:
        self.deadline = deadline
        self.version = version
        # The request's version selects the transaction protocol.
        self.transaction = None if transactional_id is None else (transactional_id, version)
        self.writes: list[tuple[Topic, LaneLog, Write]] = []
        self.unsettled: dict[Write, Outcome] = {}
        self.throttle_ms = 0
        self._now_ms = now_ms

    def admit(self, topic: Topic, rows: Iterable[tuple[int, Sequence[Buffer]]]) -> list[Outcome]:
        """Validates a topic's batches. The outcomes of the valid ones are filled in as they are settled."""
        name, limits, homes, outcomes = topic.name, topic.limits(self.version), topic.homes, []
        # Of two batches for one partition, a broker takes the last.
        for index, records in dict(rows).items():
            outcome, log = Outcome(index), homes.get(index) or topic.log_of(index)
            outcomes.append(outcome)
            if log is None:
                outcome.error = ErrorCode.unknown_topic_or_partition
                continue
            try:
                batch, header = validate(records[0] if records else b"", limits)
            except KafkaError as error:
                outcome.error, outcome.message = error.code, error.message
                continue
            write = Write(name, VirtualPartition(index), batch, header, self._now_ms)
            if self.version >= FIRST_WITH_IMPLICIT_TRANSACTIONS and header.attributes & TRANSACTIONAL:
                write.starts_at_zero = True
            self.writes.append((topic, log, write))
            self.unsettled[write] = outcome
        return outcomes
