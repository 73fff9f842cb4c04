"""`--inventory`: a cluster's topics from a CSV file, as a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from kremap.config import ConfigError
from kremap.config.patterns import Pattern
from kremap.config.rules import is_topic_name
from kremap.wire.primitives import INT64_MAX
from kremap_pipeline.planning.inventory import Facts, Inventory, matching
from kremap_pipeline.planning.numerals import decimal_marks, read_number
from kremap_pipeline.planning.prices import MB
from kremap_pipeline.planning.traffic import Rates, Traffic

_SEPARATORS = ",;\t|"
_ALIASES = {"topic": "name", "topic_name": "name", "partition_count": "partitions", "mb_s": "mb_per_second"}
_UNKNOWN = ("", "-", "n/a", "#n/a", "na", "nan", "null", "none")
_TOTALS = ("", "total", "totals", "grand total", "sum")
_FAULTS_SHOWN = 20
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")  # and not a spreadsheet's error, such as #REF! or #N/A
_END = "(end of file)"  # a line of its own, unless an open quote swallows it


class _Limits(NamedTuple):
    least: int
    most: int
    is_whole: bool = True


_NUMBERS = {
    "partitions": _Limits(1, 10**6),
    "replication_factor": _Limits(1, 2**15 - 1),
    "retention_ms": _Limits(-1, 10**19),
    "mb_per_second": _Limits(0, 10**6, is_whole=False),
}
_COLUMNS = ("name", "cleanup_policy", *_NUMBERS)


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by column, without those that say nothing
    surplus: list[str]  # beyond the last heading


class _Topic(NamedTuple):
    facts: Facts
    traffic: Traffic


def read_inventory(
    path: str, patterns: Sequence[Pattern], brokers: int, retention_bytes: int | None
) -> tuple[Inventory, list[Traffic | None]]:
    """With the traffic of its topics. Raises `ConfigError`, with a line for each bad row."""
    listed = {name: topic for name, topic in _read_topics(path, retention_bytes).items() if name[:2] != "__"}
    chosen = [listed[name] for name in matching(sorted(listed), patterns)]
    partitions = {name: facts.partitions for name, (facts, _) in listed.items()}
    with_followers = sum(facts.partitions * facts.copies for facts, _ in listed.values())
    inventory = Inventory([each.facts for each in chosen], partitions, with_followers, brokers)
    return inventory, [each.traffic for each in chosen]


def _read_topics(path: str, retention_bytes: int | None) -> dict[str, _Topic]:
    separator, rows = _read_rows(path)
    marks = decimal_marks((row.cells.get(column, "") for row in rows for column in _NUMBERS), separator)
    topics: dict[str, _Topic] = {}
    lines: dict[str, int] = {}
    faults: list[str] = []
    for row in rows:
        try:
            if row is rows[-1] and len(rows) > 1 and _is_total(row, marks, topics, is_sure=not faults):
                continue
            topic = _to_topic(row, marks, retention_bytes)
            if (first := lines.setdefault(topic.facts.name, row.line)) != row.line:
                raise ValueError(f"{topic.facts.name} is also on line {first}")
            topics[topic.facts.name] = topic
        except ValueError as error:
            faults.append(f"{path}:{row.line}: {error}")
    if faults[_FAULTS_SHOWN:]:
        faults[_FAULTS_SHOWN:] = [f"and {len(faults) - _FAULTS_SHOWN:,} more"]
    if faults or not topics:
        raise ConfigError("\n".join(faults) or f"{path}: has no topic below its headings")
    return topics


def _read_rows(path: str) -> tuple[str, list[_Row]]:
    """The line of headings tells the separator. What stands above it is a title."""
    try:
        lines = Path(path).read_text("utf-8-sig", errors="replace").split("\n")
        for number, line in enumerate(lines, start=1):
            for separator in _SEPARATORS:
                if {"name", "partitions"} <= set(_headings(line.split(separator))):
                    return separator, list(_rows(path, lines[number - 1 :], number, separator))
    except OSError as error:
        raise ConfigError(f"{path}: can't be read: {error.strerror}") from None
    except csv.Error as error:
        raise ConfigError(f"{path}: is not a CSV file: {error}") from None
    raise ConfigError(f"{path}: no line has the headings name and partitions; is it a CSV file in UTF-8?")


def _headings(cells: list[str]) -> list[str]:
    words = ("_".join(re.findall(r"[a-z0-9]+", cell.lower())) for cell in cells)
    return [_ALIASES.get(each, each) for each in words]


def _rows(path: str, lines: list[str], first: int, separator: str) -> Iterator[_Row]:
    ended = [*(f"{line}\n" for line in lines), _END]
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True)
    headings = _headings(next(reader))
    if repeated := [column for column in _COLUMNS if headings.count(column) > 1]:
        raise ConfigError(f"{path}:{first}: two columns stand for {repeated[0]}")
    line = first + reader.line_num
    for written in reader:
        if written == [_END]:
            return
        cells = [cell.strip() for cell in written]
        if cells and cells[-1].endswith(_END):
            raise ConfigError(f"{path}:{line}: a quote is never closed")
        if any(cells) and not _COMMENT.match(cells[0]) and _headings(cells) != headings:
            known = {
                column: cell
                for column, cell in zip(headings, cells, strict=False)
                if column == "name" or cell.lower() not in _UNKNOWN
            }
            yield _Row(line, known, list(filter(None, cells[len(headings) :])))
        line = first + reader.line_num


def _is_total(row: _Row, marks: str, above: dict[str, _Topic], *, is_sure: bool) -> bool:
    """A topic may be called `total`, so the sum must be right too, unless a bad row hides it."""
    if row.cells.get("name", "").lower().rstrip(":") not in _TOTALS:
        return False
    partitions = sum(each.facts.partitions for each in above.values())
    return not is_sure or _number(row, "partitions", marks) in (None, partitions)


def _to_topic(row: _Row, marks: str, retention_bytes: int | None) -> _Topic:
    if row.surplus:
        raise ValueError(f"has more cells than there are headings, from {row.surplus[0]!r} on")
    if not is_topic_name(name := row.cells.get("name", "")):
        raise ValueError(f"name: {name!r} is not a name that a topic can have")
    if (partitions := _number(row, "partitions", marks)) is None:
        raise ValueError("partitions: is required")
    factor, kept_ms, rate = (
        _number(row, column, marks) for column in ("replication_factor", "retention_ms", "mb_per_second")
    )
    settings = {"retention.bytes": str(retention_bytes or -1)} | _policy(row)
    settings |= {} if kept_ms is None else {"retention.ms": str(min(int(kept_ms), INT64_MAX))}
    facts = Facts(
        name=name, partitions=int(partitions), replication_factor=int(factor or 0) or None, settings=settings
    )
    per_second = float(rate or 0) * MB
    size = None if rate is None or kept_ms is None or kept_ms < 0 else round(per_second * int(kept_ms) / 1000)
    rates = [Rates([per_second / facts.partitions], 0, 0)] * facts.partitions
    return _Topic(facts, Traffic(rates, size, guess="rate" if rate is None else None))


def _policy(row: _Row) -> dict[str, str]:
    if (written := row.cells.get("cleanup_policy")) is None:
        return {}
    policies = re.findall(r"\w+", written.lower())
    if not policies or not set(policies) <= {"delete", "compact"}:
        raise ValueError(f"cleanup_policy: {written!r} is not delete, compact or both")
    return {"cleanup.policy": ",".join(policies)}


def _number(row: _Row, column: str, marks: str) -> Decimal | None:
    if (text := row.cells.get(column)) is None:
        return None
    least, most, is_whole = _NUMBERS[column]
    try:
        number = read_number(text, marks, is_whole=is_whole)
    except ValueError as error:
        raise ValueError(f"{column}: {error}") from None
    if not least <= number <= most:
        raise ValueError(f"{column}: {text} is not from {least} to {most:,}")
    return number
