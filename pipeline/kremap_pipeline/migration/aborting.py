"""`kremap migrate --abort`: deletes a target that clients don't get."""

from kremap.admin.freeze import Phases
from kremap.control import homes
from kremap_pipeline.errors import JobFailed, NothingToDo
from kremap_pipeline.migration import lifecycle, pair
from kremap_pipeline.migration.dropping import forget
from kremap_pipeline.migration.replication import log_ends
from kremap_pipeline.migration.run import Outcome, Run
from kremap_pipeline.topics import Topic


async def abort(run: Run, outcome: Outcome) -> None:
    """The phase changes first, so that a switch that is under way elsewhere loses."""
    copy = await pair.find_copy(run.directory, outcome.target)
    if copy is None:
        await _tidy_up(run, outcome)
        return
    outcome.show(copy.registration)
    phases = Phases(run.backend, copy.registration)
    holders = {each.id: each for each in await run.directory.holders(copy.name)}
    doomed: Topic | None = copy
    if copy.registration.is_serving:
        doomed = holders.get(copy.registration.heir_id) if copy.registration.heir_id else None
        doomed = doomed or await _unregistered_heir(run, outcome, copy)
        if not (doomed or copy.registration.returning):
            raise NothingToDo(f"{copy.stored_name} is live; to leave it, use --rollback or a rule of 1:1")
        await phases.move("live")
    elif not holders.keys() & {copy.registration.source_id, copy.registration.heir_id}:
        how = f"run `kremap repair {copy.name}`" if copy.is_pooled else "delete it on the broker"
        raise JobFailed(
            f"the source of {copy.stored_name} is gone, so no other topic may have its records; "
            f"if they are not needed, {how}"
        )
    elif copy.registration.is_moving:
        await phases.move("retired")
    outcome.show(phases.registration)
    if doomed:
        await lifecycle.delete(run.backend, doomed, run.note, phases.confirm)
        outcome.dropped = doomed.stored_name
        await forget(run.backend, doomed.id)


async def _unregistered_heir(run: Run, outcome: Outcome, copy: Topic) -> Topic | None:
    """As a way out leaves it that stops right after creating the plain topic."""
    plain = await run.directory.stored(copy.name) if outcome.target.is_plain else None
    known = run.directory.state.named(copy.name)
    if (
        plain is None
        or homes.successor(plain.id, known)
        or len(plain.places) != copy.remapper.virtual_partitions
    ):
        return None
    return plain if await _is_unused(run, plain) else None


async def _tidy_up(run: Run, outcome: Outcome) -> None:
    """After a run that stopped between the creation of a copy and its registration, or after its deletion."""
    wanted = outcome.target
    for each in list(run.directory.state.registrations.values()):
        if (each.name, each.physical_topic, each.phase) == (wanted.name, wanted.stored_name, "retired"):
            await forget(run.backend, each.topic_id)
    if wanted.is_plain or wanted.is_pooled or not (topic := await run.directory.stored(wanted.stored_name)):
        return
    is_ours = len(topic.places) == wanted.rule.physical_partitions and await run.directory.holders(
        wanted.name
    )
    if is_ours and await _is_unused(run, topic):
        await lifecycle.delete(run.backend, topic, run.note, lambda: _require_unused(run, topic))
        outcome.dropped = topic.stored_name


async def _is_unused(run: Run, topic: Topic) -> bool:
    is_plain = not topic.is_remapped and await run.directory.stored(topic.stored_name) == topic
    return is_plain and not any((await log_ends(run.cluster, topic)).values())


async def _require_unused(run: Run, topic: Topic) -> None:
    if not await _is_unused(run, topic):
        raise JobFailed(f"{topic.stored_name} has come into use meanwhile, and was not deleted")
