"""Targets for the tokens that a client sends before it is known."""

import asyncio
import hmac
import json
from functools import cache

from jwt.utils import base64url_encode

from kremap.auth.mechanisms import Mechanisms
from kremap.config.security import ListenerSasl
from kremap.upstream.credentials import LoginFailed
from tests.fuzz.harness.target import Target, joined, parts_of, pick, with_odd_values

_SIGNING_KEY = b"a key that signs nothing but test tokens"
_SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
HEADER = {"alg": "HS256", "typ": "JWT", "kid": "one"}
CLAIMS = {"sub": "app", "exp": 2**33, "nbf": 0, "iat": 0, "aud": "kafka", "scope": "write"}


@cache
def _mechanisms():
    key = {"kty": "oct", "alg": "HS256", "kid": "one", "k": base64url_encode(_SIGNING_KEY).decode()}
    checks = {"jwks_inline": json.dumps({"keys": [key]}), "audience": "kafka", "required_scopes": "write"}
    users = [{"username": "app", "password": "secret"}]
    return Mechanisms(ListenerSasl(credentials={"users": users}, oauthbearer={"jwt": checks}))


def _parse_plain(token):
    assert asyncio.run(_mechanisms().begin("PLAIN")(token)).principal == "app"
    assert token in (b"\0app\0secret", b"app\0app\0secret")


def _parse_scram(data):
    """The server's nonce is filled in, so that the fuzzer gets as far as the proof."""
    mechanism, tokens = pick(_SCRAM, data)
    exchange, nonce = _mechanisms().begin(mechanism), b""
    for token in parts_of(tokens):
        reply = asyncio.run(exchange(token.replace(b"NONCE", nonce)))
        assert reply.principal is None, "a login without the password"
        nonce = reply.token.partition(b",")[0].removeprefix(b"r=")


def _scram_seeds():
    firsts = b"n,,n=app,r=abc", b"y,a=app,n=some=2Cone,r=abc,x=1", b"p=tls-unique,,n=app,r=abc"
    finals = [], [b"c=biws,r=NONCE,p=" + b"A" * 43 + b"="]
    return [
        bytes([index]) + joined(first, *final) for index in (0, 1) for first in firsts for final in finals
    ]


def _log_in_with_bearer(token):
    reply = asyncio.run(_mechanisms().begin("OAUTHBEARER")(token))
    assert isinstance(reply.principal, str) and 0 < reply.lifetime_ms < 2**63


def _bearer(header, claims):
    signed = b".".join(map(base64url_encode, (header, claims)))
    signature = base64url_encode(hmac.digest(_SIGNING_KEY, signed, "sha256"))
    return b"n,,\1host=proxy\1auth=Bearer %b.%b\1\1" % (signed, signature)


def jwt_input(header, claims):
    return joined(json.dumps(header).encode(), json.dumps(claims).encode())


def _jwt_seeds():
    return [
        *(jwt_input(header, CLAIMS) for header in with_odd_values(HEADER)),
        *(jwt_input(HEADER, claims) for claims in with_odd_values(CLAIMS)),
    ]


TARGETS = {
    "plain": Target(_parse_plain, (LoginFailed,), lambda: [b"\0app\0secret", b"other\0app\0wrong"]),
    "scram": Target(_parse_scram, (LoginFailed,), _scram_seeds),
    "bearer": Target(
        _log_in_with_bearer, (LoginFailed,), lambda: [_bearer(*parts_of(jwt_input(HEADER, CLAIMS)))]
    ),
    "jwt": Target(lambda data: _log_in_with_bearer(_bearer(*parts_of(data, 2))), (LoginFailed,), _jwt_seeds),
}
