"""The names of Kafka Streams' internal topics. Each begins with the application's id and a dash."""

import re
from collections.abc import Iterable

_PURGED = re.compile(r".*-(repartition|subscription-(registration|response)(-[0-9]+)?-topic)", re.IGNORECASE)
_GENERATED = re.compile(r"-(KSTREAM|KTABLE|COGROUPKSTREAM)-.*")


def is_repartition(topic: str) -> bool:
    """Streams keeps these for ever, and trims them by DeleteRecords."""
    return _PURGED.fullmatch(topic) is not None


def is_changelog(topic: str) -> bool:
    return topic.endswith("-changelog")


def application_of(topic: str, groups: Iterable[str]) -> str:
    """Its id is that of its group. Without one, the name up to the operator's is a guess."""
    if known := [each for each in groups if topic.startswith(f"{each}-")]:
        return max(known, key=len)
    return _GENERATED.sub("", topic) if _GENERATED.search(topic) else topic.rsplit("-", 2)[0]
