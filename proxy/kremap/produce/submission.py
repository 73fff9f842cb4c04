"""The batches of one Produce request that are for remapped topics, from their validation to their outcome."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from kremap.log.judge import Write
from kremap.log.registration import Origin
from kremap.mapping import VirtualPartition
from kremap.storage.lanes import LaneLog
from kremap.wire.batch import TRANSACTIONAL, Header
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.intake import pass_usual
from kremap.wire.primitives import Buffer
from kremap.wire.produce import FIRST_WITH_IMPLICIT_TRANSACTIONS, Outcome
from kremap.wire.validation import Limits, TakesLong, validate

# Work is counted in bytes that are checked or inflated. A slice takes a few milliseconds.
_SLICE_BYTES = 4 * 2**20
_BYTES_PER_BATCH = 1024


class Topic(Protocol):
    """What the write path needs of a virtual topic."""

    name: str
    physical_max_bytes: int
    homes: dict[int, LaneLog]
    lanes: Sequence[int]
    origins: Sequence[Origin]

    @property
    def is_current(self) -> bool: ...

    def log_of(self, lane: int) -> LaneLog | None: ...

    def limits(self, produce_version: int) -> Limits: ...

    def retire(self) -> None: ...

    async def read_settings(self) -> None: ...


Unchecked = tuple[Topic, Limits, Outcome, Buffer]


class Submission:
    def __init__(self, deadline: float, version: int, transactional_id: str | None, now_ms: int) -> None:
        self.deadline = deadline
        self.version = version
        # The request's version selects the transaction protocol.
        self.transaction = None if transactional_id is None else (transactional_id, version)
        self.writes: list[tuple[Topic, LaneLog, Write]] = []
        self.unsettled = 0  # of the writes
        self.throttle_ms = 0
        self.unchecked: deque[Unchecked] = deque()  # it must not be submitted while there are any
        self._now_ms = now_ms
        self._allowance = _SLICE_BYTES

    def admit(self, topic: Topic, rows: Iterable[tuple[int, Sequence[Buffer]]]) -> list[Outcome]:
        """Validates a topic's batches. The outcomes of the valid ones are filled in as they are settled.

        It does a slice of that work at most, and leaves the rest in `unchecked`.
        """
        limits, outcomes = topic.limits(self.version), []
        limits.is_quick = True
        last = {index: records[0] if records else b"" for index, records in rows}  # of two, as a broker takes
        headers = pass_usual(list(last.values()), limits, self._allowance - _BYTES_PER_BATCH * len(last))
        for number, (index, data) in enumerate(last.items()):
            outcome, header = Outcome(index), headers[number]
            outcomes.append(outcome)
            if header is not None and (log := topic.homes.get(index) or topic.log_of(index)) is not None:
                self._allowance -= _BYTES_PER_BATCH + len(data)
                self._accept(
                    topic, log, outcome, data if isinstance(data, memoryview) else memoryview(data), header
                )
            elif self._allowance <= 0 or not self._check(topic, limits, outcome, data):
                self.unchecked.append((topic, limits, outcome, data))
        return outcomes

    def check_more(self) -> bool:
        """Does another slice. False if it stopped at a batch that needs `slow_check`."""
        self._allowance = _SLICE_BYTES
        while self.unchecked and self._allowance > 0:
            topic, limits, outcome, data = self.unchecked[0]
            if not self._check(topic, limits, outcome, data):
                return False
            self.unchecked.popleft()
        return True

    def slow_check(self) -> Callable[[], tuple[memoryview, Header]]:
        """The next unchecked batch's validation, which any thread can run. `checked` takes the result."""
        _, limits, _, data = self.unchecked[0]
        return partial(validate, data, replace(limits, is_quick=False))

    def checked(self, result: tuple[memoryview, Header] | KafkaError) -> None:
        topic, _, outcome, _ = self.unchecked.popleft()
        if isinstance(result, KafkaError):
            outcome.error, outcome.message = result.code, result.message
        else:
            log = topic.log_of(outcome.partition)
            assert log is not None
            self._accept(topic, log, outcome, result[0], result[1])

    def _check(self, topic: Topic, limits: Limits, outcome: Outcome, data: Buffer) -> bool:
        self._allowance -= _BYTES_PER_BATCH + len(data)
        log = topic.homes.get(outcome.partition) or topic.log_of(outcome.partition)
        if log is None:
            outcome.error = ErrorCode.unknown_topic_or_partition
            return True
        limits.inflated = 0
        try:
            batch, header = validate(data, limits)
        except KafkaError as error:
            outcome.error, outcome.message = error.code, error.message
        except TakesLong:
            self._allowance = 0
            return False
        else:
            self._accept(topic, log, outcome, batch, header)
        self._allowance -= limits.inflated
        return True

    def _accept(
        self, topic: Topic, log: LaneLog, outcome: Outcome, batch: memoryview, header: Header
    ) -> None:
        lane = VirtualPartition(topic.lanes[outcome.partition])
        write = Write(topic.name, lane, batch, header, outcome, self._now_ms)
        if topic.origins:
            origin = topic.origins[outcome.partition]
            write.shift, write.migrated_to = origin.shift, origin.base
        if self.version >= FIRST_WITH_IMPLICIT_TRANSACTIONS and header.attributes & TRANSACTIONAL:
            write.starts_at_zero = True
        self.writes.append((topic, log, write))
        self.unsettled += 1
