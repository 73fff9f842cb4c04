from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from kremap.telemetry import metrics  # noqa: F401 (it turns the `_created` series off)
from kremap.telemetry.tallies import Durations, Tallies, Tally


def test_they_are_exposed_as_the_librarys_own_counters_are():
    bounds, ours, theirs = (0.001, 0.5, 10), CollectorRegistry(), CollectorRegistry()
    total, counts = Tally("total", "A."), Tallies("counts", "B.", "key")
    durations = Durations("durations", "C.", "key", bounds)
    for each in (total, counts, durations):
        ours.register(each)
    their_total = Counter("total", "A.", registry=theirs)
    their_counts = Counter("counts", "B.", ["key"], registry=theirs)
    their_durations = Histogram("durations", "C.", ["key"], buckets=bounds, registry=theirs)
    for key, seconds in [("a", 0), ("a", 0.001), ("b", 0.25), ("a", 0.5), ("a", 10), ("b", 11)]:
        total.value += 3
        their_total.inc(3)
        counts.values[key] += 1
        their_counts.labels(key).inc()
        durations.observe(key, seconds)
        their_durations.labels(key).observe(seconds)
    assert generate_latest(ours) == generate_latest(theirs)
