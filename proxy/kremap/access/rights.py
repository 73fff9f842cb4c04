"""The one place that decides what a client may do, where the proxy answers or acts in the broker's stead.

Each right has a *probe*: a request that changes nothing, on the client's own connection, so that the broker's
authorizer judges it. A probe allows on one known answer. Any other, a failure too, is a refusal.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from datetime import timedelta
from enum import Enum
from itertools import islice
from math import inf
from typing import NamedTuple

from kremap.control.routes import Pooled, Refusal, Route
from kremap.storage.lanes import Fault
from kremap.upstream.connection import Connection
from kremap.upstream.tasks import now
from kremap.wire import fetch, produce
from kremap.wire.api import Api
from kremap.wire.batch import TRANSACTIONAL, NewRecord, Stamp, build_batch
from kremap.wire.errors import ErrorCode
from kremap.wire.primitives import Buffer, TopicKey

# The broker checks a right before it looks for the partition.
NO_SUCH_PARTITION = 2**31 - 1

_HOLDS_SECONDS = 5
_REMEMBERED = 10_000
_BUSY_SECONDS, _IN_USE_SECONDS, _RENEWED_AT_ONCE = 0.25, 30, 200
_DELETE_BIT = 6  # among a topic's authorized operations
_MISSING = (ErrorCode.unknown_topic_or_partition,)
_DENIED = (ErrorCode.topic_authorization_failed, ErrorCode.transactional_id_authorization_failed)
_TRANSACTIONAL_BATCH = build_batch([NewRecord(0, None, None)], Stamp(0, 0, 0, TRANSACTIONAL))
_NO_ANSWER = Fault(
    ErrorCode.request_timed_out, "kremap: the broker didn't say whether this client may do that"
)

# Asks about topics by the broker's names, given their partition counts there.
_Ask = Callable[[Connection, Mapping[str, int]], Awaitable[dict[TopicKey, Fault]]]


async def _describe(via: Connection, topics: Mapping[str, int]) -> dict[TopicKey, Fault]:
    request = {"topics": [{"name": name} for name in topics], "allow_auto_topic_creation": False}
    rows = (await via.call(Api.METADATA, request)).topics
    # Both answers come after the check, and a name that is still to be created may be described too.
    missing = ErrorCode.unknown_topic_or_partition
    return {row.name: Fault(0 if row.error_code == missing else row.error_code) for row in rows}


async def _read(via: Connection, topics: Mapping[str, int]) -> dict[TopicKey, Fault]:
    version = min(via.best_version(Api.FETCH), fetch.FIRST_WITH_TOPIC_IDS - 1)
    nowhere = [fetch.FetchPartition(NO_SUCH_PARTITION, -1, 0, -1, 1)]
    response = await via.fetch(version, fetch.FetchRequest([(name, nowhere) for name in topics]))
    if response.throttle_ms and not response.topics:
        return dict.fromkeys(topics, Fault(ErrorCode.throttling_quota_exceeded))
    return {name: Fault(row.error) for name, rows in response.topics for row in rows}


async def _write(
    via: Connection,
    topics: Collection[str],
    transactional_id: str | None = None,
    records: Sequence[Buffer] = (b"",),
) -> dict[TopicKey, Fault]:
    version = min(via.best_version(Api.PRODUCE), produce.FIRST_WITH_TOPIC_IDS - 1)
    nowhere: list[tuple[int, Sequence[Buffer]]] = [(NO_SUCH_PARTITION, records)]
    response = await via.produce(
        version, produce.ProduceRequest(transactional_id, 1, 0, [(name, nowhere) for name in topics])
    )
    return {name: Fault(row.error, row.message) for name, rows in response.topics for row in rows}


async def _alter(via: Connection, topics: Mapping[str, int]) -> dict[TopicKey, Fault]:
    rows = [{"name": name, "count": count + 1, "assignments": None} for name, count in topics.items()]
    request = {"topics": rows, "timeout": timedelta(seconds=30), "validate_only": True}
    results = (await via.call(Api.CREATE_PARTITIONS, request, wait_ms=30_000)).results
    return {row.name: Fault(row.error_code, row.error_message) for row in results}


async def _delete(via: Connection, topics: Mapping[str, int]) -> dict[TopicKey, Fault]:
    """DeleteTopics would look for the topic first, and so give a mere reader the same answer."""
    if Api.DELETE_RECORDS not in via.versions:
        return await _delete_by_listing(via, topics)
    rows = [
        {"name": name, "partitions": [{"partition_index": NO_SUCH_PARTITION, "offset": 0}]} for name in topics
    ]
    results = (await via.call(Api.DELETE_RECORDS, {"topics": rows, "timeout": timedelta(seconds=30)})).topics
    return {topic.name: Fault(row.error_code) for topic in results for row in topic.partitions}


async def _delete_by_listing(via: Connection, topics: Mapping[str, int]) -> dict[TopicKey, Fault]:
    request = {
        "topics": [{"name": name} for name in topics],
        "allow_auto_topic_creation": False,
        "include_topic_authorized_operations": True,
    }
    allowed, denied = Fault(ErrorCode.unknown_topic_or_partition), Fault(ErrorCode.topic_authorization_failed)
    rows = (await via.call(Api.METADATA, request)).topics
    return {
        row.name: allowed if row.topic_authorized_operations >> _DELETE_BIT & 1 else denied for row in rows
    }


class _Probe(NamedTuple):
    ask: _Ask
    allowed_if: Collection[int]
    holds_seconds: float


class Right(Enum):
    DESCRIBE = _Probe(_describe, (ErrorCode.none,), 0)
    READ = _Probe(_read, _MISSING, _HOLDS_SECONDS)
    WRITE = _Probe(_write, _MISSING, _HOLDS_SECONDS)
    ALTER = _Probe(_alter, (ErrorCode.none,), 0)
    # The broker has no topic of a pooled one's name, or else a migration's source, of any size.
    ALTER_POOLED = _Probe(_alter, (*_MISSING, ErrorCode.none, ErrorCode.invalid_partitions), 0)
    DELETE = _Probe(_delete, _MISSING, 0)


class Rights:
    """One client connection's. Topics go by the broker's names, since ACLs do."""

    def __init__(self, upstream: Connection) -> None:
        self._upstream = upstream
        self._until: dict[tuple[str, str], float] = {}  # by right and topic
        self._most = _REMEMBERED
        # By right: when each pooled topic was last used. The longest unprobed comes first.
        self._used: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._renewed_at = -inf

    def has(self, right: Right, topic: str, ahead: float = 0) -> bool:
        """Whether the broker has allowed it so lately that it needn't be asked, now or `ahead` seconds on."""
        return now() + ahead < self._until.get((right._name_, topic), 0)

    def note(self, right: Right, topic: str) -> None:
        """The broker has just allowed it, as by taking a write."""
        if len(self._until) > self._most:
            self._until = {key: until for key, until in self._until.items() if until > now()}
            self._most = _REMEMBERED + len(self._until)
        self._until[right._name_, topic] = now() + right._value_.holds_seconds

    async def refusals(
        self, right: Right, topics: Collection[str] | Mapping[str, int], *, ahead: float = 0
    ) -> dict[str, Fault]:
        """For each topic where the client lacks a right, why. ALTER needs the broker's partition counts."""
        counts = topics if isinstance(topics, Mapping) else dict.fromkeys(topics, 0)
        asked = {name: count for name, count in counts.items() if not self.has(right, name, ahead)}
        answers = await right.value.ask(self._upstream, asked) if asked else {}
        refused = {}
        for name in asked:
            answer = answers.get(name)
            if answer is not None and answer.error in right.value.allowed_if:
                self.note(right, name)
            else:
                self._until.pop((right._name_, name), None)
                refused[name] = answer if answer and answer.error else _NO_ANSWER
        return refused

    async def screen(self, right: Right, routes: dict[TopicKey, Route]) -> dict[TopicKey, Route]:
        """With a refusal for each pooled topic where the client lacks a right. No later request will tell."""
        pooled = {key: route.name for key, route in routes.items() if isinstance(route, Pooled)}
        refused = await self._renew(right, pooled.values()) if pooled else {}
        if not refused:
            return routes
        return routes | {
            key: Refusal(refused[name].error, refused[name].message, name, name)
            for key, name in pooled.items()
            if name in refused
        }

    async def _renew(self, right: Right, topics: Collection[str]) -> dict[str, Fault]:
        """Requests wait in line behind a probe. So on a busy connection one also covers the other topics that
        are in use, and will soon need it.
        """
        used, moment = self._used[right._name_], now()
        lapsed = {name for name in topics if not self.has(right, name)}
        if lapsed and moment < self._renewed_at + _BUSY_SECONDS:
            for name in list(islice(used, _RENEWED_AT_ONCE)):
                if used[name] < moment - _IN_USE_SECONDS:
                    del used[name]
                elif not self.has(right, name, _HOLDS_SECONDS / 2):
                    lapsed.add(name)
        if right._value_.holds_seconds:
            used.update(dict.fromkeys(topics, moment))
        if not lapsed:
            return {}
        refused = await self.refusals(right, lapsed, ahead=_HOLDS_SECONDS / 2)
        self._renewed_at = now()
        for name in lapsed & used.keys():
            if (used_at := used.pop(name)) and name not in refused and len(used) < _REMEMBERED:
                used[name] = used_at
        return refused

    async def refusal_of_transaction(self, transactional_id: str | None, topic: str) -> Fault | None:
        """Why the client may not write under a transactional id. It must be allowed to write to the topic."""
        if (
            now() < self._until.get(key := ("transaction", str(transactional_id)), 0)
            and transactional_id is not None
        ):
            return None
        answer = (await _write(self._upstream, [topic], transactional_id, _TRANSACTIONAL_BATCH)).get(topic)
        if answer is None or answer.error not in _MISSING:
            return answer if answer and answer.error else _NO_ANSWER
        self._until[key] = now() + _HOLDS_SECONDS
        return None

    async def denials_of_write(
        self, topics: Collection[str], transactional_id: str | None, *, is_transactional: bool
    ) -> dict[str, Fault]:
        """For writes that are refused anyway: where the broker would name a missing right instead."""
        if is_transactional:
            answers = await _write(self._upstream, topics, transactional_id, _TRANSACTIONAL_BATCH)
            faults = {str(name): fault for name, fault in answers.items()}
        else:
            faults = await self.refusals(Right.WRITE, topics)
        return {name: fault for name, fault in faults.items() if fault.error in _DENIED}
