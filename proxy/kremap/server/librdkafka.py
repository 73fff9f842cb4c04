"""Wakes a librdkafka producer that hangs in `send_offsets_to_transaction`.

When all its connections close at once, as when a replica restarts, librdkafka 2.10 and later discard their
brokers, but keep one cached as the group's coordinator (librdkafka#5511). After its next AddOffsetsToTxn the
producer waits for that broker, whatever its timeout, until any of its connections opens or closes.

So if no TxnOffsetCommit follows, the proxy closes the connection that carried AddOffsetsToTxn, between
requests. That connection is for the transaction's coordinator only, and librdkafka opens it again by itself.
A healthy producer whose TxnOffsetCommit went to another replica thus pays one reconnect, and nothing else.
"""

import asyncio
from collections.abc import Callable

from kremap.wire.api import Api, is_flexible
from kremap.wire.frames import Request
from kremap.wire.primitives import Reader, decoder

_PATIENCE_SECONDS = 2  # librdkafka asks for a coordinator at most once a second
_FIRST_WITH_SOFTWARE_NAME = 3
_SOFTWARE = ("rdkafka", "confluent-kafka")  # in the name that it, or a binding, gives in ApiVersions
# Each begins with the transactional id. All but the first show that the producer has moved on.
_STEPS = frozenset((Api.ADD_OFFSETS_TO_TXN, Api.TXN_OFFSET_COMMIT, Api.END_TXN, Api.INIT_PRODUCER_ID))

_alarms: dict[str, asyncio.TimerHandle] = {}  # by transactional id, for all connections of this process


class HangWatch:
    """Sees each request of one connection, once its version is known to be offered."""

    def __init__(self, close: Callable[[], None]) -> None:
        self._close = close
        self._is_librdkafka = False

    def see(self, request: Request) -> None:
        if request.api is Api.API_VERSIONS:
            if request.version >= _FIRST_WITH_SOFTWARE_NAME and request.version in request.api.versions:
                software = _first_string(request).lower()
                self._is_librdkafka = any(name in software for name in _SOFTWARE)
        elif self._is_librdkafka and request.api in _STEPS:
            producer = _first_string(request)
            if alarm := _alarms.pop(producer, None):
                alarm.cancel()
            if request.api is Api.ADD_OFFSETS_TO_TXN:
                _alarms[producer] = asyncio.get_running_loop().call_later(
                    _PATIENCE_SECONDS, self._wake, producer
                )

    def _wake(self, producer: str) -> None:
        del _alarms[producer]
        self._close()


@decoder
def _first_string(request: Request) -> str:
    return Reader(request.body, flexible=is_flexible(request.api, request.version)).string() or ""
