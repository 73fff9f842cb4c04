"""Targets for frames, requests and responses."""

from contextlib import suppress
from functools import partial
from uuid import UUID

from kio.index import load_request_schema, load_response_schema

from kremap.wire import fetch, frames, messages, offsets, produce
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame
from kremap.wire.schema import fields_of
from tests.fuzz.harness.target import Target, pick, picking

_APIS = list(Api)
_COMMITS = [(api, version) for api in (Api.OFFSET_COMMIT, Api.TXN_OFFSET_COMMIT) for version in api.versions]
_SIDES = ["request", "response"]
_MAX_FRAME_BYTES = 10_000
_EXAMPLES = {"string": "text", "bytes": b"data", "records": b"data", "uuid": UUID(int=1)}


def _example(schema):
    """A message with one item in each array."""
    fields = {}
    for field in fields_of(schema):
        value = _example(field.structure) if field.structure else _EXAMPLES.get(field.kind)
        if field.is_array:
            fields[field.name] = [1 if value is None else value]
        elif value is not None:
            fields[field.name] = value
    return fields


def _example_body(side, api, version):
    schema = (load_request_schema if side == "request" else load_response_schema)(api, version)
    return getattr(messages, f"encode_{side}")(api, version, _example(schema))


def _split_stream(stream, step):
    reader, found = frames.FrameReader(_MAX_FRAME_BYTES), []
    with suppress(BadFrame):
        while stream:
            room = reader.buffer()
            count = min(step, len(room), len(stream))
            assert count, "the reader has no room, and would wait for ever"
            room[:count], stream = stream[:count], stream[count:]
            for frame in reader.advance(count):
                found.append(bytes(frame))
    return found


def _parse_frames(data):
    step, stream = pick(range(1, 257), data)
    found = _split_stream(stream, step)
    assert found == _split_stream(stream, len(stream))
    for frame in map(memoryview, found):
        request = frames.decode_request_frame(frame)
        response = b"".join(frames.encode_response_frame(request, [request.body]))
        answer = frames.decode_response_frame(memoryview(response)[4:], request.api, request.version)
        assert answer == (request.correlation_id, request.body)
        frames.decode_response_frame(frame, request.api, request.version)


def _frame_seeds():
    streams = [
        b"".join(frames.encode_request_frame(api, version, 7, "client", [body]))
        for api, version in [(Api.API_VERSIONS, 3), (Api.METADATA, 1), (Api.PRODUCE, 9)]
        for body in (_example_body("request", api, version), bytes(5000))
    ]
    return [b"\2" + stream for stream in (*streams, b"".join(streams), b"GET / HTTP/1.1\r\n", b"\x16\3\1\0")]


def _parse_by_hand(api, codec, data):
    """What is decoded can be sent on, and means the same to the next reader."""
    side, data = pick(_SIDES, data)
    version, body = pick(api.versions, data)
    decode, encode = (partial(getattr(codec, f"{verb}_{side}"), version) for verb in ("decode", "encode"))
    encoded = b"".join(encode(decode(body)))
    try:
        assert b"".join(encode(decode(encoded))) == encoded
    except BadFrame as error:
        raise AssertionError("what was encoded can't be decoded") from error


def _seeds_of(api):
    return [
        picking(_SIDES, side) + picking(api.versions, version) + _example_body(side, api, version)
        for side in _SIDES
        for version in api.versions
    ]


def _parse_message(data):
    api, data = pick(_APIS, data)
    side, data = pick(_SIDES, data)
    version, body = pick(api.versions, data)
    decode, encode = (
        partial(getattr(messages, f"{verb}_{side}"), api, version) for verb in ("decode", "encode")
    )
    message = decode(body)
    encode(messages.revise(message))


def message_input(api, side, version, body):
    return picking(_APIS, api) + picking(_SIDES, side) + picking(api.versions, version) + body


def _message_seeds():
    seeds = [picking(_APIS, api) + seed for api in _APIS for seed in _seeds_of(api)]
    unknown_tag = b"\1\x63\2ab"
    return seeds + [seed[:-1] + unknown_tag for seed in seeds[::5]]


def _parse_commit(data):
    (api, version), body = pick(_COMMITS, data)
    asked = offsets.decode_commit_request(api, version, body)
    again = b"".join(offsets.encode_commit_request(api, version, asked))
    assert offsets.decode_commit_request(api, version, again) == asked
    offsets.decode_commit_response(api, version, body)


def _commit_seeds():
    return [picking(_COMMITS, kind) + _example_body(side, *kind) for kind in _COMMITS for side in _SIDES]


TARGETS = {
    "offset_commit": Target(_parse_commit, (BadFrame,), _commit_seeds),
    "frames": Target(_parse_frames, (BadFrame,), _frame_seeds),
    "produce": Target(
        partial(_parse_by_hand, Api.PRODUCE, produce), (BadFrame,), partial(_seeds_of, Api.PRODUCE)
    ),
    "fetch": Target(partial(_parse_by_hand, Api.FETCH, fetch), (BadFrame,), partial(_seeds_of, Api.FETCH)),
    "messages": Target(_parse_message, (BadFrame,), _message_seeds),
}
