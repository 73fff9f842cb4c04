"""Finds a pool for a migration's copy, and lists the copy in it."""

from kremap.config.policies import is_compacted
from kremap.control import homes, pools
from kremap.control.choosing import Chooser, Wanted
from kremap.upstream.tasks import wall_ms
from kremap_pipeline.errors import JobFailed
from kremap_pipeline.migration import settings
from kremap_pipeline.migration.compacted import PRICE
from kremap_pipeline.migration.pair import require_partitions
from kremap_pipeline.migration.run import Run
from kremap_pipeline.migration.settings import Inheritance
from kremap_pipeline.targets import Target
from kremap_pipeline.topics import Directory, Topic


async def prepare_pooled_copy(run: Run, target: Target, source: Topic, copy: Topic | None) -> Topic:
    store, count = run.backend.store, source.registration.virtual_partitions
    configs = await _configs(run.directory, target, source)
    if is_compacted(configs):
        run.note(PRICE)
    if copy is None:
        copy = await _list_copy(run, target, source, configs)
    elif count > copy.registration.virtual_partitions:
        await pools.grow(store, copy.registration, count)
    await settings.change_settings(run.directory, copy, configs)
    held = store.state.registrations.get(copy.id)
    if held is None or held.revision != copy.registration.revision:
        raise JobFailed(f"another command has changed the phase of {source.name} meanwhile")
    require_partitions(source, held.virtual_partitions)
    return Topic(held, True)


async def inheritance_in_pool(directory: Directory, target: Target, source: Topic) -> Inheritance:
    """Nothing needs easing: only the proxy enforces a pooled topic's configs, and the job writes past it."""
    configs = await _configs(directory, target, source)
    return Inheritance(configs, configs)


async def _configs(directory: Directory, target: Target, source: Topic) -> dict[str, str]:
    found = await settings.settings_of(directory, source)
    configs = settings.as_tenant(directory, source, found, target.rule.config)
    if is_compacted(found.effective) and not is_compacted(found.effective | configs):
        raise JobFailed(
            f"{source.stored_name} is compacted, and its copy must be too; mend its rule's cleanup.policy"
        )
    return configs


async def _list_copy(run: Run, target: Target, source: Topic, configs: dict[str, str]) -> Topic:
    store, name = run.backend.store, source.name
    await pools.finish_deletions(store, [name])
    revision, chooser = store.state.directory.revision(name), Chooser(store)
    if any(homes.pool_name(each) in target.rule.pools for each in store.state.directory.listing(name).homes):
        raise JobFailed(f"another command has put {name} into a pool meanwhile")
    rows = (await run.cluster.describe([source.log_name]))[source.log_name].partitions
    replicas = target.rule.replication_factor or min(len(row.replica_nodes) for row in rows)
    wanted = Wanted(name, source.registration.virtual_partitions, configs, replicas)
    pool = await chooser.choose(target.rule.pools, wanted)
    more = {"current_ms": wall_ms()} if pool.is_keyed else {}
    new = await pools.new_homes(store, [(wanted, pool)], phase="copying", source_id=source.id, **more)
    if not await pools.create(store, new, {name: revision}):
        raise JobFailed(f"another command has changed {name} meanwhile")
    return Topic(new[name], True)
