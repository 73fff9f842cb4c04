"""Transactions, with the relayed APIs that they need. One producer follows each of the two protocols."""

from kremap.wire.api import Api
from tests.oracle.draws.dice import draws
from tests.oracle.draws.groups import committed_rows, membership


def _identity(dice, producer):
    right = producer.transactional_id, producer.id, producer.epoch
    name, producer_id, epoch = dice.mostly(
        right,
        (f"{dice.model.names.run}-none", *right[1:]),
        (right[0], 2**40, right[2]),
        (*right[:2], producer.epoch + 5),
        but=0.06,
    )
    return {"transactional_id": name, "producer_id": producer_id, "producer_epoch": epoch}


def _standing(dice, topics):
    """A transaction can't end while a topic in it is being deleted."""
    return [each for each in topics if each["name"] not in dice.model.names.brief]


@draws(Api.ADD_PARTITIONS_TO_TXN, 8, needs_transactions=True)
def add_partitions_to_txn(dice, version):
    fields = _identity(dice, dice.model.transactional[0]) | {"topics": _standing(dice, dice.topics())}
    return {f"v3_and_below_{name}": value for name, value in fields.items()}


@draws(Api.ADD_OFFSETS_TO_TXN, 2, needs_transactions=True)
def add_offsets_to_txn(dice, version):
    return _identity(dice, dice.model.transactional[0]) | {"group_id": dice.choice(dice.model.names.groups)}


@draws(Api.TXN_OFFSET_COMMIT, 4, needs_transactions=True)
def txn_offset_commit(dice, version):
    group, producer = dice.group(), dice.model.transactional[version >= 5]
    identity = _identity(dice, producer)
    if identity["transactional_id"] != producer.transactional_id:  # as for `spoil`, it might go unchecked
        identity["producer_id"] = 2**40
    member = membership(dice, group)
    return {
        **identity,
        **member,
        "group_id": group,
        "generation_id": member["generation_id_or_member_epoch"],
        "topics": _standing(dice, committed_rows(dice)),
    }


@draws(Api.END_TXN, 2, needs_transactions=True)
def end_txn(dice, version):
    return _identity(dice, dice.model.transactional[version >= 5]) | {"committed": dice.flag()}


@draws(Api.DESCRIBE_TRANSACTIONS, 8, needs_transactions=True)
def describe_transactions(dice, version):
    names = dice.model.names
    return {"transactional_ids": dice.some(lambda: dice.choice([*names.transactional_ids * 3, "none"]))}
