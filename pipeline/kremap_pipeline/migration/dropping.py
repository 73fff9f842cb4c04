"""`kremap migrate --drop-source`: deletes the topic that clients have left, if their new one has it all."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from uuid import UUID

from kremap.admin.freeze import Phases
from kremap.backend import Backend
from kremap.upstream import coordinators
from kremap.upstream.tasks import now, wall_ms
from kremap_pipeline.errors import JobFailed, NothingToDo
from kremap_pipeline.findings import Finding
from kremap_pipeline.migration import groups, lifecycle, pair
from kremap_pipeline.migration.replication import log_ends, require_replicated
from kremap_pipeline.migration.run import Outcome, Run, failing, for_each, gather_each, unharmed
from kremap_pipeline.offset_ranges import lane_ends
from kremap_pipeline.topics import Topic
from kremap_pipeline.verification import Comparison, compare_all, pair_up

_POLL_SECONDS = 0.5
_DELETION_MS = 120_000  # longer than its tries can take


@dataclass(frozen=True, eq=False)
class _Drop:
    outcome: Outcome
    comparison: Comparison
    written: list[int]  # the source's ends, before it was compared


async def drop_sources(run: Run, outcomes: list[Outcome], progress: Callable[[int, int], None]) -> None:
    if not (drops := await gather_each((each, _find(run, each)) for each in outcomes)):
        return
    with failing(drop.outcome for drop in drops):
        found = await compare_all(run.executors, [drop.comparison for drop in drops], progress)
        for drop, findings in zip(drops, found, strict=True):
            with failing([drop.outcome]):
                _require_same(drop.comparison, findings)
        await _await_members(run, unharmed(drops))
        await _require_unread(run, unharmed(drops))
    await for_each(unharmed(drops), lambda drop: _delete(run, drop))


async def forget(backend: Backend, topic_id: UUID | None) -> None:
    """What kremap's own topics hold for a deleted topic. The mapping goes last, in case the run is killed.

    One that clients have returned from keeps its mapping: it tells replicas that the topic's id has changed.
    """
    await backend.store.barrier()
    state = backend.store.state
    if topic_id and (registration := state.registrations.get(topic_id)):
        await backend.offsets.drop_topic(topic_id)
        kept = (b"mapping/",) if registration.returning else ()
        await backend.store.write(each for each in state.tombstones(topic_id) if not each[0].startswith(kept))


async def _find(run: Run, outcome: Outcome) -> _Drop | None:
    """None if the source is gone: what is left of it is then forgotten."""
    wanted = outcome.target
    copy = await pair.find_copy(run.directory, wanted)
    if copy:
        outcome.show(copy.registration)
    found = await (_left_copy(run, wanted.name, copy) if wanted.is_plain else _source(run, wanted.name, copy))
    if found is None:
        return None
    source, successor = found
    written = await _ends(run, source)
    if not _is_earlier_try(run, source, successor):
        await _require_untouched(run, source, successor)
    return _Drop(outcome, await pair_up(run.directory, source, successor), written)


async def _ends(run: Run, topic: Topic) -> list[int]:
    if topic.is_pooled:
        return await lane_ends(run.directory, topic)
    return [end for _, end in sorted((await log_ends(run.cluster, topic)).items())]


async def _source(run: Run, name: str, copy: Topic | None) -> tuple[Topic, Topic] | None:
    """A live copy's source, and that copy."""
    if copy is None:
        raise NothingToDo(f"{name} was not migrated: it has no source to drop")
    pair.refuse_rollback(copy)
    if copy.registration.phase != "live":
        raise JobFailed(
            f"{copy.stored_name} is {copy.registration.phase}, so clients still get its source; "
            "that can be dropped only after a cut-over"
        )
    holders: dict[UUID | None, Topic] = {each.id: each for each in await run.directory.holders(name)}
    if (source := holders.get(copy.registration.source_id)) is None:
        await forget(run.backend, copy.registration.source_id)
        return None
    if earlier := holders.get(source.registration.source_id):  # only the source's mapping tells of it
        raise JobFailed(
            f"{source.stored_name} still has a source of its own, {earlier.stored_name}; drop that first, "
            f"with the rule that had {'' if source.is_pooled else 'physical_topic: '}{source.log_name}"
        )
    return source, copy


