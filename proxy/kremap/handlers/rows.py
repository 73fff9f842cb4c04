"""Requests that list topics and their partitions, and are answered row by row.

Many APIs have this form under different field names. A `Shape` gives the names, and `translate_rows` does
the rest: it asks the broker about physical partitions, and hands each answer to the lanes that were named.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from kremap.access.rights import NO_SUCH_PARTITION
from kremap.config.rules import OWN_TOPICS
from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.handlers.client import Client
from kremap.handlers.declare import Call
from kremap.upstream.cluster import NO_ID
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey


class Shape(NamedTuple):
    topics: str = "topics"
    name: str = "name"
    partitions: str = "partitions"
    index: str | None = "partition_index"  # type: ignore[assignment]  # None if the rows are bare numbers

    def key_of(self, topic: Message) -> TopicKey:
        key: TopicKey = getattr(topic, self.name) if hasattr(topic, self.name) else topic.topic_id or NO_ID
        return key

    def rows_of(self, topic: Message) -> dict[int, Message]:
        return {
            row if self.index is None else getattr(row, self.index): row
            for row in getattr(topic, self.partitions)
        }

    def topic(self, key: TopicKey, rows: Iterable[Message]) -> dict[str, Any]:
        return {self.name if isinstance(key, str) else "topic_id": key, self.partitions: list(rows)}

    def renumbered(self, row: Message, index: int) -> Message:
        return index if self.index is None else revise(row, **{self.index: index})

    def error(self, index: int, refusal: Refusal) -> dict[str, Any]:
        codes = dict.fromkeys(("error_code", "partition_error_code"), refusal.error)
        return {self.index or "": index, "error_message": refusal.message} | codes


def physical_index(topic: Remapped, lane: int) -> int:
    """A lane that doesn't exist gets a partition that doesn't, so that the broker gives its own answer."""
    log = topic.log_of(lane)
    return log.place.partition if log else NO_SUCH_PARTITION


def protected(route: Route) -> Route:
    """For the APIs that change a topic."""
    if isinstance(route, PassThrough) and route.name in OWN_TOPICS:
        return Refusal(ErrorCode.invalid_topic_exception, f"{route.name} is kremap's own", route.name)
    return route


async def routes_of_stored(client: Client, names: Iterable[str]) -> dict[str, PassThrough | Remapped]:
    """Routes by the broker's name for a topic, without the topics that clients don't see."""
    client_names = client.backend.catalog.client_names()
    wanted = {name: client_names.get(name, name) for name in names}
    routes = await client.routes(wanted.values())
    found = ((name, routes[client_name]) for name, client_name in wanted.items())
    return {
        name: route for name, route in found if not isinstance(route, Refusal) and route.stored_name == name
    }


ForLane = Callable[[Remapped, int, Message], Message]


async def translate_rows(
    call: Call,
    asks: Shape,
    answers: Shape,
    *,
    refusal: Refusal | None = None,
    for_lane: ForLane | None = None,
    index_of: Callable[[Remapped, int], int] = physical_index,
) -> Message:
    """With a `refusal`, that is the answer for remapped topics, and for the proxy's own."""
    topics = getattr(call.message, asks.topics)
    if topics is None:
        response = await call.forward()
        return revise(
            response,
            **{answers.topics: await all_lanes(call.client, answers, getattr(response, answers.topics))},
        )
    routes = await call.client.routes(map(asks.key_of, topics))
    forwarded, results = [], []
    remapped: dict[TopicKey, tuple[Remapped, TopicKey, list[int]]] = {}
    for topic in topics:
        key, rows = asks.key_of(topic), asks.rows_of(topic)
        route = protected(routes[key]) if refusal else routes[key]
        if isinstance(route, PassThrough):
            forwarded.append(topic)
        elif isinstance(route, Remapped) and refusal is None:
            physical = {index_of(route, lane): row for lane, row in rows.items()}
            forwarded.append(
                asks.topic(
                    route.stored_key(key), (asks.renumbered(physical[each], each) for each in physical)
                )
            )
            remapped.setdefault(route.stored_key(key), (route, key, []))[2].extend(rows)
        elif denial := (route if isinstance(route, Refusal) else refusal):
            call.client.report(call.request, denial.error, denial.message, route)
            results.append(
                answers.topic(key, (answers.error(index, denial) for index in rows))
                | {answers.name: route.name}
            )
    response = await call.forward(**{asks.topics: forwarded})
    for topic in getattr(response, answers.topics):
        if answers.key_of(topic) not in remapped:
            results.append(topic)
            continue
        (route, key, lanes), rows = remapped[answers.key_of(topic)], answers.rows_of(topic)
        found = ((lane, rows[index]) for lane in lanes if (index := index_of(route, lane)) in rows)
        results.append(
            answers.topic(
                key,
                (
                    answers.renumbered(for_lane(route, lane, row) if for_lane else row, lane)
                    for lane, row in found
                ),
            )
        )
    return revise(response, **{answers.topics: results})


async def all_lanes(
    client: Client, shape: Shape, topics: list[Message], for_lane: ForLane | None = None
) -> list[Message]:
    """Topics that the broker chose to list, each physical partition as all of its lanes."""
    routes = await routes_of_stored(client, (getattr(topic, shape.name) for topic in topics))
    results = []
    for topic in topics:
        route = routes.get(getattr(topic, shape.name))
        if isinstance(route, Remapped):
            rows = shape.rows_of(topic)
            lanes = sorted(
                (lane, index)
                for index in rows
                if index < len(route.logs)
                for lane in route.remapper.lanes(index)
            )
            shown = (
                shape.renumbered(for_lane(route, lane, rows[index]) if for_lane else rows[index], lane)
                for lane, index in lanes
            )
            results.append(revise(topic, **shape.topic(route.name, shown)))
        elif route:
            results.append(topic)
    return results
