"""One client connection. This is the one place that keeps responses in the order of their requests.

Like a broker, it serves one request at a time. The exception is a run of Produce requests: each is taken in
as soon as the one before is, so that the writer can merge them.
"""

import asyncio
import logging
import random
import socket
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from kremap.auth.certificates import server_name
from kremap.auth.login import Login
from kremap.config.model import ListenConfig
from kremap.handlers.api_versions import offered
from kremap.handlers.client import Client
from kremap.handlers.declare import Body, Handle
from kremap.handlers.sasl import take_token
from kremap.handlers.table import HANDLERS
from kremap.server.channel import FRAME_SECONDS, Channel
from kremap.server.librdkafka import HangWatch
from kremap.storage.cache import Cache
from kremap.telemetry import metrics
from kremap.telemetry.logs import log
from kremap.upstream.connection import Unreachable
from kremap.upstream.credentials import LoginFailed
from kremap.upstream.link import explain
from kremap.upstream.tasks import CLUSTER_FAULTS, now, spawn
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, KafkaError, error_name
from kremap.wire.frames import Request, decode_request_frame, encode_response_frame
from kremap.wire.primitives import INT32

_EXPECTED_FAULTS = (BadFrame, LoginFailed, *CLUSTER_FAULTS)
_UNAUTHENTICATED_FRAME_BYTES = 512 * 1024  # Kafka's default for sasl.server.max.receive.size
_NO_BODY = memoryview(b"")


@dataclass(slots=True)
class _Taken:
    request: Request
    size: int  # of its frame
    began: float
    batches: int = 0


