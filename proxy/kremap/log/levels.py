"""The format level: which records may be written, so that every replica can read them.

A level is first announced, which stops each replica that lacks it, and later made active. Each step has a key
of its own, so the level never falls, whatever order the records land in.
"""

from typing import Literal

FIRST_LEVEL = 1
PACKED_STATE_LEVEL = 2  # commits are packed, and snapshots are saved as changes
POOL_LEVEL = 2  # pools may be used, and logs are indexed
OWNERS_LEVEL = 2  # the proxy assigns lanes under `group.protocol=consumer`
HIGHEST_LEVEL = 2

# From a level's announcement to its use. A replica that hasn't heard of it has stopped by then.
OUT_OF_TOUCH_SECONDS = 30
ANNOUNCED_SECONDS = OUT_OF_TOUCH_SECONDS + 5

Step = Literal["announced", "active"]


def level_key(level: int, step: Step) -> bytes:
    return f"level/{level}/{step}".encode()


class Levels:
    def __init__(self) -> None:
        self.active = FIRST_LEVEL
        self.announced: dict[int, int] = {}  # when, in milliseconds

    @property
    def fault(self) -> str | None:
        """Why this release must not serve."""
        if (level := max(self.active, *self.announced, FIRST_LEVEL)) <= HIGHEST_LEVEL:
            return None
        return f"the format level is {level}, and this release stops at {HIGHEST_LEVEL}; upgrade kremap"
