"""Where one client connection stands in authentication."""

from typing import TYPE_CHECKING

from kremap.auth.exchange import Exchange
from kremap.config import Config
from kremap.config.identity import identity_of
from kremap.upstream.tasks import now
from kremap.wire.api import Api

if TYPE_CHECKING:
    from kremap.auth.certificates import Certificates
    from kremap.auth.mechanisms import Mechanisms


class Guard:
    """The listener's security. Raises `ConfigError` if its keys or files won't do."""

    def __init__(self, config: Config) -> None:
        security = config.listen.security
        self.wants_sasl = security.protocol.startswith("SASL")
        self.passes_sasl_on = identity_of(config) == "own"
        self.passed_mechanisms = security.sasl.enabled_mechanisms if security.sasl else ()
        self.certificates: Certificates | None = None
        self.mechanisms: Mechanisms | None = None
        # Their libraries take memory that a plain listener has no use for.
        if security.protocol.endswith("SSL") and security.tls:
            from kremap.auth import certificates

            self.certificates = certificates.Certificates(security.tls)
        if self.wants_sasl and security.sasl and not self.passes_sasl_on:
            from kremap.auth import mechanisms

            self.mechanisms = mechanisms.Mechanisms(security.sasl)


class Login:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.is_done = not guard.wants_sasl  # once at least
        self.has_failed = False  # the connection closes after the response that says so
        self.principal: str | None = None
        self.mechanism: str | None = None
        self.exchange: Exchange | None = None  # under way
        self.has_bare_tokens = False  # after SaslHandshake v0, tokens are frames of their own
        self.expires_at = float("inf")

    @property
    def expects_bare_token(self) -> bool:
        return self.exchange is not None and self.has_bare_tokens

    def objection_to(self, api: Api) -> str | None:
        if self.exchange:
            return None if api is Api.SASL_AUTHENTICATE else "a request in the middle of a SASL exchange"
        if api is Api.SASL_HANDSHAKE:
            return None
        if not self.is_done:
            return None if api is Api.API_VERSIONS else "a request before SASL authentication"
        return "the SASL session has expired" if now() > self.expires_at else None

    @property
    def is_revoked(self) -> bool:
        """The user was taken off the list."""
        mechanisms = self.guard.mechanisms
        if mechanisms is None or not self.is_done or self.mechanism == "OAUTHBEARER":
            return False
        return self.principal not in mechanisms.users.current
