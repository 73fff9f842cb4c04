"""The broker checks ACLs on the name that holds the data, so a switch needs the same on both."""

from collections.abc import Collection

from kremap.config.rules import FENCE_TOPIC, OFFSETS_TOPIC, STATE_TOPIC
from kremap.control.acls import Acl
from kremap.upstream import requests
from kremap.upstream.cluster import Cluster
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, KafkaError
from kremap_pipeline.errors import JobFailed, Note
from kremap_pipeline.migration.abilities import offers
from kremap_pipeline.migration.run import Run

_ANY, _MATCHING, _LITERAL, _ALLOW = 1, 2, 3, 3
_ALL, _READ, _WRITE, _DESCRIBE_CONFIGS = 2, 3, 4, 10
_EVERYONE = "User:*"
_POOL_UNCHECKED = f"there are no ACLs to check. Clients must be able to read {FENCE_TOPIC}, and no pool"
_MAY_BE_OPEN = (
    "records go to a topic that has no ACL. Under allow.everyone.if.no.acl.found, anyone can read them there"
)
_NOTHING_TO_COMPARE = (
    "there are no ACLs to compare. If rights are IAM policies or role bindings, those of the clients and of "
    "the proxy must name the topic that they are switched to, and the job's must cover all groups"
)


async def see_to(run: Run, old: str, new: str, *, is_remapped: bool) -> None:
    """Copies the ACLs if the run is to. Raises if the run would give or take away a right."""
    if old == new:  # as between a real topic and a pool
        return
    await _require_no_others(run.cluster, old, new)
    if run.options.copies_acls:
        await _copy(run.cluster, old, new, run.note)
    if run.options.switches:
        await _require_all(run.cluster, old, new, run.note, is_remapped=is_remapped)
    else:
        await _require_denials(run, old, new)


async def see_to_pool(run: Run, name: str, pool: str) -> None:
    """Raises if someone could reach a topic's records in a pool who can't today, or could not commit."""
    cluster = run.cluster
    if not await offers(cluster, Api.DESCRIBE_ACLS):
        run.note(_POOL_UNCHECKED)
        return
    try:
        own, shared, fence = [await _acls(cluster, each) or set() for each in (name, pool, FENCE_TOPIC)]
    except KafkaError as error:
        if error.code == ErrorCode.cluster_authorization_failed and not run.options.switches:
            return
        raise
    if own and not shared:
        run.note(_MAY_BE_OPEN)
    reaching = await _of_clients(
        cluster, [each for each in shared if each.operation in (_READ, _WRITE, _ALL)]
    )
    allowed = [each for each in reaching if each.permission == _ALLOW]
    denied = [each for each in _lacking(own, shared) if each.permission != _ALLOW]
    if wider := _lacking(allowed, own) or (allowed if denied else []):
        raise JobFailed(
            f"these ACLs of {pool} would reach the records of {name}: {_listed(wider)}; remove them"
        )
    readers = [each for each in own if each.permission == _ALLOW and each.operation in (_READ, _ALL)]
    if run.options.switches and (
        missing := _lacking([each._replace(operation=_READ) for each in readers], fence)
    ):
        raise JobFailed(f"readers of {name} could not commit; add to {FENCE_TOPIC}: {_listed(missing)}")


async def _of_clients(cluster: Cluster, acls: Collection[Acl]) -> list[Acl]:
    """Not the proxies' and the job's, which are known by their right to write to the state topic."""
    held = await _acls(cluster, STATE_TOPIC) or () if acls else ()
    writers = {
        each.principal for each in held if each.permission == _ALLOW and each.operation in (_WRITE, _ALL)
    }
    return sorted(each for each in acls if each.principal not in writers)


async def _require_no_others(cluster: Cluster, old: str, new: str) -> None:
    """As by another team's prefix, or one that was revoked on the old topic alone."""
    if not await offers(cluster, Api.DESCRIBE_ACLS):
        return
    try:
        after = await _acls(cluster, new)
    except KafkaError as error:
        if error.code == ErrorCode.cluster_authorization_failed:  # only a switch needs that right
            return
        raise
    more = _lacking(after, await _acls(cluster, old) or ()) if after else []
    if others := await _of_clients(cluster, more):
        raise JobFailed(
            f"{new} has ACLs that {old} lacks: {_listed(others)}; remove them, or add them to {old}"
        )


