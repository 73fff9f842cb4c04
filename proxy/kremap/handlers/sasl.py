"""SaslHandshake and SaslAuthenticate: passed on to the client's broker connection, or ended here."""

import asyncio

from kremap.auth.exchange import Exchange, Reply
from kremap.handlers.client import Client
from kremap.handlers.declare import Call, translates
from kremap.telemetry import metrics
from kremap.telemetry.logs import log
from kremap.upstream.credentials import LoginFailed
from kremap.upstream.tasks import now
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message

# Those that can pass through, with the number of tokens that each takes. Others are bound to a host name.
_TOKENS = {"PLAIN": 1, "SCRAM-SHA-256": 2, "SCRAM-SHA-512": 2, "OAUTHBEARER": 1}
_FAILURE_DELAY_SECONDS = 0.1  # as a broker has, against guessing
_NOTE = "Passed on to the broker, or ended at the proxy if it has users or keys of its own."


@translates(Api.SASL_HANDSHAKE, _NOTE)
async def sasl_handshake(call: Call) -> Message:
    login, mechanism = call.client.login, call.message.mechanism
    guard = login.guard
    if not guard.wants_sasl:
        return {"error_code": ErrorCode.illegal_sasl_state}
    enabled: tuple[str, ...] = (
        guard.mechanisms.enabled if guard.mechanisms else guard.passed_mechanisms or (*_TOKENS,)
    )
    is_allowed = mechanism in enabled and login.mechanism in (None, mechanism)
    error = ErrorCode.none if is_allowed else ErrorCode.unsupported_sasl_mechanism
    if guard.passes_sasl_on:
        # Version 1 even for a client of version 0, whose tokens are wrapped on their way.
        theirs = await call.client.upstream.call(Api.SASL_HANDSHAKE, call.message, 1)
        error, enabled = (
            error or theirs.error_code,
            tuple(each for each in theirs.mechanisms if each in enabled),
        )
    if error:
        _fail(call.client, f"the mechanism {mechanism!r} is not one of {', '.join(enabled)}")
    else:
        login.mechanism, login.has_bare_tokens = mechanism, call.version == 0
        login.exchange = (
            guard.mechanisms.begin(mechanism) if guard.mechanisms else _passed_on(call.client, mechanism)
        )
    return {"error_code": error, "mechanisms": enabled}


@translates(Api.SASL_AUTHENTICATE, _NOTE)
async def sasl_authenticate(call: Call) -> Message:
    if call.client.login.exchange is None:
        return {"error_code": ErrorCode.illegal_sasl_state, "error_message": "no SASL exchange is under way"}
    try:
        reply = await take_token(call.client, call.message.auth_bytes)
    except LoginFailed as error:
        message = str(error) if call.client.login.guard.passes_sasl_on else f"Authentication failed: {error}"
        return {"error_code": ErrorCode.sasl_authentication_failed, "error_message": message}
    return {"error_message": "", "auth_bytes": reply.token, "session_lifetime": reply.lifetime_ms}


async def take_token(client: Client, token: bytes) -> Reply:
    login = client.login
    assert login.exchange
    try:
        reply = await login.exchange(token)
        if reply.principal is not None and login.is_done and reply.principal != login.principal:
            raise LoginFailed("a connection can't change its principal")
    except LoginFailed as error:
        _fail(client, str(error))
        await asyncio.sleep(_FAILURE_DELAY_SECONDS)
        raise
    if reply.principal is not None:
        login.is_done, login.principal, login.exchange = True, reply.principal, None
        login.expires_at = now() + reply.lifetime_ms / 1000 if reply.lifetime_ms else float("inf")
        log.debug("a client authenticated", principal=reply.principal or None, mechanism=login.mechanism)
    return reply


def _passed_on(client: Client, mechanism: str) -> Exchange:
    left = _TOKENS[mechanism]

    async def exchange(token: bytes) -> Reply:
        nonlocal left
        answer = await client.upstream.call(Api.SASL_AUTHENTICATE, {"auth_bytes": token})
        if answer.error_code:
            raise LoginFailed(answer.error_message or "the broker refused the credentials")
        left -= 1
        is_complaint = mechanism == "OAUTHBEARER" and answer.auth_bytes  # the broker's error follows it
        is_done = left == 0 and not is_complaint
        # Only the broker knows the principal, and it sees to it that the principal stays the same.
        return Reply(answer.auth_bytes, "" if is_done else None, getattr(answer, "session_lifetime", 0))

    return exchange


def _fail(client: Client, cause: str) -> None:
    client.login.has_failed = True
    metrics.request_errors.labels(Api.SASL_AUTHENTICATE.label, "SASL_AUTHENTICATION_FAILED").inc()
    log.warning(
        "a client failed to authenticate", cause=cause, peer=client.peer, client_id=client.upstream.client_id
    )
