"""A migration under test, and what a client sees of a topic."""

import json
from time import time

from kremap.admin.freeze import Phases
from kremap.config import load_config
from kremap.wire.api import Api
from kremap_pipeline.migration.migrate import with_backend
from tests.support.batches import CODECS, SOME_TIME, Record, batch, batches_in
from tests.support.proxies import POOLS, unique
from tests.support.raw import EARLIEST, LATEST, ms, next_offset
from tests.support.tables import TABLE_POOLS
from tests.support.transactions import Transactional
from tests.support.waiting import eventually


class Move:
    """Only the job has the rule. The proxies learn all from the registration."""

    def __init__(self, command, kafka, folder, topic, virtual, physical, **rule):
        self.topic = topic
        self.copy = rule.setdefault("physical_topic", unique("packed"))
        self.config_file = folder / f"{unique('config')}.json"
        self._command = command
        rule |= {"virtual_partitions": virtual, "physical_partitions": physical}
        pools = {
            name: (TABLE_POOLS | POOLS).get(name, {"physical_partitions": 3})
            for name in rule.get("pools", ())
        }
        self.is_plain = not (self.copy or pools)
        config = {"kafka": kafka, "mapping": {"topics": {topic: rule}}, "pools": pools}
        self.config_file.write_text(json.dumps(config))

    def command(self, name, *flags):
        return self._command(name, self.topic, "-c", self.config_file, *flags)

    def run(self, *flags, name="migrate"):
        """The report."""
        result = self.command(name, "--json", *flags)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def failure(self, *flags, name="migrate", status=1):
        """The one line."""
        result = self.command(name, *flags)
        assert (result.exit_code, result.stdout) == (status, ""), result.output
        (line,) = (each for each in result.stderr.splitlines() if not _is_aside(each))
        return line

    @property
    def phase(self):
        async def find(backend, directory):
            copy = await directory.stored(self.copy)
            return copy and copy.registration.phase

        return with_backend(load_config(str(self.config_file)), find)

    def enter(self, phase, seconds=60):
        """As a job would that is killed right after."""

        async def change(backend, directory):
            registration = (await directory.stored(self.copy)).registration
            await Phases(backend, registration).move(phase, expires_ms=int((time() + seconds) * 1000))

        with_backend(load_config(str(self.config_file)), change)


def _is_aside(line):
    return line.startswith("Note: ") or line.endswith((" left", "%)"))


def write_all_sorts(connection, topic, time_ms=SOME_TIME):
    """To partitions 0 to 3. The last two end in an aborted transaction."""
    for number, codec in enumerate(CODECS):
        times = [time_ms + 10 * number + each for each in (2, 0, 1)]
        data = batch(
            [b"a" * 50, None, b""], codec=codec, times=times, key=b"k", headers=[("h", codec.encode())]
        )
        connection.produce(topic, {0: data, 1 + number % 3: data})
    for protocol in (1, 2):
        writer = Transactional(lambda: connection, unique("writer"), protocol=protocol)
        for commits in (False, True, False):
            writer.produce(topic, {2: [b"one"], 3: [b"two", b"three", b"four"]})
            connection.write(topic, 3, batch([b"between"]))
            assert not writer.end(commit=commits)


def delete(connection, topic):
    connection.call(Api.DELETE_TOPICS, 5, topic_names=[topic], timeout=ms(30_000))
    eventually(lambda: connection.topic(topic).error_code)


def commit(connection, group, topic, offsets, metadata=""):
    connection.coordinator(group).close()
    eventually(lambda: not any(connection.commit(group, topic, offsets, metadata=metadata).values()))


def contents(connection, topic):
    """Each partition's earliest offset, its end, and the records that `read_committed` gives."""
    indexes = range(len(connection.topic(topic).partitions))
    starts, ends = (connection.list_offsets(topic, dict.fromkeys(indexes, at)) for at in (EARLIEST, LATEST))
    return {
        index: (
            starts[index].offset,
            ends[index].offset,
            _committed(connection, topic, index, starts[index].offset),
        )
        for index in indexes
    }


def positions(connection, group, topic):
    rows = connection.committed(group, topic, list(range(len(connection.topic(topic).partitions))))
    return {
        index: (row.committed_offset, row.metadata)
        for index, row in rows.items()
        if row.committed_offset >= 0
    }


def _committed(connection, topic, partition, offset):
    """As a client does it."""
    found = []
    while (row := connection.fetch(topic, {partition: offset}, committed=True)[partition]).records:
        aborted = [(each.producer_id, each.first_offset) for each in row.aborted_transactions or ()]
        for each in batches_in(row.records):
            began = [at for at in aborted if at[0] == each.producer_id and at[1] <= each.base_offset]
            if each.is_control_batch:
                aborted = [at for at in aborted if at not in began]
            elif not (began and each.is_transactional):
                found += [
                    Record(one.offset, one.timestamp, one.key, one.value, tuple(one.headers))
                    for one in each
                    if one.offset >= offset
                ]
        offset = next_offset(row.records)
    assert not row.error_code, row
    return found
