"""Listening sockets."""

import asyncio
import socket
from collections.abc import Callable

from kremap.config import Address
from kremap.config.model import ListenConfig
from kremap.telemetry.logs import log
from kremap.upstream.link import explain

_BACKLOG = 1024


class CannotListen(Exception):
    pass


def bind(address: Address, key: str, *, shared: bool = False) -> list[socket.socket]:
    """One socket for each address of the host. `key` is the config key that chose the port."""
    sockets: list[socket.socket] = []
    try:
        found = dict.fromkeys(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
        for family, _, _, _, where in sorted(found):
            try:
                sockets.append(
                    socket.create_server(where, family=family, backlog=_BACKLOG, reuse_port=shared)
                )
            except OSError:
                if not sockets:  # else it is a name's IPv6 address, on a host without IPv6
                    raise
    except OSError as error:
        raise CannotListen(f"can't listen on {address} ({key}): {explain(error)}") from None
    for each in sockets:
        each.setblocking(False)
    return sockets


def bind_all(listen: ListenConfig, *, shared: bool) -> list[socket.socket]:
    """The bootstrap port and the brokers' ports."""
    sockets = bind(listen.address, "listen.address", shared=shared)
    for port in listen.ports:
        sockets += bind(Address(listen.address.host, port), "listen.broker_ports", shared=shared)
    return sockets


async def accept_all(listening: socket.socket, accepted: Callable[[socket.socket], None]) -> None:
    """Goes on until it is cancelled, and then closes the port."""
    with listening:
        while True:
            try:
                accepted((await asyncio.get_running_loop().sock_accept(listening))[0])
            except OSError as error:
                log.warning("can't accept a connection", cause=explain(error))
                await asyncio.sleep(0.1)
