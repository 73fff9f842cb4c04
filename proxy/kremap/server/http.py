"""A small HTTP server for a fixed set of GET routes. It runs on the event loop, where the state is."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, cast

import h11

from kremap.upstream.tasks import spawn

_PATIENCE_SECONDS = 10  # for the request
_ANSWER_SECONDS = 60


class Page(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


Route = Callable[[], Page | Awaitable[Page]]


class HttpConnection(asyncio.Protocol):
    """Answers one request, and closes."""

    def __init__(self, routes: Mapping[str, Route]) -> None:
        self._routes = routes
        self._http = h11.Connection(h11.SERVER)
        self._answering: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self._answering:
            self._answering.cancel()

    def eof_received(self) -> bool:
        """A client may close its half as soon as it has asked."""
        return self._answering is not None

    def data_received(self, data: bytes) -> None:
        if self._answering:
            return
        self._http.receive_data(data)
        try:
            request = self._http.next_event()
        except h11.RemoteProtocolError:
            self._send(Page(400, b"this port speaks HTTP\n"), with_body=True)
            return
        if isinstance(request, h11.Request):
            self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._transport.abort)
            self._answering = spawn(self._answer(request))

    async def _answer(self, request: h11.Request) -> None:
        self._send(await self._page(request), with_body=request.method != b"HEAD")

    async def _page(self, request: h11.Request) -> Page:
        path = request.target.decode("latin-1").partition("?")[0]
        if (route := self._routes.get(path)) is None:
            return Page(404, f"try {', '.join(self._routes)}\n".encode())
        if request.method not in (b"GET", b"HEAD"):
            return Page(405, b"only GET\n")
        return page if isinstance(page := route(), Page) else await page

    def _send(self, page: Page, *, with_body: bool) -> None:
        headers = [
            ("Content-Type", page.content_type),
            ("Content-Length", str(len(page.body))),
            ("Connection", "close"),
        ]
        head = self._http.send(h11.Response(status_code=page.status, headers=headers))
        self._transport.writelines([head, page.body] if with_body else [head])
        self._transport.close()
