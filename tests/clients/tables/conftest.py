"""A broker with compacted pools, whose cleaner runs all the time."""

from tests.compaction.conftest import kafka, proxy  # noqa: F401
