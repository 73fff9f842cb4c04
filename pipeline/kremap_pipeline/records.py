"""The records of a batch, one by one."""

from kremap.log.events import Placed
from kremap.wire import batch as batches
from kremap_pipeline.errors import JobFailed

# More than the proxy allows: a real topic may hold whatever its broker took.
MAX_INFLATED_BYTES = 2**30

# Offset, timestamp, key, value, and the headers as they are encoded.
Record = tuple[int, int, memoryview | None, memoryview | None, memoryview]


def records_of(topic: str, placed: Placed) -> list[Record]:
    """Those from the batch's `offset` to its `end`."""
    header = batches.read_header(placed.data)
    try:
        records = batches.read_records(memoryview(placed.data), header, MAX_INFLATED_BYTES)
    except ValueError as error:
        raise unreadable(topic, placed, error) from None
    base = header.base_offset
    first, end = placed.offset - base, placed.end - base
    return [
        (base + offset_delta, batches.timestamp_of(header, time_delta), key, value, headers)
        for offset_delta, time_delta, key, value, headers in records
        if first <= offset_delta < end
    ]


def unreadable(topic: str, placed: Placed, error: ValueError) -> JobFailed:
    return JobFailed(
        f"the batch at offset {placed.offset} of partition {placed.lane} of {topic} is bad: {error}"
    )
