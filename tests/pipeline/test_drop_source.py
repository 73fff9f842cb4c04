"""`kremap migrate --drop-source` deletes a source only if its live copy has all that it holds."""

import asyncio

import pytest

from kremap.config import load_config
from kremap.log.state import cutover_record
from kremap_pipeline.migration import dropping
from kremap_pipeline.migration.migrate import with_backend
from tests.pipeline.moves import commit, contents, positions, write_all_sorts
from tests.support.batches import batch
from tests.support.members import join
from tests.support.proxies import unique
from tests.support.raw import EARLIEST


def stored_about(moving, topic_id):
    """The kinds of record that kremap's own topics hold for a topic."""

    async def find(backend, directory):
        await directory.refresh()
        state, groups = directory.state, [group async for _, group in backend.offsets.read_all()]
        owners = {
            "mapping": state.registrations,
            "limit": state.limits,
            "snapshot": [owner for owner, _ in state.ledgers],
            "offsets": [owner for group in groups for owner in group.topic_ids if group.in_topic(owner)],
        }
        return {kind for kind, ids in owners.items() if topic_id in ids}

    return with_backend(load_config(str(moving.config_file)), find)


@pytest.mark.parametrize("kind", ["real", "x2"])
def test_a_cut_over_drops_its_source_and_clients_keep_all(kind, move, client, direct):
    topic, group = client.create(unique(kind), 4), unique("group")
    write_all_sorts(client, topic)
    commit(client, group, topic, {2: 1})
    before, source_id, moving = contents(client, topic), direct.topic(topic).topic_id, move(topic, 4, 1)
    assert "it has no source to drop" in moving.failure("--drop-source")
    assert direct.topic(moving.copy).error_code
    assert stored_about(moving, source_id) >= ({"mapping", "offsets"} if kind == "x2" else set())

    report = moving.run("--cutover", "--drop-source")

    assert (report["phase"], report["dropped"]) == ("live", topic)
    assert direct.topic(topic).error_code
    assert stored_about(moving, source_id) == set()
    assert (contents(client, topic), positions(client, group, topic)) == (before, {2: (1, "")})
    assert client.write(topic, 0, batch([b"after"])) == before[0][1]
    assert "has been deleted" in moving.failure("--rollback")

    namesake = direct.topic(direct.create(topic, 1)).topic_id
    assert moving.run("--cutover", "--drop-source")["dropped"] is None
    assert (
        moving.command("migrate", "--drop-source").stdout == f"The source of {moving.copy} is gone already.\n"
    )
    assert direct.topic(topic).topic_id == namesake


def test_a_source_that_is_needed_or_was_written_to_stays(move, client, direct, monkeypatch):
    topic = client.create(unique("real"), 4)
    client.write(topic, 1, batch([b"first"]))
    moving, compare = move(topic, 4, 2), dropping.compare_all
    moving.run()
    assert "only after a cut-over" in moving.failure("--drop-source")
    assert "exclude each other" in moving.command("migrate", "--drop-source", "--rollback").stderr
    moving.run("--cutover")

    def while_comparing(action):
        async def compare_and_act(*arguments):
            findings = await compare(*arguments)
            await asyncio.to_thread(action)
            return findings

        monkeypatch.setattr(dropping, "compare_all", compare_and_act)

    while_comparing(lambda: moving.enter("copying"))
    assert "changed while it was verified" in moving.failure("--drop-source")
    for flags in (["--drop-source"], ["--drop-source", "--cutover"]):
        assert f"a rollback of {topic} has begun" in moving.failure(*flags)
    moving.run("--cutover")

    while_comparing(lambda: direct.write(topic, 1, batch([b"stray"])))
    assert f"someone still writes to {topic} directly" in moving.failure("--drop-source")
    assert "since the cut-over: it ended at 1, and now ends at 2" in moving.failure("--drop-source")
    assert [each.value for each in direct.read(topic, 1)] == [b"first", b"stray"]


@pytest.mark.soak
def test_a_source_stays_while_a_live_group_is_further_in_it(move, client, direct):
    topic, group = client.create(unique("real"), 2), unique("group")
    client.write(topic, 0, batch([b"a", b"b"]))
    (moving := move(topic, 2, 1)).run("--cutover")
    commit(direct, group, topic, {0: 2})
    join(direct, group, [topic])
    assert f"the group {group} is further in {topic}" in moving.failure("--drop-source")


def test_a_rollback_neither_loses_an_old_record_nor_brings_a_purged_one_back(move, client, direct):
    topic = client.create(unique("real"), 2)
    client.write(topic, 0, batch([b"a", b"b", b"c"]))
    (moving := move(topic, 2, 1)).run("--cutover")
    direct.delete_records(topic, {0: 1})
    assert "no longer has offset 0 of partition 0" in moving.failure("--rollback")
    assert not client.delete_records(topic, {0: 2})[0].error_code
    moving.run("--rollback")
    assert [each.value for each in direct.read(topic, 0, direct.offset(topic, 0, EARLIEST))] == [b"c"]


def test_a_source_stays_if_its_copy_differs(move, client, direct):
    topic = client.create(unique("real"), 2)
    moving = move(topic, 2, 1)
    moving.run()
    client.write(topic, 0, batch([b"original"]))
    record = cutover_record(
        direct.topic(moving.copy).topic_id, [1, 0]
    )  # as a job would that missed the record
    with_backend(load_config(str(moving.config_file)), lambda backend, _: backend.store.write([record]))
    moving.enter("live")

    assert f"differs from {topic} at offset 0 of partition 0" in moving.failure("--drop-source")
    assert [each.value for each in direct.read(topic, 0)] == [b"original"]


def test_sources_are_dropped_oldest_first(move, client, direct):
    topic = client.create(unique("real"), 4)
    client.write(topic, 3, batch([b"first"]))
    first, second = move(topic, 4, 2), move(topic, 4, 1)
    first.run("--cutover")
    second.run("--cutover")

    assert f"still has a source of its own, {topic}" in second.failure("--drop-source")
    assert [each.run("--drop-source")["dropped"] for each in (first, second)] == [topic, first.copy]
    assert [each.value for each in client.read(topic, 3)] == [b"first"]


@pytest.mark.soak
def test_each_copy_that_clients_have_returned_from_can_be_dropped(move, client, direct):
    topic = client.create(unique("real"), 2)
    tries, plain = [move(topic, 2, 1) for _ in range(2)], move(topic, 2, 2, physical_topic=None)
    for each in tries:
        each.run("--cutover")
        client.write(topic, 0, batch([b"tried"]))
        each.run("--rollback")

    assert {plain.run("--drop-source")["dropped"] for _ in tries} == {each.copy for each in tries}
    assert len(direct.read(topic, 0)) == 2
