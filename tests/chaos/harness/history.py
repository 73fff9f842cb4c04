"""What clients did and saw. A history is a list of these events, in the order in which they happened."""

from typing import NamedTuple


class Name(NamedTuple):
    """A record. Each writer counts its records up, and never sends one twice."""

    writer: str
    number: int


class Sent(NamedTuple):
    record: Name
    partition: int
    transaction: Name | None = None


class Acknowledged(NamedTuple):
    record: Name
    partition: int
    offset: int | None  # librdkafka has none for a batch whose success it inferred from a later one


class Bumped(NamedTuple):
    """An idempotent writer has taken a new epoch, or was given a reason to."""

    writer: str


class Committing(NamedTuple):
    """From here on the transaction's records may be seen. Without this event it is aborted."""

    transaction: Name


class Committed(NamedTuple):
    transaction: Name


class Assigned(NamedTuple):
    """A member of the group starts again, from the group's offsets."""

    member: str


class Consumed(NamedTuple):
    """A member of the group read a record, with `read_committed`."""

    member: str
    record: Name
    partition: int
    offset: int


class Audited(NamedTuple):
    """The last read of the whole topic, with `read_committed`."""

    record: Name
    partition: int
    offset: int


class Stored(NamedTuple):
    """The last read of the whole topic through one replica, with `read_uncommitted`."""

    replica: str
    record: Name
    partition: int
    offset: int


class Copied(NamedTuple):
    """The last read of the topic that an exactly-once job copies to."""

    record: Name
    partition: int


class EndAsked(NamedTuple):
    partition: int


class EndSeen(NamedTuple):
    partition: int
    offset: int


class OffsetOffered(NamedTuple):
    """A commit was sent. Each is higher than the one before."""

    partition: int
    offset: int


class OffsetAccepted(NamedTuple):
    partition: int
    offset: int


class OffsetSeen(NamedTuple):
    partition: int
    offset: int


class Migrated(NamedTuple):
    """The topic was cut over to a copy, which leaves the offsets of aborted records unused."""


class Admitted(NamedTuple):
    """From here on a user that had no rights may write."""

    user: str


class Leaked(NamedTuple):
    """A user that may not read was given records."""

    user: str
    partition: int


class Failed(NamedTuple):
    """An error that a client handed to its application."""

    client: str
    error: str


def only(history, *kinds):
    return [event for event in history if isinstance(event, kinds)]


def value_of(record):
    """A few hundred bytes that follow from the name."""
    return f"{record.writer} {record.number} ".encode() * (10 + record.number % 50)


def name_in(value):
    """A value that was altered gets a name that nobody sent."""
    writer, number, *_ = [*value.decode(errors="replace").split(" "), ""]
    if number.isdecimal() and value == value_of(record := Name(writer, int(number))):
        return record
    return Name(repr(value), -1)


class Shared(NamedTuple):
    """As `Copied`, but by the members of a group with `group.protocol=consumer`."""

    record: Name
    partition: int
