"""A migration's source and copy: found, checked, and at the first run created."""

from dataclasses import dataclass, replace

from kremap.backend import Backend
from kremap.config import Config, ConfigError, Rule
from kremap.config.rules import is_compacted
from kremap.log.headroom import MAX_MESSAGE_BYTES, with_headroom
from kremap.log.registration import Registration
from kremap.log.state import limit_record
from kremap.mapping import PartitionRemapper
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.migration import settings
from kremap_pipeline.migration.replication import log_ends
from kremap_pipeline.migration.settings import Inheritance
from kremap_pipeline.topics import Directory, Topic


@dataclass(frozen=True)
class Target:
    """What a topic's rule asks of its copy."""

    rule: Rule
    copy_name: str
    remapper: PartitionRemapper

    @classmethod
    def of(cls, config: Config, name: str) -> "Target":
        rule = config.mapping.rule_for(name)
        if rule is None or rule.physical_topic is None:
            raise ConfigError(f"mapping.topics: {name} needs a rule with a physical_topic to be copied into")
        if (remapper := rule.remapper()) is None:
            raise ConfigError(
                f"mapping.topics: the rule for {name} has only a ratio; give it virtual_partitions"
            )
        return cls(rule, rule.physical_topic, remapper)


async def find_copy(directory: Directory, target: Target) -> Topic | None:
    """The copy, if a migration has registered it."""
    copy = await directory.stored(target.copy_name)
    if copy is None or not copy.is_remapped:
        return None
    held, wanted = copy.registration, target.remapper
    if held.name != target.rule.key or held.source_id is None:
        raise JobFailed(f"{copy.stored_name} holds other data: it is the topic {held.name}, and no copy")
    if (held.physical_partitions, held.strategy) != (wanted.physical_partitions, wanted.strategy):
        raise JobFailed(
            f"{copy.stored_name} was begun with {held.physical_partitions} physical partitions "
            f"({held.strategy}), and the rule now differs; name another physical_topic"
        )
    return copy


async def find_source(directory: Directory, copy: Topic) -> Topic:
    holders = await directory.holders(copy.name)
    source = next((each for each in holders if each.id == copy.registration.source_id), None)
    if source is None:
        raise JobFailed(f"the topic that {copy.stored_name} was copied from has been deleted")
    _require_no_rival(holders, source, copy)
    return source


async def prepare_copy(backend: Backend, directory: Directory, target: Target, copy: Topic | None) -> Topic:
    """The copy, registered and with the configs that it needs while it is written."""
    if copy:
        source = await find_source(directory, copy)
    else:
        source = await directory.serving(target.rule.key)
        _require_no_rival(await directory.holders(source.name), source, None)
    require_partitions(source, target.remapper.virtual_partitions)
    inheritance, limit, inherited = await inheritance_of(directory, target, source)
    if copy:
        wanted = replace(copy.registration, virtual_partitions=target.remapper.virtual_partitions)
    else:
        topic = await _empty_copy(directory, target, source, inheritance)
        more = {"physical_topic": target.copy_name, "phase": "copying", "source_id": source.id}
        wanted = Registration.of(topic.id, source.name, target.remapper, **more)
        await _forget_deleted_copies(backend, wanted)
    await settings.apply_settings(backend.cluster, target.copy_name, inheritance.while_copying)
    recorded = (
        directory.state.limits.get(wanted.topic_id),
        wanted.topic_id in directory.state.inherited_limits,
    )
    if not copy or copy.registration != wanted or recorded != (limit, inherited):
        wanted = await backend.store.register(
            wanted, limit_record(wanted.topic_id, limit, inherited=inherited)
        )
    if wanted.source_id != source.id:
        raise JobFailed(f"{target.copy_name} holds other data: it was registered as {wanted.name} meanwhile")
    require_partitions(source, wanted.virtual_partitions)
    return Topic(wanted, True)


async def inheritance_of(
    directory: Directory, target: Target, source: Topic
) -> tuple[Inheritance, int, bool]:
    """The copy's configs, its clients' `max.message.bytes`, and whether that is the broker's default."""
    found = await settings.read_settings(directory.cluster, source.stored_name)
    if is_compacted(found.effective):
        raise JobFailed(f"{source.stored_name} is compacted, and a remapped topic can't be")
    declared = target.rule.config.get(
        MAX_MESSAGE_BYTES, str(settings.promised_bytes(directory, source, found))
    )
    if not declared.isdecimal():
        raise ConfigError(f"mapping.topics: {MAX_MESSAGE_BYTES} must be a whole number, not {declared!r}")
    limit = int(declared)
    own = {"cleanup.policy": "delete"} | target.rule.config | {MAX_MESSAGE_BYTES: str(with_headroom(limit))}
    shrinks_by = source.remapper.physical_partitions / target.remapper.physical_partitions
    inherited = MAX_MESSAGE_BYTES not in target.rule.config and settings.inherits_limit(
        directory, source, found
    )
    return settings.inherit(found, shrinks_by, own), limit, inherited


def require_partitions(topic: Topic, count: int) -> None:
    if (actual := topic.remapper.virtual_partitions) != count:
        raise JobFailed(
            f"{topic.stored_name} has {actual} partitions, and its target shows "
            f"{count}; virtual_partitions must be the same"
        )


def _require_no_rival(holders: list[Topic], source: Topic, copy: Topic | None) -> None:
    for later in holders[[each.id for each in holders].index(source.id) + 1 :]:
        if later.registration.phase != "retired" and not (copy and later.id == copy.id):
            raise JobFailed(
                f"{source.name} has another copy, {later.stored_name}, which is {later.registration.phase}"
            )


async def _empty_copy(directory: Directory, target: Target, source: Topic, inheritance: Inheritance) -> Topic:
    partitions = target.remapper.physical_partitions
    topic = await directory.stored(target.copy_name) or await settings.create_like(
        directory,
        source,
        target.copy_name,
        partitions,
        target.rule.replication_factor,
        inheritance.while_copying,
    )
    if any((await log_ends(directory.cluster, topic)).values()):
        raise JobFailed(f"{target.copy_name} holds other data; name another physical_topic")
    if len(topic.places) != partitions:
        raise JobFailed(
            f"{target.copy_name} has {len(topic.places)} partitions, and its rule needs {partitions}"
        )
    return topic


async def _forget_deleted_copies(backend: Backend, new: Registration) -> None:
    """They would keep their name's place in the order of a topic's copies."""
    state = backend.store.state
    for old in list(state.registrations.values()):
        if old.physical_topic == new.physical_topic and old.topic_id != new.topic_id:
            await backend.store.write(state.tombstones(old.topic_id))
