"""Compares a compacted topic with its copy by each key's last record, since the two are cleaned apart.

A key counts as absent if that record is a tombstone. One that either side has written again beyond the range
that both hold is left out, as the cleaner may have taken what it had within.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from xxhash import xxh3_128_intdigest

from kremap.mapping import VirtualPartition
from kremap.upstream.cluster import Cluster
from kremap_pipeline.findings import Difference, Finding, Pair, Side
from kremap_pipeline.offset_ranges import OffsetRange
from kremap_pipeline.records import records_of

MOST_KEYS = 500_000  # that a task holds of one side. With more, it reads both again for each share of them.

_Ranges = Mapping[VirtualPartition, range]


class _Last(NamedTuple):
    """The last two are digests."""

    offset: int
    timestamp: int
    value: int
    headers: int


@dataclass
class _Keys:
    """One lane on one side, for one share of the keys."""

    live: dict[int, _Last] = field(default_factory=dict)
    later: set[int] = field(default_factory=set)
    later_records: int = 0
    first_later: int | None = None


class _TooMany(Exception):
    pass


async def compare_last_values(cluster: Cluster, pair: Pair, shared: _Ranges) -> list[Finding]:
    ours = theirs = shared
    if ends := pair.renumbered_ends:
        ours = {lane: span for each in pair.source for lane, span in each.spans.items()}
        theirs = {lane: range(ends[lane]) for lane in ours}
    nothing, shares = Side(0, "0", 0), [(0, 1)]
    findings = {
        lane: Finding(lane, span.start, span.stop, nothing, nothing, None) for lane, span in ours.items()
    }
    while shares:
        number, count = share = shares.pop()
        try:
            source, copy = (
                await _read(cluster, pair.source, ours, share),
                await _read(cluster, pair.copy, theirs, share),
            )
        except _TooMany:
            shares += [(number + count * each, 4 * count) for each in range(4)]
        else:
            findings = {lane: _with(each, source[lane], copy[lane], pair) for lane, each in findings.items()}
    return list(findings.values())


async def _read(
    cluster: Cluster, ranges: list[OffsetRange], spans: _Ranges, share: tuple[int, int]
) -> dict[VirtualPartition, _Keys]:
    lanes, (number, count) = {lane: _Keys() for lane in spans}, share
    for offset_range in ranges:
        async for chunk in offset_range.since({lane: span.start for lane, span in spans.items()}).read(
            cluster
        ):
            for placed in chunk:
                keys, end = lanes[placed.lane], spans[placed.lane].stop
                for offset, timestamp, key, value, headers in records_of(
                    offset_range.topic.stored_name, placed
                ):
                    if (digest := xxh3_128_intdigest(key or b"")) % count != number:
                        continue
                    if offset >= end:
                        keys.later.add(digest)
                        keys.first_later = keys.first_later if keys.later_records else offset
                        keys.later_records += 1
                    elif value is None:
                        keys.live.pop(digest, None)
                    else:
                        keys.live[digest] = _Last(
                            offset, timestamp, xxh3_128_intdigest(value), xxh3_128_intdigest(headers)
                        )
            if sum(len(each.live) + len(each.later) for each in lanes.values()) > MOST_KEYS:
                raise _TooMany
    return lanes


def _with(finding: Finding, source: _Keys, copy: _Keys, pair: Pair) -> Finding:
    """With one more share of the keys."""
    for key in source.later | copy.later:
        source.live.pop(key, None)
        copy.live.pop(key, None)
    if pair.renumbered_ends:
        copy.live = {
            key: its._replace(offset=source.live.get(key, its).offset) for key, its in copy.live.items()
        }
    if pair.moved_on:
        copy.later_records = 0
    differences = [*filter(None, [finding.difference]), *_differences(source, copy)]
    return finding._replace(
        source=_added(finding.source, source),
        copy=_added(finding.copy, copy),
        difference=min(differences, key=lambda each: each.offset, default=None),
    )


def _differences(source: _Keys, copy: _Keys) -> Iterator[Difference]:
    for key, ours in source.live.items():
        if (theirs := copy.live.get(key)) is None or theirs.offset < ours.offset:
            yield Difference(ours.offset, "missing")
        elif theirs.offset > ours.offset:
            yield Difference(theirs.offset, "extra")
        elif theirs != ours:
            yield Difference(
                ours.offset,
                "changed",
                next(name for name in _Last._fields if getattr(ours, name) != getattr(theirs, name)),
            )
    yield from (
        Difference(theirs.offset, "extra") for key, theirs in copy.live.items() if key not in source.live
    )
    if source.later_records:
        yield Difference(source.first_later or 0, "missing")
    if copy.later_records:
        yield Difference(copy.first_later or 0, "extra")


def _added(side: Side, keys: _Keys) -> Side:
    """Its digest is a sum, so it doesn't depend on the order of the keys."""
    digest = int(side.digest, 16) + sum(xxh3_128_intdigest(repr(each).encode()) for each in keys.live.items())
    return Side(
        side.records + len(keys.live), f"{digest % 2**128:032x}", side.later_records + keys.later_records
    )
