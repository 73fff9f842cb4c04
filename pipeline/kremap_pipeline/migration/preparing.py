"""Makes a topic's target ready to be written. Whatever could stop its switch later is looked for here."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from kremap.admin.freeze import Phases
from kremap.config.rules import POOL_PREFIX
from kremap.log.headroom import MAX_MESSAGE_BYTES
from kremap.log.safeguards import UNCLEAN_ELECTION
from kremap.wire.api import Api
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.migration import acls, copies, lifecycle, pair, settings
from kremap_pipeline.migration.abilities import offers
from kremap_pipeline.migration.allowance import Allowance, find_allowance
from kremap_pipeline.migration.compacted import Tombstones
from kremap_pipeline.migration.destinations import (
    destinations_anew,
    destinations_of,
    destinations_out,
    first_offsets,
)
from kremap_pipeline.migration.groups import read_positions
from kremap_pipeline.migration.move import Move
from kremap_pipeline.migration.pooled_copies import inheritance_in_pool, prepare_pooled_copy
from kremap_pipeline.migration.renumbering import RENUMBERS, Renumbering
from kremap_pipeline.migration.replication import log_ends
from kremap_pipeline.migration.run import Run
from kremap_pipeline.migration.settings import Inheritance, declared_limit
from kremap_pipeline.migration.transfer import Copying
from kremap_pipeline.migration.ways import Plan
from kremap_pipeline.topics import Topic


async def prepare(run: Run, plan: Plan) -> Move:
    """Raises `NoRoom` if the target can't be created."""
    await _require_current(run, plan)
    await _require_own_target(run, plan)
    wanted, is_in = plan.outcome.target, plan.way == "in"
    new_name = plan.target.acl_name if plan.target else wanted.stored_name
    is_packed = plan.target.is_packed if plan.target else is_in and not wanted.is_pooled
    await acls.see_to(run, plan.origin.acl_name, new_name, is_remapped=is_packed)
    if plan.target.is_pooled if plan.target else is_in and wanted.is_pooled:
        for pool in (
            [plan.target.log_name] if plan.target else [POOL_PREFIX + each for each in wanted.rule.pools]
        ):
            await acls.see_to_pool(run, wanted.name, pool)
    move = await (_out_of_copy if not is_in else _into_pool if wanted.is_pooled else _into_copy)(run, plan)
    plan.outcome.show(move.phases.registration)
    return move


async def _require_current(run: Run, plan: Plan) -> None:
    """A plan may have waited for hours, for room."""
    if copy := plan.target if plan.way == "in" else plan.origin:
        await Phases(run.backend, copy.registration).confirm()
    await pair.require_served(run.directory, plan.origin, plan.target)


async def _require_own_target(run: Run, plan: Plan) -> None:
    """Before anyone gets a right to it."""
    if plan.way == "in" and plan.target is None and not plan.outcome.target.is_pooled:
        await copies.find_unused(run.directory, plan.outcome.target)
    elif plan.way == "out" and (heir := plan.target):
        copy = plan.origin
        is_own = heir.id == copy.registration.heir_id or not any((await log_ends(run.cluster, heir)).values())
        if not is_own or len(heir.places) != copy.remapper.virtual_partitions:
            raise JobFailed(
                f"the broker has another topic {copy.name}; save what it holds, and delete it there"
            )


async def _into_copy(run: Run, plan: Plan) -> Move:
    source, wanted = plan.origin, plan.outcome.target
    copy, allowance = await copies.prepare_copy(run, wanted, source, plan.target)

    async def inheritance() -> Inheritance:
        found = await settings.settings_of(run.directory, source)
        return allowance.narrow(copies.inheritance_of(run.directory, wanted, source, found))

    copying = Copying(await destinations_of(run.directory, source, copy, goes_back=False))
    return Move(
        plan.outcome, "in", source, copy, Phases(run.backend, copy.registration), copying, inheritance
    )


async def _into_pool(run: Run, plan: Plan) -> Move:
    source, wanted = plan.origin, plan.outcome.target
    copy = await prepare_pooled_copy(run, wanted, source, plan.target)
    copying = Copying(await destinations_of(run.directory, source, copy, goes_back=False))
    inheritance = partial(inheritance_in_pool, run.directory, wanted, source)
    move = Move(
        plan.outcome, "in", source, copy, Phases(run.backend, copy.registration), copying, inheritance
    )
    if copy.is_keyed:
        move.tombstones = await _tombstones(run, source, copy)
        await move.tombstones.require_seen()
    return move


