"""What pools add to the creation of topics. The broker judges each name by a dry run, as the client."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from kio.schema.errors import ErrorCode

from kremap.config.rules import Rule, as_kafka_compares
from kremap.control import pools
from kremap.control.catalog import TOPICS_AT_ONCE
from kremap.control.choosing import Chooser, Wanted
from kremap.control.looking import ask
from kremap.control.routes import Refusal
from kremap.handlers.declare import Call
from kremap.log.registration import Registration
from kremap.pacing import paced
from kremap.telemetry.logs import log
from kremap.upstream import requests
from kremap.upstream.creation import configs_of
from kremap.upstream.tasks import wall_ms
from kremap.wire.api import Api
from kremap.wire.errors import KafkaError
from kremap.wire.messages import Message, revise

BROKER_DEFAULT = -1

# What a broker looks at only if it has no topic of the name.
_AFTER_EXISTENCE = (
    ErrorCode.invalid_config,
    ErrorCode.invalid_partitions,
    ErrorCode.invalid_replication_factor,
    ErrorCode.invalid_replica_assignment,
    ErrorCode.policy_violation,
    ErrorCode.throttling_quota_exceeded,
)


_PAST_THE_RIGHT = (ErrorCode.none, ErrorCode.policy_violation, ErrorCode.throttling_quota_exceeded)
_LAST_THAT_ONLY_DELAYS = 5  # over the quota, later versions of CreateTopics are refused


def creation_version(call: Call) -> int:
    """For the requests that stand in for a client's. The broker then treats its quota as it would."""
    best = call.client.upstream.best_version(Api.CREATE_TOPICS)
    is_delayed = call.request.api is Api.CREATE_TOPICS and call.version <= _LAST_THAT_ONLY_DELAYS
    return min(best, _LAST_THAT_ONLY_DELAYS) if is_delayed else best


def refused(call: Call, name: str, error: KafkaError) -> Message:
    call.client.report(call.request, error.code, error.message, Refusal(error.code, name=name))
    return {"name": name, "error_code": error.code, "error_message": error.message}


def already_exists(name: str) -> KafkaError:
    return KafkaError(ErrorCode.topic_already_exists, f"Topic '{name}' already exists.")


async def claim_names(call: Call, topics: Sequence[Message], *, validate_only: bool) -> dict[str, Message]:
    """For real topics. Returns the results of those that must not be made, as when a pooled one has the name.

    Only a client that may create a topic leaves a claim in the state topic.
    """
    if not (topics and call.client.backend.store.state.pools):
        return {}
    trials = await _dry_run(call, [_of_one_partition(each) for each in topics])
    # What follows the right and the name is for the real request to find, with its own count.
    results = {name: revise(each) for name, each in trials.items() if each.error_code not in _PAST_THE_RIGHT}
    taken = await taken_names(call, trials.keys() - results.keys(), validate_only=validate_only)
    return results | {name: refused(call, name, already_exists(name)) for name in taken}


async def taken_names(call: Call, names: set[str], *, validate_only: bool) -> set[str]:
    """Claims the others."""
    store = call.client.backend.store
    if validate_only:
        return {name for name in names if store.state.directory.listing(name).is_taken}
    return await pools.claim(store, names)


async def create_pooled(
    call: Call, topics: Sequence[tuple[Message, Rule]], *, validate_only: bool
) -> dict[str, Message]:
    """The result for each name."""
    if not topics:
        return {}
    try:
        return await _Creation(call, topics).carry_out(validate_only=validate_only)
    except KafkaError as error:
        return {topic.name: refused(call, topic.name, error) for topic, _ in topics}


