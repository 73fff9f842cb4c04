"""The reader of micro-batches.

A checkpoint holds virtual offsets, in the JSON of Spark's own Kafka source, so it outlives a migration.
Spark doesn't store where a Python source began, and asks again if the first batch is retried, when "latest"
would be later. So the first batch's end also says where that batch starts.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import (
    ReadAllAvailable,
    ReadLimit,
    ReadMaxRows,
    SupportsTriggerAvailableNow,
)

from kremap.log.entry import Checkpoint
from kremap_pipeline.access import Blocking
from kremap_pipeline.offset_ranges import OffsetRange
from kremap_pipeline.source.options import Options
from kremap_pipeline.source.planner import Offsets, Planner, ends_of
from kremap_pipeline.source.rows import read_rows

Json = dict[str, Any]

# No topic can have these names.
_UNSTARTED = {"(unstarted)": True}
_FIRST_START = "(start)"

_MARKS_KEPT = 4


class StreamReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, options: Options) -> None:
        self._options = options
        self._has_looked = False
        self._stops_at_view = False
        self._marks: dict[tuple[UUID, int], list[Checkpoint]] = {}  # near the ends of the last batches

    def initialOffset(self) -> Json:
        return _UNSTARTED

    def getDefaultReadLimit(self) -> ReadLimit:
        most = self._options.offsets_per_trigger
        return ReadMaxRows(most) if most else ReadAllAvailable()

    def prepareForTriggerAvailableNow(self) -> None:
        self._look()
        self._stops_at_view = True

    def latestOffset(self, start: Json, limit: ReadLimit) -> Json:
        if not self._stops_at_view:
            self._look()
        starts = self._first_starts() if start == _UNSTARTED else _from_json(start)
        ends = self._next_ends(starts, limit)
        if start == _UNSTARTED:
            return _to_json(ends) | {_FIRST_START: _to_json(starts)}
        return start if ends == starts else _to_json(ends)

    def reportLatestOffset(self) -> Json | None:
        return _to_json(ends_of(self._planner.view)) if self._has_looked else None

    def partitions(self, start: Json, end: Json) -> list[InputPartition]:
        if not self._has_looked:
            self._look()
        starts = _from_json(end[_FIRST_START] if start == _UNSTARTED else start)
        ranges = self._between(starts, _from_json(end))
        return list(map(InputPartition, self._blocking.run(self._planner.tasks(ranges))))

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return read_rows(self._options.access, partition.value, with_headers=self._options.with_headers)

    def stop(self) -> None:
        if self._has_looked:
            self._blocking.close()

    @cached_property
    def _blocking(self) -> Blocking:
        return Blocking(self._options.access)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self._blocking.cluster, self._options)

    def _look(self) -> None:
        self._blocking.run(self._planner.look(allow_missing=self._has_looked))
        self._has_looked = True

    def _first_starts(self) -> Offsets:
        resolving = self._planner.resolve(self._options.start, or_latest=self._options.starts_late)
        return self._planner.pin(self._blocking.run(resolving))

    def _next_ends(self, starts: Offsets, limit: ReadLimit) -> Offsets:
        ranges = self._between(starts, ends_of(self._planner.view))
        marks = [offset_range.extent.end for offset_range in ranges]
        if isinstance(limit, ReadMaxRows):
            halves = self._blocking.run(self._planner.limit(ranges, limit.max_rows))
            ranges = [head for head, _ in halves]
            marks = [tail.extent.start if tail.size else tail.extent.end for _, tail in halves]
        for offset_range, mark in zip(ranges, marks, strict=True):
            kept = self._marks.get(_place(offset_range), [])
            self._marks[_place(offset_range)] = kept if mark in kept else [*kept, mark][-_MARKS_KEPT:]
        return ends_of(ranges)

    def _between(self, starts: Offsets, ends: Offsets) -> list[OffsetRange]:
        ranges = []
        for offset_range in self._planner.between(starts, ends):
            for mark in self._marks.get(_place(offset_range), ()):
                offset_range = offset_range.starting_near(mark)
            ranges.append(offset_range)
        return ranges


def _place(offset_range: OffsetRange) -> tuple[UUID, int]:
    return offset_range.topic.id, offset_range.extent.partition


def _to_json(offsets: Offsets) -> Json:
    topics: Json = {}
    for (topic, partition), offset in sorted(offsets.items()):
        topics.setdefault(topic, {})[str(partition)] = offset
    return topics


def _from_json(topics: Json) -> Offsets:
    return {
        (topic, int(partition)): offset
        for topic, partitions in topics.items()
        if topic != _FIRST_START
        for partition, offset in partitions.items()
    }
