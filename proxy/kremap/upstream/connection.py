"""One connection to a broker. Requests may be pipelined; the broker answers them one at a time."""

import asyncio
import random
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from importlib.metadata import version as package_version
from math import ceil
from time import monotonic
from typing import Self, TypeVar

from kremap.config import Address, KafkaConfig
from kremap.telemetry import metrics
from kremap.telemetry.logs import log
from kremap.upstream import client_ids
from kremap.upstream.credentials import Credentials, LoginFailed
from kremap.upstream.link import Link, explain
from kremap.upstream.requirements import unfitness
from kremap.wire import fetch, frames, list_offsets, messages, produce
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, ErrorCode, KafkaError
from kremap.wire.list_offsets import Listed
from kremap.wire.messages import Message
from kremap.wire.primitives import INT16, Buffer

T = TypeVar("T")

OVERDUE_SECONDS = 1.0  # after this, another broker is asked

_MAX_RESPONSE_BYTES = 2**28
_HANDSHAKE_VERSIONS = (4, 3)  # only the first lists all features, and it needs Kafka 3.9
_IDLE_POLL_SECONDS = 0.01
_NO_TIME, _MILLISECOND = timedelta(0), timedelta(milliseconds=1)
_LEADER_AND_ISR = 4  # an API's key
_NEVER = float("inf")
_RENEW_AT = 0.6, 0.8  # of a SASL session's life, so that those begun together don't end together
_OF_SESSION = (Api.API_VERSIONS, Api.SASL_HANDSHAKE, Api.SASL_AUTHENTICATE)
_SOFTWARE = {"client_software_name": "kremap", "client_software_version": package_version("kremap")}


class Unreachable(Exception):
    """The connection couldn't be made, or is lost. What was sent on it may or may not have happened."""


class NotAuthenticated(Unreachable):
    """The proxy's own login failed."""


class Unfit(Unreachable):
    """The service lacks what kremap needs."""


@dataclass(slots=True)
class _Call:
    api: Api
    version: int
    client_id: str | None
    response: asyncio.Future[memoryview] | None
    wait_ms: int | None
    correlation_id: int = -1  # once it is sent
    sent_at: float = 0
    deadline: float = _NEVER


def versions_in(greeting: Message) -> dict[int, range]:
    return {api.api_key: range(api.min_version, api.max_version + 1) for api in greeting.api_keys}


