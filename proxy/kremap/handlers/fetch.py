"""Fetch.

Lanes are served from the cache, and a waiting Fetch wakes only for its own. Topics that pass through are
asked for on the client's connection, without a session. Departures from Kafka: a remapped topic is served
by its leader only, its batches carry no leader epoch, and its aborted data is removed here.
"""

from kremap.fetch.fetcher import WIDE_PARTITIONS
from kremap.handlers.client import Client
from kremap.handlers.declare import MANY_PARTITIONS, Body, translates_frames
from kremap.pacing import long_rest, rest
from kremap.wire import fetch
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.fetch import FetchResponse
from kremap.wire.frames import Request

# Java's consumer throws on an error that it doesn't expect in a row, however retriable that is elsewhere. Any
# other is told as a move of the leader, so that the client asks for metadata, which names a lasting cause.
_EXPECTED_BY_CONSUMERS = frozenset(
    (
        ErrorCode.not_leader_or_follower,
        ErrorCode.fenced_leader_epoch,
        ErrorCode.unknown_leader_epoch,
        ErrorCode.kafka_storage_error,
        ErrorCode.unknown_topic_or_partition,
        ErrorCode.unknown_topic_id,
        ErrorCode.offset_out_of_range,
        ErrorCode.topic_authorization_failed,
    )
)


@translates_frames(
    Api.FETCH, "Lanes are served from the cache, with sessions, long polls and `read_committed`."
)
async def handle_fetch(client: Client, request: Request) -> Body:
    asked, session = fetch.decode_request(request.version, request.body), client.fetcher.session
    width = sum([len(rows) for _, rows in asked.topics])
    is_wide, make_way = width > WIDE_PARTITIONS, long_rest if width > MANY_PARTITIONS else rest
    if is_wide:
        await make_way()
    try:
        is_full = session.update(asked, request.version >= fetch.FIRST_WITH_TOPIC_IDS)
    except KafkaError as error:
        client.report(request, error.code)
        return fetch.encode_response(request.version, FetchResponse([], error.code))
    if is_full and not session.id:
        asked = asked._replace(session_epoch=fetch.NO_SESSION)
    if is_wide:
        await make_way()
    answers, has_errors, relayed, replay_throttle_ms = await client.fetcher.fetch(request.version, asked)
    if has_errors and any(each.error == ErrorCode.throttling_quota_exceeded for each in answers.values()):
        return _throttled(client, request, is_full)
    if is_wide:
        await make_way()
    for cursor, fetched in answers.items() if has_errors else ():
        if fetched.error:
            route = session.routes[cursor.key]
            client.report(
                request, fetched.error, getattr(route, "message", None), route, cursor.wanted.partition
            )
            if fetched.error not in _EXPECTED_BY_CONSUMERS:
                fetched.error = ErrorCode.not_leader_or_follower
    for key, rows in relayed.topics:
        cursors = session.topics[key]
        answers |= {cursors[fetched.partition]: fetched for fetched in rows}
    topics = session.report(answers, asked if is_full else None)
    client.backend.cluster.learn_brokers(relayed.endpoints)
    leaders = {fetched.leader.broker_id for fetched in answers.values() if fetched.leader}
    endpoints = await client.endpoints(leaders) if leaders else ()
    if is_wide:
        await make_way()
    throttle_ms = max(relayed.throttle_ms, replay_throttle_ms, client.upstream.throttle_ms)
    response = FetchResponse(topics, 0, session.id, throttle_ms, endpoints)
    return fetch.encode_response(request.version, response)


def _throttled(client: Client, request: Request, is_full: bool) -> Body:
    """The broker wouldn't even say whether the client may read. Like it, this names no partition."""
    session = client.fetcher.session
    for cursor in session.cursors():
        cursor.wake()
    response = FetchResponse([], 0, 0 if is_full else session.id, max(client.upstream.throttle_ms, 1))
    return fetch.encode_response(request.version, response)
