"""Raises the format level, for `kremap upgrade` and for the operator. Each step can be repeated."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import time

from kremap.admin.errors import AdminError
from kremap.admin.state_topic import StateTopic, read_state_topic
from kremap.admin.topics import open_topics
from kremap.config import KafkaConfig
from kremap.config.rules import STATE_TOPIC
from kremap.log.levels import ANNOUNCED_SECONDS, OUT_OF_TOUCH_SECONDS, level_key
from kremap.log.state import level_record
from kremap.upstream.tasks import wall_ms


class ReplicasTooOld(AdminError):
    def __init__(self, level: int, addresses: list[str]) -> None:
        super().__init__(
            f"replicas that lack the format level {level} were running in the last {OUT_OF_TOUCH_SECONDS} "
            f"seconds, at {', '.join(addresses)}; upgrade or stop them first"
        )


class Upgrade:
    def __init__(self, log: StateTopic, target: int) -> None:
        self.target = target
        self._log = log

    @property
    def level(self) -> int:
        return self._log.state.levels.active

    def blockers(self) -> list[str]:
        """The addresses of the replicas that send heartbeats and lack the level."""
        since_ms = (time() - OUT_OF_TOUCH_SECONDS) * 1000
        beats = self._log.state.heartbeats.values() if self.level < self.target else ()
        return sorted(
            {each.address for each in beats if each.level < self.target and each.time_ms > since_ms}
        )

    def advance(self) -> float:
        """Takes the next step. Returns the seconds until another is due, or 0 once the level is active."""
        self._log.catch_up()
        announced, now_ms = self._log.state.levels.announced, wall_ms()
        if self.level >= self.target:
            return 0
        if blockers := self.blockers():
            if self.target in announced:
                self._log.append([(level_key(self.target, "announced"), None)])
            raise ReplicasTooOld(self.target, blockers)
        if announced.get(self.target, now_ms + 1) > now_ms:  # not yet, or by a clock that is ahead
            self._log.append([level_record(self.target, "announced", now_ms)])
            return ANNOUNCED_SECONDS
        if (left := ANNOUNCED_SECONDS - (now_ms - announced[self.target]) / 1000) > 0:
            return left
        self._log.append([level_record(self.target, "active", now_ms)])
        return 0


@contextmanager
def open_upgrade(kafka: KafkaConfig, target: int) -> Iterator[Upgrade]:
    with open_topics(kafka) as topics:
        log = read_state_topic(topics)
        if not log.exists:
            raise AdminError(f"{STATE_TOPIC} doesn't exist; a new one starts at the highest format level")
        yield Upgrade(log, target)
