"""A client whose cost doesn't grow with the number of partitions, as Java's and librdkafka's does.

It sends what Java would: an idempotent producer's full batches, a megabyte to a request and five requests
in flight, and incremental fetches. But it builds one batch only, and reads nothing but headers.
Its `topic` may be a list of topics of one size.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle, islice, product
from math import inf

from kremap.upstream.requests import grouped
from kremap.wire import fetch, frames, produce
from kremap.wire.api import Api
from kremap.wire.batch import read_header, split_batches
from tests.support.batches import altered, batch
from tests.support.raw import Raw

_BATCH_BYTES = 16 * 1024
_BATCHES_PER_REQUEST = 64
_IN_FLIGHT = 5
_PARTITION_BYTES, _RESPONSE_BYTES = 2**20, 50 * 2**20
_TOPICS_AT_ONCE = 500
_CATCH_UP_SECONDS, _QUIET_SECONDS = 6, 7
_TINY = batch([b""])
_VERSIONS = {Api.PRODUCE: 11, Api.FETCH: 12}


@contextmanager
def _connected(topic, settings):
    """A connection to the only broker, and each topic's partitions."""
    names = [topic] if isinstance(topic, str) else topic
    with Raw(settings["bootstrap.servers"]) as first, first.leader(names[0], 0) as leader:
        yield leader, list(product(names, range(len(first.topic(names[0]).partitions))))


def _send(connection, api, codec, request):
    body = codec.encode_request(_VERSIONS[api], request)
    connection.socket.sendall(b"".join(frames.encode_request_frame(api, _VERSIONS[api], 0, "lean", body)))


def _receive(connection, api, codec):
    _, body = frames.decode_response_frame(memoryview(connection.read_frame()), api, _VERSIONS[api])
    response = codec.decode_response(_VERSIONS[api], body)
    rows = [(name, row) for name, rows in response.topics for row in rows]
    if errors := {row.error for _, row in rows if row.error}:
        raise RuntimeError(f"{api.label} failed with {errors}")
    return response, rows


def is_accepted(connection, request):
    _send(connection, Api.PRODUCE, produce, request)
    with suppress(RuntimeError):
        return bool(_receive(connection, Api.PRODUCE, produce))
    return False


def _touch(connection, places):
    """A connection's first use of a topic looks it up, which is no part of a steady rate."""
    for first in range(0, len(names := list(dict(places))), _TOPICS_AT_ONCE):
        rows = [(name, [(0, [_TINY])]) for name in names[first : first + _TOPICS_AT_ONCE]]
        _send(connection, Api.PRODUCE, produce, produce.ProduceRequest(None, -1, 30_000, rows))
        _receive(connection, Api.PRODUCE, produce)


def write(topic, settings, records, size, **_):
    with _connected(topic, settings) as (connection, places):
        each = _BATCH_BYTES // (size + 20)
        data = batch([bytes(size)] * each, producer=connection.new_producer(), key=bytes(8))
        count, in_flight = -(-records // each), 0
        laps = [altered(data, sequence=lap * each) for lap in range(count // len(places) + 1)]
        _touch(connection, places)
        began = time.perf_counter()
        for first in range(0, count, _BATCHES_PER_REQUEST):
            numbers = range(first, min(first + _BATCHES_PER_REQUEST, count))
            due = ((*places[number % len(places)], laps[number // len(places)]) for number in numbers)
            rows = list(grouped((name, (index, [lap])) for name, index, lap in due).items())
            _send(connection, Api.PRODUCE, produce, produce.ProduceRequest(None, -1, 30_000, rows))
            in_flight += 1
            while in_flight >= (_IN_FLIGHT if numbers.stop < count else 1):
                in_flight -= 1
                _receive(connection, Api.PRODUCE, produce)
        return time.perf_counter() - began


def read(topic, settings, records, seconds=inf, on_news=None, **_):
    """Until it has so many records, or has got none for so many seconds."""
    with _connected(topic, settings) as (connection, places):
        moved, session_id, epoch = dict.fromkeys(places, 0), 0, fetch.OPEN_SESSION
        began = last = time.perf_counter()
        while records > 0 and time.perf_counter() - last < seconds:
            wanted = grouped(
                (name, fetch.FetchPartition(index, -1, at, -1, _PARTITION_BYTES))
                for (name, index), at in moved.items()
            )
            request = fetch.FetchRequest(
                list(wanted.items()), 500, 1, _RESPONSE_BYTES, False, session_id, epoch
            )
            _send(connection, Api.FETCH, fetch, request)
            response, rows = _receive(connection, Api.FETCH, fetch)
            moved, session_id, epoch = {}, response.session_id, epoch + 1
            for name, row in rows:
                for header in map(read_header, split_batches(row.records[0] if row.records else b"")):
                    moved[name, row.partition] = header.next_offset
                    records -= header.record_count
            last = time.perf_counter() if moved else last
            if on_news:
                on_news(moved)
        return time.perf_counter() - began


def follow(topic, settings, records, rate, **_):
    """Writes one record to each topic in turn, while all are read. Replies with each record's delay."""
    sent_at, delays = {}, []

    def note(moved):
        delays.extend(time.perf_counter() - sent_at.pop(place) for place in moved if place in sent_at)

    with ThreadPoolExecutor() as threads, _connected(topic, settings) as (connection, places):
        _touch(connection, places)
        reading = threads.submit(read, topic, settings, inf, _QUIET_SECONDS, note)
        time.sleep(_CATCH_UP_SECONDS)
        began = time.perf_counter()
        for number, name in enumerate(islice(cycle(topic), records)):
            time.sleep(max(began + number / rate - time.perf_counter(), 0))
            sent_at[name, 1] = time.perf_counter()
            assert is_accepted(connection, produce.ProduceRequest(None, -1, 30_000, [(name, [(1, [_TINY])])]))
        reading.result()
    assert not sent_at
    return delays


if __name__ == "__main__":
    for line in sys.stdin:
        job = json.loads(line)
        print(
            json.dumps({"reply": {"write": write, "read": read, "follow": follow}[job["do"]](**job)}),
            flush=True,
        )
