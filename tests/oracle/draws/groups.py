"""Groups and their offsets. A consumer group has one member, since the broker would divide P among more."""

from uuid import UUID

from kremap.wire.api import Api
from tests.oracle.draws.dice import draws

MEMBER = "the-member"


def membership(dice, group):
    """As the group's member if it has one, or else as a client that assigns partitions itself."""
    right = (MEMBER, dice.model.members[group][0]) if group in dice.model.members else ("", -1)
    member_id, epoch = dice.mostly(right, ("stranger", 3), (right[0], right[1] + 5), ("", -1))
    return {
        "member_id": member_id,
        "generation_id_or_member_epoch": epoch,
        "group_instance_id": dice.mostly(None, "instance", but=0.04),
    }


def committed_rows(dice):
    def row(name, partition):
        return {
            "partition_index": partition,
            "committed_offset": dice.mostly(dice.randint(0, 500), -1, -7, 2**63 - 1),
            "committed_leader_epoch": dice.choice([-1, -1, 0, 4]),
            "committed_metadata": dice.mostly("", None, "note", "é" * 4096, "m" * 4097, "😀" * 2049, but=0.3),
        }

    return dice.topics("partitions", row)


@draws(Api.OFFSET_COMMIT, 3)
def offset_commit(dice, version):
    group = dice.group()
    return membership(dice, group) | {
        "group_id": group,
        "retention_time": dice.choice([-1, 86_400_000]),
        "topics": committed_rows(dice),
    }


@draws(Api.OFFSET_FETCH, 3)
def offset_fetch(dice, version):
    def of(group):
        member = membership(dice, group)
        return {
            "group_id": group,
            "member_id": member["member_id"] or None,
            "member_epoch": member["generation_id_or_member_epoch"],
            "topics": None if dice.chance(0.3) else dice.topics("partition_indexes"),
        }

    return of(dice.group()) | {"groups": list(map(of, dice.some(dice.group))), "require_stable": dice.flag()}


@draws(Api.OFFSET_DELETE, 10)
def offset_delete(dice, version):
    topics = dice.topics("partitions", lambda name, partition: {"partition_index": partition})
    return {"group_id": dice.group(), "topics": topics}


@draws(Api.DELETE_GROUPS)
def delete_groups(dice, version):
    return {"groups_names": dice.some(dice.group)}


@draws(Api.CONSUMER_GROUP_HEARTBEAT, 10)
def consumer_group_heartbeat(dice, version):
    group = dice.choice(dice.model.names.consumer_groups)
    epoch, held = dice.model.members.get(group, (0, []))
    epoch = dice.mostly(epoch, 0, -1, -2, -3, epoch + 5, but=0.15)

    strange = [{"topic_id": UUID(int=dice.randrange(77, 79)), "partitions": [dice.randrange(9)]}]

    # A member's epoch doesn't wait for it to let go of a lane, so the two sides' epochs would part ways.
    names = dice.model.names
    subscribed = dice.some(lambda: dice.choice([*names.standing, f"real-{names.run}-never"]))
    subscribed = list(dict.fromkeys([*dice.model.subscriptions.get(group, ()), *subscribed]))

    def if_joining(value, unchanged=None):
        return value if dice.chance(0.95 if epoch == 0 else 0.25) else unchanged

    return {
        "group_id": group,
        "member_id": dice.mostly(MEMBER, "stranger", but=0.05) if epoch else MEMBER,
        "member_epoch": epoch,
        "instance_id": dice.mostly(None, " ", but=0.03),
        "rack_id": dice.mostly(None, "rack"),
        "rebalance_timeout": if_joining(3_600_000, -1),
        "subscribed_topic_names": if_joining(subscribed),
        # The broker matches a valid pattern in the background, and raises the epoch when it is done.
        "subscribed_topic_regex": dice.mostly(None, "", "(", "(?=a)b", "a{2000}", but=0.15),
        "server_assignor": dice.mostly(None, "uniform", "range", "none"),
        "topic_partitions": if_joining([]) if epoch == 0 else dice.mostly(held, None, [], strange, but=0.4),
    }


@draws(Api.CONSUMER_GROUP_DESCRIBE, 3)
def consumer_group_describe(dice, version):
    groups = dice.some(
        lambda: dice.mostly(dice.choice(dice.model.names.consumer_groups), dice.group(), but=0.3)
    )
    return {"group_ids": groups, "include_authorized_operations": dice.flag()}
