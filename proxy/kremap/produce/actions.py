"""What the produce machine asks its driver to do. Each names the machine's method that takes the result."""

from typing import NamedTuple

from kremap.log.judge import Write
from kremap.produce.queue import Queue


class RunBarriers(NamedTuple):
    """`barriers_ran`"""

    queues: list[Queue]
    waiting: list[Write]  # all that the queues held before the barriers began


class CheckPermission(NamedTuple):
    """`permission_checked`: may the client write to the queue's topic?"""

    queue: Queue


class DescribeProducer(NamedTuple):
    """`producer_described`"""

    queue: Queue
    producer_id: int


class BackOff(NamedTuple):
    """`resumed`"""

    queue: Queue


class ReadSettings(NamedTuple):
    """`resumed`"""

    queue: Queue


class Send(NamedTuple):
    """`answered`: one Produce, with each queue's batch. A request has one transaction at most."""

    queues: list[Queue]
    transaction: tuple[str, int] | None
    deadline: float


class AwaitPosition(NamedTuple):
    """`position_missed`, or nothing if the ledger gets there."""

    queue: Queue
    position: int
    deadline: float


Action = RunBarriers | CheckPermission | DescribeProducer | BackOff | ReadSettings | Send | AwaitPosition
