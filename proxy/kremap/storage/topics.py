"""The physical topics that this replica has open, each with a log per partition."""

from collections.abc import Callable
from uuid import UUID

from kremap.log.registration import Registration
from kremap.log.saved import Owner
from kremap.mapping import PhysicalPartition
from kremap.storage.lanes import LaneLog
from kremap.storage.partition import PartitionLog
from kremap.storage.services import Services


class PhysicalTopic:
    def __init__(self, registration: Registration, services: Services, on_gone: Callable[[], None]) -> None:
        self.name = registration.physical_topic
        self.id = registration.topic_id
        self.is_open = True
        self.logs: list[LaneLog] = [
            PartitionLog(registration, PhysicalPartition(index), services, on_gone)
            for index in range(registration.physical_partitions)
        ]


class Storage:
    """A topic stays open until the registry or the broker says that it is gone. No client closes one."""

    def __init__(self, services: Services) -> None:
        self.topics: dict[UUID, PhysicalTopic] = {}
        self._services = services

    def open(self, registration: Registration) -> PhysicalTopic:
        """Also tells a topic that is open of a change, such as more lanes."""
        topic_id = registration.topic_id
        if topic_id not in self.topics:
            self.topics[topic_id] = PhysicalTopic(registration, self._services, lambda: self.close(topic_id))
        for log in self.topics[topic_id].logs:
            log.update(registration)
        return self.topics[topic_id]

    def note_saved(self, owner: Owner) -> None:
        if (topic := self.topics.get(owner[0])) and 0 <= owner[1] < len(topic.logs):
            topic.logs[owner[1]].note_saved()

    def close(self, topic_id: UUID) -> None:
        if topic := self.topics.pop(topic_id, None):
            topic.is_open = False
            for log in topic.logs:
                log.close()
