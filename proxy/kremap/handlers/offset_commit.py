"""OffsetCommit and TxnOffsetCommit.

A group holds one offset per physical partition, so lanes' offsets go to `_kremap_offsets`, after a fence.
"""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import repeat
from uuid import UUID

from kremap.access.rights import Right
from kremap.control.leases import Lease
from kremap.control.routes import Refusal, Remapped
from kremap.groups.offsets import FENCE_SECONDS, ByTopic
from kremap.groups.transactional_commit import Transaction, commit_in_transaction
from kremap.handlers.client import Client
from kremap.handlers.declare import MANY_PARTITIONS, Body, take_turn, translates_frames
from kremap.handlers.fence import Fence
from kremap.handlers.moved_topics import current_ids
from kremap.handlers.owned_commits import hold_to_owners
from kremap.log.commits import Commit, as_commit
from kremap.pacing import long_rest
from kremap.produce.pauses import is_paused
from kremap.telemetry import metrics
from kremap.upstream.tasks import CLUSTER_FAULTS, now, wall_ms
from kremap.wire import offsets
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError, is_retriable
from kremap.wire.frames import Request
from kremap.wire.offsets import CommitRequest, CommitResponse

_TRANSACTION_SECONDS = 5  # here a second fence follows the write
_FIRST_WITH_IMPLICIT_ADD = 5
_WIDE_BYTES = 100_000  # about 5,000 lanes
_PAUSED = Refusal(ErrorCode.coordinator_load_in_progress)

_Store = Callable[[ByTopic, float], Awaitable[None]]  # takes the commits, and when the fence was sent


def _wide_ones_in_turn(
    handle: Callable[[Client, Request], Awaitable[Body]],
) -> Callable[[Client, Request], Awaitable[Body]]:
    """Many at once would fill the memory with their rows, and each would outlast the others' fences."""

    async def in_turn(client: Client, request: Request) -> Body:
        async with client.backend.offsets.wide_commits if len(request.body) > _WIDE_BYTES else nullcontext():
            return await handle(client, request)

    return in_turn


@translates_frames(Api.OFFSET_COMMIT, "The real group is fenced, and lanes' offsets go to `_kremap_offsets`.")
@_wide_ones_in_turn
async def offset_commit(client: Client, request: Request) -> Body:
    asked = offsets.decode_commit_request(request.api, request.version, request.body)
    new = await current_ids(client, (topic.key for topic in asked.topics))
    asked = asked._replace(topics=[each._replace(key=new.get(each.key, each.key)) for each in asked.topics])

    async def store(commits: ByTopic, fenced_at: float) -> None:
        await client.backend.offsets.commit(asked.group, commits, fenced_at + FENCE_SECONDS)

    response, old = await _commit(client, request, asked, store), {new[key]: key for key in new}
    response = response._replace(topics=[(old.get(key, key), rows) for key, rows in response.topics])
    return offsets.encode_commit_response(request.api, request.version, response)


@translates_frames(Api.TXN_OFFSET_COMMIT, "As OffsetCommit, inside the client's transaction.")
@_wide_ones_in_turn
async def txn_offset_commit(client: Client, request: Request) -> Body:
    asked = offsets.decode_commit_request(request.api, request.version, request.body)
    assert asked.transaction
    transaction = Transaction(*asked.transaction, request.version >= _FIRST_WITH_IMPLICIT_ADD)

    async def store(commits: ByTopic, fenced_at: float) -> None:
        not_after = fenced_at + _TRANSACTION_SECONDS
        await commit_in_transaction(client.backend.offsets, transaction, asked.group, commits, not_after)

    response = await _commit(client, request, asked, store)
    return offsets.encode_commit_response(request.api, request.version, response)


async def _commit(client: Client, request: Request, asked: CommitRequest, store: _Store) -> CommitResponse:
    routes = await client.routes(topic.key for topic in asked.topics)
    lease, fault, routes = Lease(client.backend.store, routes), None, dict(routes)
    if any(isinstance(route, Remapped) for route in routes.values()):
        try:  # before the fence, whose word holds only briefly
            await client.read_offsets(asked.group)
        except CLUSTER_FAULTS as error:
            fault = error
    for key, route in (await client.rights.screen(Right.READ, routes)).items():
        if route is not routes[key] and isinstance(route, Refusal):  # a probe may also be throttled
            is_denied = route.error == ErrorCode.topic_authorization_failed
            routes[key] = route if is_denied else replace(_PAUSED, stored_name=route.stored_name)
    await take_turn(rows := sum(len(topic.partitions) for topic in asked.topics))
    for key, route in routes.items():
        if await is_paused(client.backend.cluster, route, asked.transaction and asked.transaction[0]):
            routes[key] = replace(_PAUSED, stored_name=route.stored_name)
    fence, fenced_at = Fence(client, request, asked, routes), now()
    await fence.first()
    await hold_to_owners(client, asked, fence)
    if (commits := _commits(fence)) and not fault:
        try:
            async with client.in_time():
                await store(commits, fenced_at)
        except CLUSTER_FAULTS as error:
            fault = error
    if commits and fault:
        _fail(client, request, fence, fault)
    if asked.transaction:
        await fence.again()  # if the member has lost its partitions meanwhile, it must abort
        await hold_to_owners(client, asked, fence)
    if rows > MANY_PARTITIONS:
        await long_rest()
    metrics.offsets_translated.value += sum(len(topic.lanes) for topic in fence.topics)
    if lease.has_ended:
        async with client.in_time():
            missed = await lease.missed()
        for topic in (each for each in fence.topics if each.asked.key in missed):
            topic.errors = dict.fromkeys(range(len(topic.asked.partitions)), _PAUSED.error)
    return fence.response()


def _commits(fence: Fence) -> ByTopic:
    found: dict[UUID, dict[int, Commit | None]] = {}
    time_ms = wall_ms()
    for topic in fence.topics:
        if isinstance(topic.route, Remapped) and (rows := topic.lanes):
            _, partitions, numbers, _, metadata = topic.asked
            commits = list(map(as_commit, zip(numbers, [each or "" for each in metadata], repeat(time_ms))))
            found.setdefault(topic.route.id, {}).update({partitions[row]: commits[row] for row in rows})
    return found


def _fail(client: Client, request: Request, fence: Fence, fault: Exception) -> None:
    error = fault.code if isinstance(fault, KafkaError) and not is_retriable(fault.code) else _PAUSED.error
    topics = [topic for topic in fence.topics if topic.lanes]
    client.report(request, error, f"the offsets were not stored: {fault}", topics[0].route)
    for topic in topics:
        topic.errors |= dict.fromkeys(topic.lanes, error)
