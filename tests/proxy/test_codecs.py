"""A remapped topic takes a compressed batch if, and only if, Kafka's own decoder can read it."""

import gzip

import pytest

from kremap.wire.compression import InflatesTooFar, Undecodable, inflate, inflate_as_kafka
from tests.support.batches import CODECS
from tests.support.codecs import RECORDS, XERIAL, batch_of, framings
from tests.support.proxies import unique

FRAMINGS = framings()

# Damage that Java overlooks, some of it only in some versions. docs/differences.md lists it.
REFUSED_ANYWAY = {
    ("gzip", "a reserved flag"),
    ("gzip", "a reserved flag in the second member"),
    ("gzip", "a surplus member with a reserved flag"),
    ("gzip", "a surplus member with a wrong header checksum"),
    *(("gzip", f"{count} bytes of a second frame") for count in (10, 12)),
    *(("zstd", f"{count} bytes of a second frame") for count in (2, 4, 6)),
}


def test_each_framing_gets_the_answer_that_a_real_topic_gives(client, direct):
    remapped, real = client.create(unique("x2"), 4), direct.create(unique("real"), 4)
    ours, theirs, kept = {}, {}, []
    for framing, body in FRAMINGS.items():
        data = batch_of(framing[0], body)
        ours[framing] = client.produce(remapped, {0: data})[0].error_code
        theirs[framing] = direct.produce(real, {0: data})[0].error_code
        kept += [] if ours[framing] else [framing]

    assert ours == theirs | dict.fromkeys(REFUSED_ANYWAY, -1)
    assert ("lz4", "usual") in kept and ("lz4", "linked blocks") not in kept
    for codec, name in kept:  # as the pipeline and a search by time read them
        assert inflate(CODECS[codec], memoryview(FRAMINGS[codec, name]), 2**20)[: len(RECORDS)] == RECORDS


def test_the_refusal_of_linked_blocks_says_what_to_change(client):
    topic = client.create(unique("x2"), 4)

    row = client.produce(topic, {0: batch_of("lz4", FRAMINGS["lz4", "linked blocks"])})[0]

    assert "have the producer write independent ones" in row.error_message


@pytest.mark.parametrize("name", ["linked blocks", "two frames", "a skippable frame first"])
def test_lz4_that_was_stored_unchecked_can_still_be_exported(name):
    assert inflate(CODECS["lz4"], memoryview(FRAMINGS["lz4", name]), 2**20) == RECORDS


@pytest.mark.parametrize(("codec", "empty"), [("gzip", gzip.compress(b"", mtime=0)), ("snappy", XERIAL)])
def test_more_empty_streams_than_javas_stack_may_hold_are_refused(codec, empty):
    with pytest.raises(Undecodable, match="too many empty"):
        inflate_as_kafka(CODECS[codec], memoryview(empty * 40_000 + FRAMINGS[codec, "usual"]), 2**20)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_the_limit_is_exact(codec):
    body = memoryview(FRAMINGS[codec, "usual"])

    assert inflate_as_kafka(CODECS[codec], body, len(RECORDS)) == RECORDS
    with pytest.raises(InflatesTooFar):
        inflate_as_kafka(CODECS[codec], body, len(RECORDS) - 1)
