"""The few batches that a real topic can't take as they are, and that are opened and built anew."""

from collections.abc import Sequence
from functools import lru_cache

from kremap.log.events import Placed
from kremap.wire import batch as batches
from kremap.wire.batch import HEADER_BYTES, LOG_APPEND_TIME, NO_TIMESTAMP, NewRecord
from kremap_pipeline.errors import JobFailed


def as_produced(placed: Placed, until: int) -> tuple[memoryview, Sequence[int]]:
    """The records from `placed.offset` up to an offset as a producer would send them, and their offsets.

    A broker takes only a batch without holes, and only timestamps that are in the records themselves.
    """
    batch = memoryview(placed.data)
    header, wanted = batches.read_header(batch), range(placed.offset, until)
    is_whole = wanted == range(header.base_offset, header.next_offset) and len(wanted) == header.record_count
    if is_whole and not header.attributes & LOG_APPEND_TIME:
        return memoryview(batches.at_offset(batch, 0)), wanted
    kept = {offset: record for offset, record in records_of(batch).items() if offset in wanted}
    return batches.build_gzipped_batch(list(kept.values())) if kept else batch[:0], list(kept)


def records_of(batch: memoryview) -> dict[int, NewRecord]:
    header = batches.read_header(batch)
    try:
        return {
            header.base_offset + delta: NewRecord(
                batches.timestamp_of(header, time_delta), key, value, headers
            )
            for delta, time_delta, key, value, headers in batches.read_records(batch, header)
        }
    except ValueError as error:
        raise JobFailed(f"the batch at offset {header.base_offset} can't be read: {error}") from None


def ends_with(stored: memoryview, offset: int, batch: memoryview) -> bool:
    """Whether a stored batch has just these records from an offset on. Its compression may differ."""
    if batches.read_header(stored).base_offset == offset and bytes(stored[HEADER_BYTES:]) == bytes(
        batch[HEADER_BYTES:]
    ):
        return True
    rest = [record for at, record in records_of(stored).items() if at >= offset]
    return rest == list(records_of(batch).values())


@lru_cache(maxsize=2)
def padding(count: int) -> memoryview:
    """Empty records, which only take offsets."""
    return batches.build_gzipped_batch([NewRecord(NO_TIMESTAMP, None, None)] * count)
