"""How a handler says which API it serves, in which versions, and what it does with it.

ApiVersions and the table in docs/apis.md both come from these declarations.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kremap.handlers.client import Client
from kremap.pacing import coder, rest
from kremap.wire import messages
from kremap.wire.api import Api
from kremap.wire.frames import Request
from kremap.wire.messages import Message
from kremap.wire.primitives import Buffer

Body = list[Buffer]

# Messages larger than this are decoded and encoded off the loop.
QUICK_ROWS = 1000
_QUICK_BYTES = 32 * 1024
_FEW_ROWS = 50
MANY_PARTITIONS = 20_000  # a Produce or Fetch with more lets others run between its steps


class Pending(NamedTuple):
    """What Produce returns in place of a body, so that the next Produce can be taken in meanwhile."""

    body: Awaitable[Body | None]  # None if no response is due
    batches: int


Handle = Callable[[Client, Request], Awaitable[Body | Pending]]


@dataclass(frozen=True)
class Handler:
    api: Api
    treatment: Literal["translated", "relayed", "guarded", "refused"]
    note: str
    versions: range
    handle: Handle | None  # None if the API is not offered


class Call(NamedTuple):
    """A decoded request."""

    client: Client
    request: Request
    message: Message

    @property
    def version(self) -> int:
        return self.request.version

    async def forward(self, **changes: object) -> Message:
        """Sends the request on, with some fields changed. The broker has as long as the client waits."""
        message = messages.revise(self.message, **changes)
        api, version, upstream = self.request.api, self.version, self.client.upstream
        if len(self.request.body) <= _QUICK_BYTES:
            return await upstream.call(api, message, version, wait_ms=None)
        encoded = await coder.run(messages.encode_request, api, version, message)
        answer = await upstream.send(api, version, [encoded], wait_ms=None)
        return await coder.run(messages.decode_response, api, version, answer)

    async def forward_unchanged(self) -> Message:
        """For a frequent request with a small answer: it is not encoded again."""
        api, version = self.request.api, self.version
        answer = await self.client.upstream.send(api, version, [self.request.body], wait_ms=None)
        return messages.decode_response(api, version, answer)


async def take_turn(rows: int) -> None:
    """For a request that costs milliseconds. When a herd of those comes at once, others run between them."""
    if rows > _FEW_ROWS:
        await rest()


async def decode_call(client: Client, request: Request) -> Call:
    api, version, body = request.api, request.version, request.body
    if len(body) <= _QUICK_BYTES:
        return Call(client, request, messages.decode_request(api, version, body))
    return Call(client, request, await coder.run(messages.decode_request, api, version, body))


async def _encode_response(request: Request, response: Message) -> bytes:
    api, version = request.api, request.version
    if messages.response_rows(api, version, response, QUICK_ROWS) < QUICK_ROWS:
        return messages.encode_response(api, version, response)
    return await coder.run(messages.encode_response, api, version, response)


HANDLERS: dict[Api, Handler] = {}


def declare(handler: Handler) -> None:
    assert handler.api not in HANDLERS, handler.api
    HANDLERS[handler.api] = handler


def translates_frames(api: Api, note: str) -> Callable[[Handle], Handle]:
    """For a handler that has a codec of its own."""

    def register(handle: Handle) -> Handle:
        declare(Handler(api, "translated", note, api.versions, handle))
        return handle

    return register


Translate = Callable[[Call], Awaitable[Message]]


def translates(
    api: Api,
    note: str,
    *,
    versions: range | None = None,
    treatment: Literal["translated", "guarded"] = "translated",
) -> Callable[[Translate], Translate]:
    """For a handler that takes a decoded request, and returns the fields of its response."""

    def register(translate: Translate) -> Translate:
        async def handle(client: Client, request: Request) -> Body:
            return [await _encode_response(request, await translate(await decode_call(client, request)))]

        declare(Handler(api, treatment, note, versions or api.versions, handle))
        return translate

    return register
