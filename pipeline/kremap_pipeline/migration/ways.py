"""Works out which way a topic has to go, from its rule and from what earlier runs have left."""

from dataclasses import dataclass

from kremap.admin.freeze import Phases
from kremap.control import homes
from kremap.log.registration import Phase
from kremap.upstream.tasks import wall_ms
from kremap_pipeline.errors import JobFailed, NothingToDo
from kremap_pipeline.migration import pair
from kremap_pipeline.migration.move import Way
from kremap_pipeline.migration.run import Outcome, Run
from kremap_pipeline.topics import Topic


@dataclass(frozen=True)
class Plan:
    outcome: Outcome
    way: Way
    origin: Topic
    target: Topic | None  # None if it has yet to be made


async def find_plan(run: Run, outcome: Outcome) -> Plan | None:
    """None if clients get the topic that they should already."""
    wanted, action = outcome.target, run.options.action
    copy = await pair.find_copy(run.directory, wanted)
    goes_back = wanted.is_plain or action == "rollback"
    if copy:
        outcome.show(copy.registration)
        copy = await _take_up(run, copy, goes_back)
        outcome.show(copy.registration)
        if not goes_back and (later := homes.successor(copy.id, run.directory.state.named(wanted.name))):
            outcome.show(later)
            raise JobFailed(
                f"clients have gone on to {later.physical_topic}; roll that back with its own rule"
            )
        if copy.registration.is_serving != goes_back:
            return None
    if not goes_back:
        source = await pair.find_source(run.directory, wanted.name, copy)
        pair.require_partitions(source, wanted.partitions_for(source.registration.virtual_partitions))
        return Plan(outcome, "in", source, copy)
    if copy is None and wanted.is_plain and (left := pair.left_copies(run.directory, wanted.name)):
        outcome.show(left[-1])
        return None
    if copy is None:
        raise NothingToDo(f"{wanted.name} was not migrated: there is nothing to roll back, or to make plain")
    if wanted.is_plain:
        return await _way_to_plain(run, outcome, copy)
    return await _way_back(run, outcome, copy)


async def _take_up(run: Run, copy: Topic, goes_back: bool) -> Topic:
    """Deals with what an earlier run left."""
    held = copy.registration
    if run.options.drops_source and not goes_back:  # before a cut-over calls it off
        pair.refuse_rollback(copy)
    if held.phase in ("draining", "frozen"):
        copy = await _moved(run, copy, "copying")
    if goes_back:
        return copy
    if held.phase == "retired":
        raise JobFailed(
            f"{copy.stored_name} was retired by a rollback; delete it with --abort, or name another "
            "physical_topic"
        )
    if held.returning and run.options.action == "copy":
        raise JobFailed(
            f"a rollback of {copy.name} has begun; finish it with --rollback, or call it off with --cutover"
        )
    return await _moved(run, copy, "live") if held.returning else copy


async def _moved(run: Run, copy: Topic, phase: Phase) -> Topic:
    phases = Phases(run.backend, copy.registration)
    await phases.move(phase)
    return Topic(phases.registration, True)


async def _way_back(run: Run, outcome: Outcome, copy: Topic) -> Plan:
    source = await pair.find_source(run.directory, copy.name, copy)
    if copy.is_keyed:
        raise JobFailed(
            f"{copy.name} is compacted, and its source can't take the offsets that it has had since; "
            "to leave, use --drop-source, and then a rule of 1:1"
        )
    if copy.registration.phase == "live" and copy.registration.expires_ms > wall_ms():
        raise JobFailed(
            f"another command is dropping the source of {copy.name}; if it has failed, wait two minutes"
        )
    pair.require_partitions(copy, source.remapper.virtual_partitions)
    return Plan(outcome, "back", copy, source)


async def _way_to_plain(run: Run, outcome: Outcome, copy: Topic) -> Plan:
    name, rule = copy.name, outcome.target.rule
    if copy.stored_name == name:
        raise JobFailed(
            f"{name} is remapped under its own name, which the plain topic needs; first give its rule a "
            "physical_topic, and migrate with --cutover --drop-source"
        )
    pair.require_partitions(copy, rule.virtual_partitions or copy.remapper.virtual_partitions)
    holders = await run.directory.holders(name)
    for other in holders:
        if other.is_remapped and other.id != copy.id and other.registration.phase != "retired":
            raise JobFailed(
                f"{name} is also in {other.stored_name}, which is {other.registration.phase}; "
                "first delete that, with --drop-source or --abort"
            )
    plain = next((each for each in holders if not each.is_remapped), None)
    if run.options.action == "rollback" or (plain and plain.id == copy.registration.source_id):
        return await _way_back(run, outcome, copy)
    later = plain and homes.successor(plain.id, run.directory.state.registrations.values())
    if later and later.topic_id != copy.id:
        raise JobFailed(f"{name} is the stale source of {later.physical_topic}; delete it on the broker")
    return Plan(outcome, "out", copy, plain)
