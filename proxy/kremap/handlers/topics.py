"""Growing and deleting topics, and the admin APIs that name partitions."""

from dataclasses import replace

from kremap.control.routes import PassThrough, Refusal, Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, all_lanes, physical_index, protected, translate_rows
from kremap.upstream.cluster import NO_ID
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey


@translates(
    Api.CREATE_PARTITIONS, "Grows V, under `modulo`, to a multiple of P. The broker gets no new partition."
)
async def create_partitions(call: Call) -> Message:
    await call.client.backend.store.barrier()
    routes = await call.client.routes(topic.name for topic in call.message.topics)
    passing, results = [], []
    for topic in call.message.topics:
        route = protected(routes[topic.name])
        if isinstance(route, PassThrough):
            passing.append(topic)
            continue
        refusal = (
            route
            if isinstance(route, Refusal)
            else await _grow(call, route, topic) or Refusal(ErrorCode.none)
        )
        if refusal.error:
            call.client.report(call.request, refusal.error, refusal.message, route)
        results.append({"name": topic.name, "error_code": refusal.error, "error_message": refusal.message})
    response = await call.forward(topics=passing)
    return revise(response, results=[*response.results, *results])


async def _grow(call: Call, topic: Remapped, asked: Message) -> Refusal | None:
    registration = topic.registration
    # A dry run has the broker check the client's rights.
    trial = {"name": topic.stored_name, "count": registration.broker_partitions + 1, "assignments": None}
    (result,) = (await call.forward(topics=[trial], validate_only=True)).results
    if result.error_code == ErrorCode.topic_authorization_failed:
        return Refusal(result.error_code, result.error_message)
    if asked.count <= registration.virtual_partitions:
        return Refusal(
            ErrorCode.invalid_partitions, f"Topic already has {registration.virtual_partitions} partition(s)."
        )
    if asked.assignments:
        return Refusal(
            ErrorCode.invalid_replica_assignment, "kremap: new partitions share the replicas of the old"
        )
    if registration.strategy != "modulo":
        return Refusal(ErrorCode.invalid_partitions, "kremap: a topic with the strategy block can't grow")
    grown = replace(registration, virtual_partitions=asked.count)
    try:
        grown.remapper()
    except ValueError as error:
        return Refusal(ErrorCode.invalid_partitions, f"kremap: {error}")
    if not call.message.validate_only:
        await call.client.backend.store.register(grown)
    return None


@translates(Api.DELETE_TOPICS, "Also removes the mapping, the snapshots and the groups' offsets.")
async def delete_topics(call: Call) -> Message:
    rows = (
        [{"name": name} for name in call.message.topic_names]
        if hasattr(call.message, "topic_names")
        else call.message.topics
    )
    keys: list[TopicKey] = [fields["name"] or fields.get("topic_id") or NO_ID for fields in map(revise, rows)]
    routes, backend = await call.client.routes(keys), call.client.backend
    forwarded, results, remapped = [], [], {}
    for key in keys:
        route = protected(routes[key])
        # A topic that kremap refuses to serve can still be deleted.
        if isinstance(route, Refusal) and route.name not in backend.catalog.refusals:
            results.append(_deletion(key) | {"error_code": route.error, "error_message": route.message})
        elif isinstance(route, Remapped):
            forwarded.append(route.stored_key(key))
            remapped[route.stored_name] = route
        else:
            forwarded.append(key)
    response = await call.forward(topic_names=forwarded, topics=[_deletion(key) for key in forwarded])
    for result in response.responses:
        topic = remapped.get(result.name)
        results.append(revise(result, name=topic.name) if topic else result)
        if topic and not result.error_code:
            await backend.store.write(backend.store.state.tombstones(topic.id))
            await backend.offsets.drop_topic(topic.id)
    return revise(response, responses=results)


def _deletion(key: TopicKey) -> dict[str, object]:
    return {"name": key} if isinstance(key, str) else {"name": None, "topic_id": key}


@translates(
    Api.DELETE_RECORDS, "Refused for a remapped topic, whose lanes share one log start.", treatment="guarded"
)
async def delete_records(call: Call) -> Message:
    refusal = Refusal(ErrorCode.policy_violation, "kremap can't delete the records of one virtual partition")
    return await translate_rows(call, Shape(), Shape(), refusal=refusal)


@translates(
    Api.ALTER_PARTITION_REASSIGNMENTS,
    "Refused for a remapped topic, whose lanes move together.",
    treatment="guarded",
)
async def alter_partition_reassignments(call: Call) -> Message:
    refusal = Refusal(
        ErrorCode.policy_violation, "kremap: reassign the physical partitions, directly on the broker"
    )
    return await translate_rows(call, Shape(), Shape(topics="responses"), refusal=refusal)


@translates(
    Api.LIST_PARTITION_REASSIGNMENTS, "A physical partition's reassignment is that of each of its lanes."
)
async def list_partition_reassignments(call: Call) -> Message:
    return await translate_rows(call, Shape(partitions="partition_indexes", index=None), Shape())


@translates(
    Api.ELECT_LEADERS, "Elects the leader of a lane's physical partition. Unclean elections are refused."
)
async def elect_leaders(call: Call) -> Message:
    asks = Shape("topic_partitions", "topic", index=None)
    answers = Shape("replica_election_results", "topic", "partition_result", "partition_id")
    if not getattr(call.message, "election_type", 0):
        return await translate_rows(call, asks, answers)
    refusal = Refusal(ErrorCode.policy_violation, "kremap: an unclean election would give offsets out twice")
    if call.message.topic_partitions is None:
        call.client.report(call.request, refusal.error, refusal.message)
        return {"error_code": refusal.error}
    return await translate_rows(call, asks, answers, refusal=refusal)


@translates(Api.DESCRIBE_LOG_DIRS, "A physical partition's size is divided evenly among its lanes.")
async def describe_log_dirs(call: Call) -> Message:
    asks, asked = Shape(name="topic", index=None), call.message.topics
    routes = await call.client.routes(map(asks.key_of, asked or ()))
    wanted = {asks.key_of(topic): set(topic.partitions) for topic in asked or ()}
    topics = [
        asks.topic(
            route.stored_name,
            {physical_index(route, lane) for lane in wanted[key]}
            if isinstance(route, Remapped)
            else wanted[key],
        )
        for key, route in routes.items()
        if not isinstance(route, Refusal)
    ]
    response = await call.forward(topics=None if asked is None else topics)
    results = []
    for directory in response.results:
        listed = [
            revise(topic) for topic in await all_lanes(call.client, Shape(), directory.topics, _share_of_size)
        ]
        for topic in listed if asked is not None else ():
            topic["partitions"] = [
                row
                for row in map(revise, topic["partitions"])
                if row["partition_index"] in wanted[topic["name"]]
            ]
        results.append(revise(directory, topics=listed))
    return revise(response, results=results)


def _share_of_size(topic: Remapped, lane: int, row: Message) -> Message:
    lanes = topic.remapper.lanes(row.partition_index)
    share, rest = divmod(row.partition_size, len(lanes))
    return revise(row, partition_size=share + (lanes.index(lane) < rest))
