"""OffsetDelete (KIP-496)."""

from typing import Any

from kremap.control.routes import Remapped, Route
from kremap.groups.members import describe_classic, may_subscribe
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, absent, physical_index, translate_rows
from kremap.mapping import VirtualPartition
from kremap.upstream import coordinators
from kremap.upstream.tasks import now
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.messages import Message, revise


@translates(Api.OFFSET_DELETE, "The real group decides, and the lanes' offsets are removed.")
async def offset_delete(call: Call) -> Message:
    client, group = call.client, call.message.group_id
    routes = await client.routes(topic.name for topic in call.message.topics)
    remapped = [route for route in routes.values() if isinstance(route, Remapped)]
    try:
        subscribed = await _subscribed_unseen(call, remapped)
    except KafkaError as error:
        return {"error_code": error.code}
    if remapped:
        await client.read_offsets(group)  # the first read is slow, and the broker's word holds only briefly
    deleted: dict[Remapped, list[VirtualPartition]] = {}

    def index_of(topic: Route, lane: int) -> int:
        return absent(lane) if topic.name in subscribed else physical_index(topic, lane)

    def note(topic: Remapped, lane: int, row: dict[str, Any]) -> dict[str, Any]:
        if not row["error_code"]:
            deleted.setdefault(topic, []).append(VirtualPartition(lane))
        elif (
            topic.name in subscribed
            and row["error_code"] == ErrorCode.unknown_topic_or_partition
            and topic.log_of(lane)
        ):
            return revise(row, error_code=ErrorCode.group_subscribed_to_topic)
        return row

    asked_at = now()
    response = await translate_rows(call, Shape(), Shape(), for_lane=note, index_of=index_of)
    await client.remove_offsets(group, {topic.id: lanes for topic, lanes in deleted.items()}, asked_at)
    for topic, lanes in deleted.items():
        await _restore_fences(call, topic, lanes)
    return response


async def _subscribed_unseen(call: Call, topics: list[Remapped]) -> set[str]:
    """Those that a classic member subscribes to, by a name that the broker doesn't know them under."""
    if not (renamed := [topic.name for topic in topics if topic.name != topic.stored_name]):
        return set()
    described = await describe_classic(call.client.upstream, call.message.group_id)
    return {name for name in renamed if may_subscribe(described, name)}


async def _restore_fences(call: Call, topic: Remapped, deleted: list[VirtualPartition]) -> None:
    """A fence went with the deleted lanes, and those that stay need one to keep the real group alive."""
    group = call.message.group_id
    kept = {
        physical_index(topic, lane) for lane in (await call.client.read_offsets(group)).in_topic(topic.id)
    }
    if shared := kept & {physical_index(topic, lane) for lane in deleted}:
        fences = dict.fromkeys(shared, coordinators.FENCE_OFFSET)
        await coordinators.commit_as_outsider(call.client.upstream, group, topic.stored_name, fences)
