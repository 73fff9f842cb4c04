"""The differences of a run, sorted by kind."""

import reprlib
from collections import Counter

from kremap.wire.errors import error_name

_short = reprlib.Repr()
_short.maxlevel, _short.maxdict, _short.maxlist, _short.maxstring, _short.maxother = 7, 20, 10, 120, 50


class Findings:
    def __init__(self):
        self.named = Counter()  # by the row of the table
        self.successes = Counter()  # the requests that Kafka answered with no error, by API
        self.unnamed = {}  # examples, by kind

    def add(self, step, exchange, mismatch, name):
        if name:
            self.named[name] += 1
            return
        real, proxied = (_gist(mismatch, each) for each in (mismatch.real, mismatch.proxied))
        topic = next(filter(None, map(exchange.model.topic_of, mismatch.rows)), None)
        self.unnamed.setdefault(f"{exchange.api.label} {mismatch.path}: {real}, but {proxied}", []).append(
            f"request {step}, version {exchange.version}, user {exchange.user}, {topic and topic.name}\n"
            f"    Kafka:   {_short.repr(mismatch.real)}\n"
            f"    proxy:   {_short.repr(mismatch.proxied)}\n"
            f"    in:      {_short.repr(mismatch.rows[-1:])}\n"
            f"    request: {_short.repr(exchange.request)}"
        )

    def take_crashes(self, replica):
        """Out of its log, so that they are reported with the rest."""
        for crash in replica.log.split("Traceback")[1:]:
            self.unnamed.setdefault("The proxy logged a bug", []).append(crash[:3000])
        replica.log_file.write_text("")

    def __str__(self):
        """In the order of their first appearance, since a difference in a write causes others later."""
        return "\n".join(f"{kind} ({len(found)} times)\n  {found[0]}" for kind, found in self.unnamed.items())


def _gist(mismatch, value):
    if mismatch.path.endswith("error_code") and isinstance(value, int):
        return error_name(value)
    if isinstance(value, bool | None) or (isinstance(value, int) and value < 0):
        return value
    return value if isinstance(value, str) and value.startswith(("no ", "the ")) else type(value).__name__
