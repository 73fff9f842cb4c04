"""Patterns in Python's syntax, matched against names that somebody else chooses, in bounded time.

`re` takes exponential time for a pattern such as `(a+)+b`, and can't be interrupted. So it only judges the
syntax. RE2, which takes linear time, does the matching. What RE2 lacks, such as a lookahead, goes to `regex`,
which backtracks but has a time limit.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import re2
import regex

# Seconds of CPU for one name. A pattern that has used up the first limit has the second from then on, so that
# a request with a thousand such names doesn't cost a thousand times the first.
_FIRST_LIMIT, _LATER_LIMIT = 0.1, 0.001
_COUNT_THAT_RE2_TAKES_FOR_TEXT = re.compile(r"\{,|[{,]0\d")  # as in a{,3} and a{03}

Groups = tuple[str | None, ...]  # the whole name, and then what each group matched


class TooSlow(Exception):
    """It is not known whether the name matches."""


@dataclass(frozen=True)
class Pattern:
    """Raises ValueError if the text is not a valid pattern."""

    text: str

    def __post_init__(self) -> None:
        _matcher(self.text)

    def fullmatch(self, name: str) -> Groups | None:
        """Raises `TooSlow`."""
        match = _matcher(self.text)(name)
        return (name, *match.groups()) if match else None


@lru_cache(maxsize=4096)
def _matcher(text: str) -> Callable[[str], Any]:
    try:
        re.compile(text)
        backtracking = regex.compile(text)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None
    linear, limit = _in_re2(text), _FIRST_LIMIT

    def fullmatch(name: str) -> Any:
        nonlocal limit
        if linear and name.isascii() and name.isprintable():  # elsewhere RE2 has another \w, \s and $
            return linear.fullmatch(name)
        try:
            return backtracking.fullmatch(name, concurrent=False, timeout=limit)
        except TimeoutError:
            limit = _LATER_LIMIT
            raise TooSlow(f"the pattern {text} takes too long to match against {name}") from None

    return fullmatch


def _in_re2(text: str) -> Any:
    """None unless RE2 reads the pattern as Python does."""
    options = re2.Options()
    options.log_errors = False
    if text.isascii() and not _COUNT_THAT_RE2_TAKES_FOR_TEXT.search(text):
        with suppress(re2.error):
            return re2.compile(text, options)
    return None