class Connection(Link):
    greeting: Message  # the broker's ApiVersions response, which it gives only once before a client's SASL
    _credentials: Credentials
    _greeted_in: int

    def __init__(self, address: Address, config: KafkaConfig) -> None:
        super().__init__(_MAX_RESPONSE_BYTES)
        self.address = address
        self.client_id: str | None = client_ids.CONTROL
        self.versions: dict[int, range] = {}  # what the broker offers, by API key
        self.is_clients_own = False  # a client logs in on it, so it doesn't act as the proxy
        self.on_close: Callable[[], None] | None = None
        self._dial_seconds = config.connection_timeout_ms / 1000
        self._timeout = config.request_timeout_ms / 1000
        self._loop = asyncio.get_running_loop()
        self._pending: deque[_Call] = deque()
        # One timer serves all that is pending: a timer for each request costs more than sending it.
        self._watchdog: asyncio.TimerHandle | None = None
        self._watched_at = _NEVER
        self._correlation_id = 0
        self._closed_because: str | None = None
        self._renew_at = _NEVER
        self._renewal: asyncio.Task[None] | None = None
        self._held: list[tuple[_Call, Sequence[Buffer]]] = []
        self._turn = asyncio.Lock()
        self._muted_until = 0.0  # the broker reads nothing from a client that it throttles
        self._opening: asyncio.Timeout | None = None  # while it dials and logs in
        self._waiting_since = self._loop.time()  # for the dial, or for the first of what is pending
        self._hung_up: asyncio.Event | None = None  # while a hang-up would lose nothing, and is mended
        self.used_at = self._loop.time()
        self.round_trip = _NEVER  # the seconds of its quickest answer

    @classmethod
    async def open(
        cls,
        address: Address,
        config: KafkaConfig,
        credentials: Credentials,
        watch: Callable[[Self], None],
        *,
        log_in: bool = True,
    ) -> Self:
        """`watch` may abort the dial. Without `log_in`, SASL is left to the client that this is for."""
        connection = cls(address, config)
        watch(connection)
        try:
            async with asyncio.timeout(connection._dial_seconds) as connection._opening:
                await connection._begin(credentials, log_in=log_in)
        except BaseException as error:
            if isinstance(error, TimeoutError):
                connection.close(f"no answer in {config.connection_timeout_ms} ms")  # unless it was aborted
                raise Unreachable(connection._closed_because) from None
            connection.close()
            if isinstance(error, OSError | LoginFailed):
                kind = NotAuthenticated if isinstance(error, LoginFailed) else Unreachable
                raise kind(f"{address}: {explain(error)}") from None
            raise
        finally:
            connection._opening = None
        return connection

    @property
    def is_open(self) -> bool:
        return self._closed_because is None

    @property
    def is_under_zookeeper(self) -> bool:
        """Then only the controller creates topics. Under KRaft, any broker stands in for it."""
        return _LEADER_AND_ISR in self.versions

    @property
    def waited(self) -> float:
        """For how many seconds the broker has owed an answer."""
        is_owed = self.is_open and (self._pending or self._opening)
        return self._loop.time() - self._waiting_since if is_owed else 0

    @property
    def is_overdue(self) -> bool:
        """Only a Fetch is expected to take all the time that it allows."""
        is_poll = self._pending and self._pending[0].api is Api.FETCH
        return self.waited > OVERDUE_SECONDS + ((self._pending[0].wait_ms or 0) / 1000 if is_poll else 0)

    @property
    def idle_seconds(self) -> float:
        return 0 if self._pending or self._held else self._loop.time() - self.used_at

    @property
    def throttle_ms(self) -> int:
        """What is left of the last throttle."""
        return max(ceil(1000 * (self._muted_until - self._loop.time())), 0)

    def abort(self, cause: str) -> None:
        """Closes without sending what is buffered, which a broker that hangs would never take."""
        if hasattr(self, "transport"):
            self.transport.abort()
        self.close(cause)
        if self._opening and not self._opening.expired():
            self._opening.reschedule(self._loop.time())

    def close(self, cause: str = "the connection was closed") -> None:
        if self._closed_because is not None:
            return
        self._closed_because = f"{self.address}: {cause}"
        if hasattr(self, "transport"):
            self.transport.close()
        self._pending.extend(call for call, _ in self._held)
        self._held.clear()
        self._fail_pending(self._closed_because)
        if self.on_close:
            self.on_close()

    def _fail_pending(self, cause: str) -> None:
        self._watch(_NEVER)
        for response in [call.response for call in self._pending]:
            if response and not response.done():
                response.set_exception(Unreachable(cause))
                response.exception()  # whoever sent it may be gone, which is no fault
        self._pending.clear()

    def best_version(self, api: Api) -> int:
        offered = self.versions.get(api, range(0))
        if not offered or (best := min(offered[-1], api.versions[-1])) < max(offered[0], api.versions[0]):
            raise KafkaError(ErrorCode.unsupported_version, f"the broker at {self.address} lacks {api.label}")
        return best

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """A request that is sent in this block waits behind nothing, if all senders take turns."""
        async with self._turn:
            while self._pending:  # of a sender that was cancelled
                await asyncio.sleep(_IDLE_POLL_SECONDS)
            if muted_ms := self.throttle_ms:
                await asyncio.sleep(muted_ms / 1000)
            if renewal := self._renew_if_due():
                await asyncio.shield(renewal)
            yield

    def tell(self, api: Api, version: int, body: Sequence[Buffer]) -> None:
        """Sends a request that has no response."""
        self._submit(_Call(api, version, self.client_id, None, None), body)

    def send(
        self, api: Api, version: int, body: Sequence[Buffer], *, wait_ms: int | None = 0
    ) -> asyncio.Future[memoryview]:
        """Sends a request in its turn. The broker may hold it for `wait_ms`, or any time if that is None."""
        response = self._loop.create_future()
        self._submit(_Call(api, version, self.client_id, response, wait_ms), body)
        return response

    def _submit(self, call: _Call, body: Sequence[Buffer]) -> None:
        if self._closed_because:
            raise Unreachable(self._closed_because)
        if (renewal := self._renew_if_due()) and renewal is not asyncio.current_task():
            self._held.append((call, body))
        elif self._hung_up and self._hung_up.is_set():
            raise Unreachable(f"{self.address}: the broker closed the connection")
        else:
            self._transmit(call, body)

    def _renew_if_due(self) -> asyncio.Task[None] | None:
        if self._renewal is None and self._loop.time() > self._renew_at:
            self._renewal = asyncio.create_task(self._renew())
        return self._renewal

    def _transmit(self, call: _Call, body: Sequence[Buffer]) -> None:
        self.used_at, call.sent_at = self._loop.time(), monotonic()  # the loop's clock has only milliseconds
        call.correlation_id = self._correlation_id = (self._correlation_id + 1) % 2**31
        self.write(
            frames.encode_request_frame(call.api, call.version, call.correlation_id, call.client_id, body)
        )
        if call.response is not None:
            if not self._pending:
                self._waiting_since = self.used_at
            self._pending.append(call)
            if call.wait_ms is not None:
                call.deadline = self.used_at + self._timeout + max(call.wait_ms, 0) / 1000
                if call.deadline < self._watched_at:
                    self._watch(call.deadline)

    def _watch(self, moment: float) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._watched_at = moment
        self._watchdog = None if moment == _NEVER else self._loop.call_at(moment, self._check_deadlines)

    def _check_deadlines(self) -> None:
        first = min(self._pending, key=lambda call: call.deadline, default=None)
        if first and first.deadline <= self._watched_at:
            self.abort(f"no answer to {first.api.label} in time")
        else:
            self._watch(first.deadline if first else _NEVER)

    async def call(
        self, api: Api, request: Message, version: int | None = None, *, wait_ms: int | None = 0
    ) -> Message:
        if version is None:
            version = self.best_version(api)
        elif version not in self.versions.get(api, ()):  # the broker would hang up, and not say why
            message = f"the broker at {self.address} lacks {api.label} v{version}"
            raise KafkaError(ErrorCode.unsupported_version, message)
        body = await self.send(
            api, version, [messages.encode_request(api, version, request)], wait_ms=wait_ms
        )
        response = self._decoded(partial(messages.decode_response, api, version, body))
        self._note_throttle(getattr(response, "throttle_time", _NO_TIME) // _MILLISECOND, self.client_id)
        return response

    async def fetch(self, version: int, request: fetch.FetchRequest) -> fetch.FetchResponse:
        body, client_id = fetch.encode_request(version, request), self.client_id
        answer = await self.send(Api.FETCH, version, body, wait_ms=request.max_wait_ms)
        response = fetch.decode_response(version, answer)
        self._note_throttle(response.throttle_ms, client_id)
        return response

    async def produce(self, version: int, request: produce.ProduceRequest) -> produce.ProduceResponse:
        body = produce.encode_request(version, request)
        answer = await self.send(Api.PRODUCE, version, body, wait_ms=request.timeout_ms)
        response = produce.decode_response(version, answer)
        self._note_throttle(response.throttle_ms, self.client_id)
        return response

    async def list_offsets(
        self, topics: Mapping[str, list[tuple[int, int]]], committed: bool
    ) -> dict[tuple[str, int], Listed]:
        version = self.best_version(Api.LIST_OFFSETS)
        answer = await self.send(
            Api.LIST_OFFSETS, version, list_offsets.encode_request(version, topics, committed)
        )
        response = self._decoded(partial(list_offsets.decode_response, version, answer))
        self._note_throttle(response.throttle_ms, self.client_id)
        return response.rows

    def _decoded(self, decode: Callable[[], T]) -> T:
        try:
            return decode()
        except BadFrame as error:
            self.bad_frame_received(error)
            raise Unreachable(self._closed_because) from None

    def _note_throttle(self, throttle_ms: int, client_id: str | None) -> None:
        if throttle_ms > 0:
            self._muted_until = self._loop.time() + throttle_ms / 1000
            metrics.throttled_seconds.labels(client_ids.label(client_id)).inc(throttle_ms / 1000)
            if client_id in client_ids.OWN:
                log.warning(
                    "a broker's quota throttles the proxy; see `kremap doctor`",
                    cause=f"the client id {client_id} is over its quota",
                    broker=str(self.address),
                    throttle_ms=throttle_ms,
                )

    # Beginning a session, and renewing it.

    async def _begin(self, credentials: Credentials, *, log_in: bool) -> None:
        await self._dial(credentials)
        try:
            self._hung_up = asyncio.Event()
            await self._greet(_HANDSHAKE_VERSIONS)
        except Unreachable:
            if not (self._hung_up and self._hung_up.is_set()):
                raise
            await self._dial(credentials)  # Event Hubs hangs up on a version that it doesn't know
            await self._greet(_HANDSHAKE_VERSIONS[1:])
        self._hung_up = None
        if cause := unfitness(self.versions):
            raise Unfit(f"{self.address}: {cause}")
        self.is_clients_own = not log_in and bool(credentials.mechanism)
        if log_in and credentials.mechanism:
            await self._log_in(credentials)
            await self._greet([self._greeted_in])  # a gateway may offer a tenant less than a stranger

    async def _dial(self, credentials: Credentials) -> None:
        if self._closed_because:
            raise Unreachable(self._closed_because)
        self._hung_up, self.reader = None, frames.FrameReader(_MAX_RESPONSE_BYTES)
        await self._loop.create_connection(lambda: self, *self.address, ssl=credentials.tls)
        if self._closed_because:
            self.transport.abort()

    async def _greet(self, versions: Sequence[int]) -> None:
        for version in versions:
            request = messages.encode_request(Api.API_VERSIONS, version, _SOFTWARE)
            body = await self.send(Api.API_VERSIONS, version, [request])
            if body[: INT16.size] != INT16.pack(ErrorCode.unsupported_version):
                break
        try:
            if body[: INT16.size] != INT16.pack(0):
                raise BadFrame("it refused ApiVersions; kremap needs Kafka 2.8 or later")
            self.greeting = messages.decode_response(Api.API_VERSIONS, version, body)
        except BadFrame as error:
            raise Unreachable(f"{self.address}: {error}") from None
        self._greeted_in = version
        self.versions = versions_in(self.greeting)

    async def _log_in(self, credentials: Credentials) -> None:
        conversation, began = await credentials.conversation(), self._loop.time()
        offer = await self.call(Api.SASL_HANDSHAKE, {"mechanism": credentials.mechanism}, 1)
        if offer.error_code:
            theirs = ", ".join(offer.mechanisms) or "no SASL"
            raise LoginFailed(f"it doesn't take {credentials.mechanism}, and offers {theirs}")
        token = next(conversation)
        with suppress(StopIteration):
            while True:
                answer = await self.call(Api.SASL_AUTHENTICATE, {"auth_bytes": token})
                if answer.error_code:
                    raise LoginFailed(f"it refused the proxy's credentials: {answer.error_message}")
                token = conversation.send(answer.auth_bytes)
        lifetime_ms = getattr(answer, "session_lifetime", 0)
        self._credentials = credentials
        self._renew_at = (
            began + random.uniform(*_RENEW_AT) * lifetime_ms / 1000 if lifetime_ms > 0 else _NEVER
        )

    async def _renew(self) -> None:
        """KIP-368. Nothing may come between the handshake and the last token, so other requests are held."""
        while self._pending:  # so that the handshake's time counts from its turn
            await asyncio.sleep(_IDLE_POLL_SECONDS)
        try:
            await self._renew_or_replace()
        except (LoginFailed, Unreachable, OSError) as error:
            self.close(f"its session couldn't be renewed: {explain(error)}")
        held, self._held, self._renewal = self._held, [], None
        for call, body in held:
            self._transmit(call, body)

    async def _renew_or_replace(self) -> None:
        """A broker refuses to renew for another principal, as each token is one under EKS Pod Identity.

        It has answered all that came before, and the rest is held. So another socket can take over unnoticed.
        """
        hung_up = self._hung_up = asyncio.Event()
        try:
            await self._log_in(self._credentials)
        except (LoginFailed, Unreachable):
            if self._pending or not self.is_open:
                raise
            async with asyncio.timeout(self._dial_seconds):
                self.transport.close()
                await hung_up.wait()
                await self._begin(self._credentials, log_in=True)
        finally:
            self._hung_up = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        metrics.broker_connections.inc()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        metrics.broker_connections.dec()
        cause = explain(exc) if isinstance(exc, ssl.SSLError) else "the broker closed the connection"
        if self._hung_up and all(call.api in _OF_SESSION for call in self._pending):
            self._hung_up.set()
            self._fail_pending(f"{self.address}: {cause}")
        else:
            self.close(cause)

    def frame_received(self, frame: memoryview) -> None:
        if not self._pending:
            raise BadFrame("a response to no request")
        pending = self._pending[0]
        correlation_id, body = frames.decode_response_frame(frame, pending.api, pending.version)
        if correlation_id != pending.correlation_id:
            raise BadFrame("a response out of order")
        self._pending.popleft()
        self.round_trip = min(self.round_trip, monotonic() - pending.sent_at)
        if self._pending:
            self._waiting_since = self._loop.time()
        if pending.response and not pending.response.done():
            pending.response.set_result(body)

    def bad_frame_received(self, error: BadFrame) -> None:
        self.close(str(error))
