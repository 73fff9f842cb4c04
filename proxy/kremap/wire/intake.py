"""Validates the batches of a request in one call. This is the plain twin of `intake.pyx`."""

from kremap.wire.batch import CODEC_BITS, HEADER_BYTES, Header, read_header
from kremap.wire.errors import KafkaError
from kremap.wire.primitives import Buffer
from kremap.wire.validation import Limits, TakesLong, validate


def pass_usual(batches: list[Buffer], limits: Limits, room: int) -> list[Header | None]:
    """The header of each batch that is uncompressed, and that `validate` would pass as it is.

    The others get None, and so do all after the first `room` bytes.
    """
    headers = []
    for batch in batches:
        room -= len(batch)
        headers.append(_header_if_usual(memoryview(batch), limits) if room >= 0 else None)
    return headers


def _header_if_usual(batch: memoryview, limits: Limits) -> Header | None:
    if len(batch) < HEADER_BYTES or read_header(batch).attributes & CODEC_BITS:
        return None
    try:
        passed, header = validate(batch, limits)
    except (KafkaError, TakesLong):
        return None
    return header if passed is batch else None
