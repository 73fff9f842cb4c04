"""The one table of the ways in which an answer through the proxy may differ from Kafka's.

docs/differences.md is checked against it. A row belongs here only if it follows from kremap's design, or if
Kafka's own answer is arbitrary. Anything else is a bug to mend.
"""

from collections.abc import Callable
from typing import NamedTuple

from kremap.config.rules import OWN_TOPICS
from kremap.handlers.table import HANDLERS
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.oracle.clusters import CLOSED
from tests.oracle.compare import ABSENT
from tests.oracle.draws.topics import BROKER
from tests.oracle.fetches import ANY_RECORDS, CHOICE, MARKERS, WAITED
from tests.oracle.scene import STORED
from tests.oracle.twins import NOW

BY_DESIGN, ARBITRARY = "By design", "Where Kafka's answer is arbitrary"


class Difference(NamedTuple):
    section: str
    apis: tuple[Api, ...]  # empty for all
    text: str
    explains: Callable  # takes the exchange and the mismatch

    @property
    def row(self):
        return f"| {', '.join(api.label for api in self.apis) or 'any'} | {self.text} |"


TABLE = []


def name_of(exchange, mismatch):
    """The row that explains a mismatch, if one does."""
    fitting = (each for each in TABLE if not each.apis or exchange.api in each.apis)
    return next((each.explains.__name__ for each in fitting if each.explains(exchange, mismatch)), None)


def _row(section, *apis):
    """The function's docstring is the text."""

    def add(explains):
        TABLE.append(Difference(section, apis, " ".join(explains.__doc__.split()), explains))
        return explains

    return add


def _remapped(exchange, mismatch):
    """The topic that a mismatch is about, if that is remapped."""
    topic = next(filter(None, map(exchange.model.topic_of, mismatch.rows)), None)
    return topic if topic and topic.physical_partitions else None


def _pooled(exchange, mismatch):
    return exchange.model.names.is_pooled(mismatch.field("name", "topic"))


def _refused(mismatch, *errors):
    return mismatch.path.endswith("error_code") and mismatch.proxied in errors


def _asked(exchange, mismatch, topics="topics"):
    """The request's rows for the partition that a mismatch is about."""
    topic, index = _remapped(exchange, mismatch), mismatch.field("partition_index", "partition")
    named = [each for each in exchange.request[topics] if topic and exchange.model.topic_of(each) is topic]
    rows = [row for each in named for row in each["partitions"]]
    return [row for row in rows if row.get("partition_index", row.get("partition")) == index]


def _has(topic, what):
    return bool(topic) and any(getattr(log, what) for log in topic.logs)


def _fetched(exchange):
    """The remapped topics of a Fetch, with those of its session."""
    model = exchange.model
    keys = [key for key, _ in model.session.partitions] if model.session else []
    topics = [*map(model.topic_of, exchange.request["topics"]), *map(model.topic_by_key, keys)]
    return [topic for topic in topics if topic and topic.physical_partitions]


# Reading.


@_row(BY_DESIGN, Api.FETCH, Api.LIST_OFFSETS, Api.OFFSET_FETCH)
def no_leader_epochs(exchange, mismatch):
    """Batches, offsets and committed offsets carry no leader epoch."""
    return mismatch.path.endswith("leader_epoch") and mismatch.proxied == -1 and _remapped(exchange, mismatch)


@_row(BY_DESIGN, Api.FETCH, Api.OFFSET_FOR_LEADER_EPOCH)
def no_truncation(exchange, mismatch):
    """No lane is ever cut, so every epoch ends at the lane's end, and `last_fetched_epoch` is ignored."""
    if exchange.api is Api.OFFSET_FOR_LEADER_EPOCH:
        is_unknown = mismatch.real == -1 and mismatch.path.endswith(("leader_epoch", "end_offset"))
        return is_unknown and _remapped(exchange, mismatch)
    # Kafka finds no end for the epoch, or says where the logs diverge instead of sending records.
    if mismatch.path in (WAITED, ANY_RECORDS):
        rows = [row for topic in exchange.request["topics"] for row in topic["partitions"]]
    else:
        rows = _asked(exchange, mismatch)
    return any(row.get("last_fetched_epoch", -1) != -1 for row in rows)


