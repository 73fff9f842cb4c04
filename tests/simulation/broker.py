"""One physical partition with Kafka's checks of producers. tests/proxy/ shows that a real one does so."""

from collections import deque
from dataclasses import dataclass, field

from kremap.wire.batch import read_header
from kremap.wire.errors import ErrorCode
from kremap.wire.produce import Outcome
from tests.support.logs import SCOPE, Log


@dataclass
class _Known:
    epoch: int
    next_sequence: int = 0
    recent: deque = field(default_factory=lambda: deque(maxlen=5))


class Broker:
    def __init__(self):
        self.log, self._producers = Log(), {}

    def produce(self, batch):
        stamp, known = batch.stamp, self._producers.get(batch.stamp.producer_id)
        encoded = b"".join(batch.encode())
        span = stamp.sequence, stamp.sequence + read_header(encoded).record_count
        if known and stamp.epoch < known.epoch:
            return Outcome(SCOPE.partition, ErrorCode.invalid_producer_epoch)
        if known and stamp.epoch == known.epoch:
            if repeated := [offset for seen, offset in known.recent if seen == span]:
                return Outcome(SCOPE.partition, 0, repeated[0])  # whatever it holds
        elif not (known and stamp.sequence):
            known = self._producers[stamp.producer_id] = _Known(stamp.epoch, stamp.sequence)
        if (stamp.epoch, stamp.sequence) != (known.epoch, known.next_sequence):
            return Outcome(SCOPE.partition, ErrorCode.out_of_order_sequence_number)
        known.next_sequence = span[1]
        known.recent.append((span, offset := self.log.store(encoded)))
        return Outcome(SCOPE.partition, 0, offset)

    def end_transaction(self, producer_id, next_epoch, *, commit):
        """As under the second transaction protocol, the marker raises the epoch."""
        self._producers[producer_id] = _Known(next_epoch)
        self.log.mark(producer_id, next_epoch, commit=commit)

    def describe(self, producer_id):
        known = self._producers.get(producer_id)
        return known and (known.epoch, known.next_sequence)
