"""Produce.

Batches for remapped topics are validated here and handed to the connection's writer; the others go
straight on. Departures from Kafka: `acks=1` waits for replication, and a batch may inflate only so far.
"""

import asyncio
from collections.abc import Iterator, Sequence

from kremap.access.rights import Right
from kremap.control.leases import Lease
from kremap.control.routes import PassThrough, Refusal, Remapped, Route
from kremap.handlers.client import Client
from kremap.handlers.declare import MANY_PARTITIONS, Body, Pending, translates_frames
from kremap.handlers.rows import protected
from kremap.pacing import inflater, long_rest, rest
from kremap.produce.pauses import is_paused
from kremap.produce.submission import Submission
from kremap.telemetry import metrics
from kremap.upstream.requests import grouped
from kremap.upstream.tasks import now, wall_ms
from kremap.wire import produce
from kremap.wire.api import Api
from kremap.wire.batch import HEADER_BYTES, TRANSACTIONAL, Header, read_header
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.frames import Request
from kremap.wire.primitives import Buffer, TopicKey
from kremap.wire.produce import Outcome, ProduceRequest, ProduceResponse

_SHORTEST_TIMEOUT_MS = 1000

Answers = list[tuple[TopicKey, list[Outcome]]]


@translates_frames(
    Api.PRODUCE, "Batches are validated, wrapped as entries, and acknowledged from the ledger."
)
async def handle_produce(client: Client, request: Request) -> Pending:
    asked = produce.decode_request(request.version, request.body)
    if sum([len(partitions) for _, partitions in asked.topics]) > MANY_PARTITIONS:
        await long_rest()
    moment = now()
    is_paced = any(quota.pace(moment) for quota in client.backend.cluster.quotas.values())
    return await _take_in(client, request, asked, await _await_turn(client, asked) if is_paced else 0)


async def _await_turn(client: Client, asked: ProduceRequest) -> int:
    """Holds a heavy writer to the pace of a throttled read-back. Returns for how many milliseconds."""
    routes = await client.routes(key for key, _ in asked.topics)
    cluster, size, leader = client.backend.cluster, 0, -1
    for key, rows in asked.topics:
        for index, records in rows:
            if isinstance(route := routes[key], Remapped) and records and (log := route.log_of(index)):
                size, leader = size + len(records[0]), cluster.leader(log.place).broker_id
    seconds = cluster.quotas[leader].admit_write(size, client.share, now()) if size else 0
    metrics.paced_seconds.inc(seconds)
    await asyncio.sleep(seconds)
    return int(seconds * 1000)


async def _take_in(client: Client, request: Request, asked: ProduceRequest, throttle_ms: int) -> Pending:
    """The connection begins no other request until this returns, which keeps its batches in order."""
    routes = await client.routes((key for key, _ in asked.topics), is_screened=True)
    if len(routes) < len(asked.topics):
        rows = grouped((key, row) for key, partitions in asked.topics for row in partitions)
        asked = asked._replace(topics=list(rows.items()))
    lease = Lease(client.backend.store, routes)
    routes = await client.rights.screen(Right.WRITE, routes)
    if asked.transactional_id is not None:
        routes = await client.transactions.screen(request.version, asked, routes)
    routes = await client.pauses.screen(asked, routes)
    for key, partitions in asked.topics:
        if isinstance(topic := routes[key], Remapped):
            largest = max([len(records[0]) for _, records in partitions if records], default=0)
            if topic.settings_are_stale(largest):
                await topic.read_settings()

    # The broker ignores the timeout unless acks=all, so clients may send any.
    timeout_ms = asked.timeout_ms if asked.acks == -1 else client.backend.config.kafka.request_timeout_ms
    deadline = now() + max(timeout_ms, _SHORTEST_TIMEOUT_MS) / 1000
    submission = Submission(deadline, request.version, asked.transactional_id, wall_ms())
    submission.throttle_ms = throttle_ms
    answers: Answers = []
    relayed = []
    for key, partitions in asked.topics:
        if isinstance(route := protected(routes[key]), PassThrough):
            relayed.append((key, partitions))
        elif partitions:
            if isinstance(route, Remapped) and asked.acks in (-1, 0, 1):
                answers.append((key, submission.admit(route, partitions)))
            else:
                answers.append((key, [_refused(route, index) for index in dict(partitions)]))
    if submission.unchecked:
        await _check_rest(submission)
        if await _has_changed(client, routes, asked.transactional_id):  # nothing was sent yet
            return await _take_in(client, request, asked, throttle_ms)
    if client.has_left and any(header.producer_id >= 0 for header in _headers(asked)):
        message = "the client has left, and may have sent its batches again under a new epoch"
        raise KafkaError(ErrorCode.request_timed_out, message)
    is_any_refused = sum([len(outcomes) for _, outcomes in answers]) > len(submission.writes)
    refused = _by_stored_name(routes, answers) if is_any_refused and asked.acks else {}

    written = client.writer.submit(submission) if submission.writes else None
    metrics.partitions_remapped.value += len(submission.writes)
    relay = None
    if relayed:
        body = (
            produce.encode_request(request.version, asked._replace(topics=relayed))
            if len(relayed) < len(asked.topics)
            else [request.body]
        )
        relay = _relay(client, request.version, asked.acks, body)
    response = _respond(client, request, asked, routes, answers, refused, submission, written, relay, lease)
    return Pending(response, batches=sum([len(partitions) for _, partitions in asked.topics]))