@_row(BY_DESIGN, Api.FETCH, Api.LIST_OFFSETS, Api.DESCRIBE_PRODUCERS)
def no_markers(exchange, mismatch):
    """Transaction markers take no offset and no bytes, and are neither served nor found by time. For
    `read_committed`, the proxy itself removes aborted records. A producer is described by its last batch in
    the lane, not by a marker."""
    if exchange.api is Api.LIST_OFFSETS:
        is_marker = mismatch.field("timestamp") == NOW and mismatch.path.endswith((".offset", ".timestamp"))
        return is_marker and _has(_remapped(exchange, mismatch), "markers")
    if exchange.api is Api.DESCRIBE_PRODUCERS:
        producer = mismatch.field("producer_id")
        return (
            _has(_remapped(exchange, mismatch), "markers") and producer in exchange.model.marked_producers()
        )
    return mismatch.path == MARKERS or (
        mismatch.path == WAITED and any(_has(topic, "markers") for topic in _fetched(exchange))
    )


@_row(BY_DESIGN, Api.FETCH)
def other_batches_fit(exchange, mismatch):
    """Lanes are served by physical partition and from the cache, in whole batches. So a response may hold
    other partitions' records than Kafka would choose, or fewer, and one in a session has another order. It
    holds at most 16 MiB, and keeps the request's limits but for one batch of a lane, and one that passes
    through."""
    is_incremental = exchange.request.get("session_epoch", 0) > 0
    return mismatch.path == CHOICE or (is_incremental and mismatch.path == "responses:order")


@_row(BY_DESIGN, Api.FETCH)
def replays_dont_wait(exchange, mismatch):
    """One that reads records which weren't in the cache doesn't wait for `min_bytes`."""
    if mismatch[:3] != (WAITED, True, False) or exchange.has_cache:
        return False
    return any(row["records"] for topic in exchange.proxied["responses"] for row in topic["partitions"])


@_row(BY_DESIGN, Api.FETCH)
def waits_beyond_the_stable_offset(exchange, mismatch):
    """Under `read_committed`, one from beyond the last stable offset waits, where Kafka answers at once."""
    is_held_back = any(_has(topic, "open") for topic in _fetched(exchange))
    return mismatch[:3] == (WAITED, False, True) and exchange.request["isolation_level"] == 1 and is_held_back


@_row(BY_DESIGN, Api.FETCH, Api.LIST_OFFSETS)
def consumers_only(exchange, mismatch):
    """Every client is a consumer, whatever its `replica_id`."""
    request = exchange.request
    if exchange.api is Api.LIST_OFFSETS:  # Kafka gives a replica the log's end at any isolation level
        is_held_back = request.get("isolation_level") == 1 and _has(_remapped(exchange, mismatch), "open")
        return (
            request["replica_id"] != -1 and is_held_back and mismatch.path.endswith((".offset", ".timestamp"))
        )
    return (request.get("replica_state") or request).get("replica_id", -1) != -1


@_row(BY_DESIGN, Api.LIST_OFFSETS)
def no_max_timestamp(exchange, mismatch):
    """The MAX_TIMESTAMP query gets `UNSUPPORTED_VERSION`."""
    asks_for_it = any(row["timestamp"] == -3 for row in _asked(exchange, mismatch))
    return asks_for_it and _refused(mismatch, ErrorCode.unsupported_version)


@_row(BY_DESIGN, Api.PRODUCE)
def start_not_read_yet(exchange, mismatch):
    """Until a reader has needed a lane's log start, a write [may be told an earlier
    one](services.md#tiered-storage)."""
    is_start = mismatch.path.endswith("log_start_offset") and _remapped(exchange, mismatch)
    return is_start and 0 <= mismatch.proxied < mismatch.real


# Groups and transactions.


