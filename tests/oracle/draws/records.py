"""Writing and reading records."""

from uuid import UUID

from kremap.wire.api import Api
from tests.oracle.codec import NO_ID
from tests.oracle.draws.dice import INT32_MAX, draws
from tests.oracle.model import CONTROL
from tests.oracle.scene import SMALL_BATCH_BYTES
from tests.support.batches import CODECS, SOME_TIME, altered, batch, field

WAIT_MS = 120  # long enough to tell a Fetch that waits from one that doesn't, on an idle machine
_YEAR_2100 = 4_102_444_800_000


@draws(Api.PRODUCE, 8)
def produce(dice, version):
    model = dice.model
    if model.uses_transactions and dice.chance(0.5):
        return _in_transaction(dice, version)
    if model.produced and dice.chance(0.15):
        return dice.choice(model.produced[-8:]) | {"acks": -1}
    producer = dice.choice([None, *model.idempotent])
    if producer and dice.chance(0.03):
        producer.epoch += 1

    acks = dice.mostly(dice.choice([-1, 1]), 0, 0, 2, -2)
    topics = dice.topics("partition_data", lambda name, partition: {"index": partition})
    if acks == 0:  # If the broker closes the connection for one kind of topic, the other's batches are lost.
        topics = [
            each for each in topics if model.is_remapped(each["name"]) == model.is_remapped(topics[0]["name"])
        ]
    rows = [(topic["name"], row) for topic in topics for row in topic["partition_data"]]
    # Of a partition's two batches Kafka may write one, and answer with the other's error.
    is_plain = acks not in (-1, 0, 1) or len({(name, row["index"]) for name, row in rows}) < len(rows)
    for name, row in rows:
        identity = {}
        if producer:
            epoch = max(producer.epoch - dice.chance(0.05), 0)
            sequence = model.log_of(name, row["index"]).next_sequence(producer.id, epoch)
            identity = {
                "producer": (producer.id, epoch),
                "sequence": sequence + dice.mostly(0, 1, 7, but=0.05),
            }
        data = some_batch(dice, is_plain=is_plain, **identity)
        row["records"] = _damaged(dice, data) if dice.chance(0.08) and not is_plain else data
    if len(rows) == 1 and not is_plain and dice.chance(0.2):  # Kafka fails the whole request for these
        rows[0][1]["records"] = altered(
            some_batch(dice), **dice.choice([{"magic": 3}, {"attributes": 7}, {"length": 5}])
        )
    transactional_id = dice.mostly(None, model.names.transactional_ids[0], but=0.03)
    model.produced.append(
        {"transactional_id": transactional_id, "acks": acks, "timeout": dice.timeout(), "topic_data": topics}
    )
    return model.produced[-1]


def _in_transaction(dice, version):
    """Under the first protocol: to partitions that were added, or to a topic of which none was."""
    model = dice.model
    producer = model.transactional[version >= 12]
    epoch = max(producer.epoch - dice.chance(0.05), 0)
    topics = []
    added_to = sorted({name for name, _ in producer.added})
    names = dice.mostly(added_to or model.names.standing, model.names.standing)
    for name in dice.sample(names, min(dice.randint(1, 2), len(names))):
        added = sorted(index for topic, index in producer.added if topic == name)
        indexes = added or range(len(model.topics[name].logs))
        rows = []
        for index in dice.sample(indexes, min(dice.randint(1, 3), len(indexes))):
            sequence = model.log_of(name, index).next_sequence(producer.id, epoch)
            identity = {"producer": (producer.id, epoch), "sequence": sequence, "transactional": True}
            rows.append({"index": index, "records": some_batch(dice, is_plain=True, **identity)})
        topics.append(dice.named(name) | {"partition_data": rows})
    return {
        "transactional_id": dice.mostly(producer.transactional_id, None, but=0.03),
        "acks": -1,
        "timeout": dice.timeout(),
        "topic_data": topics,
    }


