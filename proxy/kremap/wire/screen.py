"""Makes a message safe for `kio` to read.

`kio` allocates an array at its declared length before it reads it, and aborts the process if that fails. It
also stops at a tagged field or an error code that it doesn't know, which a vendor's broker or a newer client
may send at any version, and at a string that isn't UTF-8, which a broker reads. And it takes a null for any
array. One quick pass checks lengths and nulls, drops those fields, and replaces those codes and bytes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from kremap.wire.errors import BadFrame, ErrorCode
from kremap.wire.primitives import INT16, INT64_MAX, Buffer, Reader, Writer, decoder, text_of
from kremap.wire.schema import Field, fields_of

_SIZES = {"bool": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "error_code": 2, "uuid": 16}
_SIZES |= {"int32": 4, "uint32": 4, "timedelta_i32": 4}
_SIZES |= {"int64": 8, "uint64": 8, "float64": 8}
_KNOWN_CODES = frozenset(map(int, ErrorCode))
_NULL_STRUCTURE = 0xFF
_REPLACEMENT = "\ufffd"

# Steps over a value, and notes each stretch that is to be replaced: its start, its end, and by what.
_Edits = list[tuple[int, int, bytes]]
_Step = Callable[[Reader, _Edits], None]


@decoder
def screened(schema: Any, body: Buffer, max_rows: int = INT64_MAX) -> bytes:
    reader = Reader(body, flexible=schema.__flexible__, max_rows=max_rows)
    return _edited(_structure_step(schema, is_outermost=True), reader)


def _edited(step: _Step, reader: Reader) -> bytes:
    edits: _Edits = []
    step(reader, edits)
    parts: list[Buffer] = []
    kept_from = 0
    for start, end, replacement in edits:
        parts += reader.data[kept_from:start], replacement
        kept_from = end
    return b"".join((*parts, reader.data[kept_from : reader.at]))


@cache
def _structure_step(schema: Any, *, is_outermost: bool = False) -> _Step:
    steps: list[tuple[int, _Step]] = []  # each with the bytes of fixed size that come before it
    fixed = 0
    for field in (each for each in fields_of(schema) if each.tag is None):
        if field.kind in _SIZES and field.kind != "error_code" and not field.is_array:
            fixed += _SIZES[field.kind]
        else:
            steps.append((fixed, _field_step(field, is_outermost=is_outermost)))
            fixed = 0
    tagged = {field.tag: _field_step(field) for field in fields_of(schema) if field.tag is not None}

    def step(reader: Reader, edits: _Edits) -> None:
        for before, field_step in steps:
            reader.at += before
            field_step(reader, edits)
        start = reader.at = reader.at + fixed
        if tags := reader.tags():
            known = {tag: _tagged_value(tagged[tag], value) for tag, value in tags.items() if tag in tagged}
            edits.append((start, reader.at, Writer(flexible=True).tags(known)))

    return step


def _tagged_value(step: _Step, value: memoryview) -> bytes:
    reader = Reader(value, flexible=True)
    edited = _edited(step, reader)
    if reader.at != len(value):
        raise BadFrame("a tagged field's size doesn't match its value")
    return edited


def _field_step(field: Field, *, is_outermost: bool = False) -> _Step:
    size = _SIZES.get(field.kind or "")

    def primitive(reader: Reader, _: _Edits) -> None:
        length = size or max(reader.length(), 0)
        reader.at += length

    plain = _string if field.kind == "string" else primitive
    value = _structure_step(field.structure) if field.structure else plain

    def array(reader: Reader, edits: _Edits) -> None:
        count = reader.note_rows(max(reader.length(), 0)) if field.is_nullable else reader.count()
        if is_outermost:
            reader.outermost(count)
        if count * (size or 1) > len(reader.data) - reader.at:
            raise BadFrame("an array is longer than its frame")
        reader.at += count * (size or 0)
        for _ in range(0 if size else count):
            value(reader, edits)

    def optional(reader: Reader, edits: _Edits) -> None:
        if reader.take(1)[0] != _NULL_STRUCTURE:
            value(reader, edits)

    if field.is_array:
        return array
    if field.kind == "error_code":
        return _error_code
    return optional if field.structure and field.is_nullable else value


def _string(reader: Reader, edits: _Edits) -> None:
    start, size = reader.at, reader.length(INT16.size)
    if size > 0 and _REPLACEMENT in (text := text_of(reader.take(size))):
        edits.append((start, reader.at, Writer(flexible=reader.flexible).string(text)))


def _error_code(reader: Reader, edits: _Edits) -> None:
    if reader.unpack(INT16)[0] not in _KNOWN_CODES:
        edits.append((reader.at - INT16.size, reader.at, INT16.pack(ErrorCode.unknown_server_error)))