@_row(BY_DESIGN, Api.CONSUMER_GROUP_HEARTBEAT)
def assignment_repeated(exchange, mismatch):
    """A member is told its assignment until it reports that it holds just that."""
    _, held = exchange.model.members.get(exchange.request["group_id"], (0, None))
    if mismatch.path != "assignment" or mismatch.real is not None or held is None:
        return False
    told = mismatch.proxied["topic_partitions"]
    return {each["topic_id"]: sorted(each["partitions"]) for each in told} == {
        each["topic_id"]: sorted(each["partitions"]) for each in held
    }


@_row(BY_DESIGN, Api.PRODUCE)
def sequence_before_time(exchange, mismatch):
    """A batch with both a wrong sequence and a time too far ahead is refused for its sequence."""
    is_sequence = _refused(mismatch, ErrorCode.out_of_order_sequence_number)
    return is_sequence and mismatch.real == ErrorCode.invalid_timestamp and _remapped(exchange, mismatch)


@_row(BY_DESIGN, Api.DESCRIBE_TRANSACTIONS)
def transactions_hold_neighbours(exchange, mismatch):
    """A transaction holds physical partitions, so all of their lanes are listed, and may be written to. Of a
    pooled topic, just those that it has written to are listed."""
    if _pooled(exchange, mismatch) and mismatch.proxied == ABSENT:
        return True
    is_extra = mismatch.path == "transaction_states.topics.partitions" and mismatch.real == ABSENT
    return is_extra and _remapped(exchange, mismatch)


# Topics.


@_row(BY_DESIGN, Api.METADATA, Api.DESCRIBE_TOPIC_PARTITIONS)
def own_topics(exchange, mismatch):
    """kremap's own two topics are listed, as internal."""
    return mismatch.path == "topics.is_internal" and mismatch.field("name") in OWN_TOPICS


@_row(BY_DESIGN, Api.METADATA)
def created_at_once(exchange, mismatch):
    """A topic that is auto-created under a rule may be in the very response, not just in a later one."""
    is_created = exchange.request.get("allow_auto_topic_creation", True) and _remapped(exchange, mismatch)
    return is_created and mismatch.real == ErrorCode.unknown_topic_or_partition and _refused(mismatch, 0)


@_row(BY_DESIGN, Api.METADATA)
def no_epochs_after_migration(exchange, mismatch):
    """A migrated topic's partitions show no leader epoch, nor do those of a pooled one
    that was created again."""
    names = exchange.model.names
    has_moved = mismatch.field("name") == names.migrated or (
        _pooled(exchange, mismatch) and mismatch.field("name") in names.brief
    )
    return has_moved and mismatch.path.endswith("leader_epoch") and mismatch.proxied == -1


@_row(BY_DESIGN, Api.DESCRIBE_CONFIGS)
def copies_are_never_compacted(exchange, mismatch):
    """A topic that kremap migrated or provisioned has `cleanup.policy=delete` as a config of its own."""
    is_migrated = mismatch.field("resource_name") == exchange.model.names.migrated
    is_policy = any(row.get("name") == "cleanup.policy" for row in mismatch.rows)
    return is_migrated and is_policy and mismatch.path.endswith(("config_source", "synonyms"))


@_row(BY_DESIGN, Api.DESCRIBE_LOG_DIRS)
def sizes(exchange, mismatch):
    """A physical partition's size is divided evenly among its lanes. Pooled topics are not listed."""
    if _pooled(exchange, mismatch) and mismatch.proxied == ABSENT:
        return True
    is_internal = mismatch.path.endswith("size") and mismatch.field("name").startswith("_")
    return mismatch.path.endswith("partition_size") and (is_internal or _remapped(exchange, mismatch))


@_row(BY_DESIGN, Api.CREATE_TOPICS, Api.ALTER_CONFIGS, Api.INCREMENTAL_ALTER_CONFIGS)
def no_compaction(exchange, mismatch):
    """In a topic of its own, compaction and unclean leader election get `INVALID_CONFIG`."""
    name = mismatch.field("resource_name", "name")
    rows = exchange.request.get("resources") or exchange.request.get("topics") or ()
    configs = [each for row in rows if name in row.values() for each in row["configs"]]
    asks_for_it = any("compact" in str(each["value"]) or "unclean" in each["name"] for each in configs)
    return asks_for_it and _refused(mismatch, ErrorCode.invalid_config) and name.startswith("lanes-")


