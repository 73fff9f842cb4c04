"""Questions about very many topics at once. Each is one request to a broker, decoded off the event loop."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from kremap.control.placement import Stored
from kremap.pacing import coder
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster, TopicPartition
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import CLUSTER_FAULTS
from kremap.wire import messages
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message

Leaders = dict[TopicPartition, int]  # by their broker ids


class Topics(NamedTuple):
    stored: dict[str, Stored]
    unknown: set[str]  # those of which the brokers didn't say whether they exist
    leaders: Leaders

    def leaders_of(self, topics: Iterable[Stored]) -> Leaders:
        return {
            place: self.leaders[place]
            for each in topics
            for place in places_of(each)
            if place in self.leaders
        }


def places_of(topic: Stored) -> list[TopicPartition]:
    return [TopicPartition(topic.name, topic.id, index) for index in range(topic.partitions)]


async def ask(via: Connection, api: Api, request: Message, version: int | None = None) -> Message:
    version = via.best_version(api) if version is None else version
    body = await coder.run(messages.encode_request, api, version, request)
    return await coder.run(
        messages.decode_response, api, version, bytes(await via.send(api, version, [body]))
    )


async def describe(cluster: Cluster, names: Collection[str] | None) -> Topics:
    """Without names, all topics that the principal may describe."""
    named = None if names is None else [{"name": each} for each in names]
    request = {"topics": named, "allow_auto_topic_creation": False}
    rows = (await cluster.ask_any(lambda via: ask(via, Api.METADATA, request))).topics
    found = [each for each in rows if not each.error_code]
    return Topics(
        {each.name: Stored(each.name, each.topic_id, len(each.partitions)) for each in found},
        {each.name for each in rows if each.error_code not in (0, ErrorCode.unknown_topic_or_partition)},
        {
            TopicPartition(each.name, each.topic_id, row.partition_index): row.leader_id
            for each in found
            for row in each.partitions
        },
    )


async def end_offsets(
    cluster: Cluster, leaders: Leaders, *, stable: bool = False
) -> dict[TopicPartition, int]:
    """High watermarks, or last stable offsets. A partition whose leader doesn't answer is left out."""

    async def at(broker: int, led: list[TopicPartition]) -> dict[TopicPartition, int]:
        places = {(place.topic, place.partition): place for place in led}
        rows = requests.grouped(
            (topic, {"partition_index": index, "timestamp": requests.LATEST}) for topic, index in places
        )
        request = {
            "replica_id": -1,
            "isolation_level": int(stable),
            "topics": [{"name": name, "partitions": its} for name, its in rows.items()],
            "timeout": timedelta(seconds=30),
        }
        with suppress(*CLUSTER_FAULTS):
            answer = await ask(await cluster.connection(broker, "control"), Api.LIST_OFFSETS, request)
            return {
                places[topic.name, row.partition_index]: row.offset
                for topic in answer.topics
                for row in topic.partitions
                if not row.error_code
            }
        return {}

    by_broker = requests.grouped((broker, place) for place, broker in leaders.items() if broker >= 0)
    answers = await asyncio.gather(*(at(*each) for each in by_broker.items()))
    return {place: end for ends in answers for place, end in ends.items()}
