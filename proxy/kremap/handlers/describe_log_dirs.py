"""DescribeLogDirs."""

from kremap.control.routes import Refusal, Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, all_lanes, physical_index
from kremap.wire.api import Api
from kremap.wire.messages import Message, revise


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
