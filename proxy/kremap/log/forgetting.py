"""Which producers a ledger forgets, and what those that it remembers cost."""

from typing import NamedTuple

from kremap.log.ledger import Ledger

# Per physical partition. A pair is a producer and a lane that it has written to.
MAX_PRODUCERS = 10_000
MAX_PAIRS = 500_000

_BYTES_PER_PRODUCER = 400
_BYTES_PER_PAIR = 230
_BYTES_PER_COUNTER = 45  # in an open transaction's copy of the counters


class Pruned(NamedTuple):
    over_limit: int  # producers that were forgotten though Kafka may remember them
    bytes_left: int


def prune(ledger: Ledger, *, idle_before: int = 0) -> Pruned:
    """Forgets the producers that are idle since before a physical offset, and the idlest over the limits."""
    producers, over_limit = ledger.producers, 0
    pairs = sum([len(producer.lanes) for producer in producers.values()])
    for producer_id in sorted(
        producers.keys() - ledger.transactions, key=lambda each: producers[each].last_position
    ):
        if producers[producer_id].last_position >= idle_before:
            if len(producers) <= MAX_PRODUCERS and pairs <= MAX_PAIRS:
                break
            over_limit += 1
        pairs -= len(producers[producer_id].lanes)
        ledger.forget(producer_id)
    copied = len(ledger.transactions) * len(ledger.counters)
    size = len(producers) * _BYTES_PER_PRODUCER + pairs * _BYTES_PER_PAIR + copied * _BYTES_PER_COUNTER
    return Pruned(over_limit, size)
