"""How far each group is behind, for the metrics."""

from uuid import UUID

from kremap.control.catalog import Catalog
from kremap.groups.offsets import OffsetStore
from kremap.log.entry import Counters

LAG_SECONDS = 10


class Lag:
    def __init__(self, catalog: Catalog, offsets: OffsetStore) -> None:
        self.records: dict[tuple[str, str], int] = {}  # by group and topic
        self._catalog = catalog
        self._offsets = offsets

    async def measure_lag(self) -> None:
        groups = await self._offsets.read_all()
        topics = {topic.id: topic for topic in self._catalog.remapped}
        ends: dict[UUID, Counters] = {}
        lag: dict[tuple[str, str], int] = {}
        for group, commits in groups.items():
            for (topic_id, lane), commit in commits.items():
                if topic := topics.get(topic_id):
                    if topic_id not in ends:
                        ends[topic_id] = {
                            each: end for log in topic.logs for each, end in log.known_ends().items()
                        }
                    behind = max(ends[topic_id].get(lane, 0) - commit.offset, 0) if commit.offset >= 0 else 0
                    lag[group, topic.name] = lag.get((group, topic.name), 0) + behind
        self.records = lag
