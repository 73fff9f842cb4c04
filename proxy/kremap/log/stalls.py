"""The batches that got a retriable error on one connection, and have not come back.

Those behind them in their lane get the same error. If they landed, librdkafka would take that as proof of
the earlier batch. If they got a sequence error, it would bump its epoch and double records.
"""

from typing import NamedTuple

from kremap.log.producers import sequence_after
from kremap.wire.batch import Header
from kremap.wire.errors import is_retriable
from kremap.wire.primitives import TopicKey

MAX_LANES = 20_000


class _Stall(NamedTuple):
    """A run of batches, by the base sequences of its ends. Errors needn't be noted in their order."""

    epoch: int
    first: int
    last: int
    error: int


class Stalls:
    def __init__(self) -> None:
        self.lanes: dict[tuple[TopicKey, int, int], _Stall] = {}  # by topic, lane and producer; oldest first

    def error_for(self, topic: TopicKey, lane: int, batch: Header) -> int:
        stall = self.lanes.get((topic, lane, batch.producer_id))
        if stall and stall.epoch == batch.producer_epoch and _follows(batch.base_sequence, stall.first):
            return stall.error
        return 0

    def has_come_back(self, topic: TopicKey, lane: int, batch: Header) -> bool:
        """Whether this is the first batch that its lane owes."""
        stall = self.lanes.get((topic, lane, batch.producer_id))
        return stall is not None and (stall.epoch, stall.first) == (batch.producer_epoch, batch.base_sequence)

    def note(self, topic: TopicKey, lane: int, batch: Header, error: int) -> None:
        """A batch has been answered."""
        key = topic, lane, batch.producer_id
        if batch.producer_id >= 0 and (stall := _after(self.lanes.pop(key, None), batch, error)):
            self.lanes[key] = stall
            if len(self.lanes) > MAX_LANES:
                del self.lanes[next(iter(self.lanes))]

    def rename(self, old: TopicKey, new: TopicKey) -> None:
        self.lanes = {
            (new if topic == old else topic, lane, producer): stall
            for (topic, lane, producer), stall in self.lanes.items()
        }


def _after(stall: _Stall | None, batch: Header, error: int) -> _Stall | None:
    epoch, sequence = batch.producer_epoch, batch.base_sequence
    if stall is None or stall.epoch < epoch:
        return _Stall(epoch, sequence, sequence, error) if is_retriable(error) else None
    if stall.epoch > epoch:
        return stall
    if is_retriable(error):
        if _follows(sequence, stall.first):
            return stall._replace(last=sequence) if _follows(sequence, stall.last) else stall
        return stall._replace(first=sequence, error=error)
    if error:  # the client won't send it again
        return None if sequence == stall.first else stall
    expected = sequence_after(sequence, batch.record_count)
    if _follows(expected, stall.last):
        return None
    return stall._replace(first=expected) if _follows(expected, stall.first) else stall


def _follows(sequence: int, earlier: int) -> bool:
    return 0 < (sequence - earlier) % 2**31 < 2**30
