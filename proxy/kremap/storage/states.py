"""The life of a physical partition on a replica."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from kremap.log.events import Halt
from kremap.wire.errors import ErrorCode, KafkaError

State = Literal["unused", "loading", "following", "halted", "closed"]

# Where each state can lead. A halted log is still being loaded: its loader tries again and again.
NEXT: dict[State, tuple[State, ...]] = {
    "unused": ("loading", "closed"),
    "loading": ("following", "halted", "closed"),
    "following": ("loading", "unused", "closed"),
    "halted": ("following", "halted", "loading", "closed"),
    "closed": (),
}


@contextmanager
def halt_as_error() -> Iterator[None]:
    try:
        yield
    except Halt as halt:
        raise KafkaError(ErrorCode.kafka_storage_error, str(halt)) from None
