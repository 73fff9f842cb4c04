"""For each API, a function that draws every field that any of its versions has."""

from tests.oracle.draws import cluster, groups, records, topics, transactions  # noqa: F401
from tests.oracle.draws.dice import DRAWS, Dice

__all__ = ["DRAWS", "Dice"]
