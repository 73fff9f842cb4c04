"""The replicas of one routing group, who learn of each other from heartbeats in the state topic."""

import secrets
from time import time

from kremap.config import Config
from kremap.control.registry import StateStore
from kremap.log.levels import HIGHEST_LEVEL
from kremap.log.state import Heartbeat, heartbeat_record
from kremap.upstream.tasks import wall_ms

HEARTBEAT_SECONDS = 2
_HEALTHY_SECONDS = 7
_FORGET_SECONDS = 600


class Replicas:
    def __init__(self, config: Config, store: StateStore) -> None:
        routing = config.routing
        self.group = routing.group or ("default" if routing.mode != "load_balancer" else None)
        self._id = secrets.token_hex(6)
        self._address = config.listen.advertised_address or config.listen.address
        self._zone = routing.zone
        self._broker_hosts = config.listen.broker_hosts
        self._store = store
        self._has_left = False

    def healthy(self) -> dict[str, Heartbeat]:
        """By id. There are none unless this replica is in a group."""
        since_ms = (time() - _HEALTHY_SECONDS) * 1000
        beats = self._store.state.heartbeats.items()
        return {
            each: beat for (group, each), beat in beats if group == self.group and beat.time_ms > since_ms
        }

    async def send_heartbeat(self) -> None:
        if self.group is None or self._has_left:
            return
        beat = Heartbeat(str(self._address), self._zone, wall_ms(), HIGHEST_LEVEL, self._broker_hosts)
        beats = self._store.state.heartbeats.items()
        crashed = [key for key, each in beats if each.time_ms < beat.time_ms - _FORGET_SECONDS * 1000]
        await self._store.write(
            [heartbeat_record(self.group, self._id, beat), *(heartbeat_record(*key, None) for key in crashed)]
        )

    async def leave(self) -> None:
        self._has_left = True
        if self.group is not None:
            await self._store.write([heartbeat_record(self.group, self._id, None)])
