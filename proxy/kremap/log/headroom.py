"""`max.message.bytes`: what clients have, and what the broker must have.

A batch of the full size must still fit once it is wrapped as an entry. So the broker's value is overridden
with one that has *headroom*, and the state topic records the clients' value. If nobody set the limit on the
topic it is *inherited*: clients are shown no override, and the hidden one follows the broker's default.
"""

from typing import NamedTuple

MAX_MESSAGE_BYTES = "max.message.bytes"
KAFKA_DEFAULT = 1_048_588
HEADROOM = 1024

_LARGEST = 2**31 - 1


def with_headroom(limit: int) -> int:
    return min(limit + HEADROOM, _LARGEST)


class SizeLimit(NamedTuple):
    """What is known of one topic's limit."""

    on_broker: int
    recorded: int | None = None
    is_inherited: bool = False
    default: int | None = None  # the broker's, where it was asked for

    @property
    def has_headroom(self) -> bool:
        """False where the topic was adopted, or someone changed the broker's value directly."""
        meant = (self.recorded, self.default) if self.is_inherited else (self.recorded,)
        return any(limit and with_headroom(limit) == self.on_broker for limit in meant)

    @property
    def follows_default(self) -> bool:
        return self.is_inherited and self.has_headroom

    @property
    def for_clients(self) -> int:
        if not self.has_headroom:
            return self.on_broker
        is_recorded = self.recorded and with_headroom(self.recorded) == self.on_broker
        held = (self.recorded if is_recorded else self.default) or self.on_broker
        return min(held, self.default or held) if self.is_inherited else held
