"""Creates and registers a migration's copy, with the configs that it inherits."""

from dataclasses import replace

from kremap.backend import Backend
from kremap.config.policies import is_compacted
from kremap.log.headroom import HEADROOM, MAX_MESSAGE_BYTES, with_headroom
from kremap.log.registration import Registration
from kremap.log.safeguards import UNCLEAN_ELECTION
from kremap.log.state import limit_record
from kremap_pipeline.errors import JobFailed, Note
from kremap_pipeline.migration import lifecycle, settings
from kremap_pipeline.migration.allowance import Allowance, find_allowance
from kremap_pipeline.migration.pair import require_partitions
from kremap_pipeline.migration.replication import log_ends
from kremap_pipeline.migration.run import Run
from kremap_pipeline.migration.settings import Inheritance, Settings
from kremap_pipeline.targets import Target
from kremap_pipeline.topics import Directory, Topic


async def prepare_copy(
    run: Run, target: Target, source: Topic, copy: Topic | None
) -> tuple[Topic, Allowance]:
    """The copy, registered and with the configs that it needs while it is written."""
    backend, directory, note = run.backend, run.directory, run.note
    found = await settings.settings_of(directory, source)
    inheritance = inheritance_of(directory, target, source, found)
    if found.validates_schemas:
        note(f"the broker validates the schemas of {source.name}, and can't do that for its copy")
    topic = copy or await _empty_copy(directory, target, source, inheritance, note)
    allowance = await find_allowance(
        backend.cluster, target.stored_name, inheritance, note, declared=target.rule.config
    )
    allowed = allowance.narrow(inheritance).while_copying
    await settings.apply_settings(backend.cluster, target.stored_name, allowed)
    if copy:
        wanted = replace(copy.registration, virtual_partitions=target.remapper.virtual_partitions)
    else:
        more = {"physical_topic": target.stored_name, "phase": "copying", "source_id": source.id}
        wanted = Registration.of(topic.id, source.name, target.remapper, **more)
        await _forget_deleted_copies(backend, wanted)
    limit = (
        allowance.max_bytes - HEADROOM if allowance.max_bytes else _limit(directory, target, source, found)
    )
    is_declared = allowance.max_bytes or MAX_MESSAGE_BYTES in target.rule.config
    inherited = not is_declared and settings.inherits_limit(directory, source, found)
    recorded = directory.state.limits.get(topic.id), topic.id in directory.state.inherited_limits
    revision = wanted.revision
    if not copy or copy.registration != wanted or recorded != (limit, inherited):
        wanted = await backend.store.register(wanted, limit_record(topic.id, limit, inherited=inherited))
    if wanted.source_id != source.id:
        raise JobFailed(
            f"{target.stored_name} holds other data: it was registered as {wanted.name} meanwhile"
        )
    if wanted.revision != revision:
        raise JobFailed(f"another command has changed the phase of {source.name} meanwhile")
    require_partitions(source, wanted.virtual_partitions)
    return Topic(wanted, True), allowance


async def find_unused(directory: Directory, target: Target) -> Topic | None:
    """The topic that has a new copy's name, if any, as a killed run leaves it. Raises if it can't be that."""
    name, partitions = target.stored_name, target.remapper.physical_partitions
    if (topic := await directory.stored(name)) is None:
        return None
    if topic.is_remapped:
        raise JobFailed(f"another command has registered {name} meanwhile")
    if any((await log_ends(directory.cluster, topic)).values()):
        raise JobFailed(f"{name} holds other data; name another physical_topic")
    if len(topic.places) != partitions:
        raise JobFailed(f"{name} has {len(topic.places)} partitions, and its rule needs {partitions}")
    return topic


def inheritance_of(directory: Directory, target: Target, source: Topic, found: Settings) -> Inheritance:
    """The copy's configs, given those that were `found` on its source."""
    if is_compacted(found.effective):
        raise JobFailed(
            f"{source.stored_name} is compacted, so only a compacted pool can hold it; give its rule pools"
        )
    own = {"cleanup.policy": "delete"}
    if found.effective.get(UNCLEAN_ELECTION) == "true":  # a log that loses counted records is refused
        own[UNCLEAN_ELECTION] = "false"
    limit = {MAX_MESSAGE_BYTES: str(with_headroom(_limit(directory, target, source, found)))}
    shrinks_by = source.width / target.remapper.physical_partitions
    return settings.inherit(found, shrinks_by, own | target.rule.config | limit)


def _limit(directory: Directory, target: Target, source: Topic, found: Settings) -> int:
    """The `max.message.bytes` that the copy's clients are to have."""
    return settings.declared_limit(target.rule.config) or settings.promised_bytes(directory, source, found)


async def _empty_copy(
    directory: Directory, target: Target, source: Topic, inheritance: Inheritance, note: Note
) -> Topic:
    return await find_unused(directory, target) or await lifecycle.create_like(
        directory,
        source,
        target.stored_name,
        target.remapper.physical_partitions,
        inheritance.while_copying,
        note,
        replicas=target.rule.replication_factor,
    )


async def _forget_deleted_copies(backend: Backend, new: Registration) -> None:
    """They would keep their name's place in the order of a topic's copies."""
    state = backend.store.state
    for old in list(state.registrations.values()):
        if old.physical_topic == new.physical_topic and old.topic_id != new.topic_id:
            await backend.store.write(state.tombstones(old.topic_id))