@_row(BY_DESIGN, Api.CREATE_TOPICS, Api.CREATE_PARTITIONS)
def counts_must_fit(exchange, mismatch):
    """A count that doesn't fit the rule that names the topic, or that P doesn't divide, gets
    `INVALID_PARTITIONS`, as does any growth under `block`. Replicas that are assigned by hand get
    `INVALID_REPLICA_ASSIGNMENT`."""
    names, topic = exchange.model.names, _remapped(exchange, mismatch)
    for row in exchange.request["topics"]:
        if row["name"] == mismatch.field("name") and (
            topic or row["name"] == names.renamed_by or _pooled(exchange, mismatch)
        ):
            if row["assignments"] is not None and _refused(mismatch, ErrorCode.invalid_replica_assignment):
                return bool(row["assignments"])
            if exchange.api is Api.CREATE_TOPICS:
                fits = row["num_partitions"] in (-1, 4)
            else:
                fits = topic and topic.name != names.block and not row["count"] % topic.physical_partitions
            return not fits and _refused(mismatch, ErrorCode.invalid_partitions)
    return False


@_row(BY_DESIGN, Api.ELECT_LEADERS)
def no_unclean_election(exchange, mismatch):
    """An unclean election of a lane, or of all partitions, gets `POLICY_VIOLATION`, as does any election
    in a pooled topic."""
    if _pooled(exchange, mismatch):
        return mismatch.proxied == ABSENT or _refused(mismatch, ErrorCode.policy_violation)
    is_of_lanes = exchange.request["topic_partitions"] is None or _remapped(exchange, mismatch)
    return (
        exchange.request.get("election_type") == 1
        and is_of_lanes
        and _refused(mismatch, ErrorCode.policy_violation)
    )


# The cluster.


@_row(BY_DESIGN, Api.API_VERSIONS)
def allow_list(exchange, mismatch):
    """Only [the listed APIs and versions](apis.md) are offered."""
    handler = mismatch.path.startswith("api_keys") and HANDLERS.get(mismatch.field("api_key"))
    if mismatch.path == "api_keys" and mismatch.proxied == ABSENT:
        return not (handler and handler.versions)
    return (
        mismatch.path == "api_keys.max_version" and mismatch.proxied == handler.versions[-1] < mismatch.real
    )


@_row(BY_DESIGN, Api.DESCRIBE_CONFIGS)
def no_addresses(exchange, mismatch):
    """A broker's configs that hold addresses have no value."""
    is_of_listeners = mismatch.field("resource_type") == BROKER and mismatch.field("name") == "listeners"
    return is_of_listeners and mismatch.proxied in (None, ABSENT, True)


@_row(BY_DESIGN)
def logins_fail_sooner(exchange, mismatch):
    """The proxy follows each SASL login. One that goes wrong may be refused a request sooner than by Kafka,
    or end in a closed connection instead of `ILLEGAL_SASL_STATE`."""
    if not exchange.is_logging_in:
        return False
    if mismatch.proxied == CLOSED:
        return (
            mismatch.real["error_code"] == ErrorCode.illegal_sasl_state
            or exchange.api is not Api.SASL_HANDSHAKE
        )
    return exchange.user and mismatch.real == 0 and _refused(mismatch, ErrorCode.unsupported_sasl_mechanism)


# What no client can rely on.