async def _require_denials(run: Run, old: str, new: str) -> None:
    """A copy that doesn't serve yet can be read on the broker all the same."""
    if not await offers(run.cluster, Api.DESCRIBE_ACLS):
        return
    try:
        before, after = await _acls(run.cluster, old) or set(), await _acls(run.cluster, new) or set()
    except KafkaError as error:
        if error.code == ErrorCode.cluster_authorization_failed:
            return
        raise
    if before and not after:
        run.note(_MAY_BE_OPEN)
    elif missing := [each for each in _lacking(before, after) if each.permission != _ALLOW]:
        raise JobFailed(f"{new} lacks these ACLs of {old}: {_listed(missing)}; add them, or pass --copy-acls")


async def _require_all(cluster: Cluster, old: str, new: str, note: Note, *, is_remapped: bool) -> None:
    """It takes Describe on the cluster, which also shows that no group is hidden from the job."""
    if not await offers(cluster, Api.DESCRIBE_ACLS):
        note(_NOTHING_TO_COMPARE)
        return
    before, after = await _acls(cluster, old), await _acls(cluster, new)
    if before is None or after is None:
        return
    if not before:
        note(_NOTHING_TO_COMPARE)
    if missing := _lacking(before, after):
        raise JobFailed(f"{new} lacks these ACLs of {old}: {_listed(missing)}; add them, or pass --copy-acls")
    # A topic with no ACL at all is open to everyone, or to no client.
    if is_remapped and after and (missing := _lacking(await _needs_of_proxies(cluster), after)):
        raise JobFailed(f"the proxy could not read {new}; add these ACLs: {_listed(missing)}")


async def _copy(cluster: Cluster, old: str, new: str, note: Note) -> None:
    """What the old topic has by a prefix that the new one lacks, the new one gets by its name."""
    if not await offers(cluster, Api.DESCRIBE_ACLS, Api.CREATE_ACLS):
        note(_NOTHING_TO_COMPARE)
        return
    missing = _lacking(await _acls(cluster, old) or (), await _acls(cluster, new) or ())
    if not missing:
        return
    topic = {
        "resource_type": requests.TOPIC_RESOURCE,
        "resource_name": new,
        "resource_pattern_type": _LITERAL,
    }
    creations = [
        topic | {"principal": principal, "host": host, "operation": operation, "permission_type": permission}
        for principal, host, operation, permission in missing
    ]
    answer = await (await cluster.any_connection()).call(Api.CREATE_ACLS, {"creations": creations})
    for result in answer.results:
        requests.check(result.error_code, f"creating the ACLs of {new}", result.error_message)

    async def confirm() -> None:
        if _lacking(missing, await _acls(cluster, new) or ()):
            requests.check(ErrorCode.request_timed_out, f"waiting for the new ACLs of {new}")

    await requests.retrying(cluster, [], confirm)


async def _needs_of_proxies(cluster: Cluster) -> set[Acl]:
    """A proxy's principal is known by its rights to the groups' offsets. A plain source asks none of it."""
    held = await _acls(cluster, OFFSETS_TOPIC) or set()
    return {
        each._replace(operation=operation)
        for each in held
        if each.permission == _ALLOW and each.principal != _EVERYONE
        if all(each._replace(operation=needed).is_among(held) for needed in (_READ, _WRITE))
        for operation in (_READ, _DESCRIBE_CONFIGS)
    }


def _lacking(wanted: Collection[Acl], held: Collection[Acl]) -> list[Acl]:
    return sorted(each for each in wanted if not each.is_among(held))


def _listed(acls: list[Acl]) -> str:
    return ", ".join(map(str, acls))


async def _acls(cluster: Cluster, topic: str) -> set[Acl] | None:
    """Those that apply to it: by its name, by a prefix, or to all topics. None if there is no authorizer."""
    asked = {
        "resource_type_filter": requests.TOPIC_RESOURCE,
        "resource_name_filter": topic,
        "pattern_type_filter": _MATCHING,
        "operation": _ANY,
        "permission_type": _ANY,
    }
    answer = await cluster.ask_any(lambda via: via.call(Api.DESCRIBE_ACLS, asked))
    if answer.error_code == ErrorCode.security_disabled:
        return None
    requests.check(answer.error_code, f"listing the ACLs of {topic}")
    return {
        Acl(each.principal, each.host, each.operation, each.permission_type)
        for resource in answer.resources
        for each in resource.acls
    }
