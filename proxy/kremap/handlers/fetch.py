"""Fetch.

Lanes are served from the cache, and a waiting Fetch wakes only for its own. Topics that pass through are
asked for on the client's connection, without a session. Departures from Kafka: a remapped topic is served
by its leader only, its batches carry no leader epoch, and its aborted data is removed here.
"""

from kremap.control.routes import PassThrough, Refusal, Remapped
from kremap.fetch.fetch_pass import Reading
from kremap.fetch.session import Cursor, Session
from kremap.handlers.client import Client
from kremap.handlers.declare import Body, translates_frames
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import now
from kremap.wire import fetch
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.fetch import Fetched, FetchRequest, FetchResponse
from kremap.wire.frames import Request

# The broker serves a connection one request at a time, and lanes may get news meanwhile.
_MIXED_WAIT_MS = 20


@translates_frames(
    Api.FETCH, "Lanes are served from the cache, with sessions, long polls and `read_committed`."
)
async def handle_fetch(client: Client, request: Request) -> Body:
    asked, session = fetch.decode_request(request.version, request.body), client.session
    deadline = now() + asked.max_wait_ms / 1000
    try:
        is_full = session.update(asked)
    except KafkaError as error:
        client.report(request, error.code)
        return fetch.encode_response(request.version, FetchResponse([], error.code))
    session.bind(await client.routes(session.topics))

    errors = _errors(session)
    passing = [cursor for cursor in session.others if cursor not in errors]
    has_lanes = any(isinstance(route, Remapped) for route in session.routes.values())
    relayed = FetchResponse([])
    while True:
        session.has_news = False
        reading = Reading(client.gate, session, asked, client.backend.cache)
        await reading.run()
        left_ms = int((deadline - now()) * 1000)
        is_done = (
            bool(errors)
            or reading.has_errors
            or reading.size >= asked.min_bytes
            or left_ms <= 0
            or session.is_ending
        )
        if passing:
            wait_ms = 0 if is_done else min(left_ms, _MIXED_WAIT_MS) if has_lanes else left_ms
            relayed = await _relay(client, request.version, asked, passing, reading.size, wait_ms)
            is_done = is_done or not has_lanes or _is_worth_sending(relayed, asked.min_bytes - reading.size)
        if is_done or not session.topics:
            break
        if not passing:
            await session.await_news(deadline - now())

    reading.account()
    reading.read_ahead()
    answers = reading.answers | errors
    if reading.has_errors or errors:
        _report_errors(client, request, answers)
    for key, rows in relayed.topics:
        cursors = session.topics[key]
        answers |= {cursors[fetched.partition]: fetched for fetched in rows}
    topics = session.report(answers, asked if is_full else None)
    client.backend.cluster.learn_brokers(relayed.endpoints)
    leaders = {fetched.leader.broker_id for fetched in answers.values() if fetched.leader}
    endpoints = await client.endpoints(leaders) if leaders else ()
    response = FetchResponse(topics, 0, session.id, relayed.throttle_ms, endpoints)
    return fetch.encode_response(request.version, response)


def _errors(session: Session) -> dict[Cursor, Fetched]:
    errors = {}
    for cursor in session.others:
        route = session.routes[cursor.key]
        if not isinstance(route, PassThrough):
            error = route.error if isinstance(route, Refusal) else ErrorCode.unknown_topic_or_partition
            errors[cursor] = Fetched(cursor.lane, error)
    return errors


async def _relay(
    client: Client, version: int, asked: FetchRequest, cursors: list[Cursor], size: int, wait_ms: int
) -> FetchResponse:
    topics = list(grouped((cursor.key, cursor.wanted) for cursor in cursors).items())
    request = FetchRequest(
        topics,
        wait_ms,
        max(asked.min_bytes - size, 0),
        min(max(asked.max_bytes - size, 0), max(2 * client.backend.cache.response_bytes, asked.min_bytes)),
        asked.read_committed,
        rack=asked.rack,
    )
    response = await client.upstream.fetch(version, request)
    for key, rows in response.topics:
        asked_for, others = client.session.topics[key], client.session.others
        for cursor in [asked_for[row.partition] for row in rows if row.records]:
            others[cursor] = others.pop(cursor)  # last in the next request, as in a broker's own session
    return response


def _is_worth_sending(response: FetchResponse, min_bytes: int) -> bool:
    rows = [fetched for _, rows in response.topics for fetched in rows]
    if response.throttle_ms or any(row.error or row.diverging or row.preferred_replica >= 0 for row in rows):
        return True
    return sum(len(part) for row in rows for part in row.records) >= min_bytes


def _report_errors(client: Client, request: Request, answers: dict[Cursor, Fetched]) -> None:
    for cursor, fetched in answers.items():
        if fetched.error:
            route = client.session.routes[cursor.key]
            client.report(request, fetched.error, getattr(route, "message", None), route, cursor.lane)
