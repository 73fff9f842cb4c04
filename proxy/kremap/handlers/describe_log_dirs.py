"""DescribeLogDirs."""

from collections import defaultdict
from typing import Any

from kremap.control.routes import Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, all_lanes, physical_index, routes_for_operators, stored_key
from kremap.wire.api import Api
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey


@translates(Api.DESCRIBE_LOG_DIRS, "A physical partition's size is divided evenly among its lanes.")
async def describe_log_dirs(call: Call) -> Message:
    asks, asked = Shape(name="topic", index=None), call.message.topics
    routes = await routes_for_operators(call.client, map(asks.key_of, asked or ()))
    wanted: dict[TopicKey, set[int]] = defaultdict(set)
    for topic in asked or ():
        wanted[topic.topic].update(topic.partitions)
    topics = [
        asks.topic(stored_key(route, key), {physical_index(route, lane) for lane in wanted[key]})
        for key, route in routes.items()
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


def _share_of_size(topic: Remapped, lane: int, row: dict[str, Any]) -> dict[str, Any]:
    lanes = topic.remapper.lanes(row["partition_index"])
    share, rest = divmod(row["partition_size"], len(lanes))
    return revise(row, partition_size=share + (lanes.index(lane) < rest))
