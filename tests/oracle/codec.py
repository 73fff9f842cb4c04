"""Requests and responses as dicts, by `kio`'s schemas but by no codec that the proxy uses.

It can write what no client library would: a string that isn't UTF-8 (as lone surrogates), a null where none
is allowed, a tagged field that no version has. It has no defaults, so a request must give every field.
"""

import dataclasses
import io
import struct
import typing
from functools import cache
from typing import NamedTuple
from uuid import UUID

from kio.index import load_request_schema, load_response_schema

from kremap.wire.api import Api

NO_ID = UUID(int=0)
UNKNOWN_TAGS = "unknown_tags"  # a key that any structure may have

_NUMBERS = {"bool": ">?", "int8": ">b", "int16": ">h", "uint16": ">H", "error_code": ">h", "float64": ">d"}
_NUMBERS |= dict.fromkeys(("int32", "timedelta_i32"), ">i")
_NUMBERS |= dict.fromkeys(("int64", "timedelta_i64", "datetime_i64"), ">q")


class Field(NamedTuple):
    name: str
    kind: str | None  # Kafka's type, or None for a structure
    structure: type | None
    is_array: bool
    is_nullable: bool
    tag: int | None


@cache
def fields_of(schema):
    found = []
    for field in dataclasses.fields(schema):
        is_nullable = type(None) in typing.get_args(field.type)
        inner = typing.get_args(field.type)[0] if is_nullable else field.type
        is_array = typing.get_origin(inner) is tuple
        kind, tag = field.metadata.get("kafka_type"), field.metadata.get("tag")
        structure = None if kind else typing.get_args(inner)[0] if is_array else inner
        found.append(Field(field.name, kind, structure, is_array, is_nullable, tag))
    return found


def request_schema(api, version):
    return load_request_schema(api, version)


def fitted(schema, values):
    """Just the fields that a version has. A `KeyError` names one that is missing."""
    fit = {}
    for field in fields_of(schema):
        value = values[field.name]
        if field.structure and value is not None:
            inner = field.structure
            value = [fitted(inner, each) for each in value] if field.is_array else fitted(inner, value)
        fit[field.name] = list(value) if field.is_array and value is not None else value
    return fit


def places(schema, values, path=""):
    """Each field of each structure in a message: its path, its description, and the structure."""
    for field in fields_of(schema):
        yield path + field.name, field, values
        if field.structure and (value := values[field.name]) is not None:
            for each in value if field.is_array else [value]:
                yield from places(field.structure, each, f"{path}{field.name}.")


def encode_request(api, version, correlation_id, client_id, values):
    """The frame, without its size."""
    schema = request_schema(api, version)
    header = struct.pack(">hhi", api, version, correlation_id) + _value("string", client_id, False)
    return header + b"\0" * schema.__flexible__ + _structure(schema, values)


def decode_response(api, version, frame):
    """A tagged field that is absent is None."""
    schema, source = load_response_schema(api, version), io.BytesIO(frame[4:])
    if schema.__flexible__ and api is not Api.API_VERSIONS:
        assert not _read_tags(source)
    response = _read_structure(schema, source)
    if source.read():
        raise ValueError("there are bytes after its end")
    return response


def _uvarint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _uvarint(value >> 7)


def _length(count, is_flexible, legacy=">i"):
    return _uvarint(count + 1) if is_flexible else struct.pack(legacy, count)


def _structure(schema, values):
    is_flexible, parts, tags = schema.__flexible__, [], dict(values.get(UNKNOWN_TAGS, {}))
    for field in fields_of(schema):
        if field.tag is None:
            parts.append(_field(field, values[field.name], is_flexible))
        elif values[field.name] is not None:
            tags[field.tag] = _field(field, values[field.name], is_flexible)
    if is_flexible:
        parts.append(_uvarint(len(tags)))
        parts += [_uvarint(tag) + _uvarint(len(tags[tag])) + tags[tag] for tag in sorted(tags)]
    return b"".join(parts)


def _field(field, value, is_flexible):
    def one(each):
        return _structure(field.structure, each) if field.structure else _value(field.kind, each, is_flexible)

    if field.is_array:
        return _length(-1 if value is None else len(value), is_flexible) + b"".join(map(one, value or ()))
    if field.structure and field.is_nullable:
        return b"\xff" if value is None else b"\x01" + one(value)
    return one(value)


def _value(kind, value, is_flexible):
    if kind in _NUMBERS:
        return struct.pack(_NUMBERS[kind], value)
    if kind == "uuid":
        return value.bytes
    data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    size = _length(-1 if data is None else len(data), is_flexible, ">h" if kind == "string" else ">i")
    return size + (data or b"")


def _unpack(layout, source):
    return struct.unpack(layout, source.read(struct.calcsize(layout)))[0]


def _read_uvarint(source):
    (byte,) = source.read(1)
    return byte if byte < 0x80 else byte & 0x7F | _read_uvarint(source) << 7


def _read_length(source, is_flexible, legacy=">i"):
    return _read_uvarint(source) - 1 if is_flexible else _unpack(legacy, source)


def _read_tags(source):
    return {_read_uvarint(source): source.read(_read_uvarint(source)) for _ in range(_read_uvarint(source))}


def _read_structure(schema, source):
    is_flexible, fields = schema.__flexible__, fields_of(schema)
    values = {each.name: _read_field(each, source, is_flexible) for each in fields if each.tag is None}
    tags = _read_tags(source) if is_flexible else {}
    for field in (each for each in fields if each.tag is not None):
        data = tags.pop(field.tag, None)
        values[field.name] = data and _read_field(field, io.BytesIO(data), is_flexible)
    return values | ({UNKNOWN_TAGS: tags} if tags else {})


def _read_field(field, source, is_flexible):
    def one():
        if field.structure:
            return _read_structure(field.structure, source)
        return _read_value(field.kind, source, is_flexible)

    if field.is_array:
        count = _read_length(source, is_flexible)
        return None if count < 0 else [one() for _ in range(count)]
    return None if field.structure and field.is_nullable and _unpack(">b", source) < 0 else one()


def _read_value(kind, source, is_flexible):
    if kind in _NUMBERS:
        return _unpack(_NUMBERS[kind], source)
    if kind == "uuid":
        return UUID(bytes=source.read(16))
    size = _read_length(source, is_flexible, ">h" if kind == "string" else ">i")
    data = None if size < 0 else source.read(size)
    return data.decode(errors="surrogateescape") if kind == "string" and data is not None else data
