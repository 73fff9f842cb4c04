"""Gives every key of a deleted compacted topic a tombstone, since the cleaner would keep it for ever."""

from kremap.log.ledger import Ledger
from kremap.log.run_format import prefix_of
from kremap.log.sweeps import swept_entry
from kremap.pacing import rest
from kremap.storage.entries import write_entries
from kremap.storage.scan import Scanner
from kremap.upstream import requests
from kremap.upstream.tasks import wall_ms
from kremap.wire.batch import CONTROL, read_header, read_records
from kremap.wire.errors import ErrorCode, KafkaError

_READ_BYTES = 2**20


async def sweep_keys(scanner: Scanner, ledger: Ledger) -> None:
    """One pass. A write that lands later makes the ledger ask for another."""
    cluster, place, until = scanner.cluster, scanner.place, ledger.position
    position: int = await requests.offset(cluster, place, requests.EARLIEST)
    while position < until:
        batches, _ = await scanner.read(position, _READ_BYTES)
        if not batches:
            raise KafkaError(ErrorCode.offset_not_available, "the leader's log doesn't reach that far yet")
        keys: dict[bytes, None] = {}
        for batch in batches:
            keys |= dict.fromkeys(_litter(batch, ledger))
            await rest()
        for tombstones in requests.in_batches((key, None) for key in keys):
            await write_entries(cluster, place, *tombstones)
        position = read_header(batches[-1]).next_offset
    await write_entries(cluster, place, swept_entry(until, place.partition, wall_ms()))


def _litter(batch: memoryview, ledger: Ledger) -> list[bytes]:
    header = read_header(batch)
    records = () if header.attributes & CONTROL else read_records(batch, header, 2**31)
    return [
        bytes(key)
        for _, _, key, value, _ in records
        if key and value is not None and (prefix := prefix_of(key)) and ledger.is_closed(prefix[1])
    ]
