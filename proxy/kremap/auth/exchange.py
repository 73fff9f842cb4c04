"""A SASL exchange, as the proxy's side of it."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Reply(NamedTuple):
    token: bytes = b""
    principal: str | None = None  # set by the last reply of an exchange
    lifetime_ms: int = 0  # 0 for a session without end


# Takes the client's next token. Raises `LoginFailed`.
Exchange = Callable[[bytes], Awaitable[Reply]]
