"""Checks clients' JWTs against a key set."""

import asyncio
from http.client import HTTPException
from urllib.request import urlopen

import jwt

from kremap.config import ConfigError
from kremap.config.security import Jwt
from kremap.telemetry.logs import log
from kremap.upstream.credentials import LoginFailed
from kremap.upstream.tasks import now

_KEY = "listen.security.sasl.oauthbearer.jwt"
_FAR_FUTURE = 2**40
_FETCH_SECONDS = 10
_REFETCH_SECONDS = 5  # at the soonest, when a token names an unknown key


class Tokens:
    def __init__(self, config: Jwt) -> None:
        self._config = config
        self._fetched_at = float("-inf")
        self._fetching = asyncio.Lock()
        if not (config.jwks_url or config.jwks_inline):
            raise ConfigError(f"{_KEY}: needs jwks_url or jwks_inline")
        try:
            self._keys = _parse(config.jwks_inline.get_secret_value()) if config.jwks_inline else []
        except (ValueError, jwt.PyJWTError):
            raise ConfigError(f"{_KEY}.jwks_inline: not a JSON Web Key Set with a usable key") from None

    async def verify(self, token: str) -> tuple[str, float]:
        """The token's subject, and when it stops being accepted."""
        config = self._config
        try:
            key = await self._key_for(jwt.get_unverified_header(token).get("kid"))
            claims = jwt.decode(
                token,
                key,
                algorithms=[key.algorithm_name],  # the key's own, and never the token's word
                audience=config.audience,
                issuer=config.issuer,
                leeway=config.clock_skew_seconds,
                options={"require": ["exp", "sub"], "verify_aud": config.audience is not None},
            )
        except (jwt.PyJWTError, OverflowError) as error:
            raise LoginFailed(f"the token is not valid: {error}") from None
        scopes = claims.get("scope") or claims.get("scp")
        granted = scopes.split() if isinstance(scopes, str) else scopes if isinstance(scopes, list) else []
        if missing := [scope for scope in config.required_scopes if scope not in granted]:
            raise LoginFailed(f"the token lacks the scope {', '.join(missing)}")
        return claims["sub"], min(int(claims["exp"]), _FAR_FUTURE) + config.clock_skew_seconds

    def fetch_keys(self) -> list[jwt.PyJWK]:
        """This blocks."""
        try:
            with urlopen(self._config.jwks_url or "", timeout=_FETCH_SECONDS) as response:
                return _parse(response.read().decode())
        except (OSError, HTTPException, ValueError, jwt.PyJWTError) as error:
            raise ConfigError(f"{_KEY}.jwks_url: got no keys from {self._config.jwks_url}: {error}") from None

    async def _key_for(self, key_id: str | None) -> jwt.PyJWK:
        def find() -> jwt.PyJWK | None:
            return next((key for key in self._keys if key_id in (key.key_id, None)), None)

        async with self._fetching:
            patience = self._config.jwks_refresh_interval_secs if find() else _REFETCH_SECONDS
            if self._config.jwks_url and now() - self._fetched_at > min(
                patience, self._config.jwks_refresh_interval_secs
            ):
                self._fetched_at = now()
                try:
                    self._keys = await asyncio.to_thread(self.fetch_keys)
                except ConfigError as error:
                    log.error("can't refresh the keys for tokens; keeping the last", cause=str(error))
        if key := find():
            return key
        raise LoginFailed("the token is signed with an unknown key")


def _parse(text: str) -> list[jwt.PyJWK]:
    return [key for key in jwt.PyJWKSet.from_json(text).keys if key.public_key_use in ("sig", None)]
