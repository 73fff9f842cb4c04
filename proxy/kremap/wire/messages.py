"""Every API but Produce and Fetch, by way of `kio`.

`kio` has one class per message and version. To let one handler serve all versions, a message is decoded
into `kio`'s class but encoded from anything with the right field names: a dict, or a message of another
version. Fields that the version lacks are dropped, and those left out take their defaults.
"""

import io
from collections.abc import Mapping, Sized
from functools import cache, lru_cache
from typing import Any

from kio.index import load_request_schema, load_response_schema
from kio.serial import entity_reader, entity_writer
from kio.serial.errors import SerialError

from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, ErrorCode
from kremap.wire.primitives import INT64_MAX, MAX_ROWS, Buffer
from kremap.wire.schema import fields_of, with_plain_times
from kremap.wire.screen import screened

# A `kio` message of some version, or a dict of its fields.
Message = Any

_ERROR_CODES = {int(code): code for code in ErrorCode}
_REMEMBERED_BYTES = 32 * 1024
_REMEMBERED_RESPONSES = 16


@cache
def _request_schema(api: Api, version: int) -> Any:
    return with_plain_times(load_request_schema(api, version))


@cache
def _response_schema(api: Api, version: int) -> Any:
    return with_plain_times(load_response_schema(api, version))


def decode_request(api: Api, version: int, body: Buffer) -> Message:
    return _decode(_request_schema(api, version), body, MAX_ROWS)


def decode_response(api: Api, version: int, body: Buffer) -> Message:
    schema = _response_schema(api, version)
    if api in (Api.METADATA, Api.API_VERSIONS) and len(body) <= _REMEMBERED_BYTES:
        return _decode_again(schema, bytes(body))
    return _decode(schema, body)


def encode_request(api: Api, version: int, message: Message) -> bytes:
    return _encode(_request_schema(api, version), message)


def encode_response(api: Api, version: int, message: Message) -> bytes:
    return _encode(_response_schema(api, version), message)


def encode_part(api: Api, version: int, part: Message, *path: str) -> bytes:
    """One structure of a response. The path names the fields that lead to it."""
    schema = _response_schema(api, version)
    for name in path:
        schema = next(field.structure for field in fields_of(schema) if field.name == name)
    return _encode(schema, part)


def response_rows(api: Api, version: int, message: Message, enough: int) -> int:
    """How many structures a response's arrays hold. It may stop counting once there are `enough`."""
    return _rows(_response_schema(api, version), message, enough)


def _rows(schema: Any, message: Message, enough: int) -> int:
    count = 0
    for field in fields_of(schema):
        if field.is_array and field.structure:
            name = field.name
            items: Any = message.get(name) if isinstance(message, Mapping) else getattr(message, name, None)
            count += len(items) if isinstance(items, Sized) else 0
            for item in items if isinstance(items, list | tuple) else ():
                if count >= enough:
                    return count
                count += _rows(field.structure, item, enough - count)
    return count


def revise(message: Message, **changes: Any) -> dict[str, Any]:
    """A message's fields, some of them changed."""
    if isinstance(message, dict):
        return message | changes
    return {field.name: getattr(message, field.name) for field in fields_of(message.__class__)} | changes


def _encode(schema: Any, message: Message) -> bytes:
    output = io.BytesIO()
    entity_writer(schema)(output, _build(schema, message))
    return output.getvalue()


def _build(schema: Any, message: Message) -> Any:
    if isinstance(message, schema):
        return message
    given = message if isinstance(message, Mapping) else revise(message)
    values = {}
    for name, kind, structure, is_array, is_nullable, _, default in fields_of(schema):
        value = given.get(name, default)
        if value is None and not is_nullable:
            value = default
        if value is not None and is_array:
            value = tuple(_build(structure, item) for item in value) if structure else tuple(value)
        elif value is not None and structure:
            value = _build(structure, value)
        elif kind == "error_code":
            value = _ERROR_CODES.get(value, ErrorCode.unknown_server_error)
        values[name] = value
    return schema(**values)


def _decode(schema: Any, body: Buffer, max_rows: int = INT64_MAX) -> Message:
    try:
        return entity_reader(schema)(screened(schema, body, max_rows), 0)[0]
    except (BadFrame, SerialError, KeyError, ValueError, OverflowError) as error:
        raise BadFrame(f"not a {schema.__name__}: {error}") from None


# A broker gives every new connection the same versions and metadata, and `kio`'s messages can't be changed.
_decode_again = lru_cache(_REMEMBERED_RESPONSES)(_decode)
