"""`cleanup.policy`, in one spelling for each meaning."""

from collections.abc import Mapping

POLICY = "cleanup.policy"
DELETE, COMPACT, COMPACT_AND_DELETE = "delete", "compact", "compact,delete"


def policy_of(settings: Mapping[str, str]) -> str:
    return ",".join(sorted({each.strip().lower() for each in settings.get(POLICY, DELETE).split(",")}))


def is_compacted(settings: Mapping[str, str]) -> bool:
    return COMPACT in policy_of(settings)
