"""A pooled topic's configs: which of them a pool can honour."""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from kremap.config.policies import COMPACT, DELETE, policy_of
from kremap.log.headroom import MAX_MESSAGE_BYTES
from kremap.log.keyed_configs import MAX_LAG_MS, MIN_LAG_MS, RETENTION_MS, TOMBSTONE_MS, for_topics
from kremap.log.safeguards import LATEST_AHEAD, RETENTION_BYTES, TIMESTAMP_TYPE, UNCLEAN_ELECTION

EITHER_WAY = "message.timestamp.difference.max.ms"

_AT_MOST = (
    MAX_MESSAGE_BYTES,
    "message.timestamp.before.max.ms",
    LATEST_AHEAD,
    EITHER_WAY,
    "min.insync.replicas",
)
_OF_RETENTION = (RETENTION_MS, RETENTION_BYTES)
_OF_COMPACTION = (TOMBSTONE_MS, MIN_LAG_MS, MAX_LAG_MS)
_DEFAULTS_GIVE_WAY = (LATEST_AHEAD, TOMBSTONE_MS)
_LARGEST_BYTES = 16 * 1024  # of all a topic's own configs


class Offer(NamedTuple):
    """What a pool gives its topics."""

    settings: Mapping[str, str]  # with `max.message.bytes` as clients have it
    replicas: int


def limit_of(settings: Mapping[str, str], key: str) -> float:
    """Infinity where there is none. Raises `ValueError` for what is no number."""
    limit = int(settings.get(key, -1))
    return inf if limit < 0 else limit


def misfit(
    offer: Offer, own: Mapping[str, str], defaults: Mapping[str, str], replicas: int = -1
) -> str | None:
    """Why a pool can't hold a topic that has its `own` configs on top of the broker's."""
    wanted, given = {**defaults, **own}, for_topics(offer.settings)
    if sum(len(key) + len(value) for key, value in own.items()) > _LARGEST_BYTES:
        return f"the topic's configs take more than {_LARGEST_BYTES} bytes"
    if (policy := policy_of(given)) != policy_of(wanted):
        return f"it has cleanup.policy={policy}, and the topic {policy_of(wanted)}"
    if own.get(UNCLEAN_ELECTION, "").strip().lower() == "true":
        return f"it has no unclean leader election, and the topic has {UNCLEAN_ELECTION}=true"
    if given.get(TIMESTAMP_TYPE, "CreateTime") != "CreateTime":
        return f"it has {TIMESTAMP_TYPE}={given[TIMESTAMP_TYPE]}, which `kremap provision` mends"
    if replicas > offer.replicas:
        return f"it has {offer.replicas} replica(s), and the topic {replicas}"
    for key in (each for each in _bounded_under(policy) if each in given and each in wanted):
        try:
            ours, theirs = limit_of(given, key), limit_of(wanted, key)
        except ValueError:
            return f"{key} must be a whole number"
        is_beyond = theirs < ours if key == MAX_LAG_MS else theirs > ours
        if is_beyond and (key in own or key not in _DEFAULTS_GIVE_WAY):
            whose = "the topic" if key in own else "the topic has the broker's default of"
            return f"it has {key}={given[key]}, and {whose} {wanted[key]}"
    return None


def _bounded_under(policy: str) -> tuple[str, ...]:
    return (
        *(() if policy == COMPACT else _OF_RETENTION),
        *_AT_MOST,
        *(() if policy == DELETE else _OF_COMPACTION),
    )


def lowered_defaults(
    pool: Mapping[str, str], own: Mapping[str, str], defaults: Mapping[str, str]
) -> dict[str, str]:
    """A topic that leaves `delete.retention.ms` to the broker has no more of it than its pool gives."""
    given = for_topics(pool)
    is_lower = policy_of(given) != DELETE and limit_of(given, TOMBSTONE_MS) < limit_of(defaults, TOMBSTONE_MS)
    return {TOMBSTONE_MS: given[TOMBSTONE_MS]} if is_lower and TOMBSTONE_MS not in own else {}
