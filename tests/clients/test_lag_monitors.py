"""What docs/clients.md says of monitors that read `__consumer_offsets`."""

import struct

from tests.support.proxies import unique
from tests.support.waiting import eventually


def test_the_offsets_topic_shows_only_fences_and_offset_fetch_the_positions(client, direct):
    topic, group = client.create(unique("x2"), 4), unique("group")
    offsets = {index: 10 + index for index in range(4)}
    client.coordinator(group).close()
    eventually(lambda: not any(client.commit(group, topic, offsets).values()))

    for connection in (client, direct):
        seen = {
            struct.unpack(">i", record.key[-4:])[0]: struct.unpack_from(">q", record.value, 2)[0]
            for row in connection.topic("__consumer_offsets").partitions
            for record in connection.read("__consumer_offsets", row.partition_index)
            if topic.encode() in record.key
        }
        assert set(seen.values()) == {-1}
        assert set(seen) <= {0, 1}
    rows = client.committed(group, topic, list(offsets))
    assert {index: row.committed_offset for index, row in rows.items()} == offsets
