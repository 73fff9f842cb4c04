"""What the handlers know of one client connection."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from uuid import UUID

from kremap.access.needs import need_of
from kremap.access.rights import Rights
from kremap.access.view import View
from kremap.auth.login import Login
from kremap.backend import Backend
from kremap.config import Address
from kremap.control.routes import PassThrough, Remapped, Route
from kremap.fetch.fetcher import Fetcher
from kremap.groups.membership import Member, Membership
from kremap.groups.offsets import FENCE_SECONDS
from kremap.handlers.addresses import Addresses
from kremap.handlers.routing import Caller
from kremap.log.commit_pages import Group
from kremap.log.stalls import Stalls
from kremap.produce.pauses import Pauses
from kremap.produce.transactions import Transactions
from kremap.produce.writer import Writer
from kremap.telemetry import metrics
from kremap.telemetry.logs import log
from kremap.upstream.connection import Connection
from kremap.upstream.quotas import Share
from kremap.wire.api import Api
from kremap.wire.errors import error_name, is_retriable
from kremap.wire.frames import Request
from kremap.wire.hints import Endpoint


class Client:
    """It is paired with one broker connection, on which the broker judges all that the client asks for."""

    def __init__(
        self,
        backend: Backend,
        addresses: Addresses,
        upstream: Connection,
        login: Login,
        local: Address,
        peer: Address,
    ) -> None:
        self.backend = backend
        self.upstream = upstream
        self.share = Share()
        self.login = login
        self.peer = peer
        self.software = ""  # its name and version, if it has told them
        self.has_left = False  # it has closed its connection
        self.view = View(backend.catalog, backend.store, upstream)
        self.routes = self.view.routes
        self.rights = Rights(upstream)
        stalls = Stalls()
        self.writer = Writer(backend.tailer, upstream, self.rights, backend.cache, stalls)
        self.pauses = Pauses(backend.cluster, stalls)
        self.transactions = Transactions(backend.store, upstream, self.rights)
        self.fetcher = Fetcher(backend.cluster, upstream, self.view, self.rights, backend.cache)
        self.members: dict[tuple[str, str], Membership | Member] = {}  # by group and member id
        self.shared_topics: set[PassThrough] = set()  # in its share session on the broker
        self._addresses = addresses
        self._local = local

    def begin(self, request: Request, arrived_at: float) -> None:
        self.view.asked_at = arrived_at
        self.upstream.client_id, self.view.need = request.client_id, need_of(request.api)
        if request.api is not Api.FETCH:
            self.fetcher.relay.note_other_use()
            if request.api is Api.END_TXN or request.api is Api.INIT_PRODUCER_ID:
                self.pauses.note_transaction_end()

    def close(self) -> None:
        self.writer.close()
        self.fetcher.session.clear()
        self.upstream.close()

    def in_time(self) -> asyncio.Timeout:
        return asyncio.timeout(self.backend.config.kafka.request_timeout_ms / 1000)

    async def read_offsets(self, group: str) -> Group:
        async with self.in_time():
            return await self.backend.offsets.read(group)

    async def remove_offsets(self, group: str, lanes: Mapping[UUID, Iterable[int]], asked_at: float) -> None:
        """`asked_at` is when the broker was asked whether they may go."""
        changes = {topic_id: dict.fromkeys(its) for topic_id, its in lanes.items()}
        async with self.in_time():
            await self.backend.offsets.write(group, changes, not_after=asked_at + FENCE_SECONDS)

    async def advertise(
        self, brokers: Iterable[int], needed: Collection[int] | None = None, *, reserves: bool = True
    ) -> dict[int, Address]:
        """Where ports are too few, they go to the brokers that are `needed`: by default all of these."""
        brokers = set(brokers)
        needed = brokers if needed is None else needed
        async with self.in_time():
            return await self._addresses.advertise(
                brokers, needed, self._local.host, self._caller, reserves=reserves
            )

    def signposts(self) -> dict[int, Address]:
        return self._addresses.signposts(self._caller)

    @property
    def _caller(self) -> Caller:
        return Caller(self.upstream.client_id, self.peer.host, self.software)

    async def endpoints(self, broker_ids: Iterable[int]) -> list[Endpoint]:
        """For leader hints."""
        brokers = self.backend.cluster.brokers
        advertised = await self.advertise(broker for broker in broker_ids if broker in brokers)
        return [Endpoint(broker, *address, brokers[broker].rack) for broker, address in advertised.items()]

    def report(
        self,
        request: Request,
        error: int,
        cause: str | None = None,
        route: Route | None = None,
        partition: int | None = None,
    ) -> None:
        """Counts and logs an error that the proxy itself answers."""
        metrics.request_errors.labels(request.api.label, error_name(error)).inc()
        physical = route.log_of(partition) if isinstance(route, Remapped) and partition is not None else None
        (log.debug if is_retriable(error) else log.warning)(
            "answered with an error",
            error=error_name(error),
            cause=cause,
            client_id=request.client_id,
            correlation_id=request.correlation_id,
            api=request.api.label,
            topic=route and route.name,
            virtual_partition=partition,
            physical_partition=physical and physical.place.partition,
        )
