"""What a Fetch hands to a log: a cursor for each lane, and the result that the logs fill."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from kremap.log.portion import Portion
from kremap.mapping import VirtualPartition
from kremap.wire.fetch import Fetched, FetchPartition
from kremap.wire.hints import Leader


class Cursor:
    """A client's position in one partition."""

    def __init__(self, wanted: FetchPartition) -> None:
        self.wanted = wanted
        self.lane = VirtualPartition(wanted.partition)  # of the log, which in a pool is another number
        self.expected = wanted.offset  # the offset that the client will likely ask for next

    def wake(self) -> None:
        raise NotImplementedError


AnyCursor = TypeVar("AnyCursor", bound=Cursor)


@dataclass
class Traffic:
    records: int = 0
    bytes: int = 0

    def count(self, records: int, size: int) -> None:
        self.records += records
        self.bytes += size


def retire(traffic: defaultdict[VirtualPartition, Traffic], lanes: Iterable[VirtualPartition]) -> None:
    """What closed lanes have had counts on under the lane -1, so that no total falls."""
    for gone in [traffic.pop(lane) for lane in lanes if lane in traffic]:
        kept = traffic[VirtualPartition(-1)]
        kept.records, kept.bytes = kept.records + gone.records, kept.bytes + gone.bytes


class FetchResult:
    """Takes no further physical partition once it has `enough_bytes`, and no batch past `max_bytes`."""

    def __init__(self, committed: bool, enough_bytes: int, max_bytes: int) -> None:
        self.client_id: str | None = None  # that pays for what must be read from a broker
        self.throttle_ms = 0  # for which that can't be read
        self.committed = committed
        self.enough_bytes = enough_bytes
        self.max_bytes = max_bytes
        # `Any` stands for the caller's own kind of cursor: a compiled class can't be generic.
        self.answers: dict[Any, Fetched] = {}
        self.size = 0
        # What Kafka holds against `min_bytes`: a lane with more than its limit counts as that limit.
        self.available = 0
        self.has_errors = False
        self.is_replay = False  # a lane has more than the cache holds
        self.cache_hits = 0
        # The first lane that has records and got none: they didn't fit, or might have been too large.
        self.crowded_out: Any = None
        self.passed_over: Any = None
        self.caught_up: list[Any] = []  # those that have nothing to read
        self.served: list[tuple[Any, Traffic, Portion]] = []  # counted once the response goes out

    def is_full(self) -> bool:
        return self.size > 0 and self.size >= self.enough_bytes

    def fail(self, cursor: Cursor, error: int, leader: Leader | None = None) -> None:
        self.answers[cursor] = Fetched(cursor.wanted.partition, error, leader=leader)
        self.has_errors = True