_HASH_ORDER = {
    Api.PRODUCE: ("responses", "responses.partition_responses"),
    Api.LIST_OFFSETS: ("topics", "topics.partitions"),
    Api.METADATA: ("topics", "topics.partitions"),
    Api.CREATE_TOPICS: ("topics",),
    Api.DESCRIBE_TOPIC_PARTITIONS: ("topics",),
    Api.DELETE_TOPICS: ("responses",),
    Api.DELETE_RECORDS: ("topics", "topics.partitions"),
    Api.ADD_PARTITIONS_TO_TXN: (
        "results_by_topic_v3_and_below",
        "results_by_topic_v3_and_below.results_by_partition",
    ),
    Api.DESCRIBE_LOG_DIRS: ("results.topics", "results.topics.partitions"),
    Api.CREATE_PARTITIONS: ("results",),
    Api.ELECT_LEADERS: ("replica_election_results", "replica_election_results.partition_result"),
    Api.DESCRIBE_PRODUCERS: ("topics.partitions.active_producers",),
    Api.DESCRIBE_TRANSACTIONS: ("transaction_states.topics", "transaction_states.topics.partitions"),
    Api.CONSUMER_GROUP_HEARTBEAT: ("assignment.topic_partitions", "assignment.topic_partitions.partitions"),
    Api.CONSUMER_GROUP_DESCRIBE: (
        "groups.members.subscribed_topic_names",
        *(
            f"groups.members.{each}assignment.topic_partitions{rest}"
            for each in ("", "target_")
            for rest in ("", ".partitions")
        ),
    ),
    Api.LIST_CONFIG_RESOURCES: ("config_resources",),
}


@_row(ARBITRARY, *sorted(_HASH_ORDER))
def hash_order(exchange, mismatch):
    """What Kafka lists in the order of a hash table, or shuffles, may come in another order."""
    if exchange.api is Api.DESCRIBE_TOPIC_PARTITIONS and mismatch.path == "topics:order":
        shown = [
            (each["name"],)
            for each in exchange.real["topics"]
            if each["error_code"] != ErrorCode.topic_authorization_failed
        ]
        return (
            mismatch.proxied[: len(shown)] == shown
        )  # only the topics that the client may not see are in no order
    return mismatch.path in [f"{path}:order" for path in _HASH_ORDER[exchange.api]]


@_row(ARBITRARY, Api.OFFSET_FETCH)
def hash_order_of_all_offsets(exchange, mismatch):
    """So may a group's offsets, if no topic is named."""
    groups = exchange.request.get("groups") or [exchange.request]
    asks_for_all = any(
        each["topics"] is None and mismatch.field("group_id") in (None, each["group_id"]) for each in groups
    )
    return asks_for_all and mismatch.path.endswith(("topics:order", "partitions:order"))


@_row(ARBITRARY)
def wording(exchange, mismatch):
    """The text beside an error code may differ, or be missing on either side. So may the log start, and the
    list of the records at fault, beside an error of Produce."""
    is_detail = exchange.api is Api.PRODUCE and mismatch.path.endswith(
        (".record_errors", ".log_start_offset")
    )
    is_text = mismatch.path.endswith("error_message") or is_detail
    return is_text and mismatch.field("error_code") and STORED not in str(mismatch.proxied)


@_row(ARBITRARY)
def broker_fails(exchange, mismatch):
    """Where a request makes Kafka fail with `UNKNOWN_SERVER_ERROR`, such as by a negative limit or an
    isolation level of 2, it may get a proper answer. A batch that Kafka can't parse may get another error."""
    if exchange.request.get("isolation_level") == 2:
        return True
    is_unparsed = (
        exchange.api is Api.PRODUCE and mismatch.real == ErrorCode.corrupt_message and mismatch.proxied
    )
    return mismatch.path.endswith("error_code") and (
        is_unparsed or mismatch.real == ErrorCode.unknown_server_error
    )


@_row(ARBITRARY, Api.FETCH)
def null_or_empty(exchange, mismatch):
    """Beside no records, the list of aborted transactions may be null instead of empty, or the reverse."""
    is_neither = not mismatch.real and not mismatch.proxied and not mismatch.field("records")
    return mismatch.path.endswith("aborted_transactions") and is_neither


@_row(ARBITRARY, Api.API_VERSIONS, Api.CREATE_TOPICS, Api.DESCRIBE_LOG_DIRS, Api.SASL_AUTHENTICATE)
def of_the_moment(exchange, mismatch):
    """What no two answers share: the epoch of the cluster's features, the id in a dry run, free disk space,
    and the time that is left of a session."""
    if mismatch.path == "session_lifetime":
        return mismatch.real > 0 and abs(mismatch.real - mismatch.proxied) < 60_000
    is_made_up = mismatch.path == "topics.topic_id" and exchange.request["validate_only"]
    return is_made_up or mismatch.path in ("finalized_features_epoch", "results.usable_bytes")
