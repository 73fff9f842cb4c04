"""The write decision: which of a connection's waiting batches go into the next physical batch.

The broker's sequence check serves as a compare-and-swap. A physical batch carries the sequence number
that the ledger expects of its producer, so it lands only if the ledger was up to date for that producer
when the batch was planned. A replica that lags, or a zombie, therefore adds no duplicate. Its batch is
refused or dropped, and it plans again.

A new epoch starts at sequence 0 whatever came before, so that swap proves nothing about earlier epochs.
A physical batch that raises the epoch therefore holds only batches of the new one.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from kremap.log import entry
from kremap.log.entry import ENTRY_OVERHEAD
from kremap.log.ledger import Ledger
from kremap.log.producers import REMEMBERED_BATCHES, Producer, sequence_after
from kremap.log.stalls import Stalls
from kremap.mapping import VirtualPartition
from kremap.wire.batch import ANONYMOUS, HEADER_BYTES, TRANSACTIONAL, Header, Stamp
from kremap.wire.errors import ErrorCode
from kremap.wire.produce import Outcome


@dataclass
class Verdict:
    """What a client is told of one batch."""

    error: int = 0
    offset: int = -1
    timestamp: int = -1
    log_start: int = -1
    message: str | None = None


class Write:
    """A client's batch, valid, on its way into the log."""

    def __init__(
        self,
        topic: str,
        lane: VirtualPartition,
        batch: memoryview,
        header: Header,
        outcome: Outcome,
        now_ms: int,
    ) -> None:
        self.topic = topic
        self.lane = lane
        self.partition = outcome.partition  # as the client knows it, which differs in a pool
        self.outcome = outcome  # filled in once it is settled
        self.batch = batch
        self.size = ENTRY_OVERHEAD + len(batch)  # as an entry, at most
        self.header = header
        self.timestamp = entry.entry_timestamp(header.max_timestamp, now_ms)
        self.starts_at_zero = False  # its transaction protocol begins every epoch at sequence 0
        self.after_barrier = False  # a barrier began after it arrived, and has passed
        self.alone = False  # the broker refused a physical batch that it shared
        self.unique = entry.new_unique()
        self.now_ms = now_ms
        self.shift: int | None = None  # of its lane, in a compacted pool
        self.migrated_to = 0  # there, the offsets below this were copied, perhaps after a cleaning
        # Where the ledger has seen it while it was in flight: the physical offset, its own, and its time.
        self.landed_at = self.offset = self.landed_time = -1


class Plan:
    """Covers the head of the queue. Writes that it doesn't name wait for the next plan."""

    def __init__(self) -> None:
        self.settled: list[tuple[Write, Verdict]] = []  # answered from the ledger
        self.merged: list[Write] = []  # to be sent, as one physical batch
        self.stamp = ANONYMOUS
        self.size = HEADER_BYTES
        self.needs_barrier = False


def plan_writes(ledger: Ledger, queue: Iterable[Write], stalls: Stalls, max_bytes: int) -> Plan:
    plan = Plan()
    last_merged: dict[VirtualPartition, Header] = {}
    merged_per_lane: dict[VirtualPartition, int] = {}
    for write in queue:
        header, producer = write.header, ledger.producers.get(write.header.producer_id)
        if plan.merged and not _can_join(plan, write, producer, max_bytes):
            break
        if ledger.is_closed(write.lane):
            plan.settled.append((write, deleted()))
            continue
        if header.producer_id < 0:
            pass  # nothing to judge it by
        elif ahead := last_merged.get(write.lane):
            if not _continues(ahead, header) or merged_per_lane[write.lane] == REMEMBERED_BATCHES:
                break
        elif verdict := _judge(write, producer, stalls, ledger.gap_at):
            if verdict.error == ErrorCode.out_of_order_sequence_number and not write.after_barrier:
                plan.needs_barrier = True
                break
            plan.settled.append((write, verdict))
            continue
        if not plan.merged:
            plan.stamp = _stamp(header, producer, ledger.scope.is_pool)
        plan.merged.append(write)
        plan.size += write.size
        last_merged[write.lane] = header
        merged_per_lane[write.lane] = merged_per_lane.get(write.lane, 0) + 1
    return plan


def _judge(write: Write, producer: Producer | None, stalls: Stalls, gap_at: int) -> Verdict | None:
    """Kafka's rules, with the lane's own epoch. None if the batch is to be written."""
    header = write.header
    epoch, sequence = header.producer_epoch, header.base_sequence
    if producer and epoch >= producer.epoch and producer.continues(write.lane, header):
        return None  # the usual case, decided at less cost than below
    last = producer.last(write.lane) if producer else None
    # A transaction's markers fence the whole physical partition. Java bumps other epochs lane by lane.
    newest = (
        producer.epoch if producer and header.attributes & TRANSACTIONAL else last.epoch if last else epoch
    )
    if epoch < newest:
        return Verdict(ErrorCode.invalid_producer_epoch, message=f"epoch {epoch} is older than {newest}")
    expected = last.next_sequence if last and last.epoch == epoch else 0
    if last and sequence == expected:
        return None
    if producer and (landed := producer.find(write.lane, header)):
        return Verdict(offset=landed.offset, timestamp=landed.timestamp)
    if stalls.lanes and (error := stalls.error_for(write.topic, write.partition, header)):
        return Verdict(error, message="an earlier batch of this partition must be sent again first")
    if sequence == expected or not (last or write.starts_at_zero):
        return None
    if last and sequence > expected and last.offset < max(gap_at + (write.shift or 0), write.migrated_to):
        return None  # the cleaner may have taken the receipts of those between
    return Verdict(
        ErrorCode.out_of_order_sequence_number, message=f"expected sequence {expected}, got {sequence}"
    )


def deleted() -> Verdict:
    return Verdict(ErrorCode.unknown_topic_or_partition, message="the topic has been deleted")


def _stamp(header: Header, producer: Producer | None, is_pool: bool) -> Stamp:
    """In a pool, only a transaction raises the broker's epoch. Else any tenant could fence any other."""
    if header.producer_id < 0:
        return ANONYMOUS
    attributes = header.attributes & TRANSACTIONAL
    epoch = 0 if is_pool and not attributes else header.producer_epoch
    if producer is None or epoch > producer.epoch:
        return Stamp(header.producer_id, epoch, 0, attributes)
    return Stamp(header.producer_id, producer.epoch, producer.next_sequence, attributes)


def _can_join(plan: Plan, write: Write, producer: Producer | None, max_bytes: int) -> bool:
    header, first = write.header, plan.merged[0]
    if write.alone or first.alone or plan.size + write.size > max_bytes:
        return False
    producer_id, epoch, _, attributes = plan.stamp
    if header.producer_id < 0 or producer_id < 0:
        return header.producer_id < 0 and producer_id < 0
    if header.producer_id != producer_id or header.attributes & TRANSACTIONAL != attributes:
        return False
    keeps_epoch = producer is not None and producer.epoch == epoch
    return header.producer_epoch == first.header.producer_epoch or (
        keeps_epoch and header.producer_epoch <= epoch
    )


def _continues(ahead: Header, header: Header) -> bool:
    next_sequence = sequence_after(ahead.base_sequence, ahead.record_count)
    return header.producer_epoch == ahead.producer_epoch and header.base_sequence == next_sequence
