"""What the workers of the replica that is never killed hold, over a long run."""

import statistics

from tests.chaos.harness.site import CACHE_BYTES

LIMIT_MIB = (150e6 + CACHE_BYTES) / 2**20  # of docs/operations.md
GROWTH_MIB = 8


def sample(replica):
    """Each worker's resident MiB."""
    return [each.memory_info().rss / 2**20 for each in replica.worker_processes]


def sixths(series):
    """The median of each sixth of a worker's samples."""
    length = len(series) // 6
    return [round(statistics.median(series[at * length :][:length]), 1) for at in range(6)]


def complaints(series):
    """A worker must keep to the manual's limit, and level off: the first half may fill caches and ledgers."""
    medians = sixths(series)
    if max(series) > LIMIT_MIB:
        yield f"it took {max(series):.0f} MiB"
    if medians[5] > medians[3] + GROWTH_MIB:
        yield f"it kept growing: {medians}"
