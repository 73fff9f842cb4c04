"""Counters for what happens with every request. Only the event loop touches them, so they need no lock.

prometheus_client's own take one each time, which cost a twentieth of a small request.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import INF, floatToGoString


class Tally(Collector):
    def __init__(self, name: str, meaning: str) -> None:
        self.value = 0
        self._name, self._meaning = name, meaning

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(self._name, self._meaning, self.value)


class Tallies(Collector):
    """One for each value of a label."""

    def __init__(self, name: str, meaning: str, label: str) -> None:
        self.values: defaultdict[str, int] = defaultdict(int)
        self._name, self._meaning, self._label = name, meaning, label

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(self._name, self._meaning, labels=[self._label])
        for key, value in self.values.items():
            family.add_metric([key], value)
        yield family


class Durations(Collector):
    """A histogram for each value of a label."""

    def __init__(self, name: str, meaning: str, label: str, bounds: Sequence[float]) -> None:
        self._name, self._meaning, self._label = name, meaning, label
        self._bounds = (*bounds, INF)
        self._counts: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(self._bounds))
        self._sums: defaultdict[str, float] = defaultdict(float)

    def observe(self, key: str, seconds: float) -> None:
        self._counts[key][bisect_left(self._bounds, seconds)] += 1
        self._sums[key] += seconds

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=[self._label])
        names = [floatToGoString(bound) for bound in self._bounds]  # type: ignore[no-untyped-call]
        for key, counts in self._counts.items():
            family.add_metric([key], list(zip(names, accumulate(counts), strict=True)), self._sums[key])
        yield family
