"""What `kio`'s message classes say of their fields."""

import dataclasses
import types
import typing
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

from kremap.wire.errors import ErrorCode

_ZEROS = {
    "string": "",
    "bytes": b"",
    "records": b"",
    "uuid": None,
    "error_code": ErrorCode.none,
    "timedelta_i32": timedelta(0),
}


class Field(NamedTuple):
    name: str
    kind: str | None  # Kafka's type, or None for a structure
    structure: Any
    is_array: bool
    is_nullable: bool
    tag: int | None
    default: Any


@cache
def fields_of(schema: Any) -> tuple[Field, ...]:
    found = []
    for field in dataclasses.fields(schema):
        annotation: Any = field.type
        is_nullable = typing.get_origin(annotation) in (types.UnionType, typing.Union)
        annotation = typing.get_args(annotation)[0] if is_nullable else annotation
        is_array = typing.get_origin(annotation) is tuple
        annotation = typing.get_args(annotation)[0] if is_array else annotation
        kind, default = field.metadata.get("kafka_type"), field.default
        if default is dataclasses.MISSING:
            default = () if is_array else None if is_nullable else _ZEROS.get(kind, 0) if kind else {}
        structure = None if kind else annotation
        found.append(
            Field(field.name, kind, structure, is_array, is_nullable, field.metadata.get("tag"), default)
        )
    return tuple(found)


@cache
def with_plain_times(schema: Any) -> Any:
    """The schema with its 64-bit times as milliseconds. Python's own types can't hold -1, or the largest."""
    columns, is_changed = [], False
    for field, about in zip(dataclasses.fields(schema), fields_of(schema), strict=True):
        annotation, metadata, default = field.type, field.metadata, field.default
        if about.kind in ("datetime_i64", "timedelta_i64"):
            annotation, metadata = int, types.MappingProxyType({"kafka_type": "int64"})
            default = default // timedelta(milliseconds=1) if isinstance(default, timedelta) else -1
        elif about.structure and (inner := with_plain_times(about.structure)) is not about.structure:
            annotation = types.GenericAlias(tuple, (inner, ...)) if about.is_array else inner
        is_changed = is_changed or annotation is not field.type
        columns.append((field.name, annotation, dataclasses.field(default=default, metadata=metadata)))
    if not is_changed:
        return schema
    constants = {"__flexible__": schema.__flexible__}
    return dataclasses.make_dataclass(
        schema.__name__, columns, namespace=constants, frozen=True, kw_only=True
    )
