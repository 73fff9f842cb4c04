"""The types of stored records, and the check of what was read from one."""

from functools import cache
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

T = TypeVar("T")

Record = tuple[bytes, bytes | None]  # of one of the proxy's topics: a key, and a value or a tombstone
Int64 = Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)]


def checked(kind: type[T], stored: dict[str, Any]) -> T:
    """The fields as a dataclass or a named tuple. Raises `ValueError`, and ignores unknown fields."""
    adapter, names = _describe(kind)  # type: ignore[arg-type]
    try:
        value: T = adapter.validate_python({name: stored[name] for name in names if name in stored})
    except ValidationError as error:
        raise ValueError(f"its {error.errors()[0]['loc'][0]} is missing, malformed or unknown") from None
    return value


@cache
def _describe(kind: type) -> tuple[TypeAdapter[Any], list[str]]:
    return TypeAdapter(kind), list(get_type_hints(kind))
