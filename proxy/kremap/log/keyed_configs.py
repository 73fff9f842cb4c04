"""A compacted pool's configs on the broker, which leave room beyond what its topics may have."""

from collections.abc import Mapping

from kremap.config.policies import COMPACT_AND_DELETE, is_compacted, policy_of
from kremap.log.headroom import KAFKA_DEFAULT, MAX_MESSAGE_BYTES

RETENTION_MS = "retention.ms"
TOMBSTONE_MS, MIN_LAG_MS, MAX_LAG_MS = "delete.retention.ms", "min.compaction.lag.ms", "max.compaction.lag.ms"
SAFE_LAG_MS = 3_600_000  # so that replicas count each record before the cleaner can take it
GROWTH = 3  # of a batch of tiny records, which may not be split

_CACHED_MS = 300_000
_DAY_MS = 86_400_000
_BACKSTOP_MS = 2 * _DAY_MS  # floors apply the retention, and the broker's own should never strike first
_LARGEST_INT32, _LARGEST_INT64 = 2**31 - 1, 2**63 - 1


def for_broker(declared: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
    wanted = {**defaults, **declared}
    tombstone_ms, kept_ms = int(wanted.get(TOMBSTONE_MS, _DAY_MS)), int(wanted.get(RETENTION_MS, -1))
    stored = {
        MAX_MESSAGE_BYTES: min(GROWTH * int(wanted.get(MAX_MESSAGE_BYTES, KAFKA_DEFAULT)), _LARGEST_INT32),
        TOMBSTONE_MS: tombstone_ms + min(tombstone_ms, _CACHED_MS),
    }
    if MIN_LAG_MS not in declared:
        stored[MIN_LAG_MS] = max(int(defaults.get(MIN_LAG_MS, 0)), SAFE_LAG_MS)
    if policy_of(declared) == COMPACT_AND_DELETE and kept_ms >= 0:
        stored[RETENTION_MS] = kept_ms + _BACKSTOP_MS
    return {**declared} | {key: str(min(value, _LARGEST_INT64)) for key, value in stored.items()}


def for_topics(settings: Mapping[str, str]) -> dict[str, str]:
    """What a pool with these settings gives its topics. One that is not compacted gives all that it has."""
    offered = {}
    if is_compacted(settings):
        if MAX_MESSAGE_BYTES in settings:
            offered[MAX_MESSAGE_BYTES] = int(settings[MAX_MESSAGE_BYTES]) // GROWTH
        if TOMBSTONE_MS in settings:
            offered[TOMBSTONE_MS] = int(settings[TOMBSTONE_MS]) - _cached_ms(settings)
        if policy_of(settings) == COMPACT_AND_DELETE and int(settings.get(RETENTION_MS, -1)) >= _BACKSTOP_MS:
            offered[RETENTION_MS] = int(settings[RETENTION_MS]) - _BACKSTOP_MS
    return {**settings} | {key: str(value) for key, value in offered.items()}


def cache_seconds(settings: Mapping[str, str]) -> float:
    """For how long a replica may serve what it has read."""
    return _cached_ms(settings) / 1000


def _cached_ms(settings: Mapping[str, str]) -> int:
    return min(int(settings.get(TOMBSTONE_MS, _DAY_MS)) // 2, _CACHED_MS)
