"""The proxy's two topics, and blocking reads and writes of `_kremap_state`."""

from collections.abc import Iterable
from contextlib import suppress

from kremap.admin.errors import AdminError
from kremap.admin.topics import AlreadyExists, Topics
from kremap.config.rules import OFFSETS_TOPIC, STATE_TOPIC
from kremap.control.registry import PulledStore
from kremap.log.commits import OFFSETS_PARTITIONS
from kremap.log.fields import Record
from kremap.log.levels import FIRST_LEVEL
from kremap.log.safeguards import safeguards
from kremap.log.state import REQUIRED_SETTINGS, State, level_record
from kremap.upstream import requests
from kremap.upstream.journal import create_own_topic
from kremap.upstream.tasks import wall_ms

OWN_PARTITIONS = {STATE_TOPIC: 1, OFFSETS_TOPIC: OFFSETS_PARTITIONS}


def ensure_own_topics(topics: Topics, *, dry_run: bool, level: int) -> None:
    """Creates the proxy's topics where they are missing, and refuses any that would lose records.

    A state topic that it creates starts at this format level.
    """
    created = set()
    for name, partitions in OWN_PARTITIONS.items():
        if topics.find(name) is None:
            if dry_run:
                continue
            with suppress(AlreadyExists):
                topics.check_creation(
                    name, topics.run(create_own_topic(topics.cluster, topics.creator, name, partitions))
                )
                created.add(name)
        topic = topics.wait_for(name)
        settings = topics.settings(name)
        policy = settings.values.get("cleanup.policy")
        if policy != REQUIRED_SETTINGS["cleanup.policy"]:
            raise AdminError(f"{name} has cleanup.policy={policy}, and would lose records; set it to compact")
        if topic.partitions < partitions:
            raise AdminError(f"{name} has {topic.partitions} partitions, and needs {partitions}")
        if not dry_run and (added := safeguards(settings.inherited, 1)):
            with suppress(AdminError):  # `kremap doctor` tells of it
                topics.alter(name, added, validate_only=False)
        topics.end_offsets(topic)
    if STATE_TOPIC in created and level > FIRST_LEVEL:
        read_state_topic(topics).append([level_record(level, "active", wall_ms())])


class StateTopic:
    """`state` is the fold of all that has been read."""

    def __init__(self, topics: Topics) -> None:
        self._topics = topics
        self.store = PulledStore(topics.cluster)
        self.exists = topics.run(self.store.find())

    @property
    def state(self) -> State:
        return self.store.state

    def catch_up(self) -> None:
        try:
            if self.exists:
                self._topics.run(self.store.barrier())
        except AdminError as error:
            raise AdminError(self.state.levels.fault) if self.state.levels.fault else error from None

    def append(self, records: Iterable[Record]) -> None:
        """Writes, and reads back: only the log's order says which of two rival records won."""
        self._topics.run(requests.append(self._topics.cluster, self.store.place, records))
        self.catch_up()


def read_state_topic(topics: Topics) -> StateTopic:
    """The state topic, read to its end. Where it doesn't exist, its state is empty."""
    log = StateTopic(topics)
    log.catch_up()
    return log
