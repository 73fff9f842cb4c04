"""The APIs by which clients find brokers and partitions. No broker's own address gets through."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from kremap.config.rules import OWN_TOPICS
from kremap.control.catalog import Found
from kremap.control.routes import Refusal, Remapped, Route
from kremap.handlers.client import Client
from kremap.handlers.creation import auto_create
from kremap.handlers.declare import Body, Call, translates, translates_frames
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.frames import Request
from kremap.wire.messages import Message, decode_request, revise
from kremap.wire.metadata import Listed, encode_response
from kremap.wire.primitives import TopicKey

_FIRST_WITH_NULL_FOR_ALL = 1
_MAX_PAGE = 2000  # Kafka's default for max.request.partition.size.limit


@translates_frames(
    Api.METADATA, "Each physical partition is listed as its lanes. Auto-creation follows the rules."
)
async def metadata(client: Client, request: Request) -> Body:
    call = Call(client, request, decode_request(request.api, request.version, request.body))
    catalog, asked = client.backend.catalog, call.message.topics
    options = {
        "include_topic_authorized_operations": getattr(
            call.message, "include_topic_authorized_operations", False
        )
    }
    ids = [row.topic_id for row in asked or () if getattr(row, "topic_id", None)]
    found: dict[Any, Found]
    async with client.in_time():
        if asked is None or (not asked and call.version < _FIRST_WITH_NULL_FOR_ALL):
            found = await catalog.find_all(client.upstream, **options)
        elif ids:
            found = await catalog.find_ids(ids, client.upstream, **options)
        else:
            found = await catalog.find([row.name or "" for row in asked], client.upstream, **options)
            if getattr(call.message, "allow_auto_topic_creation", True):
                found |= await auto_create(call, found)
    # Asked last, so that it has every broker that the topics name.
    no_topics = revise(call.message, topics=[])
    response = await client.upstream.call(
        Api.METADATA, no_topics, max(call.version, _FIRST_WITH_NULL_FOR_ALL)
    )
    brokers = await _advertised(call, response.brokers, "node_id")
    topics = [_topic(call, key, *each) for key, each in found.items()]
    return encode_response(call.version, revise(response, brokers=brokers), topics)


def _topic(call: Call, key: TopicKey, route: Route, topic: Message) -> Listed:
    if isinstance(route, Refusal):
        if route.message:
            call.client.report(call.request, route.error, route.message, route)
        # Java's consumer can't take an error without a name, so a topic that has moved keeps its own.
        identity = {"name": key} if isinstance(key, str) else {"name": route.name, "topic_id": key}
        return Listed({"error_code": route.error} | identity)
    shown = revise(topic, name=route.name, is_internal=topic.is_internal or route.name in OWN_TOPICS)
    rows = topic.partitions
    if route.has_moved:  # librdkafka ignores a lower epoch than it has seen, even under a new topic id
        rows = [replace(row, leader_epoch=-1) for row in rows]
    if not isinstance(route, Remapped):
        return Listed(shown | {"partitions": rows})
    rows = [row for row in rows if row.partition_index < len(route.partitions)]
    return Listed(shown | {"partitions": rows}, [route.remapper.lanes(row.partition_index) for row in rows])


def as_lanes(topic: Remapped, rows: Iterable[Message]) -> list[Message]:
    """A row for each virtual partition, in order, from those of the physical ones."""
    lanes: dict[int, Message] = {}
    for row in rows:
        if row.partition_index < len(topic.partitions):
            fields = revise(row)
            lanes |= {
                lane: fields | {"partition_index": lane} for lane in topic.remapper.lanes(row.partition_index)
            }
    return [lanes[lane] for lane in sorted(lanes)]


@translates(Api.DESCRIBE_TOPIC_PARTITIONS, "As Metadata, in pages of virtual partitions.")
async def describe_topic_partitions(call: Call) -> Message:
    client, catalog, cursor = call.client, call.client.backend.catalog, call.message.cursor
    names = [row.name for row in call.message.topics]
    async with client.in_time():
        found = await (catalog.find(names, client.upstream) if names else catalog.find_all(client.upstream))
    room = max(min(call.message.response_partition_limit, _MAX_PAGE), 1)
    page: dict[str, range] = {}
    next_cursor = None
    for name in sorted(name for name in found if not cursor or name >= cursor.topic_name):
        route, topic = found[name]
        count = route.remapper.virtual_partitions if isinstance(route, Remapped) else len(topic.partitions)
        first = max(cursor.partition_index, 0) if cursor and name == cursor.topic_name else 0
        if room:
            page[name] = range(first, min(first + room, 0 if isinstance(route, Refusal) else count))
        if not room or (first + room < count and not isinstance(route, Refusal)):
            next_cursor = {"topic_name": name, "partition_index": first + room}
            break
        room -= len(page[name])
    stored = [found[name].metadata.name for name in page if not isinstance(found[name].route, Refusal)]
    described = await _describe_whole(call, stored)
    topics = []
    for name, indexes in page.items():
        route, topic = found[name]
        if isinstance(route, Refusal):
            topics.append({"name": name, "error_code": route.error})
            continue
        row, rows = described[topic.name]
        rows = as_lanes(route, rows) if isinstance(route, Remapped) else rows
        is_internal = row.is_internal or name in OWN_TOPICS
        topics.append(
            revise(row, name=name, partitions=rows[indexes.start : indexes.stop], is_internal=is_internal)
        )
    return {"topics": topics, "next_cursor": next_cursor}


async def _describe_whole(call: Call, names: list[str]) -> dict[str, tuple[Message, list[Message]]]:
    described: dict[str, tuple[Message, list[Message]]] = {}
    cursor = None
    while names:
        topics = [{"name": name} for name in names]
        response = await call.forward(topics=topics, cursor=cursor, response_partition_limit=_MAX_PAGE)
        for topic in response.topics:
            described.setdefault(topic.name, (topic, []))[1].extend(topic.partitions)
        if (cursor := response.next_cursor) is None:
            break
    return described


@translates(Api.DESCRIBE_CLUSTER, "Brokers have the proxy's addresses.")
async def describe_cluster(call: Call) -> Message:
    response = await call.forward()
    return revise(response, brokers=await _advertised(call, response.brokers, "broker_id"))


@translates(Api.FIND_COORDINATOR, "Coordinators have the proxy's addresses.")
async def find_coordinator(call: Call) -> Message:
    response = await call.forward()
    rows = getattr(response, "coordinators", [response])
    addresses = await call.client.advertise(row.node_id for row in rows if not row.error_code)
    nowhere = {"node_id": -1, "host": "", "port": -1}
    coordinators = [
        revise(row, **addresses[row.node_id]._asdict())
        if row.node_id in addresses
        else revise(row, error_code=row.error_code or ErrorCode.coordinator_not_available, **nowhere)
        for row in rows
    ]
    return (
        revise(response, coordinators=coordinators) if hasattr(response, "coordinators") else coordinators[0]
    )


async def _advertised(call: Call, brokers: list[Message], id_field: str) -> list[Message]:
    by_id = {getattr(broker, id_field): broker for broker in brokers}
    call.client.backend.cluster.learn_brokers(
        (key, row.host, row.port, row.rack) for key, row in by_id.items()
    )
    addresses = await call.client.advertise(by_id)
    return [revise(broker, **addresses[key]._asdict()) for key, broker in by_id.items() if key in addresses]