class ClientConnection(Channel):
    def __init__(
        self,
        accepted: socket.socket,
        config: ListenConfig,
        cache: Cache,
        login: Login,
        pair: Callable[["ClientConnection"], Awaitable[Client]],
    ) -> None:
        super().__init__(
            accepted, config.max_request_bytes if login.is_done else _UNAUTHENTICATED_FRAME_BYTES, cache
        )
        self.login = login
        self.client: Client | None = None  # from its first request on
        self.broker_id: int | None = None  # that its port or its server name stands for
        self.server_name: str | None = None  # that it asked for in TLS
        self._config = config
        self._pair = pair
        self._handles: dict[tuple[Api, int], Handle] = {}  # by API and version, of those in use
        self._request: Request | None = None  # the last one begun
        self._answering: asyncio.Task[None] | None = None  # the last Produce that was taken in
        self._hang_watch = HangWatch(self.drain)
        self._opened_at = now()
        self._logs_requests = log.is_enabled_for(logging.DEBUG)
        # The jitter keeps connections that were made together from ending together.
        self._max_age = config.max_connection_age_secs * random.uniform(0.8, 1.2) or float("inf")
        self.task = spawn(self._run())
        self.task.add_done_callback(lambda _: self._release())

    def drain(self) -> None:
        """Answers the requests that have arrived, and then closes."""
        self.stop_taking_frames()
        if self.client:
            self.client.fetcher.end()

    def abort(self) -> None:
        self.task.cancel()

    def enforce_limits(self) -> None:
        age, config = now() - self._opened_at, self._config
        if not (self.is_open and self.login.is_done) and age > config.authentication_timeout_secs:
            cause = "it didn't authenticate in time"
        elif self.login.is_revoked:
            cause = "its user was removed"
        elif now() - self.frame_began_at > FRAME_SECONDS:
            cause = "a frame was left unfinished"
        elif self.holds_others_up():
            cause = "it is too slow, and others wait for its memory"
        elif now() - self.last_active > config.idle_timeout_secs and (self.is_idle or not self.is_writable):
            cause = "it is idle" if self.is_writable else "it doesn't read its responses"
        else:
            if age > self._max_age:
                self.drain()
            return
        self._log_closing(BadFrame(cause), None)
        self.abort()

    def bad_frame_received(self, error: BadFrame) -> None:
        self._log_closing(error, None)
        self.stop_reading()
        self.drain()

    def connection_lost(self, exc: Exception | None) -> None:
        """What was sent without waiting for an answer is still written, as a broker would."""
        super().connection_lost(exc)
        self.drain()
        if self.client:
            self.client.has_left = True
            self.client.writer.abandon_resendable()
        if self._request and self._request.api is not Api.PRODUCE and not self.frames:
            self.abort()

    async def _run(self) -> None:
        try:
            await self._open()
            await self._serve()
            await self.linger()
        except _EXPECTED_FAULTS as error:
            self._log_closing(error, self._request)
            if self._answering:  # a broker would have written these before it read the bad request
                await asyncio.wait([self._answering])

    def _release(self) -> None:
        self.close()
        if self.client:
            self.client.upstream.on_close = None
            self.client.close()
        if self._answering:
            self._answering.cancel()

    async def _open(self) -> None:
        certificates = self.login.guard.certificates
        try:
            await self.open(certificates.context.get() if certificates else None)
        except ssl.SSLError as error:
            raise LoginFailed(explain(error)) from None
        except OSError:  # a port check, or a client that doesn't trust the certificate
            raise asyncio.CancelledError from None
        if certificates:
            if (session := self.transport.get_extra_info("ssl_object")) is None:  # it has left already
                raise asyncio.CancelledError
            named, self.server_name = certificates.principal(session.getpeercert(True)), server_name(session)
            self.login.principal = None if self.login.guard.wants_sasl else named

    async def _serve(self) -> None:
        while not self.login.has_failed and (arrival := await self.next_frame()) is not None:
            frame, arrived_at = arrival
            if self.login.expects_bare_token:
                assert self.client
                token = (await take_token(self.client, bytes(frame))).token
                self.answer(len(frame), [INT32.pack(len(token)), token])
            else:
                await self._begin(decode_request_frame(frame), len(frame), arrived_at)
            del frame, arrival  # or an idle connection would keep its last one
            if self.login.is_done:
                self.reader.max_size = self._config.max_request_bytes
        if self._answering:
            await self._answering

    async def _begin(self, request: Request, size: int, arrived_at: float) -> None:
        if request.api is not Api.PRODUCE and self._answering:
            await self._answering
        self._request = request
        if objection := self.login.objection_to(request.api):
            raise LoginFailed(objection)
        client = self.client = self.client or await self._pair(self)
        # A broker closes the connection as it refuses a login, and the refusal must still go out.
        client.upstream.on_close = self.drain if self.login.exchange or not self.login.is_done else self.abort
        handle = self._handles.get((request.api, request.version)) or self._find_handle(client, request)
        if not client.backend.store.in_touch:
            raise Unreachable(
                client.backend.store.level_fault or "the proxy has lost touch with its state topic"
            )
        taken = _Taken(request, size, now())
        client.begin(request, arrived_at)
        client.has_left = self.transport.is_closing()
        metrics.requests.values[request.api.label] += 1
        if self._logs_requests:
            log.debug(
                "request",
                client_id=request.client_id,
                correlation_id=request.correlation_id,
                api=request.api.label,
                version=request.version,
            )
        self._hang_watch.see(request)
        result = await handle(client, request)
        if isinstance(result, list):
            self._respond(taken, result)
            return
        taken.batches = result.batches
        self.count_batches(size, taken.batches)
        self._answering = spawn(self._respond_after(self._answering, taken, result.body))

    def _find_handle(self, client: Client, request: Request) -> Handle:
        handler = HANDLERS.get(request.api)
        is_offered = request.version in offered(client, request.api)
        if not (handler and handler.handle and (is_offered or request.api is Api.API_VERSIONS)):
            raise BadFrame(f"{request.api.label} version {request.version} is not offered")
        if is_offered:
            self._handles[request.api, request.version] = handler.handle
        return handler.handle

    async def _respond_after(
        self, previous: asyncio.Task[None] | None, taken: _Taken, body: Awaitable[Body | None]
    ) -> None:
        try:
            result = await body
            if previous:
                await previous
            self._respond(taken, result)
        except Exception as error:
            self._log_closing(error, taken.request)
            if previous:
                await asyncio.wait([previous])
            self.abort()
            raise asyncio.CancelledError from error

    def _respond(self, taken: _Taken, body: Body | None) -> None:
        request = taken.request
        response = None if body is None else encode_response_frame(request, body)
        metrics.clients.count(request.client_id, taken.size, self.answer(taken.size, response, taken.batches))
        metrics.request_duration.observe(request.api.label, now() - taken.began)
        request.body = _NO_BODY  # the last request is kept, but its payload needn't be

    def _log_closing(self, error: Exception, request: Request | None) -> None:
        kind = error_name(error.code) if isinstance(error, KafkaError) else type(error).__name__
        metrics.request_errors.labels(request.api.label if request else "unknown", kind).inc()
        log.warning(
            "closing a client's connection",
            error=kind,
            cause=str(error) or "Kafka didn't answer in time",
            peer=self.peer,
            principal=self.login.principal or None,
            client_id=request and request.client_id,
            correlation_id=request and request.correlation_id,
            api=request and request.api.label,
            exc_info=not isinstance(error, _EXPECTED_FAULTS) and error,
        )
