"""A member of a classic group, made of raw requests."""

import struct

from kremap.wire.api import Api
from tests.support.raw import ms
from tests.support.waiting import eventually


def join(coordinator, group, topics):
    """Joins as the only member, for five minutes. Returns the fields by which it commits."""
    names = b"".join(struct.pack(">h", len(name)) + name.encode() for name in topics)
    protocols = [{"name": "range", "metadata": struct.pack(">hi", 0, len(topics)) + names + b"\xff" * 4}]
    fields = {"group_id": group, "protocol_type": "consumer", "protocols": protocols, "member_id": ""}

    def ask():
        answer = coordinator.call(
            Api.JOIN_GROUP, 5, session_timeout=ms(300_000), rebalance_timeout=ms(5000), **fields
        )
        fields["member_id"] = answer.member_id
        return not answer.error_code and answer

    joined = eventually(ask)
    member = {"member_id": joined.member_id, "generation_id": joined.generation_id}
    assignments = [{"member_id": joined.member_id, "assignment": b""}]
    assert not coordinator.call(
        Api.SYNC_GROUP, 3, group_id=group, assignments=assignments, **member
    ).error_code
    return {"member_id": joined.member_id, "generation_id_or_member_epoch": joined.generation_id}