class _Creation:
    def __init__(self, call: Call, topics: Sequence[tuple[Message, Rule]]) -> None:
        self._call = call
        self._backend = call.client.backend
        self._store = call.client.backend.store
        self._topics = {topic.name: (topic, rule) for topic, rule in topics}
        self._chooser = Chooser(self._store)
        self._default_count = 0
        self._spellings: dict[str, str] = {}  # as the directory's, of this request

    async def carry_out(self, *, validate_only: bool) -> dict[str, Message]:
        await self._call.client.view.catch_up()
        await pools.finish_deletions(self._store, self._topics)
        # Before the broker is asked: whoever makes a real namesake after that raises the revision.
        directory = self._store.state.directory
        revisions = {name: directory.revision(name) for name in self._topics}
        located = await self._backend.catalog.locate(self._topics)
        trials = await _dry_run(self._call, [_trial_row(*each) for each in self._topics.values()])
        results, placed = {}, []
        async for name, trial in paced(trials.items()):
            try:
                self._require_free(trial, located[name])
                placed.append(await self._place(trial))
            except KafkaError as error:
                results[name] = refused(self._call, name, error)
        homes = {} if validate_only else await pools.new_homes(self._store, placed)
        won = await pools.create(self._store, homes, revisions)
        for wanted, pool in placed:
            if validate_only or wanted.name in won:
                results[wanted.name] = await self._result(
                    trials[wanted.name], wanted, pool, homes.get(wanted.name)
                )
            else:
                results[wanted.name] = refused(self._call, wanted.name, already_exists(wanted.name))
        if won:
            log.info("created topics in pools", count=len(won), first=min(won))
        return results

    def _require_free(self, trial: Message, stored: str) -> None:
        name, listing = trial.name, self._store.state.directory.listing(trial.name)
        if trial.error_code == ErrorCode.topic_already_exists and not listing.is_taken:
            remedy = f"kremap: it is a real topic, which `kremap migrate {name}` moves into a pool"
            raise KafkaError(trial.error_code, f"{trial.error_message} {remedy}")
        if trial.error_code and not (listing.is_taken and trial.error_code in _AFTER_EXISTENCE):
            raise KafkaError(trial.error_code, trial.error_message)
        if listing.is_taken or listing.has_claim(wall_ms()) or stored != name:
            raise already_exists(name)
        key = as_kafka_compares(name)
        if (
            twin := self._store.state.directory.spellings.get(key) or self._spellings.setdefault(key, name)
        ) != name:
            raise KafkaError(
                ErrorCode.invalid_topic_exception, f"Topic '{name}' collides with existing topic: {twin}"
            )

    async def _place(self, trial: Message) -> tuple[Wanted, Registration]:
        topic, rule = self._topics[trial.name]
        if topic.assignments:
            cause = "kremap: a pooled topic's partitions can't be assigned one by one; give it a count"
            raise KafkaError(ErrorCode.invalid_replica_assignment, cause)
        count = topic.num_partitions
        if count == BROKER_DEFAULT:
            count = rule.virtual_partitions or await self._brokers_count(trial)
        if rule.kind == "name" and rule.virtual_partitions not in (None, count):
            cause = f"kremap has a rule for {topic.name}: it must have {rule.virtual_partitions} partitions"
            raise KafkaError(ErrorCode.invalid_partitions, cause)
        if excess := self._backend.config.mapping.excess(count):
            raise KafkaError(ErrorCode.invalid_partitions, f"kremap: {excess}")
        spelled = configs_of(trial)
        configs = {key: spelled.get(key, value) for key, value in _configs(topic, rule).items()}
        wanted = Wanted(topic.name, count, configs, topic.replication_factor)
        return wanted, await self._chooser.choose(rule.pools, wanted)

    async def _brokers_count(self, trial: Message) -> int:
        """A dry run tells it only to a client that may describe the topic's configs."""
        if (count := int(getattr(trial, "num_partitions", -1))) > 0:
            return count
        if not self._default_count:
            settings = {}
            with suppress(KafkaError):
                settings = await requests.broker_settings(self._backend.cluster)
            self._default_count = int(settings.get("num.partitions", 1))
        return self._default_count

    async def _result(
        self, trial: Message, wanted: Wanted, pool: Registration, home: Registration | None
    ) -> Message:
        result = revise(trial, topic_id=home.topic_id) if home else revise(trial)
        if getattr(trial, "topic_config_error_code", 0):
            return result
        replicas = (await self._chooser.offer(pool)).replicas
        return result | {"num_partitions": wanted.partitions, "replication_factor": replicas}


def _configs(topic: Message, rule: Rule) -> dict[str, str]:
    return rule.config | {config.name: config.value for config in topic.configs}


def _of_one_partition(topic: Message) -> Message:
    """A dry run is charged to the quota too. A bad count is left to be refused."""
    return revise(topic, num_partitions=min(topic.num_partitions, 1))


def _trial_row(topic: Message, rule: Rule) -> Message:
    configs = [{"name": key, "value": value} for key, value in _configs(topic, rule).items()]
    return revise(_of_one_partition(topic), configs=configs)


async def _dry_run(call: Call, rows: Sequence[Message]) -> dict[str, Message]:
    trials: dict[str, Message] = {}
    for first in range(0, len(rows), TOPICS_AT_ONCE):
        some = rows[first : first + TOPICS_AT_ONCE]
        request = {"topics": some, "timeout": timedelta(seconds=30), "validate_only": True}
        trials |= {
            each.name: each
            for each in (
                await ask(call.client.upstream, Api.CREATE_TOPICS, request, creation_version(call))
            ).topics
        }
    return trials
