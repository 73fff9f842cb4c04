"""Batches of records as Arrow batches, in the columns of Spark's own Kafka source."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kremap.log.events import Placed
from kremap.wire import batch as batches
from kremap_pipeline.fields import Fields, Numbers
from kremap_pipeline.records import MAX_INFLATED_BYTES, unreadable

_FULL_BYTES = 2**20
_MAX_MILLISECONDS = 2**63 // 1000  # beyond this, a time doesn't fit Spark's microseconds

_HEADER = pa.struct({"key": pa.string(), "value": pa.binary()})
_SCHEMA = pa.schema(
    {
        "key": pa.binary(),
        "value": pa.binary(),
        "topic": pa.string(),
        "partition": pa.int32(),
        "offset": pa.int64(),
        "timestamp": pa.timestamp("us", "UTC"),
        "timestampType": pa.int32(),
    }
)
_SCHEMA_WITH_HEADERS = _SCHEMA.append(pa.field("headers", pa.list_(pa.field("element", _HEADER))))


def arrow_schema(*, with_headers: bool) -> pa.Schema:
    return _SCHEMA_WITH_HEADERS if with_headers else _SCHEMA


def to_arrow(topic: str, placed: Iterable[Placed], *, with_headers: bool) -> Iterator[pa.RecordBatch]:
    """Each Arrow batch holds about a megabyte, or one batch of records that inflates to more."""
    rows = _Rows(topic, with_headers)
    for each in placed:
        if rows.add(each) >= _FULL_BYTES:
            yield from rows.finish()
            rows = _Rows(topic, with_headers)
    yield from rows.finish()


class _Rows:
    def __init__(self, topic: str, with_headers: bool) -> None:
        self._topic = topic
        self._fields = Fields(with_headers)
        self._batches: list[tuple[int, int, int, bool]] = []  # partition, base offset, base time, its type

    def add(self, placed: Placed) -> int:
        """Returns how many bytes are held."""
        header = batches.read_header(placed.data)
        if header.record_count:
            base, is_stamped = header.base_offset, bool(header.attributes & batches.LOG_APPEND_TIME)
            try:
                records = batches.inflate_records(memoryview(placed.data), header, MAX_INFLATED_BYTES)
                self._fields.add(
                    len(self._batches), records, header.record_count, placed.offset - base, placed.end - base
                )
            except ValueError as error:
                raise unreadable(self._topic, placed, error) from None
            time = header.max_timestamp if is_stamped else header.base_timestamp
            self._batches.append((placed.lane, base, time, is_stamped))
        return len(self._fields.data)

    def finish(self) -> Iterator[pa.RecordBatch]:
        fields = self._fields
        if not fields.batches.count:
            return
        batch_of_row, pieces = _array(fields.batches), _pieces(fields)
        kinds = (pa.int32(), pa.int64(), pa.int64(), pa.bool_())
        partitions, base_offsets, base_times, are_stamped = (
            pa.array(column, kind).take(batch_of_row)
            for column, kind in zip(zip(*self._batches, strict=True), kinds, strict=True)
        )
        times = pc.if_else(are_stamped, base_times, pc.add(base_times, _array(fields.timestamp_deltas)))
        columns = [
            _take(pieces, fields.keys),
            _take(pieces, fields.values),
            pa.repeat(self._topic, len(times)),
            partitions,
            pc.add(base_offsets, _array(fields.offset_deltas)),
            _timestamps(times),
            are_stamped.cast(pa.int32()),
        ]
        if fields.with_headers:
            columns.append(_headers(fields, pieces))
        yield pa.record_batch(columns, schema=arrow_schema(with_headers=fields.with_headers))


def _array(numbers: Numbers) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), numbers.count, [None, pa.py_buffer(numbers.store)])


def _pieces(fields: Fields) -> pa.Array:
    buffers = [None, pa.py_buffer(fields.bounds.store), pa.py_buffer(fields.data)]
    return pa.Array.from_buffers(pa.large_binary(), max(fields.bounds.count - 1, 0), buffers)


def _take(pieces: pa.Array, numbers: Numbers) -> pa.Array:
    indexes = _array(numbers)
    return pieces.take(pc.if_else(pc.less(indexes, 0), None, indexes)).cast(pa.binary())


def _timestamps(milliseconds: pa.Array) -> pa.Array:
    fits = pc.and_(pc.less(milliseconds, _MAX_MILLISECONDS), pc.greater(milliseconds, -_MAX_MILLISECONDS))
    return pc.if_else(fits, pc.multiply(milliseconds, 1000), None).view(_SCHEMA.field("timestamp").type)


def _headers(fields: Fields, pieces: pa.Array) -> pa.Array:
    """As in Spark's source, a record without headers has null."""
    keys, values = _text(_take(pieces, fields.header_keys)), _take(pieces, fields.header_values)
    bounds = pa.concat_arrays([_array(fields.first_headers), pa.array([len(keys)])]).cast(pa.int32())
    return pa.ListArray.from_arrays(
        bounds,
        pa.StructArray.from_arrays([keys, values], fields=list(_HEADER)),
        type=_SCHEMA_WITH_HEADERS.field("headers").type,
        mask=pc.equal(bounds[:-1], bounds[1:]),
    )


def _text(names: pa.Array) -> pa.Array:
    try:
        return names.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([name.decode(errors="replace") for name in names.to_pylist()])
