"""What the program knows of the reference, to aim its requests with. It never judges a response."""

import struct
from bisect import bisect_left
from dataclasses import dataclass, field
from uuid import UUID

from kremap.wire.api import Api
from tests.oracle.codec import NO_ID
from tests.oracle.scene import PARTITIONS
from tests.support.batches import SOME_TIME

_HEADER = struct.Struct(">qiibIhiqqqhii")
_HEADER_FIELDS = ["base_offset", "length", "leader_epoch", "magic", "crc", "attributes", "last_offset_delta"]
_HEADER_FIELDS += ["base_timestamp", "max_timestamp", "producer_id", "producer_epoch", "base_sequence"]
_HEADER_FIELDS += ["count"]
TRANSACTIONAL, CONTROL = 0x10, 0x20


def split_batches(data):
    """The header's fields and the body of each whole batch. A broker may cut the last one short."""
    found, at = [], 0
    while at + _HEADER.size <= len(data):
        header = dict(zip(_HEADER_FIELDS, _HEADER.unpack_from(data, at), strict=True))
        end = at + 12 + header["length"]
        if end > len(data):
            break
        found.append(header | {"body": data[at + _HEADER.size : end]})
        at = end
    return found


@dataclass
class Log:
    """A partition of the reference."""

    start: int = 0
    end: int = 0
    batches: list = field(default_factory=list)
    markers: list = field(default_factory=list)  # their offsets
    aborted: set = field(default_factory=set)  # the base offsets of batches
    open: dict = field(default_factory=dict)  # the same, by the producer whose transaction has not ended

    def append(self, batch):
        producer, offset = batch["producer_id"], batch["base_offset"]
        self.end = offset + batch["last_offset_delta"] + 1
        self.batches.append(batch)
        if batch["attributes"] & CONTROL:
            self.markers.append(offset)
            ended, is_commit = self.open.pop(producer, []), batch["body"][8]  # the last byte of its key
            self.aborted.update([] if is_commit else ended)
        elif batch["attributes"] & TRANSACTIONAL:
            self.open.setdefault(producer, []).append(offset)

    def without_markers(self, offset):
        """The offset in a remapped topic."""
        return offset - bisect_left(self.markers, offset)

    def batches_from(self, offset, *, is_committed, has_markers):
        """What a consumer is to get. Without markers, it can't leave out aborted batches itself."""
        end = min((each[0] for each in self.open.values()), default=self.end) if is_committed else self.end
        hidden = () if has_markers else {*self.markers, *(self.aborted if is_committed else ())}
        return [
            each
            for each in self.batches
            if offset <= each["base_offset"] + each["last_offset_delta"] < end
            and each["base_offset"] not in hidden
        ]

    def next_sequence(self, producer_id, epoch):
        for batch in reversed(self.batches):
            if batch["producer_id"] == producer_id and not batch["attributes"] & CONTROL:
                return batch["base_sequence"] + batch["count"] if batch["producer_epoch"] == epoch else 0
        return 0


@dataclass
class Topic:
    name: str
    id: UUID
    logs: list
    physical_partitions: int | None = None  # if it is remapped on the other side


@dataclass
class Producer:
    id: int
    epoch: int = 0
    transactional_id: str | None = None
    protocol: int = 0  # of transactions
    added: set = field(default_factory=set)  # the partitions in its transaction


@dataclass
class Session:
    id: int
    version: int
    epoch: int = 1
    partitions: dict = field(default_factory=dict)  # the row last sent, by topic and partition


class Model:
    """It begins with made-up ids, so that requests can be drawn with no broker."""

    def __init__(self, names):
        self.names = names
        self.topics = {
            name: Topic(name, UUID(int=number + 100), [Log() for _ in range(PARTITIONS)])
            for number, name in enumerate(names.standing)
        }
        self.old_ids = {}  # of deleted topics, by name
        self.idempotent = [Producer(number) for number in range(3)]
        self.transactional = [
            Producer(10 + protocol, 0, name, protocol)
            for protocol, name in enumerate(names.transactional_ids, 1)
        ]
        self.uses_transactions = False
        self.clock = SOME_TIME
        self.session = None
        self.members = {}  # by consumer group, each of which has one: its epoch and its assignment
        self.subscriptions = {}  # by consumer group
        self.produced = []  # the last requests

    def topic_of(self, row):
        """The topic that a row of a request or a response names, if it exists."""
        if row.get("topic_id", NO_ID) != NO_ID:
            return next((each for each in self.topics.values() if each.id == row["topic_id"]), None)
        names = (row.get(key) for key in ("name", "topic", "topic_name", "resource_name"))
        return next((self.topics[name] for name in names if name in self.topics), None)

    def topic_by_key(self, key):
        return self.topic_of({"name" if isinstance(key, str) else "topic_id": key})

    def is_remapped(self, name):
        return name in self.topics and bool(self.topics[name].physical_partitions)

    def log_of(self, name, partition):
        logs = self.topics[name].logs if name in self.topics else []
        return logs[partition] if 0 <= partition < len(logs) else Log()

    def marked_producers(self):
        batches = (batch for topic in self.topics.values() for log in topic.logs for batch in log.batches)
        return {batch["producer_id"] for batch in batches if batch["attributes"] & CONTROL}

    def learn(self, api, version, request, response):
        if api is Api.FETCH and version >= 7:
            self._learn_session(version, request, response)
        elif api is Api.CONSUMER_GROUP_HEARTBEAT and not response["error_code"]:
            _, held = self.members.pop(request["group_id"], (0, []))
            if request["subscribed_topic_names"] is not None or response["member_epoch"] < 0:
                self.subscriptions[request["group_id"]] = request["subscribed_topic_names"] or ()
            if response["member_epoch"] > 0:
                held = response["assignment"]["topic_partitions"] if response["assignment"] else held
                self.members[request["group_id"]] = response["member_epoch"], held
        elif api is Api.ADD_PARTITIONS_TO_TXN:
            self.transactional[0].added |= {
                (topic["name"], row["partition_index"])
                for topic in response["results_by_topic_v3_and_below"]
                for row in topic["results_by_partition"]
                if not row["partition_error_code"]
            }
        elif api in (Api.INIT_PRODUCER_ID, Api.END_TXN):
            for producer in self.transactional:
                if producer.transactional_id == request["transactional_id"]:
                    producer.added = set()
                    if response.get("producer_id", -1) >= 0:
                        producer.id, producer.epoch = response["producer_id"], response["producer_epoch"]

    def _learn_session(self, version, request, response):
        if request["session_epoch"] in (0, -1):
            is_granted = response["session_id"] and not response["error_code"]
            self.session = Session(response["session_id"], version) if is_granted else None
        elif response["error_code"] or not response["session_id"]:
            self.session = None
        elif self.session:
            self.session.epoch += 1
        if self.session:
            for topic in request["topics"]:
                for row in topic["partitions"]:
                    self.session.partitions[key_of(topic), row["partition"]] = row
            for topic in request["forgotten_topics_data"] if request["session_epoch"] > 0 else ():
                for partition in topic["partitions"]:
                    self.session.partitions.pop((key_of(topic), partition), None)


def key_of(topic):
    """How a Fetch names a topic."""
    return topic.get("topic_id", topic.get("topic"))
