"""The config's `kafka` section, in a form that works on any machine of a Spark cluster.

An `Access` holds the contents of the files that the section names. It reaches executors inside a task's
pickled closure, which Spark neither logs nor shows. Never put a part of it in a conf, an option or a name.
"""

import asyncio
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Self, TypeVar

import uvloop
from pydantic import SecretStr

from kremap.config import KafkaConfig
from kremap.config.security import BrokerTls
from kremap.upstream.cluster import Cluster
from kremap.upstream.credentials import Credentials, read_password
from kremap.upstream.watched import read_text
from kremap_pipeline.errors import plain_errors

T = TypeVar("T")

_TLS_FILES = ("ca_cert_path", "cert_path", "key_path")


@dataclass(frozen=True)
class Access:
    kafka: KafkaConfig
    pems: dict[str, str] = field(default_factory=dict, repr=False)  # by their keys in `kafka.tls`

    @classmethod
    def of(cls, kafka: KafkaConfig) -> Self:
        """Reads the files. Raises `ConfigError` if they won't do."""
        Credentials(kafka)
        if kafka.security_protocol.startswith("SASL") and kafka.sasl and kafka.sasl.password_file:
            inline = {"password": SecretStr(read_password(kafka.sasl)), "password_file": None}
            kafka = kafka.model_copy(update={"sasl": kafka.sasl.model_copy(update=inline)})
        tls = kafka.tls if kafka.security_protocol.endswith("SSL") else None
        paths = {key: getattr(tls, key, None) for key in _TLS_FILES}
        return cls(kafka, {key: read_text(f"kafka.tls.{key}", path) for key, path in paths.items() if path})

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Cluster]:
        with ExitStack() as cleanup:
            paths = {key: _nameless_file(cleanup, pem) for key, pem in self.pems.items()}
            tls = (self.kafka.tls or BrokerTls()).model_copy(update=paths)
            cluster = Cluster(self.kafka.model_copy(update={"tls": tls}))
            cleanup.callback(cluster.close)
            yield cluster

    def run(self, work: Callable[[Cluster], Awaitable[T]]) -> T:
        """Does some work against Kafka in this process. Raises `JobFailed`."""

        async def connected() -> T:
            async with self.connect() as cluster:
                return await work(cluster)

        with plain_errors():
            return uvloop.run(connected())

    def iterate(self, work: Callable[[Cluster], AsyncGenerator[T, None]]) -> Iterator[T]:
        with closing(Blocking(self)) as blocking:
            items = work(blocking.cluster)
            while (item := blocking.run(anext(items, None))) is not None:
                yield item


class Blocking:
    """Connections for a caller that is not async. They stay open between its calls."""

    def __init__(self, access: Access) -> None:
        self._runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._cleanup = AsyncExitStack()
        self.cluster = self.run(self._cleanup.enter_async_context(access.connect()))

    def run(self, work: Awaitable[T]) -> T:
        with plain_errors():  # `Runner.run` would take the repr of each result, megabytes and all
            return self._runner.get_loop().run_until_complete(work)

    def close(self) -> None:
        self.run(self._cleanup.aclose())
        self._runner.close()


def _nameless_file(cleanup: ExitStack, text: str) -> str:
    """OpenSSL takes a key only by path. This file is in no folder, so a killed task leaves nothing behind."""
    file = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(text.encode())
    file.seek(0)
    return f"/dev/fd/{file.fileno()}"
