"""The metrics that are counted as things happen. `server.collector` has those that are read off the state."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.metrics import disable_created_metrics

from kremap.telemetry.clients import ClientTallies
from kremap.telemetry.tallies import Durations, Tallies, Tally

PREFIX = "kafka_proxy_"

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str) -> Tally:
    REGISTRY.register(tally := Tally(PREFIX + name, meaning))
    return tally


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(PREFIX + name, meaning, registry=REGISTRY)


requests = Tallies(PREFIX + "requests", "Requests from clients.", "api_key")
request_duration = Durations(
    PREFIX + "request_duration_seconds",
    "From a request's turn to its response.",
    "api_key",
    (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)
clients = ClientTallies(PREFIX + "client_")
REGISTRY.register(clients)
REGISTRY.register(requests)
REGISTRY.register(request_duration)
request_errors = Counter(
    PREFIX + "requests_errors",
    "Errors that the proxy answered.",
    ["api_key", "error_type"],
    registry=REGISTRY,
)
throttled_seconds = Counter(
    PREFIX + "throttled_seconds", "Throttles that brokers imposed.", ["client_id"], registry=REGISTRY
)
paced_seconds = Counter(
    PREFIX + "paced_seconds", "What writers waited for a throttled read-back.", registry=REGISTRY
)
client_connections = _gauge("active_client_connections", "Open connections from clients.")
broker_connections = _gauge("active_broker_connections", "Open connections to brokers.")
partitions_remapped = _counter("partitions_remapped", "Virtual partitions mapped in Produce and Fetch.")
offsets_translated = _counter("offsets_translated", "Virtual offsets given out, looked up or committed.")
bytes_received = _counter("bytes_received", "Bytes from clients.")
bytes_sent = _counter("bytes_sent", "Bytes to clients.")
fetched_bytes = _counter("fetched_bytes", "Bytes of batches read from remapped topics on the brokers.")
wanted_bytes = _counter("wanted_bytes", "Of the fetched bytes, those served to at least one client.")
cache_hits = _counter("cache_hits", "Blocks that a read found in the cache.")
cache_misses = _counter("cache_misses", "Blocks that were read from a broker for an old offset.")
commit_bytes = _counter("commit_bytes", "Bytes written to the offsets topic, outside transactions.")
owner_writes = _counter("owner_writes", "Changes of who owns which partition in a group.")
members_fenced = _counter("members_fenced", "Members that were fenced for keeping a partition too long.")
lost_swaps = _counter("lost_swaps", "Physical batches planned again because another write came first.")
failed_saves = _counter("failed_saves", "Saves of a physical partition's ledger that failed.")
forgotten_producers = _counter("forgotten_producers", "Producers that a ledger dropped at its limit.")
