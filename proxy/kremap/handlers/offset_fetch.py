"""OffsetFetch."""

from collections import defaultdict, deque
from functools import partial
from typing import Any

from kremap.access.rights import NO_SUCH_PARTITION
from kremap.control.routes import PassThrough, Refusal, Remapped
from kremap.handlers.declare import Call, translates
from kremap.handlers.moved_topics import by_current_ids
from kremap.handlers.rows import Shape, overrules, routes_of_stored, stored_key
from kremap.log.commits import Commits, Slot
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import CLUSTER_FAULTS
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message, revise
from kremap.wire.primitives import TopicKey

_FIRST_WITH_GROUP_ERROR = 2
_FIRST_WITH_GROUPS = 8
_FIRST_WITH_TOPIC_IDS = 10
_ASKS, _ANSWERS = Shape(partitions="partition_indexes", index=None), Shape()


@translates(Api.OFFSET_FETCH, "The real group checks the client, and `_kremap_offsets` answers for lanes.")
async def offset_fetch(call: Call) -> Message:
    if call.version < _FIRST_WITH_GROUPS:
        return await _fetch_group(call, call.message)
    fetch = partial(_fetch_group, call)
    return {"groups": [await by_current_ids(call.client, group, fetch) for group in call.message.groups]}


async def _fetch_group(call: Call, group: Message) -> Message:
    routes = await call.client.routes(map(_ASKS.key_of, group.topics or ()))
    topics, waiting = [], defaultdict[TopicKey, deque[Message]](deque)
    for topic in group.topics or ():
        key = _ASKS.key_of(topic)
        # A partition that doesn't exist has no pending fence, so the broker just judges the client.
        indexes = topic.partition_indexes if isinstance(routes[key], PassThrough) else [NO_SUCH_PARTITION]
        topics.append(_ASKS.topic(stored_key(routes[key], key), indexes))
        waiting[stored_key(routes[key], key)].append(topic)
    asked = revise(group, topics=None if group.topics is None else topics)
    real = (
        (await call.forward(groups=[asked])).groups[0]
        if call.version >= _FIRST_WITH_GROUPS
        else await call.forward(**asked)
    )
    if getattr(real, "error_code", 0):
        return revise(real, topics=[])
    try:
        if group.topics is None:
            return revise(real, topics=await _all_topics(call, group.group_id, real))
        has_lanes = any(isinstance(route, Remapped) for route in routes.values())
        commits = await call.client.read_offsets(group.group_id) if has_lanes else Commits()
    except CLUSTER_FAULTS as fault:
        error = ErrorCode.coordinator_load_in_progress
        call.client.report(call.request, error, str(fault))
        listed = group.topics if call.version < _FIRST_WITH_GROUP_ERROR else ()
        return revise(real, error_code=error, topics=[_without_offsets(topic, error) for topic in listed])
    results = []
    for answer in real.topics:
        topic = waiting[_ANSWERS.key_of(answer)].popleft()
        route = routes[key := _ASKS.key_of(topic)]
        if isinstance(route, PassThrough):
            results.append(answer)
            continue
        code = answer.partitions[0].error_code
        if isinstance(route, Refusal):
            results.append(_without_offsets(topic, route.error if overrules(route, code) else code))
        elif code:
            results.append(_without_offsets(topic, code))
        else:
            slots = ((route.id, lane) for lane in topic.partition_indexes)
            results.append(
                _ANSWERS.topic(key, (_offset(call, commits, group.group_id, slot) for slot in slots))
            )
    return revise(real, topics=results)


def _without_offsets(topic: Message, error: int) -> Message:
    return _ANSWERS.topic(
        _ASKS.key_of(topic), (_no_offset(index, error) for index in topic.partition_indexes)
    )


async def _all_topics(call: Call, group: str, real: Message) -> list[Message]:
    client, by_id = call.client, call.version >= _FIRST_WITH_TOPIC_IDS
    keys = [_ANSWERS.key_of(topic) for topic in real.topics]
    routes: dict[Any, Any] = await (
        client.routes(keys) if by_id else routes_of_stored(client, map(str, keys))
    )
    results = [
        topic
        for key, topic in zip(keys, real.topics, strict=True)
        if isinstance(routes.get(key), PassThrough)
    ]
    commits = await call.client.read_offsets(group)
    slots = grouped((slot[0], slot) for slot in sorted(commits.groups.get(group, ())))
    names = {
        each.name for topic_id in slots if (each := client.backend.store.state.registrations.get(topic_id))
    }
    found = await client.view.find(names)  # afresh, as the client may have lost the right to see one
    for route, _ in found.values():
        if isinstance(route, Remapped) and route.id in slots:
            key: TopicKey = route.id if by_id else route.name
            results.append(
                _ANSWERS.topic(key, (_offset(call, commits, group, slot) for slot in slots[route.id]))
            )
    return results


def _offset(call: Call, commits: Commits, group: str, slot: Slot) -> Message:
    if getattr(call.message, "require_stable", False) and commits.is_pending(group, slot):
        return _no_offset(slot[1], ErrorCode.unstable_offset_commit)
    if commit := commits.groups.get(group, {}).get(slot):
        return {"partition_index": slot[1], "committed_offset": commit.offset, "metadata": commit.metadata}
    return _no_offset(slot[1], ErrorCode.none)


def _no_offset(index: int, error: int) -> Message:
    return {"partition_index": index, "committed_offset": -1, "metadata": "", "error_code": error}
