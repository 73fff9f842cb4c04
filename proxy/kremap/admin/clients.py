"""Opens kafka-python's clients as the `kafka` section says, and puts their failures in plain words."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka.errors import KafkaError
from kafka.net.compat import KafkaNetClient
from kafka.net.connection import KafkaConnection
from kafka.net.sasl.oauth import AbstractTokenProvider

from kremap.config import KafkaConfig
from kremap.config.security import BrokerOAuth, BrokerSasl, BrokerTls
from kremap.upstream.credentials import Credentials, LoginFailed, broker_tls_context, read_password

_client_numbers = itertools.count(1)

# At debug level, kafka-python logs its options, password included.
logging.getLogger("kafka.admin.client").setLevel(logging.INFO)


class AdminError(Exception):
    """Kafka refused or failed. The message is one line, for people."""


class Unreachable(AdminError):
    """No broker answered."""


class NotAuthenticated(AdminError):
    """A broker answered, and refused the credentials."""


@contextmanager
def open_client(kind: Callable[..., Any], kafka: KafkaConfig, **options: Any) -> Iterator[Any]:
    """A connected `KafkaAdminClient`, `KafkaConsumer` or `KafkaProducer`."""
    attempt = _Attempt()
    options |= _connection_options(kafka)
    try:
        with attempt.watching():
            client = kind(client_id=attempt.client_id, kafka_client=attempt.open_transport, **options)
    except KafkaError:
        raise attempt.abandon(kafka) from None
    try:
        yield client
    finally:
        client.close()


class _Attempt(logging.Handler):
    """Makes up for what kafka-python does when it can't connect: it only logs why, and leaks a thread."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.client_id = f"kremap-admin-{next(_client_numbers)}"
        self._transports: list[KafkaNetClient] = []
        self._causes: list[str] = []
        self._was_greeted = False

    def open_transport(self, **options: Any) -> KafkaNetClient:
        self._transports.append(KafkaNetClient(**options))
        return self._transports[-1]

    @contextmanager
    def watching(self) -> Iterator[None]:
        logger = logging.getLogger("kafka.net")
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if record.threadName != f"kafka-io-{self.client_id}":
            return
        for argument in record.args or ():
            if isinstance(argument, Exception):
                self._causes.append(" ".join(map(str, argument.args)) or type(argument).__name__)
            elif isinstance(argument, KafkaConnection) and argument.broker_version_data:
                self._was_greeted = True

    def abandon(self, kafka: KafkaConfig) -> AdminError:
        for transport in self._transports:
            transport.close()
        servers = ", ".join(map(str, kafka.bootstrap_servers))
        cause = self._causes[0] if self._causes else "no answer"
        # A broker hangs up as it refuses a login, and kafka-python often drops the refusal unread.
        if self._was_greeted and kafka.sasl and kafka.security_protocol.startswith("SASL"):
            return NotAuthenticated(f"Kafka at {servers} refused the credentials for {kafka.sasl.mechanism}")
        return Unreachable(f"can't reach Kafka at {servers} over {kafka.security_protocol}: {cause}")


def _connection_options(kafka: KafkaConfig) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": [str(server) for server in kafka.bootstrap_servers],
        "bootstrap_timeout_ms": kafka.connection_timeout_ms,
        "request_timeout_ms": kafka.request_timeout_ms,
        "reconnect_backoff_max_ms": 1000,
        "security_protocol": kafka.security_protocol,
    }
    if kafka.security_protocol.endswith("SSL"):
        options["ssl_context"] = broker_tls_context(kafka.tls or BrokerTls())
    if kafka.security_protocol.startswith("SASL"):
        options |= _sasl_options(kafka)
    return options


def _sasl_options(kafka: KafkaConfig) -> dict[str, Any]:
    sasl = kafka.sasl or BrokerSasl()
    credentials = Credentials(kafka)
    if sasl.mechanism != "OAUTHBEARER" or sasl.oauthbearer is None:
        login = {"sasl_plain_username": sasl.username, "sasl_plain_password": read_password(sasl)}
        return {"sasl_mechanism": sasl.mechanism, **login}
    tokens = _Tokens(credentials, sasl.oauthbearer)
    try:
        tokens.token()  # here, because kafka-python would only log a failure
    except LoginFailed as error:
        raise NotAuthenticated(str(error)) from None
    return {"sasl_mechanism": sasl.mechanism, "sasl_oauth_token_provider": tokens}


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, credentials: Credentials, oauth: BrokerOAuth) -> None:
        self._credentials, self._oauth = credentials, oauth
        self._token, self._renew_at = "", 0.0

    def token(self) -> str:
        if time.time() >= self._renew_at:
            self._token, expires_at = self._credentials.new_token(self._oauth)
            self._renew_at = (time.time() + expires_at) / 2
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._oauth.extensions
