"""The options of Spark's own Kafka source, checked. Spark hands their names over in lower case."""

import difflib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeVar

from kremap.config import ConfigError
from kremap.config.patterns import Pattern
from kremap.config.rules import is_topic_name
from kremap.upstream.requests import EARLIEST, LATEST
from kremap_pipeline.access import Access
from kremap_pipeline.source.connection import CONNECTION_OPTIONS, access_of

T = TypeVar("T")

# A topic and one of its partitions, as clients see them.
Slot = tuple[str, int]

_SELECTORS = ("subscribe", "subscribePattern", "assign")
_BOUNDS = ("Timestamp", "OffsetsByTimestamp", "Offsets")  # the first that is given wins
_SUPPORTED = (
    *_SELECTORS,
    *(side + kind for side in ("starting", "ending") for kind in _BOUNDS),
    *CONNECTION_OPTIONS,
    "startingOffsetsByTimestampStrategy",
    "includeHeaders",
    "failOnDataLoss",
    "maxOffsetsPerTrigger",
    "minPartitions",
    "maxRecordsPerPartition",
    "kafka.isolation.level",
)
# These tune a Java consumer, and have no bearing on which rows are read.
_IGNORED = re.compile(
    r"groupidprefix|kafkaconsumer\..*|fetchoffset\..*"
    r"|kafka\.(group|client|fetch|max|session|heartbeat|metadata|reconnect|retry|receive|send|default)\..*"
)


class Bound(NamedTuple):
    """Where a read starts or ends: one number for all partitions, or one for each."""

    option: str
    kind: Literal["offset", "time"]
    numbers: int | dict[Slot, int]


@dataclass(frozen=True, kw_only=True)
class Options:
    access: Access
    topics: dict[str, list[int] | None]  # with the partitions, if they were assigned
    pattern: Pattern | None
    start: Bound
    end: Bound
    starts_late: bool  # a partition with no record at the starting time starts at its end
    committed: bool
    with_headers: bool
    fails_on_loss: bool
    offsets_per_trigger: int | None
    min_tasks: int | None
    offsets_per_task: int | None

    @classmethod
    def parse(cls, options: Mapping[str, str], *, streaming: bool) -> Self:
        """Raises `ConfigError`."""
        given = _Given(options)
        if sum(given.has(name) for name in _SELECTORS) != 1:
            raise ConfigError("give exactly one of the options subscribe, subscribePattern and assign")
        start = _bound(given, "starting", LATEST if streaming else EARLIEST)
        end = _bound(given, "ending", LATEST)
        if streaming and given.has(end.option):
            raise ConfigError(f"option {end.option}: a stream has no end")
        if not streaming:
            _refuse(start, LATEST, "a batch can't start at the latest offset")
            _refuse(end, EARLIEST, "a batch can't end at the earliest offset")
        return cls(
            topics=given.get("subscribe", _subscription) or given.get("assign", _assignment) or {},
            pattern=given.get("subscribePattern", _pattern),
            start=start,
            end=end,
            starts_late=given.choice("startingOffsetsByTimestampStrategy", "error", "latest") == "latest",
            committed=given.choice("kafka.isolation.level", "read_uncommitted", "read_committed")
            == "read_committed",
            with_headers=includes_headers(options),
            fails_on_loss=given.choice("failOnDataLoss", "true", "false") == "true",
            offsets_per_trigger=given.get("maxOffsetsPerTrigger", _positive),
            min_tasks=given.get("minPartitions", _positive),
            offsets_per_task=given.get("maxRecordsPerPartition", _positive),
            access=access_of(given.values),
        )


def includes_headers(options: Mapping[str, str]) -> bool:
    return _Given(options).choice("includeHeaders", "false", "true") == "true"


class _Given:
    def __init__(self, options: Mapping[str, str]) -> None:
        self.values = {name.lower(): value for name, value in options.items()}
        known = {name.lower(): name for name in _SUPPORTED}
        for name in self.values:
            if name not in known and not _IGNORED.fullmatch(name):
                nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.92)
                hint = f"; did you mean {known[nearest[0]]}?" if nearest else ""
                raise ConfigError(f'the format "kremap" doesn\'t support the option {name}{hint}')

    def has(self, name: str) -> bool:
        return name.lower() in self.values

    def get(self, name: str, read: Callable[[str], T]) -> T | None:
        try:
            return read(self.values[name.lower()].strip()) if self.has(name) else None
        except ValueError as error:
            raise ConfigError(f"option {name}: {error}") from None

    def choice(self, name: str, default: str, other: str) -> str:
        chosen = self.values.get(name.lower(), default).strip().lower()
        if chosen not in (default, other):
            raise ConfigError(f"option {name}: must be {default} or {other}, not {chosen!r}")
        return chosen


def _bound(given: _Given, side: str, default: int) -> Bound:
    numbers: int | dict[Slot, int] | None
    if (numbers := given.get(f"{side}Timestamp", _time)) is not None:
        return Bound(f"{side}Timestamp", "time", numbers)
    if (numbers := given.get(f"{side}OffsetsByTimestamp", lambda text: _per_slot(text, 0))) is not None:
        return Bound(f"{side}OffsetsByTimestamp", "time", numbers)
    numbers = given.get(f"{side}Offsets", _offsets)
    return Bound(f"{side}Offsets", "offset", default if numbers is None else numbers)


def _refuse(bound: Bound, marker: int, complaint: str) -> None:
    if marker in (bound.numbers.values() if isinstance(bound.numbers, dict) else [bound.numbers]):
        raise ConfigError(f"option {bound.option}: {complaint}")


def _whole(value: Any, lowest: int) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", str(value)) or not lowest <= int(value) < 2**63:
        raise ValueError(f"{value!r} is not a whole number of {lowest} or more")
    return int(value)


def _positive(text: str) -> int:
    return _whole(text, 1)


def _time(text: str) -> int:
    return _whole(text, 0)


def _offsets(text: str) -> int | dict[Slot, int]:
    return {"earliest": EARLIEST, "latest": LATEST}.get(text.lower()) or _per_slot(text, EARLIEST)


def _per_slot(text: str, lowest: int) -> dict[Slot, int]:
    return {
        (topic, _whole(partition, 0)): _whole(number, lowest)
        for topic, numbers in _by_topic(text, dict, '{"orders": {"0": 23, "1": 42}}').items()
        for partition, number in numbers.items()
    }


def _subscription(text: str) -> dict[str, list[int] | None]:
    if not (names := [_topic(name.strip()) for name in text.split(",") if name.strip()]):
        raise ValueError("names no topic")
    return dict.fromkeys(names)


def _assignment(text: str) -> dict[str, list[int] | None]:
    topics = _by_topic(text, list, '{"orders": [0, 1]}')
    return {topic: [_whole(partition, 0) for partition in topics[topic]] for topic in topics}


def _by_topic(text: str, kind: type, example: str) -> dict[str, Any]:
    try:
        topics = json.loads(text)
    except ValueError:
        topics = None
    if (
        not topics
        or not isinstance(topics, dict)
        or not all(isinstance(row, kind) for row in topics.values())
    ):
        raise ValueError(f"{text!r} is not JSON such as {example}")
    return {_topic(name): row for name, row in topics.items()}


def _topic(name: str) -> str:
    if not is_topic_name(name):
        raise ValueError(f"{name!r} is not a name that a topic can have")
    return name


def _pattern(text: str) -> Pattern:
    if not text:
        raise ValueError("is empty")
    try:
        return Pattern(text)
    except ValueError as error:
        raise ValueError(f"is not a valid pattern: {error}") from None