async def _left_copy(run: Run, name: str, copy: Topic | None) -> tuple[Topic, Topic] | None:
    """The copy that clients have left for a plain topic, and that topic."""
    if copy is None:
        if not (left := pair.left_copies(run.directory, name)):
            raise NothingToDo(f"{name} was not migrated: it has no source to drop")
        for each in left:
            await forget(run.backend, each.topic_id)
        return None
    held, plain = copy.registration, await run.directory.stored(name)
    if held.is_serving:
        raise JobFailed(f"clients still get {copy.stored_name}; that can be dropped only after a cut-over")
    if not (held.returning and plain and plain.id in (held.source_id, held.heir_id)):
        raise JobFailed(f"clients have not gone from {copy.stored_name} to {name}; delete it with --abort")
    return copy, plain


def _is_earlier_try(run: Run, left: Topic, successor: Topic) -> bool:
    """A plain topic records only where it last took over. For a copy before that, the comparison must do."""
    return not successor.is_remapped and left.id != pair.left_copies(run.directory, left.name)[-1].topic_id


async def _require_untouched(run: Run, source: Topic, successor: Topic) -> None:
    if (at_switch := run.directory.state.cutovers.get(successor.id)) is None:
        raise JobFailed(f"the state topic no longer says where {successor.stored_name} took over")
    await require_replicated(run.cluster, source, run.options.timeout)
    ends = await lane_ends(run.directory, source)
    for lane, (end, then) in enumerate(zip_longest(ends, at_switch, fillvalue=0)):
        if end != then:
            raise JobFailed(
                f"partition {lane} of {source.stored_name} has been written to since the cut-over: "
                f"it ended at {then}, and now ends at {end}; nothing was dropped. Move that client to the "
                "proxy, save its records, and delete the source on the broker"
            )


def _require_same(comparison: Comparison, findings: list[Finding] | JobFailed) -> None:
    if isinstance(findings, JobFailed):
        raise findings
    for finding in findings:
        if difference := finding.difference:
            raise JobFailed(
                f"{comparison.copy.stored_name} differs from {comparison.source.stored_name} at offset "
                f"{difference.offset} of partition {finding.partition}; nothing was dropped, "
                "and `kremap verify` tells more"
            )


async def _await_members(run: Run, drops: list[_Drop]) -> None:
    """Under `group.protocol=consumer`, a member needs the source to commit in, and to be led to the copy."""
    deadline = now() + run.options.timeout
    while drops:
        members = await groups.consumer_groups(run.backend)
        held = {
            drop: group
            for drop in drops
            for group, its in members.items()
            if groups.still_reads(its, drop.comparison.source, drop.comparison.copy)
        }
        if now() > deadline:
            for drop, group in held.items():
                name = drop.comparison.source.stored_name
                drop.outcome.fail(JobFailed(f"the group {group} still reads {name}; move it to the proxy"))
            return
        if drops := list(held):
            await asyncio.sleep(_POLL_SECONDS)


async def _require_unread(run: Run, drops: list[_Drop]) -> None:
    """A group that goes on in a plain source would lose its positions with it, and read records twice."""
    plain = [drop for drop in drops if not drop.comparison.source.is_remapped]
    topics = [each for drop in plain for each in (drop.comparison.source, drop.comparison.copy)]
    found = await groups.read_positions(run.backend, topics)
    for drop in plain:
        source, moved = drop.comparison.source, found[drop.comparison.copy.id]
        for group, commits in found[source.id].items():
            theirs = {lane: each.offset for lane, each in moved.get(group, {}).items()}
            is_ahead = any(each.offset > theirs.get(lane, -1) for lane, each in commits.items())
            if is_ahead and await coordinators.has_members(run.cluster, group):
                cause = f"the group {group} is further in {source.stored_name} than in its copy"
                drop.outcome.fail(JobFailed(f"{cause}, so it may read it directly; nothing was dropped"))


async def _delete(run: Run, drop: _Drop) -> None:
    source, copy = drop.comparison.source, drop.comparison.copy
    phases = Phases(run.backend, copy.registration)

    async def check() -> None:
        """The comparison may have taken hours. The copy's registration keeps a rollback from beginning."""
        for before in (source, Topic(phases.registration, copy.is_remapped)):
            if await run.directory.stored(before.stored_name) != before:
                raise JobFailed(f"{before.stored_name} changed while it was verified; nothing was dropped")
        if await _ends(run, source) != drop.written:
            raise JobFailed(f"someone still writes to {source.stored_name} directly; nothing was dropped")
        if copy.is_remapped:
            await phases.move("live", expires_ms=wall_ms() + _DELETION_MS)

    await lifecycle.delete(run.backend, source, run.note, check)
    drop.outcome.dropped = source.stored_name
    await forget(run.backend, source.id)
