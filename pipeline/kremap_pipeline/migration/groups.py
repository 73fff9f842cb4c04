"""Groups' positions in a topic: on the broker for a real one, and in `_kremap_offsets` for a remapped one."""

from collections.abc import Iterable
from functools import partial
from time import time

from kremap.backend import Backend
from kremap.log.commits import Commit
from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import Cluster
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap_pipeline.extents import gather_few
from kremap_pipeline.logs import Extent
from kremap_pipeline.migration.producer import Producer, transactional_id
from kremap_pipeline.topics import Topic

_LAST_FETCH_OF_ONE_GROUP = 7
_NONE = Commit(coordinators.FENCE_OFFSET, "", 0)

Positions = dict[str, dict[int, Commit]]
_Fetched = tuple[dict[int, Commit], bool]  # a group's commits, and whether another is pending


async def read_positions(backend: Backend, topic: Topic) -> Positions:
    """Those that are settled. It leaves out what an open transaction has committed."""
    if topic.is_remapped:
        found = {name: group.in_topic(topic.id) async for name, group in backend.offsets.read_all()}
    else:
        found = {
            group: commits for group, (commits, _) in (await _on_broker(backend.cluster, topic, {})).items()
        }
    return {group: commits for group, commits in found.items() if commits}


async def committing_groups(backend: Backend, topic: Topic, *, thorough: bool) -> list[str]:
    """Those for which an open transaction has committed a position.

    The broker shows a partition's very first commit only if asked by name, which is slow for many groups.
    """
    if not topic.is_remapped:
        named = [{"name": topic.stored_name, "partition_indexes": range(topic.remapper.virtual_partitions)}]
        found = await _on_broker(
            backend.cluster, topic, {"require_stable": True, "topics": named if thorough else None}
        )
        return [group for group, (_, is_pending) in found.items() if is_pending]
    for journal in backend.offsets.journals:
        await journal.barrier()
    return [group for journal in backend.offsets.journals for group in journal.commits.pending_in(topic.id)]


async def write_positions(backend: Backend, topic: Topic, positions: Positions) -> None:
    """Makes these the only positions in a topic."""
    changes: dict[str, dict[int, Commit | None]] = {
        group: dict.fromkeys(commits) for group, commits in (await read_positions(backend, topic)).items()
    }
    for group, commits in positions.items():
        changes.setdefault(group, {}).update(commits)
    if not changes:
        return
    producer = await Producer.claim(backend.cluster, transactional_id(topic.id, "groups"))
    for group, changed in changes.items():
        if topic.is_remapped:
            await backend.offsets.write(group, {topic.id: changed})
        # A fence keeps an idle group alive on the broker once its offsets in the source are gone.
        real = (
            {0: _NONE} if topic.is_remapped else {index: commit or _NONE for index, commit in changed.items()}
        )
        await producer.commit_offsets(group, topic.stored_name, real)
    await producer.end(commit=True)


def past_skips(positions: Positions, extents: Iterable[Extent]) -> Positions:
    """A proxy moves a reader past what a reset has skipped. In a copy, that reader would be out of range."""
    skipped = {int(lane): range(*span) for extent in extents for lane, span in extent.skipped.items()}

    def moved(lane: int, commit: Commit) -> Commit:
        return (
            commit._replace(offset=skipped[lane].stop) if commit.offset in skipped.get(lane, ()) else commit
        )

    return {
        group: {lane: moved(lane, each) for lane, each in its.items()} for group, its in positions.items()
    }


def have_moved(before: Positions, after: Positions) -> list[str]:
    def offsets(positions: Positions, group: str) -> dict[int, int]:
        return {index: commit.offset for index, commit in positions.get(group, {}).items()}

    return sorted(
        group for group in before.keys() | after.keys() if offsets(before, group) != offsets(after, group)
    )


async def _on_broker(cluster: Cluster, topic: Topic, asked: dict[str, object]) -> dict[str, _Fetched]:
    groups = sorted(await requests.retrying(cluster, [], lambda: coordinators.list_groups(cluster)))
    found = await gather_few(
        requests.retrying(cluster, [], partial(_fetch, cluster, group, topic.stored_name, asked))
        for group in groups
    )
    return dict(zip(groups, found, strict=True))


async def _fetch(cluster: Cluster, group: str, topic: str, asked: dict[str, object]) -> _Fetched:
    connection = await coordinators.coordinator(cluster, group, coordinators.GROUP)
    request = {"group_id": group, "topics": None} | asked
    answer = await connection.call(Api.OFFSET_FETCH, request, _LAST_FETCH_OF_ONE_GROUP)
    rows = [row for each in answer.topics if each.name == topic for row in each.partitions]
    errors = {answer.error_code, *(row.error_code for row in rows)}
    for error in errors - {ErrorCode.unstable_offset_commit}:
        requests.check(error, f"fetching the offsets of {group}")
    time_ms = int(time() * 1000)
    commits = {
        row.partition_index: Commit(row.committed_offset, row.metadata or "", time_ms)
        for row in rows
        if row.committed_offset >= 0
    }
    return commits, ErrorCode.unstable_offset_commit in errors
