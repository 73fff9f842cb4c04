"""Goes on after retention has emptied a physical partition before its last records were counted.

Nobody knows how many offsets those records took, so a reset moves every lane past the most that they can have
taken. Nothing is left that this would renumber. Where something is left, that is for `kremap repair` to
decide.
"""

import asyncio
from collections.abc import Iterable
from itertools import count

from kremap.log.entry import Checkpoint, Counters, Kind, Waypoint, waypoint_entry
from kremap.log.events import Passed, Placed, Reset
from kremap.log.ledger import Ledger
from kremap.log.registration import Registration
from kremap.mapping import PhysicalOffset, VirtualOffset, VirtualPartition
from kremap.storage.scan import Scanner
from kremap.storage.services import SnapshotStore
from kremap.upstream import requests
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import now, wall_ms
from kremap.wire.batch import NewRecord, Stamp, build_gzipped_batch
from kremap.wire.errors import ErrorCode, KafkaError
from kremap.wire.validation import MAX_RECORDS

_GRACE_SECONDS = 2.5  # for a replica that did count the records: it saves them within a second
_FRESH_SECONDS = 1  # from the last look at the log to the write
_FIRST_PRODUCER_ID = 2**62  # far above any that a broker gives out
_MAX_SEQUENCE = 1000


class NotRecoverable(Exception):
    """Records are left, or the last counters are in doubt."""


def most_offsets_taken(counted: Ledger, log_start: int) -> int:
    """In any one lane, by the entries that were deleted after a ledger's position."""
    return max(log_start - counted.position, 0) * MAX_RECORDS


async def skip_deleted(scanner: Scanner, store: SnapshotStore, writer: Connection | None = None) -> None:
    """Returns once the ledger may be restored again. It writes as the proxy, or on a client's connection."""
    if writer is None:
        await _plan(scanner, store)
        await asyncio.sleep(_GRACE_SECONDS)
    await store.barrier()
    if planned := await _plan(scanner, store):
        await _write_once(scanner, *planned, writer)


async def _plan(scanner: Scanner, store: SnapshotStore) -> tuple[NewRecord, int, int] | None:
    """The reset, the position that it counts from, and the log start. None if no reset is needed any more."""
    place, scope = scanner.place, scanner.scope
    snapshots, registration = (
        store.state.saved(place[1:]).snapshots(),
        store.state.registrations.get(place.topic_id),
    )
    counted = snapshots.last_counted(scope)
    # A migration's skips have no bound, so only a snapshot can vouch for them.
    if registration is None or (not snapshots.latest(scope) and (snapshots or registration.source_id)):
        raise NotRecoverable
    log_start = await requests.offset(scanner.cluster, place, requests.EARLIEST)
    end = await requests.offset(scanner.cluster, place, requests.LATEST)
    if counted.position >= log_start:
        return None
    async for event in scanner.events(Ledger(scope, log_start), end):
        if isinstance(event, Passed | Reset) and event.checkpoint.position >= log_start:
            return None
        if isinstance(event, Placed):
            raise NotRecoverable
    lanes = store.state.lanes_in(registration, scope.partition)
    return _reset(registration, lanes, counted, log_start, end), counted.position, log_start


def _reset(
    registration: Registration, lanes: Iterable[int], counted: Ledger, log_start: int, end: PhysicalOffset
) -> NewRecord:
    scope, taken = counted.scope, most_offsets_taken(counted, log_start)
    counters: Counters = {}
    skipped_from: Counters = {}
    for lane in map(VirtualPartition, {*lanes, *counted.counters}):
        known = counted.counters.get(lane, 0)
        first, skipped_to = counted.skipped.get(lane, (known, known))
        counters[lane] = VirtualOffset(known + taken)
        skipped_from[lane] = VirtualOffset(first if skipped_to == known else known)
    waypoint = Waypoint(registration, scope.partition, Checkpoint(end, counters), skipped_from)
    return waypoint_entry(waypoint, scope.first_lane, wall_ms(), Kind.RESET)


async def _write_once(
    scanner: Scanner, reset: NewRecord, counted_to: int, log_start: int, writer: Connection | None
) -> None:
    """A second reset would set the counters back.

    So all replicas write it as one idempotent producer, and the broker drops all but the first. The next
    sequence number is for the case that retention has deleted that reset too.
    """
    cluster, place, not_after = scanner.cluster, scanner.place, now() + _FRESH_SECONDS
    for sequence in count():
        batch = [build_gzipped_batch([reset], Stamp(_FIRST_PRODUCER_ID + counted_to, 0, sequence))]
        try:
            if writer is None:
                offset = await requests.write(cluster, place, batch, not_after=not_after)
            else:
                offset = await requests.write_via(cluster, writer, place, batch)
        except KafkaError as error:
            if error.code != ErrorCode.out_of_order_sequence_number or sequence == _MAX_SEQUENCE:
                raise
        else:
            if offset >= log_start:
                return
