"""Members of a group with `group.protocol=consumer`, of raw requests."""

from collections import Counter
from uuid import uuid4

from kremap.upstream.requests import grouped
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode, is_retriable
from tests.support.raw import ms
from tests.support.waiting import eventually


class Member:
    """`connect` gives the connection for each request. It holds pairs of a topic's id and a partition."""

    def __init__(self, connect, group, *topics, rebalance_ms=60_000, **settings):
        self.connect, self.group, self.id = connect, group, str(uuid4())
        self.epoch, self.holds, self.told, self.lets_go = 0, set(), set(), True
        self.settings = {"subscribed_topic_names": topics, "rebalance_timeout": ms(rebalance_ms)} | settings
        self._reported = None

    def send(self, **fields):
        """As clients do, it leaves out what hasn't changed since a heartbeat that went well."""
        rows = [{"topic_id": key, "partitions": its} for key, its in grouped(sorted(self.holds)).items()]
        own = {"group_id": self.group, "member_id": self.id, "member_epoch": self.epoch}
        own |= {"subscribed_topic_names": None, "rebalance_timeout": ms(-1)}
        own |= {"topic_partitions": None if self.holds == self._reported else rows}
        own |= self.settings if self._reported is None else {}
        answer = self.connect().call(Api.CONSUMER_GROUP_HEARTBEAT, 1, **own | fields)
        self._reported = None if answer.error_code else set(self.holds)
        if not answer.error_code:
            self.epoch = answer.member_epoch
        if answer.assignment:
            self.told = {
                (row.topic_id, at) for row in answer.assignment.topic_partitions for at in row.partitions
            }
            self.holds = self.told | (set() if self.lets_go else self.holds)
        return answer

    def beat(self, **fields):
        """Returns the error, or 0."""

        def attempt():
            error = self.send(**fields).error_code
            return (error == ErrorCode.unknown_topic_id or not is_retriable(error)) and [error]

        return eventually(attempt)[0]

    def leave(self):
        instance_id = self.settings.get("instance_id")
        assert not self.beat(member_epoch=-2 if instance_id else -1, instance_id=instance_id)
        self.holds = set()

    def commit(self, topic, offsets, epoch=None):
        own = {"member_id": self.id, "generation_id_or_member_epoch": epoch or self.epoch}
        return self.connect().commit(self.group, topic, offsets, version=9, **own)

    def partitions(self, topic_id):
        return sorted(index for key, index in self.holds if key == topic_id)


def describe(connection, group):
    return connection.call(Api.CONSUMER_GROUP_DESCRIBE, 1, group_ids=[group]).groups[0]


def settle(members, count):
    """Until the group is stable and holds so many partitions. None has two owners on the way."""

    def is_settled():
        for member in members:
            assert not member.beat()
            assert max(Counter(place for each in members for place in each.holds).values(), default=1) == 1
        group = describe(members[0].connect(), members[0].group)
        is_stable = group.group_state == "Stable" and all(each.epoch == group.group_epoch for each in members)
        return is_stable and sum(len(each.holds) for each in members) == count

    eventually(is_settled)
    return sorted(len(each.holds) for each in members)
