"""The server's side of PLAIN, SCRAM and OAUTHBEARER, for a listener that ends SASL itself."""

import hashlib
import hmac
import re
import secrets
from functools import lru_cache
from time import time

import scramp

from kremap.auth.exchange import Exchange, Reply
from kremap.auth.tokens import Tokens
from kremap.auth.users import watch_users
from kremap.config import ConfigError
from kremap.config.security import Credentials, ListenerSasl
from kremap.upstream.credentials import LoginFailed

_WRONG = "wrong username or password"
_SECRET = secrets.token_bytes(32)


class Mechanisms:
    def __init__(self, config: ListenerSasl) -> None:
        self.enabled = config.enabled_mechanisms or ("PLAIN",)
        self.users = watch_users(config.credentials or Credentials())
        self.tokens = (
            Tokens(config.oauthbearer.jwt) if config.oauthbearer and config.oauthbearer.jwt else None
        )
        if "OAUTHBEARER" in self.enabled and self.tokens is None:
            raise ConfigError(
                "listen.security.sasl.oauthbearer.jwt: is required with the mechanism OAUTHBEARER"
            )

    def begin(self, mechanism: str) -> Exchange:
        return {"PLAIN": self._plain, "OAUTHBEARER": self._bearer}.get(mechanism) or self._scram(mechanism)

    async def _plain(self, token: bytes) -> Reply:
        parts = token.split(b"\0")
        if len(parts) != 3 or parts[0] not in (b"", parts[1]):
            raise LoginFailed("not a PLAIN token, or one that asks to act as another user")
        name = parts[1].decode(errors="replace")
        expected = self.users.get().get(name)
        if not hmac.compare_digest((expected or "").encode(), parts[2]) or expected is None:
            raise LoginFailed(_WRONG)
        return Reply(principal=name)

    async def _bearer(self, token: bytes) -> Reply:
        match = re.fullmatch(
            rb"n,[^,]*,\x01(?:[^\x01]+\x01)*?auth=(?i:bearer) +([\w.~+/=-]+)\x01(?:[^\x01]+\x01)*\x01", token
        )
        if not match or self.tokens is None:
            raise LoginFailed("not an OAUTHBEARER token")
        subject, expires_at = await self.tokens.verify(match[1].decode())
        return Reply(principal=subject, lifetime_ms=max(int((expires_at - time()) * 1000), 1))

    def _scram(self, mechanism: str) -> Exchange:
        names: list[str] = []

        def look_up(name: object) -> tuple[bytes, bytes, bytes, int]:
            names.append(str(name))
            # An unknown user gets the same exchange as one with a wrong password.
            return _scram_keys(mechanism, names[0], self.users.get().get(names[0]) or _SECRET.hex())

        server = scramp.ScramMechanism(mechanism).make_server(look_up)

        async def exchange(token: bytes) -> Reply:
            try:
                if not names:
                    server.set_client_first(token.decode())
                    return Reply(server.get_server_first().encode())
                server.set_client_final(token.decode())
                return Reply(server.get_server_final().encode(), principal=names[0])
            except (scramp.ScramException, ValueError):
                raise LoginFailed(_WRONG) from None

        return exchange


@lru_cache(maxsize=1024)
def _scram_keys(mechanism: str, name: str, password: str) -> tuple[bytes, bytes, bytes, int]:
    salt = hmac.digest(_SECRET, name.encode(), hashlib.sha256)[:16]
    keys: tuple[bytes, bytes, bytes, int] = scramp.ScramMechanism(mechanism).make_auth_info(
        password, salt=salt
    )
    return keys
