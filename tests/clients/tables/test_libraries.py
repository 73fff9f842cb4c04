"""Every client writes a compacted topic in a pool, and reads it to its end."""

import pytest

from tests.clients.harness.catalog import CLIENTS
from tests.clients.harness.group import Group
from tests.clients.harness.topic import Topic
from tests.support.batches import CODECS
from tests.support.proxies import unique
from tests.support.tables import COMPACT, await_cleaning, put
from tests.support.transactions import Transactional
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    "library",
    [pytest.param(each, marks=() if each == "librdkafka" else pytest.mark.soak) for each in CLIENTS],
)
def test_a_client_reads_past_a_cleaned_tombstone_an_abort_and_neighbours(
    library, driver, proxy, client, direct
):
    topic, expected = Topic(proxy, client.create(unique("pooled"), 6, COMPACT), 6), []
    for codec in CODECS:
        records = topic.invent(dict.fromkeys(range(5), 3))
        offsets = driver.ask(
            "write", **topic.address, codec=codec, records=[each._asdict() for each in records]
        )
        stored = {
            each.key.hex(): each.offset for index in range(5) for each in client.read(topic.name, index)
        }
        expected += [each._replace(offset=stored[each.key]) for each in records]
        assert offsets in (None, [stored[each.key] for each in records])
    put(client, topic.name, 0, {b"gone": None})
    writer = Transactional(lambda: client, unique("writer"), protocol=2)
    writer.produce(topic.name, {1: [b"aborted"]}, key=b"gone")
    assert not writer.end(commit=False)
    await_cleaning(direct, "tables", lambda stored: not any(each.key.endswith(b"gone") for each in stored))
    eventually(lambda: len(client.read(topic.name, 0)) == 3 * len(CODECS))

    with Group(driver, topic, read_committed=True, brisk=True) as group:
        group.join()
        group.assert_reads(expected)
        later = topic.invent(dict.fromkeys(range(6), 1))
        driver.ask("write", **topic.address, codec=None, records=[each._asdict() for each in later])
        ends = topic.served_ends()
        group.assert_reads(expected + [each._replace(offset=ends[each.partition] - 1) for each in later])
    assert not client.delete(topic.name).error_code
