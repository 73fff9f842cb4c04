"""The proxy's life: bind, connect, serve, drain."""

import asyncio
import gc
import json
import signal
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from multiprocessing import parent_process
from typing import Any, Literal

from kremap.backend import Backend
from kremap.config import Config
from kremap.config.identity import security_warnings
from kremap.config.values import port_range_text
from kremap.log.levels import HIGHEST_LEVEL
from kremap.server.collector import StateCollector
from kremap.server.http import HttpConnection, Page, Route
from kremap.server.listener import Listener
from kremap.server.memory import keep_to_budget
from kremap.server.ports import bind
from kremap.telemetry.logs import log
from kremap.upstream.tasks import CLUSTER_FAULTS, spawn
from kremap.wire import walk

_DRAIN_SECONDS = 10
_SAVE_SECONDS = 5
_YOUNG_OBJECTS = 50_000  # more than requests in flight hold, so that collections are rare
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Proxy:
    def __init__(self, config: Config, *, is_worker: bool = False) -> None:
        """A worker shares its ports with the other children of its parent, and ends with that."""
        self._config = config
        self._is_worker = is_worker
        self._backend = Backend(config)
        self._listener = Listener(self._backend)
        self._collector = StateCollector(self._backend, self._listener)
        self._phase: Literal["starting", "serving", "draining"] = "starting"

    async def run(self) -> None:
        """Serves until SIGTERM or SIGINT."""
        self._stop_on_signals()
        spawn(keep_to_budget(self._backend.cache))  # before the state is read, which counts too
        with suppress(asyncio.CancelledError):
            async with AsyncExitStack() as stack:
                self._listener.bind(shared=self._is_worker)
                if self._config.metrics.enabled:
                    await self._start_http(stack)
                await stack.enter_async_context(self._backend)
                await self._start()
                stack.push_async_callback(self._drain)
                await asyncio.Future()

    def _stop_on_signals(self) -> None:
        loop, serving, parent = asyncio.get_running_loop(), asyncio.current_task(), parent_process()
        assert serving

        def stop() -> None:
            if parent:
                loop.remove_reader(parent.sentinel)
            # A worker may hear of one stop twice: from the terminal, and from its parent.
            if not (self._is_worker and serving.cancelling()):
                serving.cancel()

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop)
        if parent:
            loop.add_reader(parent.sentinel, stop)

    async def _start_http(self, stack: AsyncExitStack) -> None:
        routes: dict[str, Route] = {
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/status": self._status,
            "/metrics": self._metrics,
        }
        for listening in bind(self._config.metrics.address, "metrics.address"):
            server = await asyncio.get_running_loop().create_server(
                lambda: HttpConnection(routes), sock=listening
            )
            stack.callback(server.close)

    async def _start(self) -> None:
        await self._backend.start_serving()
        await self._listener.start()
        self._backend.store.on_levels.append(self._level_changed)
        await self._backend.replicas.send_heartbeat()
        gc.freeze()  # what has been imported and built so far is never garbage
        gc.set_threshold(_YOUNG_OBJECTS)
        self._phase = "serving"
        listen = self._config.listen
        log.info(
            "serving",
            address=str(listen.address),
            broker_ports=port_range_text(listen.ports) or None,
            broker_hosts=listen.broker_hosts,
            remapped_topics=len(self._backend.catalog.remapped),
        )
        if not walk.COMPILED:
            log.warning("kremap runs uncompiled, which is slow; install it where there is a C compiler")
        for warning in security_warnings(self._config):
            log.warning(warning)

    def _level_changed(self) -> None:
        if fault := self._backend.store.level_fault:
            log.error("closing all connections", cause=fault)
            for connection in self._listener.connections:
                connection.abort()

    async def _drain(self) -> None:
        self._phase = "draining"
        log.info("draining", connections=len(self._listener.connections))
        with suppress(*CLUSTER_FAULTS):  # else the others notice that its heartbeats have stopped
            await asyncio.wait_for(self._backend.replicas.leave(), _SAVE_SECONDS)
        await self._listener.drain(_DRAIN_SECONDS)
        try:
            await asyncio.wait_for(self._backend.snapshotter.save_snapshots(everything=True), _SAVE_SECONDS)
        except CLUSTER_FAULTS as error:
            log.warning("couldn't save snapshots; the next start replays more", cause=str(error))

    def _health(self) -> Page:
        return Page(200, b"ok\n")

    @property
    def _readiness_word(self) -> str:
        if self._backend.store.level_fault:
            return "too old"
        is_out_of_touch = self._phase == "serving" and not self._backend.catalog.contact.has_lease
        return "out of touch" if is_out_of_touch else self._phase

    def _readiness(self) -> Page:
        if fault := self._backend.store.level_fault:
            return Page(503, f"{self._readiness_word}: {fault}\n".encode())
        word = text = self._readiness_word
        if brokers := self._brokers_without_port:  # every replica lacks them, and the others still work
            text += f", but no port is left for the brokers {', '.join(map(str, brokers))}"
        return Page(200 if word == "serving" else 503, f"{text}\n".encode())

    @property
    def _brokers_without_port(self) -> list[int]:
        ports = self._listener.addresses.ports
        return ports.unreachable if ports else []

    def _status(self) -> Page:
        catalog = self._backend.catalog
        refused: list[dict[str, Any]] = [
            {"topic": name, "reason": why} for name, why in catalog.refusals.items()
        ]
        refused += [
            {
                "topic": topic.name,
                "physical_partition": each.place.partition,
                "reason": str(each.halt),
            }
            for topic in catalog.remapped
            for each in topic.logs
            if each.halt
        ]
        status = {
            "version": version("kremap"),
            "state": self._readiness_word,
            "format_level": self._backend.store.state.levels.active,
            "highest_format_level": HIGHEST_LEVEL,
            "compiled": walk.COMPILED,
            "mappings": [topic.registration.to_fields() for topic in catalog.remapped],
            "refused": refused,
            "brokers_without_port": self._brokers_without_port,
        }
        return Page(200, json.dumps(status, indent=2).encode() + b"\n", "application/json")

    async def _metrics(self) -> Page:
        return Page(200, await self._collector.render(), _METRICS_TYPE)
