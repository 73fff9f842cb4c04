"""Groups' positions in a topic: on the broker for a real one, and in `_kremap_offsets` for a remapped one."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import product
from typing import TypeVar
from uuid import UUID

from kremap.backend import Backend
from kremap.config.rules import FENCE_TOPIC
from kremap.groups.descriptions import describe_as_proxy
from kremap.log.commits import Commit
from kremap.log.owners import Row
from kremap.upstream import coordinators, requests
from kremap.upstream.cluster import Cluster
from kremap.upstream.tasks import wall_ms
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from kremap.wire.messages import Message
from kremap_pipeline.extents import gather_few
from kremap_pipeline.logs import Extent
from kremap_pipeline.migration.abilities import offers
from kremap_pipeline.migration.producer import Producer, transactional_id
from kremap_pipeline.topics import Topic

T = TypeVar("T")

_LAST_FETCH_OF_ONE_GROUP = 7
_NONE = Commit(coordinators.FENCE_OFFSET, "", 0)

Positions = dict[str, dict[int, Commit]]
Members = list[tuple[Message, Row | None]]  # each with its row among the owners

# By topic: a group's commits, and whether another is pending.
_Fetched = dict[str, tuple[dict[int, Commit], bool]]


async def read_positions(backend: Backend, topics: Sequence[Topic]) -> dict[UUID, Positions]:
    """Those that are settled, by topic. It leaves out what an open transaction has committed."""
    found: dict[UUID, Positions] = {topic.id: {} for topic in topics}
    if remapped := {topic.id for topic in topics if topic.is_remapped}:
        async for name, group in backend.offsets.read_all():
            for topic_id in remapped.intersection(group.topic_ids):
                found[topic_id][name] = group.in_topic(topic_id)
    plain = {topic.stored_name: topic.id for topic in topics if not topic.is_remapped}
    for name, fetched in (await _on_broker(backend.cluster, plain, {})).items():
        for topic, (commits, _) in fetched.items():
            found[plain[topic]][name] = commits
    return {topic: {name: its for name, its in groups.items() if its} for topic, groups in found.items()}


async def committing_groups(
    backend: Backend, topics: Sequence[Topic], *, thorough: bool
) -> dict[UUID, list[str]]:
    """By topic, those for which an open transaction has committed a position.

    The broker shows a partition's very first commit only if asked by name, which is slow for many groups.
    """
    plain = {topic.stored_name: topic for topic in topics if not topic.is_remapped}
    named = [{"name": name, "partition_indexes": range(len(each.places))} for name, each in plain.items()]
    asked = {"require_stable": True, "topics": named if thorough else None}
    found: dict[UUID, list[str]] = {topic.id: [] for topic in topics}
    for group, fetched in (await _on_broker(backend.cluster, plain, asked)).items():
        for name, (_, is_pending) in fetched.items():
            found[plain[name].id] += [group] if is_pending else []
    if remapped := [topic.id for topic in topics if topic.is_remapped]:
        await asyncio.gather(*(journal.barrier() for journal in backend.offsets.journals))
        for journal, topic_id in product(backend.offsets.journals, remapped):
            found[topic_id] += journal.commits.pending_in(topic_id)
    return found


async def rehearse(cluster: Cluster, topic: Topic, groups: Collection[str]) -> None:
    """Raises if `write_positions` would be refused. It changes nothing."""
    if groups:
        producer = await Producer.claim(cluster, transactional_id(topic.id, "groups"))
        for group in groups:
            await producer.commit_offsets(group, _fenced(topic), {0: _NONE})
        await producer.end(commit=False)


async def write_positions(backend: Backend, topic: Topic, positions: Positions, stale: Positions) -> None:
    """Puts these positions in the place of the `stale` ones, which a topic has now."""
    changes: dict[str, dict[int, Commit | None]] = {
        group: dict.fromkeys(commits) for group, commits in stale.items()
    }
    for group, commits in positions.items():
        changes.setdefault(group, {}).update(commits)
    if not changes:
        return
    if topic.is_remapped:
        await gather_few(backend.offsets.write(group, {topic.id: its}) for group, its in changes.items())
    producer = await Producer.claim(backend.cluster, transactional_id(topic.id, "groups"))
    for group, changed in changes.items():
        # A fence keeps an idle group alive on the broker once its offsets in the source are gone.
        real = (
            {0: _NONE} if topic.is_remapped else {index: commit or _NONE for index, commit in changed.items()}
        )
        await producer.commit_offsets(group, _fenced(topic), real)
    await producer.end(commit=True)


async def consumer_groups(backend: Backend) -> dict[str, Members]:
    """The members of each group that has `group.protocol=consumer`."""

    async def members(group: str) -> Members:
        described = await describe_as_proxy(backend.cluster, group)
        rows = (await backend.offsets.read_owners(group)).rows if described.members else {}
        return [(member, rows.get(member.member_id)) for member in described.members]

    if not await offers(backend.cluster, Api.CONSUMER_GROUP_DESCRIBE):
        return {}
    return await _ask_each_group(backend.cluster, members)


def still_reads(members: Members, old: Topic, new: Topic) -> bool:
    """A pattern goes on matching the old topic. Without a row, it is enough that the group has the new."""

    def has(member: Message, topic: Topic) -> bool:
        return any(each.topic_id == topic.id for each in member.assignment.topic_partitions)

    def reads(member: Message, row: Row | None) -> bool:
        if row and any(grant.topic_id == old.id for grant in row.held.values()):
            return True
        if row and old.name in row.topics:
            return row.topics[old.name].id == old.id
        is_led_on = member.subscribed_topic_regex and any(has(each, new) for each, _ in members)
        return old.stored_name in member.subscribed_topic_names or (has(member, old) and not is_led_on)

    return any(reads(*each) for each in members)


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


def _fenced(topic: Topic) -> str:
    return FENCE_TOPIC if topic.is_pooled else topic.stored_name


async def _ask_each_group(cluster: Cluster, ask: Callable[[str], Awaitable[T]]) -> dict[str, T]:
    groups = sorted(await requests.retrying(cluster, [], lambda: coordinators.list_groups(cluster)))
    found = await gather_few(requests.retrying(cluster, [], partial(ask, group)) for group in groups)
    return dict(zip(groups, found, strict=True))


async def _on_broker(cluster: Cluster, topics: Collection[str], asked: Message) -> dict[str, _Fetched]:
    """One request for each group, however many topics there are."""
    return await _ask_each_group(cluster, partial(_fetch, cluster, topics, asked)) if topics else {}


async def _fetch(cluster: Cluster, topics: Collection[str], asked: Message, group: str) -> _Fetched:
    connection = await coordinators.coordinator(cluster, group, coordinators.GROUP)
    request = {"group_id": group, "topics": None} | asked
    answer = await connection.call(Api.OFFSET_FETCH, request, _LAST_FETCH_OF_ONE_GROUP)
    doing, time_ms, fetched = f"fetching the offsets of {group}", wall_ms(), {}
    requests.check(answer.error_code, doing)
    for topic in (each for each in answer.topics if each.name in topics):
        errors = {row.error_code for row in topic.partitions}
        for error in errors - {ErrorCode.unstable_offset_commit}:
            requests.check(error, doing)
        commits = {
            row.partition_index: Commit(row.committed_offset, row.metadata or "", time_ms)
            for row in topic.partitions
            if row.committed_offset >= 0
        }
        fetched[topic.name] = commits, ErrorCode.unstable_offset_commit in errors
    return fetched