async def _check_rest(submission: Submission) -> None:
    """As on a broker, the time that validation takes is not part of the request's timeout."""
    began = now()
    while submission.unchecked:
        await rest()
        if not submission.check_more():
            try:
                submission.checked(await inflater.run(submission.slow_check()))
            except KafkaError as error:
                submission.checked(error)
    submission.deadline += now() - began


async def _has_changed(client: Client, routes: dict[TopicKey, Route], transactional_id: str | None) -> bool:
    """Whether a topic that could be written to has since moved, or been paused."""
    usable = {key: route for key, route in routes.items() if not isinstance(route, Refusal)}
    await client.routes(usable)  # it catches up with the registry if the lease is running out
    for route in usable.values():
        if await is_paused(client.backend.cluster, route, transactional_id):
            return True
    return False


def _headers(asked: ProduceRequest) -> Iterator[Header]:
    batches = (records[0] for _, rows in asked.topics for _, records in rows if records)
    return (read_header(each) for each in batches if len(each) >= HEADER_BYTES)


def _refused(route: Remapped | Refusal, index: int) -> Outcome:
    if isinstance(route, Refusal):
        return Outcome(index, route.partition_error, message=route.message)
    exists = route.log_of(index) is not None
    return Outcome(index, ErrorCode.invalid_required_acks if exists else ErrorCode.unknown_topic_or_partition)


def _by_stored_name(routes: dict[TopicKey, Route], answers: Answers) -> dict[str, list[Outcome]]:
    """The outcomes that are errors before the broker has seen anything. A name may be unknown, and empty."""
    named = ((routes[key].stored_name or "", outcomes) for key, outcomes in answers)
    return grouped((name, each) for name, outcomes in named for each in outcomes if each.error)


async def _put_denials_first(
    client: Client, asked: ProduceRequest, refused: dict[str, list[Outcome]]
) -> None:
    """A broker tells a client that lacks a right nothing else."""
    is_transactional = any(header.attributes & TRANSACTIONAL for header in _headers(asked))
    denials = await client.rights.denials_of_write(
        [name for name in refused if name or is_transactional],
        asked.transactional_id,
        is_transactional=is_transactional,
    )
    for name, denial in denials.items():
        is_of_request = denial.error == ErrorCode.transactional_id_authorization_failed
        for outcome in refused[name] if name or is_of_request else ():
            outcome.error, outcome.message = denial.error, denial.message


def _relay(
    client: Client, version: int, acks: int, body: Sequence[Buffer]
) -> asyncio.Future[memoryview] | None:
    if acks == 0:
        client.upstream.tell(Api.PRODUCE, version, body)
        return None
    return client.upstream.send(Api.PRODUCE, version, body, wait_ms=None)


async def _respond(
    client: Client,
    request: Request,
    asked: ProduceRequest,
    routes: dict[TopicKey, Route],
    topics: Answers,
    refused: dict[str, list[Outcome]],
    submission: Submission,
    written: asyncio.Future[None] | None,
    relay: asyncio.Future[memoryview] | None,
    lease: Lease,
) -> Body | None:
    if written:
        await written
        metrics.offsets_translated.value += len(submission.writes)
    if len(submission.writes) > MANY_PARTITIONS:
        await long_rest()
    if refused:
        await _put_denials_first(client, asked, refused)
    failed = [(key, outcome) for key, outcomes in topics for outcome in outcomes if outcome.error]
    for key, outcome in failed:
        client.report(request, outcome.error, outcome.message, routes[key], outcome.partition)
    if asked.acks == 0:
        if failed:  # as a broker does, since there is no response to say it in
            raise KafkaError(failed[0][1].error)
        return None
    relayed = produce.decode_response(request.version, await relay) if relay else ProduceResponse([])
    client.backend.cluster.learn_brokers(relayed.endpoints)
    leaders = {outcome.leader.broker_id for _, outcome in failed if outcome.leader}
    leaders.update(endpoint.node_id for endpoint in relayed.endpoints)
    endpoints = await client.endpoints(leaders) if leaders else ()
    throttle_ms = max(submission.throttle_ms, relayed.throttle_ms)
    topics += relayed.topics
    if lease.has_ended:
        async with client.in_time():
            missed = await lease.missed()
        topics = [(key, list(map(_in_doubt, rows)) if key in missed else rows) for key, rows in topics]
    return produce.encode_response(request.version, ProduceResponse(topics, throttle_ms, endpoints))


def _in_doubt(outcome: Outcome) -> Outcome:
    message = "kremap: a migration may have missed this batch"
    return (
        outcome if outcome.error else Outcome(outcome.partition, ErrorCode.request_timed_out, message=message)
    )