def some_batch(dice, *, is_plain=False, **identity):
    """A plain one is accepted in any version, by any topic."""
    count, size = dice.randint(1, 6), dice.choice([0, 10, 200] if is_plain else [0, 10, 10, 200, 200, 2000])
    dice.model.clock += 10
    times = [dice.model.clock + dice.randint(-40, 40) for _ in range(count)]
    values = [dice.mostly(dice.randbytes(size // 2) * 2, None) for _ in range(count)]
    codec = dice.choice([each for each in CODECS if each != "zstd" or not is_plain])
    if not is_plain and dice.chance(0.04):  # one byte more than a topic allows, or just that
        values, codec = [bytes(SMALL_BATCH_BYTES - 70 + dice.randint(-1, 1))], "none"
        return batch(values, times=times, **identity)
    if not is_plain and dice.chance(0.04):
        times[-1] = dice.choice([-1, 0, _YEAR_2100])
    headers = dice.mostly([], [("h", b"v"), ("h", None)], [("é", b"")], but=0.3)
    return batch(
        values, codec=codec, times=times, key=dice.choice([None, b"key"]), headers=headers, **identity
    )


def _damaged(dice, data):
    """Never null, which Kafka leaves without an answer."""
    attributes = field(data, "attributes")
    return dice.choice(
        [
            b"",
            data[:30],
            data[:-1],
            data + data,
            data + data[:20],
            data[:-1] + bytes([data[-1] ^ 1]),
            altered(data, magic=1),
            altered(data, base_offset=5),
            altered(data, leader_epoch=9),
            altered(data, count=dice.choice([0, -1, field(data, "count") + 1])),
            altered(data, last_offset_delta=field(data, "last_offset_delta") + 1),
            altered(data, max_timestamp=SOME_TIME - 500),
            altered(data, attributes=attributes | CONTROL),
            altered(data, attributes=attributes | 8),  # says that the broker has stamped it
            altered(data, sequence=-5),
        ]
    )


@draws(Api.FETCH, 5)
def fetch(dice, version):
    session = dice.model.session
    names_topics_otherwise = session and version >= 7 and (session.version >= 13) != (version >= 13)
    goes_on = session and dice.chance(0.95 if session.version == version else 0.3 * names_topics_otherwise)
    session_id, epoch = 0, dice.choice([0, 0, -1])
    if goes_on:
        session_id, epoch = dice.mostly(
            (session.id, session.epoch), (session.id, session.epoch + 1), (12345, 1), (0, 3), (session.id, -2)
        )
    elif session:
        session_id = session.id  # which closes it
    roomy = dice.flag()  # What the proxy ignores by design is kept out of sessions, where it would linger.

    def limit():
        return (
            2**20
            if roomy
            else dice.choice([-1 * (epoch == -1), 0, 1, 100, 300, 1000, 5000, 2**20, INT32_MAX])
        )

    def row(name, partition):
        log = dice.model.log_of(name, partition)
        offset = dice.choice([log.end, log.end, log.start, dice.randint(log.start, log.end)])
        while offset in log.markers:
            offset += 1
        return {
            "partition": partition,
            "fetch_offset": dice.mostly(offset, -1, log.start - 1, log.end + 1, 2**62, but=0.05),
            "partition_max_bytes": limit(),
            "current_leader_epoch": dice.leader_epoch(),
            "last_fetched_epoch": dice.mostly(-1, 0, 0, 3, but=0.3 * (epoch == -1)),
            "log_start_offset": dice.mostly(-1, 0, 5),
            "replica_directory_id": dice.mostly(None, UUID(int=5)),
            "high_watermark": dice.mostly(None, -1, 3),
        }

    replica_id = dice.replica_id() if epoch == -1 else -1
    topics = [] if goes_on and dice.chance(0.3) else dice.topics("partitions", row)
    if epoch != -1:  # Kafka stops answering a session that has the id zero in it
        topics = [each for each in topics if each["topic_id"] != NO_ID]
    return {
        "cluster_id": dice.mostly(None, "another"),
        "replica_id": replica_id,
        "replica_state": None
        if replica_id == -1
        else {"replica_id": replica_id, "replica_epoch": dice.randrange(-1, 99)},
        "max_wait": dice.choices([0, -1, 5, WAIT_MS], [6, 1, 2, 6])[0],
        "min_bytes": dice.choice([-1, 0, 1, 1, 1, 1, 100, 300, 1000, 5000, 2**20, INT32_MAX]),
        "max_bytes": dice.choice([limit(), 2**20]),
        "isolation_level": dice.mostly(dice.randrange(2), 2, but=0.01),
        "session_id": session_id,
        "session_epoch": epoch,
        "topics": topics,
        "forgotten_topics_data": dice.topics() if dice.chance(0.3) else [],
        "rack_id": dice.mostly("", "rack"),
    }


def plain_fetch(dice, offsets, *, max_wait=0, isolation_level=0):
    """As a consumer without a session sends it. `offsets` has one per partition, per topic."""
    unset = dict.fromkeys(("current_leader_epoch", "last_fetched_epoch", "log_start_offset"), -1)
    unset |= {"partition_max_bytes": 2**20, "replica_directory_id": None, "high_watermark": None}
    return {
        "cluster_id": None,
        "replica_id": -1,
        "replica_state": None,
        "max_wait": max_wait,
        "min_bytes": 1,
        "max_bytes": 2**24,
        "isolation_level": isolation_level,
        "session_id": 0,
        "session_epoch": -1,
        "topics": [
            dice.named(name)
            | {"partitions": [unset | {"partition": index, "fetch_offset": at} for index, at in rows.items()]}
            for name, rows in offsets.items()
        ],
        "forgotten_topics_data": [],
        "rack_id": "",
    }


@draws(Api.LIST_OFFSETS, 4)
def list_offsets(dice, version):
    def row(name, partition):
        time = dice.randint(SOME_TIME - 120, dice.model.clock + 50)
        return {
            "partition_index": partition,
            "current_leader_epoch": dice.leader_epoch(),
            "timestamp": dice.mostly(dice.choice([-1, -2, time, time]), *range(-7, 1), _YEAR_2100, but=0.2),
        }

    return {
        "replica_id": dice.replica_id(),
        "isolation_level": dice.mostly(dice.randrange(2), 2, but=0.01),
        "topics": dice.topics("partitions", row),
        "timeout": dice.timeout(),
    }


@draws(Api.DELETE_RECORDS, 1)
def delete_records(dice, version):
    """None hides a record, which other replicas hear of later. `tests/compaction` compares those."""

    def row(name, partition):
        return {"partition_index": partition, "offset": dice.mostly(0, -2, 10**9, but=0.4)}

    return {"topics": dice.topics("partitions", row), "timeout": dice.timeout()}


@draws(Api.OFFSET_FOR_LEADER_EPOCH, 3)
def offset_for_leader_epoch(dice, version):
    def row(name, partition):
        epochs = {"current_leader_epoch": dice.leader_epoch(), "leader_epoch": dice.mostly(0, -1, 3, but=0.3)}
        return {"partition": partition} | epochs

    return {"replica_id": dice.replica_id(), "topics": dice.topics("partitions", row)}


@draws(Api.DESCRIBE_PRODUCERS, 10)
def describe_producers(dice, version):
    return {"topics": dice.topics("partition_indexes")}
