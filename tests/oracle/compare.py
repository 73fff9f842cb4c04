"""Finds every place where two responses differ."""

from dataclasses import dataclass
from typing import NamedTuple

from kremap.wire.api import Api
from tests.oracle.codec import NO_ID
from tests.oracle.model import Model

ABSENT = "no such row"

# A row is known by those of these fields that it has.
_KEYS = (
    "name",
    "topic",
    "topic_name",
    "resource_type",
    "resource_name",
    "group_id",
    "transactional_id",
    "key",
)
_KEYS += ("partition", "partition_index", "partition_id", "index", "api_key", "base_offset", "producer_id")
_ERRORS = ("error_code", "partition_error_code")


@dataclass
class Exchange:
    api: Api
    version: int
    request: dict
    real: dict | str
    proxied: dict | str
    model: Model
    user: str | None  # if there are ACLs, and the connection began with a login
    is_logging_in: bool
    has_cache: bool  # the replica that answered
    seconds: tuple[float, float]  # that each side took


class Mismatch(NamedTuple):
    path: str  # of the field, with `:order` after it if a list has the same rows in another order
    real: object
    proxied: object
    rows: tuple = ()  # the structures around it, outermost first: the reference's where it has them

    def field(self, *names):
        """The nearest of these fields around it."""
        return next((row[name] for row in reversed(self.rows) for name in names if name in row), None)


def mismatches(real, proxied, path="", rows=()):
    if real == proxied:
        return
    if isinstance(real, dict) and isinstance(proxied, dict):
        # Once a row has another error, its other fields say nothing more.
        errors = [name for name in _ERRORS if real.get(name) != proxied.get(name)]
        for name in errors or real | proxied:
            inner = f"{path}.{name}".lstrip(".")
            yield from mismatches(real.get(name), proxied.get(name), inner, (*rows, real))
    elif isinstance(real, list) and isinstance(proxied, list):
        yield from _of_lists(_by_key(real), _by_key(proxied), path, rows)
    else:
        yield Mismatch(path, real, proxied, rows)


def _of_lists(real, proxied, path, rows):
    orders = [key for key in real if key in proxied], [key for key in proxied if key in real]
    if orders[0] != orders[1]:
        yield Mismatch(f"{path}:order", *([key for key, _ in order] for order in orders), rows)
    for key, row in (proxied | real).items():
        if key in real and key in proxied:
            yield from mismatches(real[key], proxied[key], path, rows)
        else:
            around = (*rows, row) if isinstance(row, dict) else rows
            yield Mismatch(path, real.get(key, ABSENT), proxied.get(key, ABSENT), around)


def _by_key(items):
    """A row that is repeated is told apart by its number."""
    found = {}
    for item in items:
        key, number = _key(item), 0
        while (key, number) in found:
            number += 1
        found[key, number] = item
    return found


def _key(item):
    if not isinstance(item, dict):
        return item
    if "index" in item or "transactional_id" in item:  # their offsets and producers are answers
        return item.get("index", item.get("transactional_id"))
    key = tuple(item[name] for name in _KEYS if item.get(name) is not None)
    return key or item.get("topic_id", NO_ID)
