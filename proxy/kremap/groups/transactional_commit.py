"""Writes a group's offsets inside a client's transaction, so that the client's own marker settles them."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from kremap.groups.offsets import OffsetsJournal
from kremap.log.commits import Commit, Slot, commit_record
from kremap.log.producers import sequence_after
from kremap.upstream import coordinators, requests
from kremap.upstream.tasks import now
from kremap.wire import produce
from kremap.wire.api import Api
from kremap.wire.batch import TRANSACTIONAL, Stamp, build_batch
from kremap.wire.errors import ErrorCode, KafkaError, is_retriable

_LAST_CLIENT_VERSION_OF_ADD = 3
_PAUSE_SECONDS = 0.02


class Transaction(NamedTuple):
    id: str
    producer_id: int
    epoch: int
    adds_implicitly: bool  # the second transaction protocol (KIP-890)


async def commit_in_transaction(
    journal: OffsetsJournal,
    transaction: Transaction,
    group: str,
    commits: Mapping[Slot, Commit],
    not_after: float,
) -> None:
    """As for a client's batch, the sequence number is a swap, and only the fold's word counts."""
    is_added, fold_is_wrong = transaction.adds_implicitly, False
    await journal.barrier()
    while missing := {
        slot: commit
        for slot, commit in commits.items()
        if journal.commits.pending(transaction.producer_id, group, slot) != commit
    }:
        try:
            if not is_added:
                await _add_partition(journal, transaction)
                is_added = True
            stamp = await _next_stamp(journal, transaction, ask_broker=fold_is_wrong)
            fold_is_wrong = True  # unless this write shows up
            records = requests.in_batches(commit_record(group, *item) for item in missing.items())[0]
            best = (await journal.cluster.any_connection()).best_version(Api.PRODUCE)
            version = (
                best
                if transaction.adds_implicitly
                else min(best, produce.FIRST_WITH_IMPLICIT_TRANSACTIONS - 1)
            )
            await requests.write(
                journal.cluster,
                journal.place,
                build_batch(records, stamp),
                not_after=not_after,
                transaction=(transaction.id, version),
            )
        except KafkaError as error:
            if now() > not_after or not (
                is_retriable(error.code) or error.code == ErrorCode.out_of_order_sequence_number
            ):
                raise
            await asyncio.sleep(_PAUSE_SECONDS)
        await journal.barrier()


async def _next_stamp(journal: OffsetsJournal, transaction: Transaction, *, ask_broker: bool) -> Stamp:
    known = journal.producers.get(transaction.producer_id)
    epoch, sequence = (known.epoch, known.next_sequence) if known else (-1, 0)
    if ask_broker and (
        actual := await requests.producer_state(journal.cluster, journal.place, transaction.producer_id)
    ):
        epoch, sequence = actual.producer_epoch, sequence_after(actual.last_sequence, 1)
    return Stamp(
        transaction.producer_id,
        transaction.epoch,
        sequence if epoch == transaction.epoch else 0,
        TRANSACTIONAL,
    )


async def _add_partition(journal: OffsetsJournal, transaction: Transaction) -> None:
    connection = await coordinators.coordinator(journal.cluster, transaction.id, coordinators.TRANSACTION)
    request = {
        "v3_and_below_transactional_id": transaction.id,
        "v3_and_below_producer_id": transaction.producer_id,
        "v3_and_below_producer_epoch": transaction.epoch,
        "v3_and_below_topics": [{"name": journal.place.topic, "partitions": [journal.place.partition]}],
    }
    response = await connection.call(Api.ADD_PARTITIONS_TO_TXN, request, _LAST_CLIENT_VERSION_OF_ADD)
    (result,) = response.results_by_topic_v3_and_below[0].results_by_partition
    requests.check(
        result.partition_error_code, f"adding {journal.place.topic} to the transaction {transaction.id}"
    )