async def _tombstones(run: Run, origin: Topic, target: Topic) -> Tombstones:
    return Tombstones(run.backend.store, origin, await settings.settings_of(run.directory, origin), target)


async def _out_of_copy(run: Run, plan: Plan) -> Move:
    copy, rule = plan.origin, plan.outcome.target.rule
    renumbering = await _begin_renumbering(run, copy) if copy.is_keyed else None
    target = plan.target if plan.target and plan.way == "back" else await _heir(run, plan)
    declared = rule.config if rule.passes_through else {}
    name, wanted = target.stored_name, await _inheritance_back(run, copy, target, declared)
    allowance = Allowance() if target.is_pooled else await find_allowance(run.cluster, name, wanted, run.note)

    async def inheritance() -> Inheritance:
        return allowance.narrow(await _inheritance_back(run, copy, target, declared))

    await settings.change_settings(run.directory, target, allowance.narrow(wanted).while_copying)
    held = copy.registration
    if plan.way == "out":
        held = replace(held, heir_id=target.id)
        if renumbering:
            destinations = await destinations_anew(run.directory, copy, target, renumbering.positions)
        else:
            destinations = await destinations_out(run.directory, copy, target)
    else:
        destinations = await destinations_of(run.directory, copy, target, goes_back=True)
    phases = Phases(run.backend, held)
    if not held.returning or held != copy.registration:
        await phases.move("copying")
    tombstones = await _tombstones(run, copy, target) if renumbering else None
    return Move(
        plan.outcome,
        plan.way,
        copy,
        target,
        phases,
        Copying(destinations),
        inheritance,
        tombstones,
        renumbering,
    )


async def _begin_renumbering(run: Run, copy: Topic) -> Renumbering:
    run.note(RENUMBERS)
    if not run.options.switches:
        raise JobFailed(
            f"{copy.name} can leave its pool only in one run; stop its clients, and add --cutover"
        )
    renumbering = Renumbering(copy.name, (await read_positions(run.backend, [copy]))[copy.id])
    await renumbering.require_stopped(run.cluster, renumbering.positions)
    return renumbering


async def _heir(run: Run, plan: Plan) -> Topic:
    """The new plain topic. Until the switch, replicas hide it behind the copy."""
    copy, heir = plan.origin, plan.target
    partitions = copy.remapper.virtual_partitions
    if (
        heir and copy.is_keyed
    ):  # either side may have been cleaned since an earlier run, so none can be resumed
        await lifecycle.delete(run.backend, heir, run.note, Phases(run.backend, copy.registration).confirm)
    if heir is None or copy.is_keyed:
        if not (copy.is_keyed or await offers(run.cluster, Api.DELETE_RECORDS)):
            await first_offsets(run.directory, copy, {})  # raises if it takes padding
        found = await settings.settings_of(run.directory, copy)
        own = {key: value for key, value in found.own.items() if key in ("cleanup.policy", UNCLEAN_ELECTION)}
        if not settings.inherits_limit(run.directory, copy, found):
            own[MAX_MESSAGE_BYTES] = str(settings.promised_bytes(run.directory, copy, found))
        replicas = plan.outcome.target.rule.replication_factor
        heir = await lifecycle.create_like(
            run.directory, copy, copy.name, partitions, own, run.note, replicas=replicas
        )
    if not copy.is_keyed:
        await lifecycle.can_trim(run.cluster, heir)  # raises if the job lacks the right
    return heir


async def _inheritance_back(run: Run, copy: Topic, target: Topic, declared: Mapping[str, str]) -> Inheritance:
    ours, heirs = [await settings.settings_of(run.directory, each) for each in (copy, target)]
    shrinks_by = target.width / copy.width
    # With a pool on either side, the limit only ever rises: there each lane has had the whole of it.
    shrinks_by = (min if copy.is_pooled or target.is_pooled else max)(shrinks_by, 1)
    max_bytes = max(settings.promised_bytes(run.directory, copy, ours), declared_limit(declared) or 0)
    return settings.inherit_back(ours, heirs, shrinks_by, None if target.is_remapped else max_bytes)
