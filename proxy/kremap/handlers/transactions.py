"""The transaction APIs that name partitions. The broker's coordinator does all the rest."""

from kremap.config.rules import OFFSETS_TOPIC
from kremap.control.routes import Refusal, Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, all_lanes, translate_rows
from kremap.log.producers import sequence_after
from kremap.mapping import VirtualPartition
from kremap.produce.pauses import is_paused
from kremap.storage.packed import Partition
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise


# Later versions are for brokers only.
@translates(Api.ADD_PARTITIONS_TO_TXN, "Adds the lanes' physical partitions.", versions=range(4))
async def add_partitions_to_txn(call: Call) -> Message:
    asks = Shape("v3_and_below_topics", index=None)
    answers = Shape("results_by_topic_v3_and_below", partitions="results_by_partition")
    topics, cluster = call.message.v3_and_below_topics, call.client.backend.cluster
    for route in (await call.client.routes(map(asks.key_of, topics))).values():
        if await is_paused(cluster, route, call.message.v3_and_below_transactional_id):
            paused = Refusal(ErrorCode.coordinator_load_in_progress)  # for all: the request is atomic
            rows = {
                topic.name: [answers.error(index, paused) for index in topic.partitions] for topic in topics
            }
            return {answers.topics: [answers.topic(*item) for item in rows.items()]}
    return await translate_rows(call, asks, answers)


@translates(Api.DESCRIBE_TRANSACTIONS, "A physical partition in a transaction is listed as all of its lanes.")
async def describe_transactions(call: Call) -> Message:
    response = await call.forward()
    states = []
    for state in response.transaction_states:
        topics = [topic for topic in state.topics if topic.topic != OFFSETS_TOPIC]
        states.append(
            revise(state, topics=await all_lanes(call.client, Shape(name="topic", index=None), topics))
        )
    return revise(response, transaction_states=states)


@translates(Api.DESCRIBE_PRODUCERS, "Each lane's own producers, sequence numbers and open transactions.")
async def describe_producers(call: Call) -> Message:
    routes = await call.client.routes(topic.name for topic in call.message.topics)
    partitions = {
        partition
        for topic in call.message.topics
        for index in topic.partition_indexes
        if isinstance(route := routes[topic.name], Remapped) and (partition := route.partition_of(index))
    }
    faults = await call.client.gate.barrier(partitions) if partitions else {}

    def for_lane(topic: Remapped, lane: int, row: Message) -> Message:
        partition = topic.partition_of(lane)
        if row.error_code or partition is None:
            return row
        if fault := faults.get(partition):
            return revise(row, error_code=fault.error, error_message=fault.message, active_producers=())
        producers = (_in_lane(partition, VirtualPartition(lane), each) for each in row.active_producers)
        return revise(row, active_producers=[each for each in producers if each])

    return await translate_rows(
        call, Shape(partitions="partition_indexes", index=None), Shape(), for_lane=for_lane
    )


def _in_lane(partition: Partition, lane: VirtualPartition, physical: Message) -> Message | None:
    ledger = partition.loaded.ledger
    producer, began = (
        ledger.producers.get(physical.producer_id),
        ledger.transactions.get(physical.producer_id),
    )
    last = producer.last(lane) if producer else None
    if last is None:
        return None
    start = began.counters.get(lane, 0) if began else -1
    return revise(
        physical,
        producer_epoch=last.epoch,
        last_sequence=sequence_after(last.next_sequence, -1),
        last_timestamp=last.timestamp,
        current_txn_start_offset=start if last.offset >= start else -1,
    )
