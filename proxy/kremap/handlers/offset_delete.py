"""OffsetDelete (KIP-496).

Fences keep the real group alive, so they stay for as long as any lane of their topic has an offset. The
broker is then asked about partitions that don't exist, by which it still judges the client and the group.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from kremap.control.routes import Pooled, Refusal, Remapped, Route
from kremap.groups.descriptions import describe_via
from kremap.groups.members import describe_classic, may_subscribe
from kremap.handlers.assignments import by_topic
from kremap.handlers.declare import Call, translates
from kremap.handlers.fence import LISTED_FIRST
from kremap.handlers.rows import Shape, absent, physical_index, translate_rows
from kremap.log.owners import Row
from kremap.upstream.requests import check, grouped
from kremap.upstream.tasks import now
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey


@translates(Api.OFFSET_DELETE, "The real group decides, and the lanes' offsets are removed.")
async def offset_delete(call: Call) -> Message:
    client, group = call.client, call.message.group_id
    routes = await client.routes(topic.name for topic in call.message.topics)
    remapped = [route for route in routes.values() if isinstance(route, Remapped)]
    keeping = await _keeping_lanes(call, remapped)  # first, since the broker's word holds only briefly
    asked_at = now()
    try:
        subscribed = await _subscribed(call, remapped)
    except KafkaError as error:
        return {"error_code": error.code}
    deleted: dict[Remapped, list[int]] = {}

    def index_of(topic: Route, lane: int) -> int:
        return absent(lane) if topic in subscribed or topic in keeping else physical_index(topic, lane)

    def note(topic: Remapped, lane: int, row: dict[str, Any]) -> dict[str, Any]:
        is_judged_here = (topic in subscribed or topic in keeping) and topic.log_of(lane)
        if is_judged_here and row["error_code"] == ErrorCode.unknown_topic_or_partition:
            error = ErrorCode.group_subscribed_to_topic if topic in subscribed else ErrorCode.none
            row = revise(row, error_code=error)
        if not row["error_code"]:
            deleted.setdefault(topic, []).append(lane)
        return row

    response = await translate_rows(call, Shape(), Shape(), routes=routes, for_lane=note, index_of=index_of)
    await client.remove_offsets(group, {topic.id: lanes for topic, lanes in deleted.items()}, asked_at)
    return _in_kafkas_order(call, response, routes) if subscribed or keeping else response


def _in_kafkas_order(call: Call, response: Message, routes: Mapping[TopicKey, Route]) -> Message:
    """It lists first what never reached the coordinator, and only then does it merge a topic's entries."""
    errors = {
        (topic["name"], row["partition_index"]): row["error_code"]
        for topic in map(revise, revise(response)["topics"])
        for row in map(revise, topic["partitions"])
    }
    if not errors:
        return response
    first, rest = [], []
    for topic in call.message.topics:
        rows = [revise(row, error_code=errors[topic.name, row.partition_index]) for row in topic.partitions]
        refused = [row for row in rows if row["error_code"] in LISTED_FIRST]
        if refused or isinstance(routes[topic.name], Refusal):
            first.append((topic.name, refused))
        if len(refused) < len(rows):
            rest.append((topic.name, [row for row in rows if row["error_code"] not in LISTED_FIRST]))
    merged = [(name, list(chain(*its))) for name, its in grouped(first + rest).items()]
    return revise(
        response, topics=[{"name": name, "partitions": rows} for name, rows in (merged if first else rest)]
    )


async def _keeping_lanes(call: Call, topics: list[Remapped]) -> list[Remapped]:
    if not topics:
        return []
    asked = grouped(
        (each.name, row.partition_index) for each in call.message.topics for row in each.partitions
    )
    held = await call.client.read_offsets(call.message.group_id)
    return [
        topic
        for topic in topics
        if isinstance(topic, Pooled) or held.in_topic(topic.id).keys() - asked.get(topic.name, ())
    ]


async def _subscribed(call: Call, topics: list[Remapped]) -> list[Remapped]:
    """The broker can't say: it knows neither a classic member's names, nor that a lane was meant."""
    if not topics:
        return []
    classic = await describe_classic(call.client.upstream, call.message.group_id)
    if classic.members or Api.CONSUMER_GROUP_DESCRIBE not in call.client.upstream.versions:
        return [topic for topic in topics if may_subscribe(classic, topic.name)]
    modern = await describe_via(call.client.upstream, call.message.group_id)
    if modern.error_code == ErrorCode.topic_authorization_failed:  # the client may not see its topics
        return topics
    if modern.error_code not in (ErrorCode.group_id_not_found, ErrorCode.unsupported_version):
        check(modern.error_code, "describing the group")
    rows = call.client.backend.offsets.folded_owners(call.message.group_id).rows
    members = [(member, rows.get(member.member_id)) for member in modern.members]
    return [topic for topic in topics if any(_reads(*member, topic) for member in members)]


def _reads(member: Message, row: Row | None, topic: Remapped) -> bool:
    if row and row.reads(topic.name):
        return True
    assigned = by_topic(member.target_assignment.topic_partitions)
    return topic.stored_name in member.subscribed_topic_names or topic.id in assigned
