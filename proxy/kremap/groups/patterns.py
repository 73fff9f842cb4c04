"""Subscriptions by pattern under `group.protocol=consumer`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import re2

# It matches no topic's name, and marks where the proxy's additions to a pattern begin.
_MARK = ")|kremap:|"
_REMEMBERED_PATTERNS = 64
_OPTIONS = re2.Options()
_OPTIONS.log_errors = False


@lru_cache(_REMEMBERED_PATTERNS)
def _compiled(regex: str) -> Any:
    """By RE2, as on the broker, so matching takes linear time. None leaves the refusal to the broker."""
    try:
        return re2.compile(regex, _OPTIONS)
    except re2.error:
        return None


def matching(regex: str | None, names: Iterable[str]) -> list[str]:
    pattern = _compiled(regex) if regex else None
    return [name for name in names if pattern.fullmatch(name)] if pattern else []


def for_broker(regex: str, stored_names: Iterable[str]) -> str:
    """At format level 1: the pattern, extended to match these too."""
    added = [re2.escape(name) for name in stored_names if not matching(regex, [name])]
    return f"(?:{regex}{_MARK}{'|'.join(added)}" if added else regex


def as_written(regex: str) -> str:
    """Undoes `for_broker`."""
    written, mark, _ = regex.rpartition(_MARK)
    return written.removeprefix("(?:") if mark else regex
